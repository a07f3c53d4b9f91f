"""The calls that an instance can still make, and their inputs. Tasks and children in flight speak for themselves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Raw, Struct, structs

from orbit.domain.definitions.expressions import Fault
from orbit.domain.definitions.plan import Job, Node
from orbit.domain.forecasts import parts
from orbit.domain.forecasts.code_calls import Owed, owed_by
from orbit.domain.forecasts.evaluation import Evaluation
from orbit.domain.forecasts.outlook import Outlook
from orbit.domain.forecasts.parts import NOTHING, UNKNOWN, known
from orbit.domain.values import NULL
from orbit.domain.workflows.interpreter import left_effects
from orbit.domain.workflows.maps import UNFINISHED
from orbit.domain.workflows.records import ID_LENGTH, PAGE, Activation, Item, MapProgress
from orbit_sdk.wire.definitions import LoopStep, MapStep, TaskCall, WorkStep
from orbit_sdk.wire.forecasts import Array, FutureCall, FutureRead, Known, Part, Result
from orbit_sdk.wire.workflows import StartWorkflow, StepState

# Positions rise through a forecast, and keep their meaning while the instance moves on.
Position = tuple[int, ...]


class ItemsWanted(Struct):
    """Asks for a map's stored items from index `start`. The reader fills in `items`, and `next` if there are more."""

    prefix: str
    states: tuple[StepState, ...]
    start: int
    items: list[Item] = []
    next: int | None = None


# None stands for work that was looked at and calls nothing.
Entries = Iterator[tuple[Position, FutureCall | FutureRead | ItemsWanted | None]]
# Takes the position to go on from.
Section = Callable[[Position], Entries]


