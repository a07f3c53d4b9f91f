"""Wraps the standard library's ways to start processes and threads, to learn which attempt started each.

Audit hooks could not do this: they learn no process id, and they slow every call of `id` or `open`.
"""

import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, wraps
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from subprocess import Popen
from types import BuiltinFunctionType, FrameType
from typing import Any

from orbit_sdk.worker.children.marks import MARKER, PickledMark
from orbit_sdk.worker.children.process_table import CAN_MARK, IS_POSIX
from orbit_sdk.worker.children.scope import SCOPE, Child, Scope, log

if IS_POSIX:
    import _posixsubprocess

    from orbit_sdk.worker.children.marks import NO_MARK

Function = Callable[..., Any]

# Set in all that a worker runs. A fork inherits it, but the signal handlers that it goes on to set are its own.
WORKER_PID: ContextVar[int] = ContextVar("orbit_worker_pid")
_STARTING: ContextVar[Child | None] = ContextVar("orbit_starting", default=None)
_PLAIN_SIGNALS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_SHARED_HELPERS = (".resource_tracker", ".forkserver")


def install_hooks() -> None:
    if not IS_POSIX:  # `orbit.testing` can do without the hooks.
        return
    _hook_classes()
    for module, name, hook in (
        (os, "fork", _fork),
        (os, "forkpty", _fork),
        (os, "posix_spawn", _spawn),
        (os, "posix_spawnp", _spawn),
        (os, "system", _system),
        (_posixsubprocess, "fork_exec", _fork_exec),
    ):
        if isinstance(getattr(module, name), BuiltinFunctionType):  # Neither hooked already, nor a test's mock.
            _hook(module, name, hook)
            getattr(module, name).__module__ = module.__name__  # Where pickle will find it.


def clear_daemon_flag() -> None:
    """Threads inherit `daemon`. The worker's are daemons, but those that a handler starts must not be by default."""
    threading.current_thread()._daemonic = False  # type: ignore[attr-defined]


@contextmanager
def starting_with_mark(mark: int) -> Iterator[None]:
    """The process that the block starts gets this mark, and belongs to no attempt."""
    token = _STARTING.set(Child(mark))
    try:
        yield
    finally:
        _STARTING.reset(token)


@cache
def _hook_classes() -> None:
    _hook(Popen, "__init__", _open_subprocess)
    _hook(BaseProcess, "start", _start_process)
    _hook(ProcessPoolExecutor, "__init__", _make_process_pool)
    _hook(threading.Thread, "start", _start_thread)
    _hook(ThreadPoolExecutor, "submit", _submit)
    _hook(Future, "cancel", _cancel)
    os.register_at_fork(after_in_child=_after_fork)


def _hook(owner: object, name: str, hook: Function) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs)))


def _scope() -> Scope | None:
    """The running attempt that the calling code works for: by its context, or else by who started its thread."""
    scope = SCOPE.get(getattr(threading.current_thread(), "_orbit_scope", None))
    return None if scope is None or scope.ended else scope


@contextmanager
def _starting(scope: Scope | None) -> Iterator[Child]:
    """One `Child` serves all the hooks that one call goes through."""
    child = _STARTING.get() or (scope.add_child() if scope else Child(MARKER.common_mark()))
    token = _STARTING.set(child)
    try:
        yield child
    finally:
        _STARTING.reset(token)


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _spawn(spawn: Function, /, *args: Any, **kwargs: Any) -> Any:
    with MARKER.lock, _starting(_scope()) as child, MARKER.marking(child.mark):
        result = spawn(*args, **kwargs)
        child.pid = result[0] if isinstance(result, tuple) else result
        return result


def _fork_exec(fork_exec: Function, /, *args: Any) -> Any:
    if any(frame.f_globals.get("__name__", "").endswith(_SHARED_HELPERS) for frame in _callers()):
        with MARKER.marking(NO_MARK):  # They serve all attempts, and exit by themselves after the worker.
            return fork_exec(*args)
    return _spawn(fork_exec, *args)


def _fork(fork: Function) -> Any:
    parent = os.getpid()
    if not (MARKER.supervised or _scope() or WORKER_PID.get(None) == parent):
        return _spawn(fork)
    # A signal that reached the fork before its handlers are reset would be lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PLAIN_SIGNALS)
    try:
        return _spawn(fork)
    finally:
        if os.getpid() != parent:
            signal.set_wakeup_fd(-1)
            for number, handler in _PLAIN_SIGNALS.items():
                signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _after_fork() -> None:
    if scope := _scope():
        scope.ended = scope.forked = True
        log.addFilter(lambda _: SCOPE.get(None) is not scope)  # The end of a fork is not the end of its task.
    MARKER.reset_in_fork()
    _STARTING.set(None)


def _system(system: Function, /, command: Any) -> Any:
    """The real one returns only when the command ends, and no other process could start until then."""
    if not (MARKER.supervised or _scope()):
        return system(command)
    sys.audit("os.system", command)
    code = Popen(os.fspath(command), shell=True, close_fds=False, restore_signals=False).wait()
    return -code if code < 0 else code << 8


def _open_subprocess(initialize: Function, popen: Any, /, *args: Any, **kwargs: Any) -> None:
    with MARKER.lock, _starting(_scope()) as child, MARKER.marking(child.mark):
        initialize(popen, *args, **kwargs)
        child.pid, child.handle = popen.pid, weakref.ref(popen)


def _start_process(start_process: Function, process: Any) -> None:
    scope, pool = _scope(), _calling_pool()
    if isinstance(pool, Executor) and getattr(pool, "_orbit_scope", None) is not scope:
        scope = None  # An executor starts its processes on first use, but they belong to whoever made it.
    with _starting(scope) as child:
        if CAN_MARK and child.mark is not None:
            process._orbit_mark = PickledMark(child.mark)
        start_process(process)
        child.pid, child.handle = process.pid, weakref.ref(process._popen)
        if pool is not None:
            child.pool = weakref.ref(pool)


def _calling_pool() -> object:
    for frame in _callers():
        if frame.f_code.co_name in ("_adjust_process_count", "_spawn_process", "_repopulate_pool"):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Executor | Pool):
                return owner
    return None


def _make_process_pool(initialize: Function, pool: Any, /, *args: Any, **kwargs: Any) -> None:
    pool._orbit_scope = _scope()
    initialize(pool, *args, **kwargs)


def _start_thread(start: Function, thread: Any) -> None:
    if scope := _scope():
        thread._orbit_scope = scope
    start(thread)


def _submit(submit: Function, pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A pool's threads serve many attempts, so the work carries the scope, and the thread has none."""
    scope = _scope()
    if scope is None or type(pool).__module__ == "concurrent.futures.interpreter":  # That one pickles its work.
        return submit(pool, function, *args, **kwargs)
    future = _call_in(None, submit, pool, _call_in, scope, function, *args, **kwargs)
    scope.add_work(future, cancelled=False)
    return future


def _call_in(scope: Scope | None, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    context = copy_context()
    context.run(SCOPE.set, scope)
    return context.run(function, *args, **kwargs)


def _cancel(cancel: Function, future: Future[Any]) -> Any:
    cancelled = cancel(future)
    if future.running() and (scope := _scope()):
        scope.add_work(future, cancelled=True)
    return cancelled
