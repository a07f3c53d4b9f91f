"""One run of a workflow's function: it is given news one piece at a time, and its calls are checked or collected."""

import asyncio
import inspect
import weakref
from collections import deque
from collections.abc import Callable, Container, Sequence
from contextvars import Context
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Raw

from orbit_sdk.building import current_checker, refuse_in_workflow
from orbit_sdk.code import fingerprints, guards, lines
from orbit_sdk.code.endings import Ending, ending_of
from orbit_sdk.code.lines import storable_text
from orbit_sdk.code.loop import Task, Timed, WorkflowLoop
from orbit_sdk.code.open_call import OpenCall
from orbit_sdk.code.run import Run
from orbit_sdk.code.unseen import UnseenErrors
from orbit_sdk.codec import DecodeError
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.wire.code import CANCEL, LATEST, Answer, Began, Changed, Delivered, Dropped, Entry, Issued, Problem
from orbit_sdk.wire.common import Failure

if TYPE_CHECKING:
    from orbit_sdk.code.workflow import CodeWorkflow
    from orbit_sdk.flow import Workflow

Command = Issued | Dropped | Changed


class WorkflowError(RuntimeError):
    """The workflow's code did what cannot be replayed. Catching it does not help: the instance is blocked."""


class Execution:
    def __init__(self, workflow: "CodeWorkflow[Any, Any]", id: str, began: Began) -> None:
        self.workflow, self.id, self.began = workflow, id, began
        self.now = began.at
        self.loop = WorkflowLoop(self)
        self._unseen = UnseenErrors(self.loop)
        self.main: Task | None = None
        self._cancelled: list[Task] = []
        self.calls: dict[int, OpenCall] = {}
        self.by_future: dict[asyncio.Future[Any], OpenCall] = {}
        self.children: dict[int, Workflow[Any, Any]] = {}  # By unsent call, those that may need publishing
        self.count = self.size = 0  # Of calls, and of the bytes that they have given
        self.changes: dict[str, bool] = {}
        self._passed_over: set[str] = set()
        self.accepted: Container[int] = ()
        self.is_replaying = self.was_cancelled = self.has_spun = False
        self.problem: Problem | None = None
        self.ending: Ending | None = None
        # What the node has yet to hear. Outputs are chunks and answers. `last_drain` is where the last news's begin.
        self.unsent: list[Command | Delivered] = []
        self.outputs: list[Raw | Answer] = []
        self.state: Raw | None = None
        self.last_drain = 0, 0
        self.made: list[tuple[Any, str, str]] = []  # The coroutine, name and line of each call made for the last news
        self._recorded: deque[Command] = deque()
        self._timers: dict[int, OpenCall] = {}  # By the id of the handle

    # For whoever drives it

    def begin(self, recorded: Sequence[Command] | None = None, is_whole: bool = True) -> None:
        """With `recorded`, this and `deliver` replay: the code must ask for just that, or if it is not whole, more."""
        try:
            args, kwargs = self.workflow.callee.read(Call(self.began.input or None, self.began.arguments))
        except DecodeError as error:
            self.block("INVALID_INPUT", f"its input does not fit {self.workflow.name}: {error}")
            return

        def start() -> None:
            refuse_in_workflow.set(self.refuse)
            current_checker.set(guards.HandlerCalls(self.refuse))  # type: ignore[arg-type]
            self.main = self.loop.create_task(self._main(Run(self), args, kwargs))

        self._drain(lambda: Context().run(start), recorded, is_whole)

    def deliver(self, news: Delivered, recorded: Sequence[Command] | None = None, is_whole: bool = True) -> None:
        """Raises `DecodeError`, before any change, for a signal that is new and cannot be read."""
        call = self.calls.get(news.number)
        if news.number == CANCEL and self.main is not None:
            self.was_cancelled, act = True, partial(self._cancel, self.main)
        elif call is None:
            self.block("DIVERGED", f"the record has the outcome of call {news.number}, which the code has given up")
            return
        else:
            try:
                value = call.read(news)
            except DecodeError as error:
                if recorded is None and call.issued.kind == "SIGNAL":
                    raise
                self.block(
                    "UNREADABLE_RECORD",
                    f"{_shown(call.issued)}, at {call.issued.line}, gave what it cannot read: {error}",
                )
                return
            del self.calls[news.number]
            act = lambda: call.settle(value)  # type: ignore[assignment]  # noqa: E731
        self.now, self.size = max(self.now, news.at), self.size + len(news.value)
        self.last_drain = len(self.unsent), len(self.outputs)
        if recorded is None:
            self.unsent.append(Delivered(news.number, news.at, news.state, news.id))
        self._drain(act, recorded, is_whole)

    def replay(self, entries: Sequence[Entry], is_whole: bool) -> None:
        """Takes entries that begin with news. If they are not whole, the last news has led to more than they show."""
        starts = [index for index, entry in enumerate(entries) if type(entry) in (Began, Delivered)]
        for start, end in pairwise([*starts, len(entries)]):
            news, is_last = entries[start], end == len(entries)
            recorded = [each for each in entries[start + 1 : end] if isinstance(each, Command)]
            if self.ending is not None:
                self.block("DIVERGED", "the function has ended, and the record goes on")
            if self.problem is not None:
                return
            if type(news) is Delivered:
                self.deliver(news, recorded, is_whole or not is_last)
            else:
                self.begin(recorded, is_whole or not is_last)

    def close(self) -> None:
        self.loop.has_stopped = self.is_replaying = True
        if self.loop.has_tasks():
            guards.watch(lambda: self.loop.as_running(self.loop.close_tasks), lambda: None)
        self.calls.clear()
        self.by_future.clear()

    def block(self, code: str, message: str, number: int | None = None, error: BaseException | None = None) -> None:
        if not self.loop.has_stopped or (self.ending is not None and self.problem is None):
            message, trace = storable_text(message), error and storable_text("".join(lines.traceback_of(error)))
            self.problem = Problem(Failure(code, message, error and type(error).__name__, trace), number)  # type: ignore[arg-type]
        self.loop.has_stopped = True

    # For `Run`

    def issue(self, call: OpenCall) -> None:
        """The call must have the number `count + 1`."""
        if not self.loop.has_stopped:
            self.count += 1
            self.calls[self.count] = call
            call.is_sent = self._note(call.issued, call.aliases)
            if call.child is not None and not call.is_sent:
                self.children[self.count] = call.child

    def drop(self, call: OpenCall) -> None:
        if self.calls.pop(call.issued.number, None) is call and not self.loop.has_stopped:
            self._note(Dropped(call.issued.number))

    def changed(self, name: str) -> bool:
        if name not in self.changes and not self.loop.has_stopped:
            is_recorded = Changed(name) in self._recorded or name in self._passed_over
            is_past = self.is_replaying or is_recorded or any(type(each) is not Changed for each in self._recorded)
            self.changes[name] = is_recorded or not is_past
            if not is_past:
                self.unsent.append(Changed(name))
        return self.changes.get(name, False)

    def output(self, value: Raw | Answer) -> None:
        if not (self.is_replaying or self.loop.has_stopped):
            self.outputs.append(value)

    def end(self, ending: Ending) -> None:
        if not self.loop.has_stopped:
            self.ending, self.loop.has_stopped = ending, True

    # For the loop

    def seconds(self) -> float:
        return (self.now - self.began.at) / 1e6

    def start_timer(self, handle: asyncio.TimerHandle, timed: Timed | None) -> None:
        due_at = max(self.now, round(min(self.began.at + handle.when() * 1e6, LATEST)))
        length = f"seconds={(due_at - self.now) / 1e6:.3f}" if due_at < LATEST else ""
        name = "timeout" if timed else "sleep"
        line = getattr(asyncio.current_task(self.loop), "line", None) or lines.current_line()
        issued = Issued(self.count + 1, "TIMER", name, length, line, due_at=due_at)
        call = self._timers[id(handle)] = OpenCall(issued, lambda news: None, lambda _: self._fire(handle), timed=timed)
        self.issue(call)

    def stop_timer(self, handle: asyncio.TimerHandle) -> None:
        if call := self._timers.pop(id(handle), None):
            self.drop(call)

    def refuse(self, message: str) -> NoReturn:
        self.block("NOT_DETERMINISTIC", f"at {lines.current_line(self.workflow.filename)}: {message}")
        raise WorkflowError(message)

    def note_error(self, error: BaseException) -> None:
        line = lines.line_of(error, self.workflow.filename)
        self.block("WORKFLOW_ERROR", f"{type(error).__name__} at {line}: {error}", error=error)

    def _fire(self, handle: asyncio.TimerHandle) -> None:
        del self._timers[id(handle)]
        handle._run()

    def _cancel(self, main: Task) -> None:
        self._cancelled = self.loop.cancel(main)

    async def _main(self, run: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        ending: Ending | None
        try:
            ending = self.workflow.returned(await self.workflow.function(run, *args, **kwargs))
        except BaseException as error:
            if self.loop.has_stopped:
                return
            if (ending := ending_of(error, self.was_cancelled)) is None:
                self.note_error(error)
                return
        # `gather` gives up with its first branch, while the others may still be cleaning up.
        if cleaning_up := [task for task in self._cancelled if not task.done()]:
            await asyncio.wait(cleaning_up)
        self.end(ending)

    def _drain(self, act: Callable[[], object], recorded: Sequence[Command] | None, is_whole: bool) -> None:
        def run() -> None:
            act()
            self.loop.run_ready()

        self._recorded, self.is_replaying = deque(recorded or ()), recorded is not None and is_whole
        try:
            guards.watch(lambda: self.loop.as_running(run), self._note_spin)
        except (SystemExit, KeyboardInterrupt) as error:  # asyncio lets these out of any task.
            self.note_error(error)
        for bug in self._unseen.bugs(self.ending is not None):
            self.note_error(bug)
        self._refuse_forgotten_await()
        if missing := self._next_recorded():
            self.block(
                "DIVERGED", f"the record has {_shown(missing)}, which the code no longer asks for{self._where()}"
            )
        if not (self.calls or self.loop.has_stopped) and (reason := self._unseen.why_stuck(self.workflow.filename)):
            self.block("WORKFLOW_ERROR", reason)
        self.is_replaying = False

    def _refuse_forgotten_await(self) -> None:
        """A call that has not begun, and that the code no longer holds, never will."""
        while self.made:
            waiting, name, line = self.made.pop()
            if inspect.getcoroutinestate(waiting) == inspect.CORO_CREATED:
                alive = weakref.ref(waiting)
                del waiting
                if alive() is None:
                    self.block(
                        "WORKFLOW_ERROR", f"at {line} the call of {name!r} is never awaited: put `await` before it"
                    )

    def _note_spin(self) -> None:
        self.has_spun = self.loop.has_stopped = True

    def _note(self, asked: Command, aliases: Sequence[str] = ()) -> bool:
        """Tells whether the history has it."""
        recorded = self._next_recorded() if self._recorded else None
        if recorded is None and not self.is_replaying:
            self.unsent.append(asked)
            return False
        if type(asked) is Issued and type(recorded) is Issued and asked.kind == recorded.kind:
            is_same_name = asked.name == recorded.name or recorded.name in aliases
            if asked.number in self.accepted or (is_same_name and asked.fingerprint == recorded.fingerprint):
                return True
            found = f"the record has {_shown(recorded)}"
            if is_same_name:
                found = (
                    f"it differs from the record in {fingerprints.difference(recorded.fingerprint, asked.fingerprint)}"
                )
            self.block("DIVERGED", f"at {asked.line} the code asks for {_shown(asked)}, and {found}", asked.number)
        elif asked != recorded:
            found = "nothing there" if recorded is None else _shown(recorded)
            line = asked.line if type(asked) is Issued else lines.current_line()
            self.block("DIVERGED", f"at {line} the code asks for {_shown(asked)}, and the record has {found}")
        return True

    def _next_recorded(self) -> Issued | Dropped | None:
        """A `changed` that the code no longer asks about is passed over. Its other calls tell if that was safe."""
        while self._recorded:
            if not isinstance(recorded := self._recorded.popleft(), Changed):
                return recorded
            self._passed_over.add(recorded.name)
        return None

    def _where(self) -> str:
        waits = [call.issued.line for call in self.calls.values()]
        return f": it waits at {waits[-1]}" if waits and self.ending is None else ": it ends" if self.ending else ""


_KINDS = {"TASK": "step", "CALL": "child", "START": "a start of", "SEND": "sending", "TIMER": "a", "SIGNAL": "signal"}


def _shown(command: Command) -> str:
    if isinstance(command, Issued):
        return f"{_KINDS[command.kind]} {command.name if command.kind == 'TIMER' else repr(command.name)}"
    return f"giving up call {command.number}" if isinstance(command, Dropped) else f"changed({command.name!r})"
