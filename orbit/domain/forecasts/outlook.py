"""How each step of an instance can still end, and with what output. It changes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from graphlib import TopologicalSorter

from msgspec import Struct

from orbit.domain import arguments
from orbit.domain.definitions.expressions import Fault, Missing, encode
from orbit.domain.definitions.library import MOST_PLANS, Library
from orbit.domain.definitions.plan import Job, Node, Plan
from orbit.domain.forecasts import parts
from orbit.domain.forecasts.evaluation import Evaluation
from orbit.domain.forecasts.parts import INTEGER, NOTHING, TEXT, UNKNOWN, known
from orbit.domain.workflows.records import Activation, Instance
from orbit_sdk.wire.code import drive_handler
from orbit_sdk.wire.definitions import LoopStep
from orbit_sdk.wire.forecasts import FirstOf, ListOf, Object, OneOf, Part, Result

MAP_COUNTS = Object(dict.fromkeys(("total", "succeeded", "failed"), INTEGER))


class Snapshot(Struct):
    """An instance as it was read. `steps` and `undos` have the latest activation of each step.

    The reader adds, by step, the `children` in flight and the `results` so far of maps, as far as it has room for them.
    """

    instance: Instance
    input: bytes
    steps: dict[str, Activation]
    undos: dict[str, Activation]
    children: "dict[str, Snapshot]" = {}
    results: dict[str, list[bytes]] = {}


class Prospect(Struct, frozen=True):
    """`ends` are the states in which a step can let others go on. If it is `open`, it may yet start something."""

    ends: frozenset[str] = frozenset()
    output: Part | None = None
    open: bool = False


class Plans:
    """The library's plans, and what each would give if it were started. One lasts for one reply."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._outputs: dict[tuple[str, int], Part] = {}

    def plan(self, name: str, version: int | None) -> Plan:
        return self._library.plan(self._library.find(name, version))

    def result_of(self, job: Job) -> Part:
        if job.request is not None:
            return Result(job.request.handler, job.request.handler_version, job.request.queue_id)
        assert job.child is not None
        if job.child not in self._outputs:
            self._outputs[job.child] = Outlook(self, self.plan(*job.child), None).output()
        return self._outputs[job.child]

    def outlook(self, snapshot: Snapshot) -> "Outlook":
        plan = self.plan(snapshot.instance.definition, snapshot.instance.version)
        return Outlook(
            self, plan, parts.given(*arguments.unpack(snapshot.input, snapshot.instance.has_arguments)), snapshot
        )


