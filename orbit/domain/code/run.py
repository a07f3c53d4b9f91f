"""A code workflow's instance in memory: its open calls, and the end of its history."""

from collections import deque
from collections.abc import Iterable
from copy import copy
from typing import Any

from msgspec.structs import replace

from orbit.domain import arguments
from orbit.domain.code.calls import CallNode, decode_call, shown_name
from orbit.domain.code.records import HistoryPage, PastCall, page_id
from orbit.domain.definitions.expressions import encode
from orbit.domain.definitions.plan import Plan
from orbit.domain.workflows import kept, steps
from orbit.domain.workflows.records import Activation, CodeState, Instance, Item, Signal
from orbit.domain.workflows.run import Environment, Run
from orbit_sdk.wire.code import CANCEL, Began, Drive
from orbit_sdk.wire.common import ABSENT, Failure
from orbit_sdk.wire.workflows import StepState

PAGE_ENTRIES = 24
PAGE_BYTES = 8 << 10
_ANY_ENDING = {"SUCCEEDED", "SKIPPED", "FAILED", "TIMED_OUT", "CANCELLED"}


class CodeRun(Run):
    def __init__(self, environment: Environment, plan: Plan, instance: Instance, value: bytes, now: int) -> None:
        self.calls: dict[int, CallNode] = {}  # Those whose outcome the code has not seen, by number
        self.nodes: dict[str, CallNode] = {}  # Those, and the ones that are kept to be undone
        self.ended: dict[str, None] = {}  # The names of those calls that have an outcome
        self.signal_waits: dict[str, CallNode] = {}
        self.abandoned: set[str] = set()  # Dropped calls that may be having an effect
        self.held_back: dict[str, None] = {}  # Activations that wait for those, or for the code to see a cancel
        self._rows: dict[str, dict[str, None]] = {}  # Each call's activations
        # The newest page of the history, if that was begun since the instance was loaded
        self._page_id, self._entries, self._past = "", list[bytes](), list[PastCall]()
        self._page_bytes, self._page_has_changed = 0, False
        super().__init__(environment, plan, replace(instance, code=instance.code or CodeState()), value, now)
        self.use_plan(plan)

    @property
    def code(self) -> CodeState:
        assert self.instance.code is not None
        return self.instance.code

    @property
    def queue(self) -> str:
        assert self.plan.definition.code is not None
        return self.plan.definition.code.queue_id

    def use_plan(self, plan: Plan) -> None:
        self.plan = copy(plan)
        self.plan.nodes, self.plan.compensates = self.nodes, True  # type: ignore[assignment]

    def update(self, **changes: Any) -> None:
        self.instance = replace(self.instance, code=replace(self.code, **changes))

    def short_history(self) -> tuple[bytes, ...]:
        """All of it, if that is in memory, which saves a worker a request."""
        code, entries = self.code, tuple(self._entries)
        if code.pages - code.first_page != bool(self._page_id):
            return ()
        return entries if code.run else (encode(first_call(self.instance, self.input)), *entries)

    def bind(self, value: bytes) -> tuple[bytes, bytes]:
        """The worker reads the parameters."""
        return value, b""

    def restore(self, activations: Iterable[Activation], signals: Iterable[Signal], items: Iterable[Item]) -> None:
        activations = list(activations)
        for activation in activations:
            if activation.name not in self.nodes and not activation.undo:
                self.add(CallNode(decode_call(activation.call)))
        super().restore(activations, signals, items)

    def rebuild_ready(self) -> None:
        stopped = (self.steps[name] for name in self.ended)
        self.ready = deque(self.nodes[step.name] for step in stopped if steps.was_cut_short(step) and not step.dropped)

    def add(self, node: CallNode) -> None:
        self.nodes[node.name] = self.calls[node.call.number] = node
        self.kept_bytes += len(node.call.request)

    def shown(self, step: str) -> str:
        return shown_name(step)

    def save(self, activation: Activation, kind: str = "", detail: Any = None, **changes: Any) -> Activation:
        """An undo is listed at the line of its call, and needs no copy of the request."""
        if activation.undo and not activation.call:
            changes["call"] = encode(replace(self.nodes[activation.name].call, request=ABSENT))
        return super().save(activation, kind, detail, **changes)

    def output_schema(self, step: str) -> bytes:
        return bytes(self.nodes[step].call.schema)

    def end(
        self, activation: Activation, state: StepState, error: Failure | None = None, output: bytes | None = None
    ) -> None:
        """A call that fails is news for the code, and does not fail the instance."""
        failure = self.failure
        super().end(activation, state, error, output)
        self.failure = failure

    def can_keep(self, size: int, instead_of: int = 0) -> bool:
        """An outcome is kept only until the code has seen it, so the limit is on what a turn may open."""
        return True

    def holds_back(self, activation: Activation) -> bool:
        code = self.code
        is_held = bool(self.abandoned) or (code.cancel == "asked" and CANCEL not in code.skipped)
        if is_held := is_held and not activation.undo:
            self.held_back[activation.id] = None
        return is_held

    def record(self, entry: bytes | None, call: Activation | None = None) -> None:
        """Adds to the history. `store_page` must follow in this turn."""
        if not self._page_id or len(self._entries) + len(self._past) >= PAGE_ENTRIES or self._page_bytes >= PAGE_BYTES:
            self.store_page()
            self._page_id, self._entries, self._past, self._page_bytes = page_id(self.id, self.code.pages), [], [], 0
            self.update(pages=self.code.pages + 1)
        size = 0 if entry is None else len(entry)
        if call is not None:
            shown = replace(call, call=b"", output=None if entry else call.output)
            self._past.append(PastCall(shown, self.nodes[call.name].call.line, len(self._entries) if entry else None))
            size += len(shown.output or b"")
        if entry is not None:
            self._entries.append(entry)
        self._page_bytes += size
        self.effects.size += size
        self._page_has_changed = True

    def store_page(self) -> None:
        if self._page_has_changed:
            self.effects.records[self._page_id] = HistoryPage(self._page_id, tuple(self._entries), tuple(self._past))
            self._page_has_changed = False

    def retire(self, node: CallNode, entry: bytes | None) -> None:
        """Moves a call that has ended to the history. One that may have to be undone or looked into stays as well."""
        step = self.steps[node.name]
        if entry is not None or node.kind not in ("TIMER", "SIGNAL"):
            self.record(entry, step)
        if step.uncertain or (node.undo and (step.state == "SUCCEEDED" or steps.is_partly_done(step))):
            self.save(step, seen=True)
        else:
            self.forget(node)

    def forget(self, node: CallNode) -> None:
        step, rows = self.steps.pop(node.name), self._rows.pop(node.name)
        self.kept_bytes -= len(node.call.request) + kept.bytes_of(step)
        self.activations -= len(rows)
        for row in rows:
            self.effects.records.pop(row, None)
            self.effects.deleted.append((Activation, row))
        del self.nodes[node.name]
        self._close(node)

    def clear_history(self) -> None:
        code = self.code
        for page in (page_id(self.id, number) for number in range(code.first_page, code.pages)):
            self.effects.records.pop(page, None)
            self.effects.deleted.append((HistoryPage, page))
        for node in list(self.nodes.values()):
            self.forget(node)
        self._page_id, self._entries, self._page_has_changed = "", [], False
        self.update(first_page=code.pages)

    def _close(self, node: CallNode) -> None:
        self.calls.pop(node.call.number, None)
        self.ended.pop(node.name, None)
        node.passes = _ANY_ENDING  # Whatever its outcome was, the code has dealt with it.

    def _index(self, activation: Activation) -> None:
        super()._index(activation)
        name = activation.name
        self._rows.setdefault(name, {})[activation.id] = None
        if activation.undo:
            return
        node, is_active = self.nodes[name], activation.state == "ACTIVE"
        if activation.seen:
            self._close(node)
        elif is_active:
            self.ended.pop(name, None)
        else:
            self.ended[name] = None
        if node.kind == "SIGNAL":
            self.signal_waits.update({name: node}) if is_active else self.signal_waits.pop(name, None)
        if activation.dropped:
            (self.abandoned.add if is_active and activation.dropped == "unsafe" else self.abandoned.discard)(name)


def first_call(instance: Instance, value: bytes) -> Began:
    return Began(instance.created_at, *arguments.unpack(value, instance.has_arguments))


def drive_of(instance: Instance) -> Drive:
    code = instance.code or CodeState()
    return Drive(
        instance.id, code.mark, code.run, is_new=not code.has_run, partial=code.partial, accepted=code.accepted
    )


def new_run(environment: Environment, instance: Instance, value: bytes, now: int) -> Run:
    """Of either kind."""
    plan = environment.library.plan(environment.library.find(instance.definition, instance.version))
    return (Run if plan.definition.code is None else CodeRun)(environment, plan, instance, value, now)
