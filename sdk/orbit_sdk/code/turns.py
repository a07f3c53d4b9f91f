"""Gives an execution its news, and collects what it then has for the node.

Replay follows the order that is recorded, so the choices here need not be repeatable. They keep one promise: a time-out
or a cancel never makes the code give up a step that has started and is not safe to repeat. That news waits until the
step has its outcome, and meanwhile the step is recalled, in case it has not started after all.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk.code import lines
from orbit_sdk.code.execution import Execution
from orbit_sdk.code.loop import Task
from orbit_sdk.code.open_call import OpenCall
from orbit_sdk.codec import DecodeError
from orbit_sdk.flow import Workflow
from orbit_sdk.wire.code import CANCEL, PARTLY_DONE, Answer, Delivered, Dropped, Issued, Raised, Turn
from orbit_sdk.wire.common import ABSENT
from orbit_sdk.wire.workflows import StartWorkflow

ENTRIES_PER_TURN = 1000
BYTES_PER_TURN = 4 << 20


class NextTurn:
    def __init__(self, execution: Execution, has_signals: bool) -> None:
        self._execution, self._has_signals = execution, has_signals
        self._put_off: list[Delivered] = []
        self._recalled: dict[int, None] = {}
        self._rejected: list[Answer] = []
        self._is_over = False
        # Of the calls that the node has yet to hear of, as far as they have been looked at
        self._looked_at, self._bytes, self._earliest_due = 0, 0, float("inf")
        self._signal_waits_changed = False
        self._signal_waits = (
            {n for n, call in execution.calls.items() if call.issued.kind == "SIGNAL"} if has_signals else set()
        )

    def give(self, news: Sequence[Delivered]) -> None:
        is_cancelled = any(each.number == CANCEL for each in news)
        for each in news:
            if (call := self._execution.calls.get(each.number)) and each.recalled:
                if each.error is not None and each.error.code == PARTLY_DONE:
                    call.is_void = is_cancelled  # A `TimeoutError` would hide the effect from a fallback.
                else:  # A child may be uncertain of a safe step that it interrupted.
                    call.is_void = call.issued.kind == "CALL" or not each.uncertain
        waiting = deque(news)
        while waiting and not self._is_over:
            if not self._offer(each := waiting.popleft()):
                self._put_off.append(each)
            while done := next((each for each in self._put_off if self._offer(each)), None):
                self._put_off.remove(done)
        # A recalled step that no time-out or cancel has claimed is, to the code, a cancelled task.
        if all(each.recalled for each in self._put_off):
            self._put_off = [each for each in self._put_off if not self._deliver(each)]

    def finish(self, after: str, mark: str, build: str, version_of: Callable[[Workflow[Any, Any]], int]) -> Turn:
        execution = self._execution
        if execution.problem is not None:
            return Turn(after, mark, build, problem=execution.problem)
        entries, outputs, (first_entry, first_output) = execution.unsent, execution.outputs, execution.last_drain
        count = len(entries)
        if (
            isinstance(execution.ending, Raised)
            and execution.ending.error
            and _is_failure(entries[first_entry : first_entry + 1])
        ):
            count = first_entry  # The failure is left unseen, so that a recovery can retry or skip that step.
        elif execution.ending is None:
            count = _how_many_fit(entries, first_entry + 1)
        is_partial = execution.ending is None and count < len(entries)
        sent, shown = entries[:count], outputs[:first_output] if is_partial else outputs
        execution.unsent, execution.outputs, execution.last_drain = entries[count:], outputs[len(shown) :], (0, 0)
        state, execution.state = execution.state, None
        return Turn(
            after,
            mark,
            build,
            tuple(self._as_sent(each, version_of) if type(each) is Issued else each for each in sent),
            is_partial,
            () if self._is_over else tuple(each.number for each in self._put_off),
            tuple(self._recalled),
            tuple(self._rejected),
            tuple(each for each in shown if type(each) is Answer),
            tuple(each for each in shown if type(each) is Raw),
            state or ABSENT,
            execution.ending,
        )

    def _as_sent(self, issued: Issued, version_of: Callable[[Workflow[Any, Any]], int]) -> Issued:
        """A child is published only now, since the code may do no I/O."""
        child = self._execution.children.pop(issued.number, None)
        if call := self._execution.calls.get(issued.number):
            call.is_sent, call.issued = True, replace(issued, request=ABSENT)
        if child is None:
            return issued
        request = replace(msgspec.json.decode(issued.request, type=StartWorkflow), version=version_of(child))
        return replace(issued, request=Raw(msgspec.json.encode(request)))

    def _offer(self, news: Delivered) -> bool:
        """Tells whether that is all for this news."""
        execution = self._execution
        call = execution.calls.get(news.number)
        if call is None and news.number != CANCEL:
            return True
        if call is not None and call.is_void:
            return False
        if timed := (call.timed if call else execution.main and (execution.main, 0)):
            reached, is_cleaning_up = _reached_by_cancel(execution, *timed)
            if call is None and is_cleaning_up and any(each.issued.kind in ("TASK", "CALL") for each in reached):
                return False
            if started := [each for each in reached if each.is_unsafe and each.is_sent and not each.is_void]:
                self._recalled.update(dict.fromkeys(each.issued.number for each in started))
                return False
        return self._deliver(news)

    def _deliver(self, news: Delivered) -> bool:
        execution = self._execution
        if news.number != CANCEL and news.number not in execution.calls:
            return True
        self._is_over = self._is_over or execution.loop.has_stopped or self._must_ask_first(news)
        if self._is_over:
            return False
        try:
            execution.deliver(news)
        except DecodeError as error:
            self._rejected.append(Answer(news.id or "", refusal=f"`payload` does not fit its type: {error}"[:1024]))
            self._is_over = True
        return True

    def _must_ask_first(self, news: Delivered) -> bool:
        """Whether the node must hear of the code's new calls first, since those may have earlier news."""
        unsent = self._execution.unsent
        for entry in unsent[self._looked_at :]:
            if type(entry) is Issued:
                self._bytes += len(entry.request)
                self._signal_waits_changed |= entry.kind == "SIGNAL"
                if entry.due_at is not None:
                    self._earliest_due = min(self._earliest_due, entry.due_at)
            elif type(entry) is Dropped:
                self._signal_waits_changed |= entry.number in self._signal_waits
        self._looked_at = len(unsent)
        is_full = (
            len(unsent) >= ENTRIES_PER_TURN
            or self._bytes >= BYTES_PER_TURN
            or len(self._execution.outputs) >= ENTRIES_PER_TURN
        )
        return is_full or self._earliest_due < news.at or (self._has_signals and self._signal_waits_changed)