class Forecaster:
    """`path` has the steps that lead to this instance, if it is a child that has not started."""

    def __init__(self, outlook: Outlook, path: tuple[str, ...] = ()) -> None:
        self._outlook, self._path = outlook, path

    def entries(self, start: Position = ()) -> Entries:
        """Those at `start` and after it."""
        if function := self._outlook.code_result():
            yield from self._code(function, start)
            return
        nodes = self._outlook.nodes
        for number in range(start[0] if start else 0, len(nodes) + 1):
            section = partial(self._step, nodes[number]) if number < len(nodes) else self._output
            yield from _within(number, section, start)

    def _code(self, function: Result, start: Position) -> Entries:
        """An instance that has started is checked by a replay, so its own input is left unknown."""
        outlook, first = self._outlook, start[0] if start else 0
        given = outlook.given if outlook.given and not outlook.snapshot else parts.Given(UNKNOWN)
        if not first and not outlook.is_ending:
            yield (0,), given.call(function.handler, function.handler_version, function.queue_id, self._path)
        for owed in owed_by(outlook.snapshot, first) if outlook.snapshot else ():
            yield from _within(owed.number, partial(self._owed, owed), start)

    def _owed(self, owed: Owed, start: Position) -> Entries:
        target, plans, path = owed.target, self._outlook.plans, (*self._path, owed.name)
        if isinstance(target, StartWorkflow):
            child = Outlook(plans, plans.plan(target.definition, target.version), owed.given)
            yield from Forecaster(child, path).entries(start)
        else:
            yield (), owed.given.call(target.handler, target.handler_version, target.queue_id, path)

    def _output(self, start: Position) -> Entries:
        outlook, scope = self._outlook, self._outlook.scope()
        if not outlook.is_ending:
            with suppress(Fault):
                scope.of(outlook.plan.definition.output)
        return self._reads(scope, self._path, start)

    def _step(self, node: Node, start: Position) -> Entries:
        yield (), None
        makers = [self._expressions, self._iterations if node.kind == "LOOP" else self._job, self._compensation]
        if node.kind == "MAP":
            makers[1:] = self._new_items, self._failed_items, self._item_compensations
        yield from _in_turn([partial(make, node) for make in makers], start)

    def _expressions(self, node: Node, start: Position) -> Entries:
        step = self._outlook.steps.get(node.name)
        if not self._outlook.prospects[node.name].open or (step and step.busy and node.kind in ("TASK", "CALL")):
            return iter(())
        scope = self._outlook.scope(self._any_value(node))
        for expression in _expressions_of(node.step):
            with suppress(Fault):
                scope.of(expression)
        return self._reads(scope, (*self._path, node.name), start)

    def _reads(self, scope: Evaluation, path: tuple[str, ...], start: Position) -> Entries:
        reads = list(dict.fromkeys(scope.reads))
        for number in range(start[0] if start else 0, len(reads)):
            yield (number,), FutureRead(path, reads[number])

    def _any_value(self, node: Node) -> Part:
        """Stands for the items or states that are not known yet."""
        plans = self._outlook.plans
        with suppress(Fault):
            if node.source is not None:
                return parts.member(parts.member(plans.result_of(node.source), "items"), None)
            if isinstance(node.step, MapStep):
                items = self._outlook.scope().of(node.step.items)
                return UNKNOWN if isinstance(items, Known) else parts.bounded(parts.member(items, None))
        return self._outlook.result_of(node, self._outlook.steps.get(node.name)) if node.kind == "LOOP" else UNKNOWN

    # Steps that run one job at a time

    def _job(self, node: Node, start: Position) -> Entries:
        step = self._outlook.steps.get(node.name)
        if node.job and self._outlook.prospects[node.name].open and (node.kind == "POLL" or not (step and step.busy)):
            yield from self._call(node, node.job, partial(self._input, node), start)

    def _iterations(self, node: Node, start: Position) -> Entries:
        loop, step, outlook = node.step, self._outlook.steps.get(node.name), self._outlook
        if not isinstance(loop, LoopStep) or node.job is None or not outlook.prospects[node.name].open:
            return
        at_limit = step is not None and step.error is not None and step.error.code == "LOOP_LIMIT"
        rounds, is_busy = (step.rounds if step and not at_limit else 0), bool(step and step.busy)

        def next_input() -> Part:
            state = known(step.output) if step and step.output else outlook.scope().of(loop.state)
            return self._input(node, state, rounds)

        if not is_busy:
            yield from _within(0, partial(self._call, node, node.job, next_input), start)
        state = self._any_value(node)
        with suppress(Fault):
            is_last = parts.truth_of(outlook.scope(state).of(loop.until))
            if rounds + (not is_busy) < loop.max_iterations and not is_last:
                yield from _within(1, partial(self._call, node, node.job, partial(self._input, node, state)), start)

    def _compensation(self, node: Node, start: Position) -> Entries:
        outlook = self._outlook
        step, undo, prospect = outlook.steps.get(node.name), outlook.undos.get(node.name), outlook.prospects[node.name]
        if node.undo is None or (undo and (undo.state == "SUCCEEDED" or undo.busy)):
            return
        outputs = list[Part]()
        # A loop's `rounds` count the one in flight, which has done nothing yet.
        if step and left_effects(structs.replace(step, rounds=step.rounds - step.busy)):
            outputs.append(known(step.output or NULL))
        if prospect.output is not None and (prospect.open or (step and step.busy)):
            outputs.append(prospect.output)

        def undo_input(output: Part) -> Part:
            given = outlook.scope().of(node.step.state) if isinstance(node.step, LoopStep) else self._input(node)
            return parts.object_of({"input": given, "output": output})

        yield from _in_turn(
            [partial(self._call, node, node.undo, partial(undo_input, each)) for each in outputs], start
        )

    # Maps

    def _new_items(self, node: Node, start: Position) -> Entries:
        """Those that are known and have not started, then those that are not known, then the source's pages."""
        step, outlook = self._outlook.steps.get(node.name), self._outlook
        if not isinstance(node.step, MapStep) or not outlook.prospects[node.name].open:
            return
        map_progress = step.map_progress if step and step.map_progress else MapProgress("")
        items: Part = known(b"[]")
        cursor: Part = NOTHING
        try:
            if node.source is None:
                items = outlook.scope().of(node.step.items)
            elif step and step.map_progress and step.rounds:
                yield (), (wanted := ItemsWanted(_prefix(step), ("SKIPPED",), PAGE))
                for page in (known(item.value) for item in wanted.items):
                    items, cursor = parts.member(page, "items"), parts.member(page, "next_cursor")
        except Fault:
            return

        def listed(start: Position) -> Entries:
            first = max(map_progress.next, start[0] if start else 0)
            for index, item in enumerate(parts.items_of(items, first - map_progress.page_start) or (), first):
                yield from _within(index, partial(self._new_item, node, item, index), start)

        sections: list[Section] = [listed]
        if not isinstance(items, Known | Array) or (node.source is not None and map_progress.total is None):
            sections.append(partial(self._new_item, node, self._any_value(node), None))
        if node.source is not None and map_progress.total is None:
            later = parts.member(outlook.plans.result_of(node.source), "next_cursor")
            for each in [later] if step and step.busy else [later, cursor]:
                sections.append(partial(self._call, node, node.source, partial(self._page_request, node, each)))
        yield from _in_turn(sections, start)

    def _page_request(self, node: Node, cursor: Part) -> Part:
        assert isinstance(node.step, MapStep) and node.step.source is not None
        given = node.step.source.input
        return parts.object_of({"input": self._outlook.scope().of(given) if given else NOTHING, "cursor": cursor})

    def _new_item(self, node: Node, item: Part, index: int | None, start: Position) -> Entries:
        assert node.job is not None
        sections: list[Section] = [partial(self._call, node, node.job, partial(self._input, node, item, index))]
        if node.undo is not None:
            sections.append(partial(self._undo_item, node, item, index, self._outlook.plans.result_of(node.job)))
        return _in_turn(sections, start)

    def _undo_item(self, node: Node, item: Part, index: int | None, output: Part, start: Position) -> Entries:
        def undo_input() -> Part:
            return parts.object_of({"input": self._input(node, item, index), "output": output})

        assert node.undo is not None
        return self._call(node, node.undo, undo_input, start)

    def _failed_items(self, node: Node, start: Position) -> Entries:
        """Recovering a map runs them again."""
        step = self._outlook.steps.get(node.name)
        if (
            step
            and step.map_progress
            and self._outlook.prospects[node.name].open
            and (first := _retry_from(step)) is not None
        ):

            def again(item: Item, start: Position) -> Entries:
                return self._new_item(node, known(item.value), item.index, start)

            yield from _stored(step, UNFINISHED, first, again, start)

    def _item_compensations(self, node: Node, start: Position) -> Entries:
        step, undo, job = self._outlook.steps.get(node.name), self._outlook.undos.get(node.name), node.job
        if not (node.undo and job and step and step.map_progress and step.map_progress.next) or (
            undo and undo.state == "SUCCEEDED"
        ):
            return
        undone_from = undo.map_progress.next if undo and undo.map_progress else step.map_progress.next

        def undo_of(item: Item, start: Position, output: Part | None = None) -> Entries:
            return self._undo_item(node, known(item.value), item.index, output or known(item.output), start)

        def owed(item: Item, start: Position) -> Entries:
            if item.state == "ACTIVE":
                yield from undo_of(item, start, UNKNOWN if job.child else self._outlook.plans.result_of(job))
            elif item.index < undone_from and (item.state == "SUCCEEDED" or item.uncertain):
                yield from undo_of(item, start)

        sections: list[Section] = [partial(_stored, step, ("ACTIVE", "SUCCEEDED", *UNFINISHED), 0, owed)]
        if undo and undo.map_progress and (first := _retry_from(undo)) is not None:
            sections.append(partial(_stored, undo, UNFINISHED, first, undo_of))
        yield from _in_turn(sections, start)

    # Any job

    def _input(self, node: Node, value: Part = NOTHING, index: int | None = None) -> Part:
        assert isinstance(node.step, WorkStep)
        return self._outlook.scope(value, index).of(node.step.input) if node.step.input else value

    def _call(self, node: Node, job: Job, make_input: Callable[[], Part], start: Position) -> Entries:
        try:
            input, scope = parts.bounded(make_input()), self._outlook.scope()
            named = getattr(node.step, "arguments", {}) if job is node.job else {}
            by_name = {name: parts.bounded(scope.of(raw)) for name, raw in named.items()}
            given = parts.Given(None if job.omits_input else input, by_name or None)
        except Fault:  # The step fails before it calls anything, whichever code is deployed.
            yield (), None
            return
        path, plans = (*self._path, node.name), self._outlook.plans
        if task := job.request:
            yield (), given.call(task.handler, task.handler_version, task.queue_id, path)
        elif job.child:
            yield from Forecaster(Outlook(plans, plans.plan(*job.child), given), path).entries(start)


