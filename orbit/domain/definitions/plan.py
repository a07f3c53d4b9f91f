"""A definition, checked and compiled into a graph that the interpreter walks in constant time per step."""

from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orbit.domain import values
from orbit.domain.base import Refused
from orbit.domain.definitions import fields
from orbit.domain.definitions.fields import Field, Fields
from orbit.domain.definitions.schemas import PayloadSchema
from orbit_sdk.wire import definitions as wire
from orbit_sdk.wire.common import MAX_STEPS
from orbit_sdk.wire.tasks import Policy, SubmitTask

TASK_FIELDS: dict[str, Callable[[bytes, str], Any]] = {
    "idempotency_key": fields.as_key,
    "business_key": fields.as_key,
    "mutex_key": fields.as_key,
    "fairness_key": fields.as_key,
    "delay_ms": fields.as_duration,
    "available_at": fields.as_time,
    "start_by": fields.as_time,
}
ROOTS = {"MAP": ("item", "index"), "LOOP": ("state", "index")}


class Job:
    """What a step runs: a task made from `request`, or a `child` workflow."""

    number = 0  # Of the call, if the workflow is code

    def __init__(self, step: wire.WorkStep | wire.TaskCall, of: Fields, roots: tuple[str, ...], query: bool) -> None:
        self.input = of.get(step, "input", fields.as_is, roots)
        self.omits_input = self.input is None and isinstance(step, wire.TaskStep | wire.CallStep | wire.PollStep)
        named = getattr(step, "arguments", {})
        self.arguments = {
            name: of.compiler.compile(raw, f"{of.where}: arguments", roots) for name, raw in named.items()
        }
        compiled = {name: of.get(step, name, convert, roots) for name, convert in TASK_FIELDS.items()}
        self.options = {name: option for name, option in compiled.items() if option is not None}
        self.presumed_safe = query
        self.request: SubmitTask | None = None
        self.child: tuple[str, int] | None = None
        if {"delay_ms", "available_at"} <= self.options.keys():
            raise of.invalid("give `delay_ms` or `available_at`, and not both")
        if step.handler is not None:
            values.check_key(step.handler, f"{of.where}: handler")
            self.request = SubmitTask(
                step.handler,
                queue_id=step.queue_id,
                handler_version=step.handler_version,
                policy=step.policy,
                priority=step.priority,
            )
        elif isinstance(step, wire.WorkStep) and step.definition is not None:
            self.child = (step.definition, step.version or 0)
            fixed = {"policy": step.policy != Policy(), "handler_version": step.handler_version != 1}
            if unused := sorted({*self.options, *filter(fixed.get, fixed)} - {"business_key"}):
                raise of.invalid(f"`{unused[0]}` is for a task, and this step runs a child workflow: leave it out")


class Node:
    def __init__(self, name: str, step: wire.AnyStep) -> None:
        of = Fields(f"step {name[:255]!r}")
        self.name, self.step = name, step
        self.kind = kind = str(step.__struct_config__.tag)
        _check_shape(name, step, kind, of)
        roots = ROOTS.get(kind, ())
        self.when = of.get(step, "when", fields.as_truth)
        self.job = Job(step, of, roots, kind == "POLL") if isinstance(step, wire.WorkStep) else None
        self.source = Job(step.source, of, (), True) if isinstance(step, wire.MapStep) and step.source else None
        self.undo = _compensation(step, of, roots if kind == "MAP" else ())
        self.timeout = of.get(step, "timeout_ms", fields.as_duration)
        self.duration = of.get(step, "duration_ms", fields.as_duration)
        self.instant = of.get(step, "until", fields.as_time) if kind == "TIMER" else None
        self.until = of.get(step, "until", fields.as_truth, roots) if kind == "LOOP" else None
        self.state = of.get(step, "state", fields.as_is)
        self.items = of.get(step, "items", fields.as_items)
        self.message = of.get(step, "message", fields.as_message)
        self.signal: str | None = getattr(step, "signal", None)
        self.correlation = of.get(step, "correlation_key", fields.as_key)
        self.correlation_is_known = self.correlation is not None and not _refers_to_steps(step, "correlation_key")
        self.schema = PayloadSchema(schema, of.where) if (schema := getattr(step, "schema", None)) else None
        self.reads = of.compiler.outputs  # The steps whose outputs it refers to
        self.needs = dict.fromkeys([*step.after, *of.compiler.outputs, *of.compiler.endings])
        # It runs however those steps ended, or else needs one of them to have succeeded.
        self.always = step.always or bool(of.compiler.endings)
        self.routed_from: list[tuple[str, str]] = []
        self.dependents: list[Node] = []
        self.routes = {
            state: target
            for state, target in (("FAILED", step.on_failure), ("TIMED_OUT", step.on_timeout or step.on_failure))
            if target is not None
        }
        self.passes = {"SUCCEEDED", "SKIPPED", *step.tolerate, *self.routes}

    def jobs(self) -> list[Job]:
        return [job for job in (self.job, self.source, self.undo) if job is not None]


