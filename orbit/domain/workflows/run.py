"""One instance in memory, and the primitive changes to it. Each change is recorded with its event."""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from orbit.domain import arguments
from orbit.domain.base import Act, Ended, Origin, Record, bounded, cut
from orbit.domain.definitions.expressions import Missing, encode
from orbit.domain.definitions.library import Library, Started
from orbit.domain.definitions.plan import Node, Plan
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.policies import Declarations
from orbit.domain.workflows import kept
from orbit.domain.workflows.records import (
    ID_LENGTH,
    Activation,
    Event,
    EventPage,
    Force,
    Instance,
    Item,
    Order,
    Signal,
    own_id,
)
from orbit.timers import TimerHeap
from orbit_sdk.wire.common import Failure, Intervention
from orbit_sdk.wire.workflows import Aggregate, StepState

EVENTS_PER_PAGE = 16
DETAIL_BYTES = 2048
WORK_PER_TURN = 1000
BYTES_PER_TURN = 4 << 20


class Environment(Struct, frozen=True):
    """All that the interpreter may ask about its namespace. It can change none of it."""

    library: Library
    declarations: Declarations
    unfinished: Mapping[tuple[str, int], int]
    room_in: Callable[[str], int]  # For how many more tasks a queue has room
    new_id: Callable[[int], str]
    queues: Container[str]


class ItemRead(Struct, frozen=True):
    """Asks for a map's stored items in these states, in order, from index `start`."""

    activation_id: str
    prefix: str
    states: tuple[StepState, ...]
    start: int
    backwards: bool = False


class Effects(Struct):
    """What a turn has decided. None of it happens unless all of it does."""

    records: dict[str, Record] = {}
    opened: set[str] = set()  # The ids of calls that code has just made, which often end before they reach a table
    events: list[Event] = []
    tasks: list[Admitted] = []
    children: list[Started] = []
    withdrawals: list[tuple[str, str, Force]] = []  # Queue, task id, and whether to interrupt it
    orders: list[tuple[str, Order]] = []
    item_reads: list[ItemRead] = []
    states: list[Instance] = []  # The instance as it entered each new state
    ending_again: bool = False  # The instance had ended already, and its parent asks how
    recovered: bool = False  # A person has recovered it or a child, which its parent should know
    deleted: list[tuple[type[Record], str]] = []
    errands: list[Origin] = []  # Calls of the code that start or signal another instance
    closed_signals: list[str] = []
    chunks: list[bytes] = []  # For its stream
    places: dict[str, int] = {}
    work: int = 0
    size: int = 0


class MapMemory(Struct):
    """What an active map keeps in memory."""

    in_flight: dict[int, Item] = {}
    page: list[bytes] | None = None  # None until the list or the stored page has been read
    cursor: bytes | None = b"null"  # None after the source's last page
    results: dict[int, bytes] = {}
    fetched: deque[Item] = field(default_factory=deque)
    read: ItemRead | None = None
    reading: bool = False
    read_all: bool = False
    page_bytes: int = 0
    result_bytes: int = 0
    held: set[int] = set()  # Indexes of items, counted in `MapProgress`
    stuck: set[int] = set()

    def note(self, item: Item) -> None:
        (self.held.add if item.held else self.held.discard)(item.index)
        (self.stuck.add if item.is_stuck else self.stuck.discard)(item.index)


