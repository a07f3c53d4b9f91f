"""An asyncio event loop that runs only when it is told to, and does the same each time."""

import asyncio
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, copy_context
from types import FrameType
from typing import Any, NoReturn, Protocol

from orbit_sdk.code import lines

_MOST_CLOSES = 200
_COLLECTORS = {"gather", "_wait", "as_completed", "_AsCompletedIterator"}  # Where their callbacks are defined
_release_waiter = asyncio.tasks._release_waiter  # type: ignore[attr-defined]
_NEVER_AWAITED = ("ignore", re.compile("coroutine .* was never awaited"), RuntimeWarning, None, 0)
_unclosed: list[object] = []  # Collecting these would run their code, at any moment and on any loop.


class Owner(Protocol):
    def seconds(self) -> float: ...
    def start_timer(self, handle: asyncio.TimerHandle, timed: "Timed | None") -> None: ...
    def stop_timer(self, handle: asyncio.TimerHandle) -> None: ...
    def refuse(self, message: str) -> NoReturn: ...
    def note_error(self, error: BaseException) -> None: ...


class Future(asyncio.Future[Any]):
    """asyncio goes through sets of futures and tasks, so their hashes decide what runs first."""

    def __init__(self, loop: "WorkflowLoop") -> None:
        self.order = loop.next_order()
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self.order


class Task(asyncio.Task[Any]):
    """`members` are the tasks of its task groups, each with the order of its group.

    It `is_collected` while `gather`, `wait` or `as_completed` has yet to hand its outcome to the code.
    """

    is_collected = False

    def __init__(self, coroutine: Any, loop: "WorkflowLoop", name: str | None, context: Context | None) -> None:
        self.order = loop.next_order()
        self.members: dict[Task, int] = {}
        self.parent: Task | None = None
        # A task that runs asyncio's own coroutine, such as `sleep`, has no line of the user's.
        frame = getattr(coroutine, "cr_frame", None)
        self.line = lines.current_line() if frame is not None and is_in_asyncio(frame) else None
        super().__init__(coroutine, loop=loop, name=name or f"task-{self.order}", context=context)

    def add_done_callback(self, callback: Callable[[Any], object], /, *, context: Context | None = None) -> None:
        if (collector := getattr(callback, "__qualname__", "").partition(".")[0]) in _COLLECTORS:
            self.is_collected = True
            if collector == "_wait":
                sys._getframe(1).f_locals["waiter"].add_done_callback(self._handed_over)
        super().add_done_callback(callback, context=copy_context() if context is None else context)

    def _handed_over(self, waiter: object) -> None:
        """`wait` gives the code the task itself, and the code need not look at it."""
        self.is_collected = False
        if self._log_traceback:
            self._loop.failed.append(self)  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return self.order


# The task that a time-out cancels, and the order at which its block began.
Timed = tuple[Task, int]


def _refusing(name: str) -> Callable[..., NoReturn]:
    def refuse(loop: "WorkflowLoop", *args: object, **kwargs: object) -> NoReturn:
        loop.owner.refuse(f"A workflow cannot use the loop's {name}, since it is replayed: do that in a step")

    return refuse


# Whatever the loop does not do itself is I/O, or needs a thread.
_Refusing: Any = type(
    "_Refusing",
    (asyncio.AbstractEventLoop,),
    {name: _refusing(name) for name in vars(asyncio.AbstractEventLoop) if not name.startswith("_")},
)


