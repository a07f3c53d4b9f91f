"""MAP steps and their compensation. Memory holds the items in flight and one page, however many there are in all."""

from typing import cast

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import Ended, Refused, bounded
from orbit.domain.definitions.expressions import Fault, children, encode, join, wrong_type
from orbit.domain.definitions.plan import Node
from orbit.domain.values import NULL
from orbit.domain.workflows import jobs, kept
from orbit.domain.workflows.records import PAGE, Activation, Item, MapProgress, item_id, own_id
from orbit.domain.workflows.run import ItemRead, Local, MapMemory, Run
from orbit.domain.workflows.steps import Kind, stop, trouble_event
from orbit_sdk.wire.common import MAX_VALUE_BYTES, Failure
from orbit_sdk.wire.definitions import MAX_REPEATS, MapStep
from orbit_sdk.wire.workflows import StepState

MAX_ITEMS = 100_000_000
# Of one instance. Past this, a map that has items in flight starts the next when one of them ends.
ITEM_BYTES_IN_FLIGHT = 16 << 20
UNFINISHED: tuple[StepState, ...] = ("FAILED", "CANCELLED")


def receive(run: Run, read: ItemRead, items: list[Item], more: bool) -> None:
    """Takes the items that were read."""
    memory = run.map_memory.get(read.activation_id)
    if memory is not None and memory.read == read:
        memory.fetched += items
        memory.reading, memory.read_all = False, not more
        if items:
            memory.read = replace(read, start=items[-1].index + (-1 if read.backwards else 1))
        run.runnable[read.activation_id] = None


def has_every_result(activation: Activation) -> bool:
    """Whether it is a map that needs no more than to read its results back."""
    map_progress = activation.map_progress
    return map_progress is not None and map_progress.total == map_progress.succeeded + map_progress.failed