def _within(number: int, section: Section, start: Position) -> Entries:
    """The section's entries under `number`, less those before `start`."""
    if not start or number >= start[0]:
        for position, entry in section(start[1:] if start and number == start[0] else ()):
            yield (number, *position), entry


def _in_turn(sections: Sequence[Section], start: Position) -> Entries:
    for number, section in enumerate(sections):
        yield from _within(number, section, start)


def _stored(
    step: Activation,
    states: tuple[StepState, ...],
    first: int,
    of: Callable[[Item, Position], Entries],
    start: Position,
) -> Entries:
    first = max(first, start[0] if start else 0)
    while True:
        yield (), (wanted := ItemsWanted(_prefix(step), states, first))
        for item in wanted.items:
            yield from _within(item.index, partial(of, item), start)
            yield (item.index + 1,), None
        if wanted.next is None:
            return
        first = wanted.next


def _prefix(step: Activation) -> str:
    assert step.map_progress is not None
    return step.id[:ID_LENGTH] + step.map_progress.id


def _retry_from(step: Activation) -> int | None:
    """The first index from which a map's failed items can run again."""
    assert step.map_progress is not None
    return step.map_progress.retry_from if step.state == "ACTIVE" and step.closing is None else 0


def _expressions_of(owner: Struct) -> Iterator[Raw]:
    for name, value in structs.asdict(owner).items():
        if isinstance(value, TaskCall):
            yield from _expressions_of(value)
        elif isinstance(value, Raw) and value and name != "schema":
            yield value