class Plan:
    def __init__(self, definition: wire.Definition) -> None:
        if len(definition.steps) > MAX_STEPS:
            raise Refused("TOO_LARGE", f"`steps` is over the limit of {MAX_STEPS} steps: use MAP or CALL steps")
        self.definition = definition
        if definition.code and (definition.steps or definition.parameters):
            raise Refused("INVALID_ARGUMENT", "a definition with `code` has no `steps` or `parameters`: leave them out")
        if len({each.name for each in definition.parameters}) < len(definition.parameters):
            raise Refused("INVALID_ARGUMENT", "two of `parameters` have one name: rename one")
        for each in definition.parameters:
            values.checked(each.default or values.NULL, "default")
        self.nodes = {name: Node(name, step) for name, step in definition.steps.items()}
        of = Fields("the definition")
        self.output: Field[bytes] = of.get(definition, "output", fields.as_is) or (lambda scope: values.NULL)
        for name in (*of.compiler.outputs, *of.compiler.endings):
            self._find(name, "`output`")
        for node in self.nodes.values():
            for state, name in node.routes.items():
                target = self._find(name, f"step {node.name!r}")
                target.routed_from.append((node.name, state))
                target.needs[node.name] = None
        for node in self.nodes.values():
            for name in node.needs:
                self._find(name, f"step {node.name!r}").dependents.append(node)
        try:
            TopologicalSorter({name: node.needs for name, node in self.nodes.items()}).prepare()
        except CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1][:20]))
            raise Refused("INVALID_ARGUMENT", f"the steps form a cycle, {cycle}: break it, or use a LOOP") from None
        self.roots = [node for node in self.nodes.values() if not node.needs]
        self.waits: dict[str, list[Node]] = {}  # The steps that take each signal
        for node in self.nodes.values():
            if node.signal is not None:
                self.waits.setdefault(node.signal, []).append(node)
        self.compensates = any(node.undo for node in self.nodes.values())
        self.internal = {name for name, step in definition.steps.items() if getattr(step, "internal", False)}
        self.read_steps = set(of.compiler.outputs).union(*(node.reads for node in self.nodes.values()))
        self.output_schemas = {
            name: bytes(schema) for name, step in definition.steps.items() if (schema := getattr(step, "schema", None))
        }
        for typed in definition.output_schemas:
            schema = values.checked(typed.schema, "output_schemas")
            self.output_schemas |= {self._find(name, "`output_schemas`").name: schema for name in typed.steps}

    def _find(self, name: str, where: str) -> Node:
        if name not in self.nodes:
            raise Refused("INVALID_ARGUMENT", f"{where} refers to unknown step {name[:255]!r}: check the name")
        return self.nodes[name]


def _refers_to_steps(step: wire.AnyStep, field: str) -> bool:
    alone = Fields("")
    alone.get(step, field, fields.as_is)
    return bool(alone.compiler.outputs or alone.compiler.endings)


def _check_shape(name: str, step: wire.AnyStep, kind: str, of: Fields) -> None:
    if not name:
        raise of.invalid("a step needs a name")
    for text in (name, getattr(step, "signal", None), getattr(step, "code", None)):
        values.check_key(text, f"{of.where}: name")
    choices: list[tuple[str, ...]] = []
    if isinstance(step, wire.WorkStep):
        choices.append(("handler", "definition"))
        needed = {"TASK": "handler", "POLL": "handler", "CALL": "definition"}.get(kind)
        if needed and not getattr(step, needed):
            raise of.invalid(f"a {kind} step needs `{needed}`")
        if step.version is not None and step.definition is None:
            raise of.invalid("`version` is for a child workflow: give a handler's as `handler_version`")
    choices += {"MAP": [("items", "source")], "TIMER": [("duration_ms", "until")]}.get(kind, [])
    for first, second in choices:
        if bool(getattr(step, first)) == bool(getattr(step, second)):
            raise of.invalid(f"give `{first}` or `{second}`, and not both")
    if isinstance(step, wire.TimerStep) and step.internal and bytes(step.duration_ms) != b"0":
        raise of.invalid("an `internal` step is hidden, so it may not wait: give `duration_ms` 0")
    if isinstance(step, wire.PollStep) and step.signal is None and (step.schema or step.correlation_key):
        raise of.invalid("`schema` and `correlation_key` describe a final signal: give `signal` too")


def _compensation(step: wire.AnyStep, of: Fields, roots: tuple[str, ...]) -> Job | None:
    if not isinstance(step, wire.WorkStep) or step.compensate is None:
        return None
    call = step.compensate
    if isinstance(call, str):
        call = wire.TaskCall(handler=call, queue_id=step.queue_id, priority=step.priority)
    if call.input:
        raise of.invalid("`compensate` is given the step's input and output: leave its `input` out")
    return Job(call, of, roots, False)