def _is_failure(entries: Sequence[object]) -> bool:
    return any(type(each) is Delivered and each.state == "FAILED" for each in entries)


def _how_many_fit(entries: Sequence[object], at_least: int) -> int:
    """A call that has been given up goes with its `Dropped`, or the node would start it."""
    size, dropped_at = 0, {each.number: index for index, each in enumerate(entries) if type(each) is Dropped}
    for index, entry in enumerate(entries):
        size += len(entry.request) + len(entry.schema) if type(entry) is Issued else 0
        if index >= at_least and (index >= ENTRIES_PER_TURN or size >= BYTES_PER_TURN):
            return index
        if type(entry) is Issued:
            at_least = max(at_least, dropped_at.get(entry.number, 0) + 1)
    return len(entries)


def _reached_by_cancel(execution: Execution, task: Task, since: int) -> tuple[list[OpenCall], bool]:
    """The calls that a cancel of this task would end, within a block that began at that order.

    It also tells whether one of the tasks on the way is in a `finally` block.
    """
    reached, is_cleaning_up, seen = list[OpenCall](), False, set[int]()
    futures: list[Any] = [task]
    while futures:
        future = futures.pop()
        if future is None or id(future) in seen or future.done():
            continue
        seen.add(id(future))
        if isinstance(future, Task):
            futures += _awaited_by(future, since if future is task else 0)
            is_cleaning_up = is_cleaning_up or any(map(lines.is_cleaning_up, lines.frames_of(future.get_coro())))
        elif call := execution.by_future.get(future):
            reached.append(call)
        else:
            futures += getattr(future, "_children", ())  # Of `gather`
    return reached, is_cleaning_up


def _awaited_by(task: Task, since: int) -> Iterator[object]:
    yield task._fut_waiter  # type: ignore[attr-defined]
    yield from (member for member, order in task.members.items() if order > since)
    for frame in lines.frames_of(task.get_coro()):
        # Before Python 3.12, `wait_for` runs its argument as a task.
        if frame.f_code is asyncio.wait_for.__code__ and isinstance(inner := frame.f_locals["fut"], asyncio.Future):
            yield inner