class Run:
    def __init__(self, environment: Environment, plan: Plan, instance: Instance, value: bytes, now: int) -> None:
        self.environment, self.plan, self.instance, self.now = environment, plan, instance, now
        self.input, self.arguments = self.bind(value)
        self.id, self.new_id = instance.id, environment.new_id
        self.effects = Effects()
        self.activations = instance.activations
        self.steps: dict[str, Activation] = {}  # The latest activation of each step
        self.undos: dict[str, Activation] = {}
        self.active: dict[str, Activation] = {}
        self.ready: deque[Node] = deque(plan.roots)
        self.runnable: dict[str, None] = {}  # Activations that may have something to start
        self.blocked: dict[str, dict[str, None]] = {}  # Activations that wait for room, by queue
        self.held: set[str] = set()  # Jobs that are RECONCILING
        self.unfit: set[str] = set()  # Jobs whose handlers cannot read their inputs
        self.troubled: dict[str, Failure] = {}  # Children that wait for a person, and why
        self.timers: TimerHeap[tuple[int, str]] = TimerHeap()
        self.map_memory: dict[str, MapMemory] = {}
        self.signals: dict[str, Signal] = {}
        self.waits: dict[str, dict[str, None]] = {}  # Open waits by signal name
        self.ended_waits: set[str] = set()  # Names of signals for which a wait has just ended
        self.failure: Failure | None = None  # Raised by a step, and not yet acted on
        self.to_undo: list[Activation] | None = None
        self.kept_bytes = 0  # Of steps' outputs and errors, and of active maps' pages and results
        self.item_bytes = 0  # Of maps' items in flight
        self.signal_bytes = 0
        self._met: dict[str, int] = {}
        self._open_page: tuple[Event, ...] = ()

    def bind(self, value: bytes) -> tuple[bytes, bytes]:
        return arguments.of_instance(self.plan.definition.parameters, value, self.instance.has_arguments)

    def shown(self, step: str) -> str:
        """A step's name as people know it."""
        return step

    def output_schema(self, step: str) -> bytes:
        """Empty if none is known. It may have been published since the instance was loaded."""
        library = self.environment.library
        return library.plan(library.find(self.instance.definition, self.instance.version)).output_schemas.get(step, b"")

    def restore(self, activations: Iterable[Activation], signals: Iterable[Signal], items: Iterable[Item]) -> None:
        for activation in activations:
            self._index(activation)
        for activation in self.active.values():
            self.watch(activation)
            self.note_job(activation.job, activation.held, activation.unfit, activation.trouble)
        self.signals = {signal.id: signal for signal in signals}
        for signal in self.signals.values():
            self.set_timer(signal.expires_at, signal.id)
            self.signal_bytes += len(signal.payload)
        map_memory = {
            self.id + step.map_progress.id: self.map_memory[step.id]
            for step in self.active.values()
            if step.map_progress
        }
        for item in items:
            memory = map_memory[item.id[: 2 * ID_LENGTH]]
            memory.in_flight[item.index] = item
            memory.note(item)
            self.item_bytes += item.size
            self.note_job(item.job, item.held, item.unfit, item.trouble)
        self.rebuild_ready()

    def rebuild_ready(self) -> None:
        self._met.clear()
        self.ready = deque(self.plan.roots)
        for step in self.steps.values():
            if step.state in (node := self.plan.nodes[step.name]).passes:
                self._pass(node)
        # A step that was stopped while the instance settled is due again once the instance is recovered.
        begun = {name for name, step in self.steps.items() if step.state != "CANCELLED"}
        self.ready = deque(node for node in self.ready if node.name not in begun)

    # What expressions see

    def root(self, name: str) -> bytes:
        return self.input if name == "input" else self.arguments if name == "arguments" else encode(self.id)

    def of_step(self, root: str, step: str) -> bytes:
        activation = self.steps[step]
        if root == "status":
            return encode(activation.state)
        value = kept.output_of(activation) if root == "steps" else activation.error and encode(activation.error)
        if not isinstance(value, bytes):
            lacking = "output" if root == "steps" else "error"
            raise Missing(f"step {step!r} is {activation.state} and has no {lacking}: use `$first` for a default")
        return value

    # Changes

    def event(self, aggregate: Aggregate, of: str, revision: int, kind: str, name: str | None, detail: Any) -> None:
        self.effects.events.append(Event(self.new_id(self.now), aggregate, of, revision, kind, name, detail or None))

    def pages_for(self, events: list[Event]) -> Iterator[EventPage]:
        """Adds a turn's events to the timeline."""
        every = self._open_page + tuple(events)
        while every:
            page, every = every[:EVENTS_PER_PAGE], every[EVENTS_PER_PAGE:]
            self._open_page = page if len(page) < EVENTS_PER_PAGE else ()
            yield EventPage(self.id + page[0].id, page)

    def change(self, kind: str, detail: dict[str, str] | None = None, **changes: Any) -> None:
        before = self.instance
        instance = self.instance = replace(before, revision=before.revision + 1, **changes)
        self.event("workflow", "", instance.revision, kind, None, detail)
        if instance.state != before.state or not before.revision:
            self.effects.states.append(instance)

    def sign(self, action: Intervention, by: dict[str, str], step: Activation | None = None) -> Act:
        """Keeps who asked for this on the instance."""
        act = Act(action, by["by"], by.get("reason"), self.now)
        if step is not None:
            act = replace(act, step=self.shown(step.name), undo=step.undo)
        others = (each for each in self.instance.acts if each.action != action)
        self.instance = replace(self.instance, acts=(*others, act))
        return act

    def note_resolution(self, activation: Activation, ended: Ended, **detail: str) -> tuple[Activation, Act]:
        """Records who decided the outcome of the step's task, or of one of its items."""
        assert ended.resolved is not None
        name, reason = ended.resolved
        by = {"by": name} if reason is None else {"by": name, "reason": reason}
        outcome = "RETRY" if ended.state == "QUEUED" else ended.state
        act = self.sign("RESOLVE", by, activation)
        return self.save(activation, "RESOLVED", {**by, **detail, "task_id": ended.id, "outcome": outcome}), act

    def save(self, activation: Activation, kind: str = "", detail: Any = None, **changes: Any) -> Activation:
        """With `kind`, the change is an event of the timeline."""
        if kind:
            self.activations += not activation.revision
            activation = replace(activation, revision=activation.revision + 1, **changes)
            kind = "COMPENSATION_" + kind if activation.undo else kind
            self.event(
                "workflow_step", own_id(activation), activation.revision, kind, self.shown(activation.name), detail
            )
        elif changes:
            activation = replace(activation, **changes)
        self._index(activation)
        self.effects.records[activation.id] = activation
        return activation

    def end(
        self, activation: Activation, state: StepState, error: Failure | None = None, output: bytes | None = None
    ) -> None:
        if self.map_memory and (memory := self.map_memory.pop(activation.id, None)):
            self.kept_bytes -= memory.page_bytes + memory.result_bytes
        error = error and bounded(error)
        if output is not None and not self.can_keep(len(output)):
            output, error = None, kept.NOT_KEPT
        elif error is not None and not self.can_keep(kept.bytes_of_error(error)):
            error = kept.shortened(error)
        ended = replace(
            activation,
            state=state,
            busy=False,
            output=output or activation.output,
            ended_at=self.now,
            error=error,
            uncertain=activation.uncertain and state != "SUCCEEDED",
            held=False,
            unfit=False,
            trouble=None,
        )
        if ended.skipped and ended.act:
            by = {"by": ended.act.by, "reason": ended.act.reason}
            self.save(ended, "SKIPPED", {name: text for name, text in by.items() if text})
        else:
            self.save(ended, state, error and describe(error))
        node = self.plan.nodes[activation.name]
        if self.held or self.unfit or self.troubled:
            self.note_job(activation.job)
        if node.signal is not None:
            self.ended_waits.add(node.signal)
        if self.blocked or node.signal:
            self.unblock(activation.id)
            self.waits.get(node.signal or "", {}).pop(activation.id, None)
        if activation.undo:
            return
        if state in node.passes:
            self._pass(node)
        elif state != "CANCELLED":
            self.failure = self.failure or failure_of(self.steps[node.name])

    def watch(self, activation: Activation) -> None:
        """Sets up what an active step needs in memory."""
        self.runnable[activation.id] = None
        if activation.wake_at is not None or activation.deadline is not None:
            self.set_timer(activation.wake_at, activation.id)
            self.set_timer(activation.deadline, activation.id)
        if activation.map_progress is not None:
            self.map_memory[activation.id] = MapMemory()
        if (signal := self.plan.nodes[activation.name].signal) and not activation.undo:
            self.waits.setdefault(signal, {})[activation.id] = None

    def unblock(self, activation_id: str) -> None:
        for queue in [queue for queue, waiting in self.blocked.items() if activation_id in waiting]:
            del self.blocked[queue][activation_id]
            if not self.blocked[queue]:
                del self.blocked[queue]

    def wake_blocked(self) -> None:
        """Only as many as there is room for. A paused instance stops asking for room until it is resumed."""
        for queue, waiting in list(self.blocked.items()):
            room = None if self.instance.paused else max(0, self.environment.room_in(queue))
            for activation_id in list(islice(waiting, room)):
                self.unblock(activation_id)
                self.runnable[activation_id] = None

    def set_timer(self, at: int | None, record_id: str) -> None:
        if at is not None:
            self.timers.add((at, record_id))

    def note_job(
        self, job: str | None, held: bool = False, unfit: bool = False, trouble: Failure | None = None
    ) -> None:
        if job is not None:
            (self.held.add if held else self.held.discard)(job)
            (self.unfit.add if unfit else self.unfit.discard)(job)
            if trouble is None:
                self.troubled.pop(job, None)
            else:
                self.troubled[job] = trouble

    def can_keep(self, size: int, instead_of: int = 0) -> bool:
        return size <= max(kept.ALWAYS_KEPT_BYTES, instead_of) or (
            self.kept_bytes + size - instead_of <= kept.MAX_KEPT_BYTES
        )

    def holds_back(self, activation: Activation) -> bool:
        """Whether the step may not start its job yet."""
        return False

    def turn_is_full(self) -> bool:
        return self.effects.work >= WORK_PER_TURN or self.effects.size >= BYTES_PER_TURN

    def _index(self, activation: Activation) -> None:
        latest = self.undos if activation.undo else self.steps
        self.kept_bytes += kept.bytes_of(activation) - kept.bytes_of(latest.get(activation.name))
        latest[activation.name] = activation
        if activation.state == "ACTIVE":
            self.active[activation.id] = activation
        else:
            self.active.pop(activation.id, None)

    def _pass(self, node: Node) -> None:
        met = self._met
        for dependent in node.dependents:
            if len(dependent.needs) > 1:
                met[dependent.name] = met.get(dependent.name, 0) + 1
                if met[dependent.name] < len(dependent.needs):
                    continue
            self.ready.append(dependent)


class Local:
    """The scope of one item or iteration."""

    __slots__ = ("_index", "_value", "of_step", "run")

    def __init__(self, run: Run, value: bytes, index: int) -> None:
        self.run, self._value, self._index, self.of_step = run, value, index, run.of_step

    def root(self, name: str) -> bytes:
        if name == "index":
            return b"%d" % self._index
        return self._value if name in ("item", "state") else self.run.root(name)


def describe(error: Failure) -> dict[str, str]:
    return {"code": error.code, "message": cut(error.message, DETAIL_BYTES)}


def failure_of(step: Activation) -> Failure:
    """The instance's error when this step fails it."""
    error = step.error or Failure(step.state, "")
    return error if step.kind == "FAIL" else bounded(replace(error, message=f"step {step.name!r}: {error.message}"))