class Map(Kind):
    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        if previous is not None and previous.map_progress is not None:
            map_progress = replace(previous.map_progress, failed=0, ended_uncertain=0, retry_from=0)
            return replace(new, map_progress=map_progress, rounds=previous.rounds, restart=previous.restart)
        undone = run.steps[node.name].map_progress if new.undo else None
        return replace(new, map_progress=MapProgress(own_id(new), undone.next if undone else 0))

    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        MapTurn(run, node, activation).fill()

    def take_ending(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        if ended.origin.index == PAGE:
            super().take_ending(run, node, activation, ended)
        else:
            MapTurn(run, node, activation).take_ending(ended)

    def succeeded(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        MapTurn(run, node, run.save(activation)).take_page(ended.output)

    def failed(self, run: Run, activation: Activation, ended: Ended) -> None:
        stop(run, run.save(activation), "FAILED", ended.error or Failure(ended.state, "the source failed"))


class MapTurn:
    """One turn's work on a map."""

    def __init__(self, run: Run, node: Node, activation: Activation) -> None:
        assert activation.map_progress is not None
        self._run, self._node, self._activation, self._fan = run, node, activation, activation.map_progress
        self._step, self._job = cast(MapStep, node.step), jobs.job_of(node, activation)
        self._memory: MapMemory = run.map_memory[activation.id]
        self._prefix = run.id + self._fan.id
        self._collects = node.items is not None and not activation.undo
        self._last_error: Failure | None = None

    def fill(self) -> None:
        run, in_flight = self._run, self._memory.in_flight
        try:
            while len(in_flight) < self._step.concurrency and self._within_tolerance():
                if in_flight and run.item_bytes >= ITEM_BYTES_IN_FLIGHT:
                    break
                if not self._has_next() or not jobs.may_launch(run, self._activation, self._job):
                    break
                self._start(self._take_next())
        finally:
            self._save()
        self._conclude()

    def take_ending(self, ended: Ended) -> None:
        run, memory = self._run, self._memory
        item = memory.in_flight.get(ended.origin.index)
        if item is None or item.job != ended.id:
            return
        held, unfit = ended.state == "RECONCILING", ended.state == "UNFIT"
        trouble = ended.error if ended.state == "TROUBLE" else None
        run.note_job(ended.id, held, unfit, trouble)
        if held or item.is_stuck or unfit or trouble:
            error = bounded(ended.error) if ended.error and (held or unfit) else None
            item = replace(self._with_event(item, ended), held=held, unfit=unfit, trouble=trouble, error=error)
            memory.note(item)
        if held or unfit or ended.state in ("QUEUED", "TROUBLE"):
            memory.in_flight[item.index] = run.effects.records[item.id] = item
            self._save()
            return
        del memory.in_flight[item.index]
        run.item_bytes -= item.size
        if ended.state == "SUCCEEDED":
            run.effects.records[item.id] = Item(
                item.id, item.index, item.value, "SUCCEEDED", item.job, ended.output, act=item.act
            )
            map_progress, size = self._fan, len(ended.output) + 1 if self._collects else 0
            self._fan = replace(
                map_progress, succeeded=map_progress.succeeded + 1, result_bytes=map_progress.result_bytes + size
            )
            size += kept.ELEMENT_BYTES
            # A result that is left out here is read back at the end.
            if self._collects and self._fan.result_bytes <= MAX_VALUE_BYTES and self._can_keep_result(size):
                memory.results[item.index] = ended.output
                memory.result_bytes += size
                run.kept_bytes += size
        else:
            item = replace(item, uncertain=item.uncertain or ended.uncertain, child_left=ended.left)
            if ended.left == "spent":
                self._activation = replace(self._activation, child_left="spent")
            self._fail(item, ended.error, ended.state == "CANCELLED" and self._activation.closing is not None)
        self._save()
        run.runnable[self._activation.id] = None
        if self._activation.closing or not self._within_tolerance():
            self._conclude()

    def take_page(self, output: bytes) -> None:
        self._read_page(output)
        page = Item(item_id(self._prefix, PAGE), PAGE, output, "SKIPPED")
        self._run.effects.records[page.id] = page
        start, memory = self._fan.next, self._memory
        total = start + len(memory.page or ()) if memory.cursor is None else None
        self._fan = replace(self._fan, page_start=start, total=total)
        self._save()
        self._run.runnable[self._activation.id] = None
        if self._activation.closing:
            self._conclude()

    def _with_event(self, item: Item, ended: Ended) -> Item:
        """Only what needs or came from a person is in the timeline, since a map can have millions of items."""
        run, index = self._run, str(item.index)
        if ended.state == "RECONCILING":
            self._activation = run.save(self._activation, "UNCERTAIN", {"item": index, "task_id": ended.id})
        elif ended.state == "TROUBLE":
            kind, detail = trouble_event(ended)
            self._activation = run.save(self._activation, kind, {"item": index, **detail})
        elif item.held and ended.resolved:
            self._activation, act = run.note_resolution(self._activation, ended, item=index)
            return replace(item, act=act)
        return item

    def _has_next(self) -> bool:
        """If an item is not at hand, asks for what will bring it."""
        map_progress, memory = self._fan, self._memory
        if map_progress.retry_from is not None:
            if self._sweep(self._prefix, UNFINISHED, map_progress.retry_from) is not False:
                return bool(memory.fetched)
            self._fan = replace(map_progress, retry_from=None)
        if self._activation.undo:
            return self._has_next_to_undo()
        if map_progress.next == map_progress.total:
            return False
        if memory.page is None and not self._find_page():
            return False
        if map_progress.next - map_progress.page_start < len(memory.page or ()):
            return True
        self._ask_source()
        return False

    def _has_next_to_undo(self) -> bool:
        undone, memory = self._run.steps[self._node.name].map_progress, self._memory
        while self._fan.next and undone is not None:
            found = self._sweep(self._run.id + undone.id, ("SUCCEEDED", *UNFINISHED), self._fan.next - 1, True)
            if found is None or (found and (memory.fetched[0].state == "SUCCEEDED" or memory.fetched[0].uncertain)):
                return bool(found)
            self._fan = replace(self._fan, next=memory.fetched.popleft().index if found else 0)
        return False

    def _take_next(self) -> Item:
        """Until a compensating item succeeds, its `output` is the output that it undoes."""
        map_progress, memory = self._fan, self._memory
        if map_progress.retry_from is not None:
            item = memory.fetched.popleft()
            self._fan = replace(map_progress, retry_from=item.index + 1)
            return replace(item, state="ACTIVE", error=None)
        if self._activation.undo:
            done = memory.fetched.popleft()
            self._fan = replace(map_progress, next=done.index)
            return Item(item_id(self._prefix, done.index), done.index, done.value, output=done.output)
        self._fan = replace(map_progress, next=map_progress.next + 1)
        return Item(
            item_id(self._prefix, map_progress.next),
            map_progress.next,
            (memory.page or [])[map_progress.next - map_progress.page_start],
        )

    def _start(self, item: Item) -> None:
        run, scope = self._run, Local(self._run, item.value, item.index)
        try:
            # Format 1 did not record what a child left, so that child is asked.
            if (
                self._job.child
                and item.job
                and jobs.goes_on_with(item.child_left or "can_go_on", self._activation.restart)
            ):
                jobs.rejoin(run, self._activation, item.job, item.index)
            else:
                value = jobs.input_of(self._node.job, scope, item.value)
                value = jobs.undo_input(self._node.job, scope, value, item.output) if self._activation.undo else value
                item = replace(item, job=jobs.launch(run, self._activation, self._job, scope, value, item.index))
        except (Fault, Refused) as error:
            run.effects.work += 1
            self._fail(item, Failure(error.code, str(error)), False)
        else:
            self._memory.in_flight[item.index] = run.effects.records[item.id] = item
            run.item_bytes += item.size

    def _fail(self, item: Item, error: Failure | None, withdrawn: bool) -> None:
        error = error and bounded(error)
        self._run.effects.records[item.id] = replace(item, state="CANCELLED" if withdrawn else "FAILED", error=error)
        if item.uncertain:
            self._activation = replace(self._activation, uncertain=True)
            self._fan = replace(self._fan, ended_uncertain=self._fan.ended_uncertain + 1)
        if not withdrawn:
            self._fan = replace(self._fan, failed=self._fan.failed + 1)
            self._last_error = error and replace(error, message=f"item {item.index}: {error.message}")

    def _sweep(self, prefix: str, states: tuple[StepState, ...], start: int, backwards: bool = False) -> bool | None:
        """Whether a stored item is at hand in `fetched`, or None while that is being found out."""
        memory, current = self._memory, self._memory.read
        if current is None or (current.prefix, current.states) != (prefix, states):
            memory.read = current = ItemRead(self._activation.id, prefix, states, start, backwards)
            memory.reading = memory.read_all = False
            memory.fetched.clear()
        if memory.fetched or memory.read_all:
            return bool(memory.fetched)
        if not memory.reading:
            memory.reading = True
            self._run.effects.item_reads.append(current)
        return None

    def _find_page(self) -> bool:
        memory = self._memory
        if self._node.items is not None:
            items = self._node.items(self._run)
            self._keep_page(items, None)
            self._fan = replace(self._fan, total=len(items))
            return True
        stored = self._sweep(self._prefix, ("SKIPPED",), PAGE) if self._activation.rounds else False
        if stored:
            self._read_page(memory.fetched.popleft().value)
        elif stored is False:
            memory.page = []
        return stored is not None

    def _read_page(self, output: bytes) -> None:
        reply = children(output)
        items = children(reply.get("items", NULL)) if isinstance(reply, dict) else None
        if not isinstance(reply, dict) or not isinstance(items, list) or "next_cursor" not in reply:
            raise wrong_type("source", 'a result like {"items": [], "next_cursor": null}', output)
        self._keep_page(items, None if reply["next_cursor"] == NULL else reply["next_cursor"])

    def _keep_page(self, items: list[bytes], cursor: bytes | None) -> None:
        run, memory = self._run, self._memory
        size = sum(map(len, items)) + kept.ELEMENT_BYTES * len(items) + len(cursor or b"")
        if not run.can_keep(size, instead_of=memory.page_bytes):
            raise Fault("TOO_LARGE", f"the map's items cannot be kept, since {kept.OVER_LIMIT}")
        run.kept_bytes += size - memory.page_bytes
        memory.page, memory.cursor, memory.page_bytes = items, cursor, size

    def _can_keep_result(self, size: int) -> bool:
        return self._run.can_keep(self._memory.result_bytes + size, instead_of=self._memory.result_bytes)

    def _ask_source(self) -> None:
        run, source, activation, cursor = self._run, self._node.source, self._activation, self._memory.cursor
        if source is None or cursor is None or activation.busy or not jobs.may_launch(run, activation, source):
            return
        if activation.rounds >= MAX_REPEATS or self._fan.next >= MAX_ITEMS:
            raise Fault("TOO_LARGE", f"the source is over the limit of {MAX_REPEATS} pages or {MAX_ITEMS} items")
        value = join(b"{", (b'"input":' + jobs.input_of(source, run), b'"cursor":' + cursor), b"}")
        job_id = jobs.launch(run, activation, source, run, value, PAGE)
        self._activation = replace(activation, job=job_id, busy=True, rounds=activation.rounds + 1)

    def _within_tolerance(self) -> bool:
        tolerated = 0 if self._activation.undo else self._step.tolerated_failures
        return self._fan.failed <= tolerated and self._fan.result_bytes <= MAX_VALUE_BYTES

    def _all_started(self) -> bool:
        map_progress = self._fan
        return map_progress.retry_from is None and map_progress.next == (
            0 if self._activation.undo else map_progress.total
        )

    def _conclude(self) -> None:
        run, activation, map_progress, memory = self._run, self._activation, self._fan, self._memory
        idle = not memory.in_flight and not activation.busy
        is_recalled = run.instance.recalled and run.instance.ending is None
        if is_recalled and activation.closing == "CANCELLED" and map_progress.succeeded == map_progress.total:
            activation = self._activation = run.save(activation, closing=None, error=None)
        if activation.closing:
            if idle:
                run.end(activation, activation.closing, activation.error)
        elif map_progress.result_bytes > MAX_VALUE_BYTES:
            raise Fault("TOO_LARGE", "the map's results are over the limit of 1 MiB: use a paged `source`")
        elif not self._within_tolerance():
            cause = self._last_error or Failure("", "")
            message = f"{map_progress.failed} item(s) failed, which is more than is tolerated; {cause.message}"
            stop(run, activation, "FAILED", replace(cause, code="ITEMS_FAILED", message=message))
        elif idle and self._all_started() and (output := self._output()) is not None:
            run.end(activation, "SUCCEEDED", output=output)

    def _output(self) -> bytes | None:
        map_progress, memory = self._fan, self._memory
        if not self._collects:
            return encode(
                {
                    "total": map_progress.succeeded + map_progress.failed,
                    "succeeded": map_progress.succeeded,
                    "failed": map_progress.failed,
                }
            )
        # Results from before the instance was last loaded are only in the store.
        while len(memory.results) < map_progress.succeeded:
            found = self._sweep(self._prefix, ("SUCCEEDED",), 0)
            if found is None:
                return None
            if not found:
                raise LookupError("stored items of the map are missing")
            item = memory.fetched.popleft()
            memory.results[item.index] = item.output
        return values.checked(
            join(b"[", (memory.results.get(i, NULL) for i in range(map_progress.next)), b"]"), "output"
        )

    def _save(self) -> None:
        fan, memory = self._fan, self._memory
        if fan.in_flight != len(memory.in_flight) or fan.stuck or memory.stuck:
            self._fan = replace(fan, in_flight=len(memory.in_flight), held=len(memory.held), stuck=len(memory.stuck))
        if (
            self._fan is not self._activation.map_progress
            or self._activation is not self._run.active[self._activation.id]
        ):
            self._activation = self._run.save(self._activation, map_progress=self._fan)