class WorkflowLoop(_Refusing):  # type: ignore[misc]
    """Once it `has_stopped`, nothing that is asked of it happens, so each wait is for ever."""

    def __init__(self, owner: Owner) -> None:
        self.owner, self.has_stopped = owner, False
        self.failed: list[Task] = []  # Tasks that have ended with an exception since it was last cleared
        self._ready: deque[asyncio.Handle] = deque()
        self._tasks: dict[Task, None] = {}
        self._order = 0

    def next_order(self) -> int:
        self._order += 1
        return self._order

    def as_running(self, act: Callable[[], object]) -> None:
        """The thread may be inside a task of another loop, which asyncio must not see meanwhile."""
        outer = asyncio._get_running_loop()
        task = outer and asyncio.current_task(outer)
        hooks = sys.get_asyncgen_hooks()
        if outer and task:
            asyncio._leave_task(outer, task)
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            act()
        finally:
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)
            if outer and task:
                asyncio._enter_task(outer, task)

    def run_ready(self) -> None:
        ready = self._ready
        while ready and not self.has_stopped:
            if not (handle := ready.popleft()).cancelled():
                handle._run()

    def tasks(self) -> list[Task]:
        return list(self._tasks)

    def cancel(self, task: Task) -> list[Task]:
        """Gives the other tasks that the cancel reaches at once."""
        before = {other: other.cancelling() for other in self._tasks if other is not task}
        task.cancel()
        return [other for other, count in before.items() if other.cancelling() > count]

    def has_tasks(self) -> bool:
        return any(not task.done() for task in self._tasks)

    def close_tasks(self) -> None:
        """Their `finally` blocks run now, where they can start nothing."""
        self.has_stopped = True
        with _unawaited_on_purpose():
            for task in list(self._tasks):
                task._log_destroy_pending = False  # type: ignore[attr-defined]
                _close(task.get_coro())
            self._tasks.clear()
            self._ready.clear()

    def time(self) -> float:
        return self.owner.seconds()

    def call_soon(self, callback: Callable[..., object], *args: Any, context: Context | None = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        if not self.has_stopped:
            self._ready.append(handle)
        return handle

    def call_later(
        self, delay: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if not self.has_stopped:
            self.owner.start_timer(handle, self._timed_by(callback))
        return handle

    def create_future(self) -> Future:
        return Future(self)

    def create_task(
        self, coro: Coroutine[Any, Any, Any], *, name: str | None = None, context: Context | None = None, **options: Any
    ) -> Task:
        caller, group = sys._getframe(1), None
        if _is_asyncio(caller, "TaskGroup.create_task"):
            group = caller.f_locals["self"]
        elif _inside_asyncio(caller, "as_completed", "_AsCompletedIterator.__init__"):
            coro.close()
            self.owner.refuse(
                "as_completed starts coroutines in a random order: give it tasks from asyncio.create_task"
            )
        task = Task(coro, self, name, context)
        if self.has_stopped:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            coro.close()
        self._tasks[task] = None
        task.add_done_callback(self._task_ended)
        if group is not None:
            task.parent = group._parent_task
            group._parent_task.members[task] = vars(group).setdefault("_first_order", task.order)
        return task

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only a callback's error counts. The other reports come from the garbage collector, at no fixed time."""
        if "handle" in context and not self.has_stopped:
            self.owner.note_error(context["exception"])

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if not self.has_stopped:
            self.owner.stop_timer(handle)

    def _task_ended(self, task: Task) -> None:
        del self._tasks[task]
        if task.parent is not None:
            del task.parent.members[task]
        if task._log_traceback:
            self.failed.append(task)

    def _timed_by(self, callback: Any) -> Timed | None:
        """None for a timer that cancels nothing, such as that of `sleep` or `wait`."""
        timeout: Any = getattr(callback, "__self__", None)
        if isinstance(timeout, asyncio.Timeout):
            return timeout._task, vars(timeout).setdefault("_first_order", self._order)  # type: ignore[attr-defined]
        task = asyncio.current_task(self)
        # Before Python 3.12, `wait_for` has a timer of its own.
        is_wait_for = _is_asyncio(sys._getframe(3), "wait_for") if callback is _release_waiter else False
        return (task, self._order) if is_wait_for and isinstance(task, Task) else None

    def _close_generator(self, generator: Any) -> None:
        if not self.has_stopped and asyncio._get_running_loop() is self:
            self.create_task(generator.aclose())


@contextmanager
def _unawaited_on_purpose() -> Iterator[None]:
    """Closed code drops coroutines that it was going to await. `catch_warnings` would not be safe among threads."""
    filters: Any = warnings.filters
    filters.insert(0, _NEVER_AWAITED)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_NEVER_AWAITED)


def _close(coroutine: Any) -> None:
    """From the innermost, since one that waits again in a `finally` block would otherwise be left suspended."""
    for _ in range(_MOST_CLOSES):
        innermost = coroutine
        while getattr(inner := getattr(innermost, "cr_await", None), "cr_frame", None) is not None:
            innermost = inner
        with suppress(BaseException):
            innermost.close()
        if getattr(coroutine, "cr_frame", None) is None:
            return
    _unclosed.append(coroutine)


def is_in_asyncio(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("asyncio.")


def _is_asyncio(frame: FrameType, name: str) -> bool:
    return frame.f_code.co_qualname == name and is_in_asyncio(frame)


def _inside_asyncio(frame: FrameType | None, *names: str) -> bool:
    while frame is not None and is_in_asyncio(frame):
        if frame.f_code.co_qualname in names:
            return True
        frame = frame.f_back
    return False
