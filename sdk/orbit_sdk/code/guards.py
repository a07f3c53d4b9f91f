"""Stops a workflow's code that does what cannot be replayed, or that never waits."""

import asyncio
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, wraps
from types import FrameType
from typing import NoReturn

from orbit_sdk.code.loop import WorkflowLoop

SPIN_SECONDS = 5.0
_TICK = 0.25

_NETWORK = "use the network"
_PROCESS = "start a process"
_FORBIDDEN = {
    "Thread.start": "start a thread",
    "socket.connect": _NETWORK,
    "socket.getaddrinfo": _NETWORK,
    "socket.gethostbyname": _NETWORK,
    "socket.sendto": _NETWORK,
    "http.client.send": _NETWORK,
    "subprocess.Popen": _PROCESS,
    "os.system": _PROCESS,
    "os.fork": _PROCESS,
    "time.sleep": "block in time.sleep",
}
# What these do is no part of the workflow.
_EXCUSED = ("logging", "importlib._bootstrap", "bdb")


class Spinning(BaseException):
    """Raised in code that has not waited for `SPIN_SECONDS`."""


class HandlerCalls:
    """Stands where the builder's checker would, so that a handler that is called directly refuses."""

    is_on = False

    def __init__(self, refuse: Callable[[str], NoReturn]) -> None:
        self.refuse_use = refuse

    def refuse_handler_call(self, name: str) -> NoReturn:
        self.refuse_use(f"Calling {name} here would run it again at each replay: write `await run.step({name}, ...)`")


class Watchdog:
    """It counts its own ticks, so that a process that was frozen blames no workflow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: dict[int, tuple[int, Callable[[], object]]] = {}  # By thread
        self._ticks = 0
        threading.Thread(target=self._tick, name="orbit-workflow-watchdog", daemon=True).start()

    def watch(self, act: Callable[[], object], on_spin: Callable[[], object]) -> None:
        thread = threading.get_ident()
        self._watched[thread] = self._ticks, on_spin
        try:
            try:
                act()
            finally:
                with self._lock:
                    if self._ticks - self._watched.pop(thread)[0] >= SPIN_SECONDS / _TICK:
                        _raise_in(thread, None)
        except Spinning:
            self._watched.pop(thread, None)

    def _tick(self) -> NoReturn:
        while True:
            time.sleep(_TICK)
            with self._lock:
                self._ticks += not (self._watched and _is_debugging())
                for thread, (began, on_spin) in list(self._watched.items()):
                    if self._ticks - began >= SPIN_SECONDS / _TICK:
                        on_spin()
                        _raise_in(thread, Spinning)


@cache
def watchdog(pid: int) -> Watchdog:
    return Watchdog()


def watch(act: Callable[[], object], on_spin: Callable[[], object]) -> None:
    _install_audit_hook()
    watchdog(os.getpid()).watch(act, on_spin)


def _is_debugging() -> bool:
    return any(_is_inside(frame, ("bdb", "_pydevd_bundle")) for frame in sys._current_frames().values())


def _raise_in(thread: int, kind: type[BaseException] | None) -> None:
    """None takes back an exception that has not been raised yet."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), kind and ctypes.py_object(kind))


@cache
def _install_audit_hook() -> None:
    """Not every Python has an audit event for a new thread."""
    start = threading.Thread.start

    @wraps(start)
    def checked_start(thread: threading.Thread) -> None:
        _audit("Thread.start", ())
        start(thread)

    sys.addaudithook(_audit)
    threading.Thread.start = checked_start  # type: ignore[method-assign, assignment]


def _audit(event: str, arguments: object) -> None:
    if event not in _FORBIDDEN or not isinstance(loop := asyncio._get_running_loop(), WorkflowLoop):
        return
    if not _is_inside(sys._getframe(), _EXCUSED):
        loop.owner.refuse(f"A workflow cannot {_FORBIDDEN[event]}, since it is replayed: do that in a step")


def _is_inside(frame: FrameType | None, modules: tuple[str, ...]) -> bool:
    while frame is not None and frame.f_code.co_name != "run_ready":
        if str(frame.f_globals.get("__name__")).startswith(modules):
            return True
        frame = frame.f_back
    return False