class Outlook:
    """With no `snapshot`, it is of an instance that has not started. With no `given`, any call may start it."""

    def __init__(self, plans: Plans, plan: Plan, given: parts.Given | None, snapshot: Snapshot | None = None) -> None:
        self.plans, self.plan, self.given, self.snapshot = plans, plan, given, snapshot
        self.steps: Mapping[str, Activation] = snapshot.steps if snapshot else {}
        self.undos: Mapping[str, Activation] = snapshot.undos if snapshot else {}
        self.is_ending = snapshot is not None and snapshot.instance.ending is not None
        self.nodes = _in_order(plan)
        self.prospects: dict[str, Prospect] = {}
        self._roots = dict[str, Part](input=UNKNOWN, arguments=UNKNOWN)
        if given is not None and plan.definition.code is None:
            first, others = arguments.with_defaults(
                plan.definition.parameters, given.input, given.arguments or {}, known
            )
            self._roots = {"input": first, "arguments": parts.object_of(others)}
        for node in self.nodes:
            self.prospects[node.name] = self._prospect(node, self.steps.get(node.name))

    def scope(self, value: Part = UNKNOWN, index: int | None = None) -> Evaluation:
        """`value` is a map's item or a loop's state."""

        def lookup(root: str, step: str) -> tuple[Part, bool]:
            if root in ("steps", "errors", "status"):
                return self._of_step(root, step)
            if root == "index":
                return INTEGER if index is None else known(b"%d" % index), False
            return self._id if root == "instance_id" else self._roots.get(root, value), False

        return Evaluation(lookup)

    def output(self) -> Part:
        if self.snapshot is not None and self.snapshot.instance.state == "SUCCEEDED":
            return known(self.snapshot.instance.output)
        if result := self.code_result():
            return result
        with suppress(Fault):
            return self.scope().of(self.plan.definition.output)
        return UNKNOWN

    def code_result(self) -> Result | None:
        """If the workflow is code, what its function returns. The handler of its drives stands for the function."""
        definition = self.plan.definition
        if definition.code is None:
            return None
        return Result(drive_handler(definition.name), definition.version or 1, definition.code.queue_id)

    @cached_property
    def _id(self) -> Part:
        return known(encode(self.snapshot.instance.id)) if self.snapshot else TEXT

    def _of_step(self, root: str, name: str) -> tuple[Part, bool]:
        prospect, step = self.prospects[name], self.steps.get(name)
        if root == "status":
            return known(encode(min(prospect.ends))) if len(prospect.ends) == 1 else TEXT, False
        if root == "steps" and prospect.output is not None:
            return prospect.output, len(prospect.ends) > 1
        if root == "errors" and step and step.error and step.state in prospect.ends:
            return known(encode(step.error)), False
        if root == "errors" and not prospect.ends <= {"SUCCEEDED", "SKIPPED"}:
            return UNKNOWN, True
        raise Missing(f"step {name!r} will have no such value")

    def _prospect(self, node: Node, step: Activation | None) -> Prospect:
        if step is not None and step.state in node.passes:
            return Prospect(frozenset({step.state}), None if step.output is None else known(step.output))
        # One that failed or was stopped runs again if the instance is recovered.
        is_active = step is not None and step.state == "ACTIVE"
        if not is_active and (self.is_ending or not all(self.prospects[name].ends for name in node.needs)):
            return Prospect()
        try:
            wanted = is_active or self._is_wanted(node)
        except Fault:
            return Prospect(frozenset({"FAILED"} & node.passes))
        ends = set() if wanted else {"SKIPPED"}
        if wanted is not False:
            ends |= {"FAILED"} if node.kind == "FAIL" else {"SUCCEEDED", "FAILED", "TIMED_OUT"}
        output = self._future_output(node, step) if "SUCCEEDED" in ends else None
        is_closing = step is not None and is_active and step.closing is not None and self.is_ending
        return Prospect(frozenset(ends & node.passes), output, wanted is not False and not is_closing)

    def _is_wanted(self, node: Node) -> bool | None:
        """As the interpreter judges it, or None if that depends on what is still to happen."""
        triggers = node.routed_from or ([] if node.always else [(name, "SUCCEEDED") for name in node.needs])
        met = [self.prospects[name].ends for name, state in triggers if state in self.prospects[name].ends]
        if triggers and not met:
            return False
        is_sure = not triggers or any(len(ends) == 1 for ends in met)
        try:
            test = parts.truth_of(self.scope().of(node.step.when)) if node.step.when else True
        except Fault:
            if is_sure:
                raise
            if "FAILED" not in node.passes:
                return False
            return None
        return test if is_sure or test is False else None

    def _future_output(self, node: Node, step: Activation | None) -> Part:
        if node.job is None:
            return NOTHING if node.kind == "TIMER" else UNKNOWN
        if node.source is not None:
            return MAP_COUNTS
        result = self.result_of(node, step)
        if node.kind == "MAP":
            return self._collected(node, step, result)
        if node.kind == "POLL":
            done = FirstOf([parts.member(result, "output"), result])
            return OneOf([done, UNKNOWN]) if node.signal else done
        return result

    def result_of(self, node: Node, step: Activation | None) -> Part:
        """What the step's jobs will give."""
        assert node.job is not None
        if self.snapshot and step and step.busy and node.job.child and step.map_progress is None:
            # Steps that the child has finished keep the results that the old code gave.
            child = self.snapshot.children.get(node.name)
            running = self.plans.outlook(child).output() if child else UNKNOWN
            if isinstance(node.step, LoopStep) and step.rounds < node.step.max_iterations and not self.is_ending:
                return OneOf([running, self.plans.result_of(node.job)])
            return running
        return self.plans.result_of(node.job)

    def _collected(self, node: Node, step: Activation | None, result: Part) -> Part:
        map_progress = step and step.map_progress
        options: list[Part] = (
            [known(each) for each in self.snapshot.results.get(node.name, ())] if self.snapshot else []
        )
        if map_progress and map_progress.failed and step and step.state == "ACTIVE":
            options.append(NOTHING)
        if not map_progress or map_progress.succeeded + map_progress.failed != map_progress.total or not options:
            options.append(result)
        return parts.bounded(ListOf(parts.one_of(options)))


@lru_cache(maxsize=MOST_PLANS)
def _in_order(plan: Plan) -> list[Node]:
    """Each step comes after those that it needs."""
    order = TopologicalSorter({name: node.needs for name, node in plan.nodes.items()}).static_order()
    return [plan.nodes[name] for name in order]
