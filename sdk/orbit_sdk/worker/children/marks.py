"""Marks the processes that this one starts, and starts the watchdog. `process_table.py` explains both."""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orbit_sdk.worker.children import process_table
from orbit_sdk.worker.children.process_table import CAN_MARK, MARKS_PER_WORKER, new_mark_range

if sys.platform != "win32":
    import posix
    import resource

    NO_MARK = resource.RLIM_INFINITY


class Marker:
    """`lock` is held while a process starts, since the mark that it inherits is one setting for all threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.supervised = False
        self._first_mark = new_mark_range()
        self._numbers = itertools.count()
        self._watchdog: int | None = None

    def mark_whole_process(self, first_mark: int) -> None:
        """For a process that is nothing but a worker. An embedded one marks only what its attempts start."""
        self.supervised = True
        self._first_mark = first_mark
        _set_mark(first_mark)

    def common_mark(self) -> int | None:
        """The mark of a process that no attempt owns."""
        return self._first_mark if self.supervised else None

    def new_mark(self) -> int:
        return self._first_mark + 1 + next(self._numbers) % (MARKS_PER_WORKER - 1)

    @contextmanager
    def marking(self, mark: int | None) -> Iterator[None]:
        with self.lock:
            if mark is None:
                yield
                return
            pid, before = os.getpid(), resource.getrlimit(resource.RLIMIT_RSS)[0]
            if self.supervised and os.getsid(0) != pid:
                # Ctrl-C means a drain, so it must not reach the processes that running handlers wait for.
                with suppress(PermissionError):
                    os.setsid()
            if CAN_MARK and self._watchdog is None:
                self._watchdog = _start_watchdog(self._first_mark)
            _set_mark(mark)
            try:
                yield
            finally:
                if os.getpid() == pid:
                    _set_mark(before)

    def reset_in_fork(self) -> None:
        """A fork keeps the mark that it inherited, but is not a worker and marks nothing itself."""
        if self._watchdog is not None:
            os.close(self._watchdog)
        Marker.__init__(self)


class PickledMark:
    """Marks the process that unpickles it. The fork server's children inherit nothing from the worker."""

    def __init__(self, mark: int) -> None:
        self._mark = mark

    def __reduce__(self) -> tuple[object, ...]:
        return resource.setrlimit, (resource.RLIMIT_RSS, (self._mark, resource.RLIM_INFINITY))


def _set_mark(mark: int) -> None:
    if CAN_MARK:
        resource.setrlimit(resource.RLIMIT_RSS, (mark, resource.RLIM_INFINITY))


def _start_watchdog(first_mark: int) -> int:
    """Returns the descriptor whose closing, at this process's death, makes the watchdog act."""
    watched_end, held_end = os.pipe()
    command = [sys.executable, "-I", "-S", process_table.__file__, str(first_mark)]
    silence = [(os.POSIX_SPAWN_OPEN, output, os.devnull, os.O_WRONLY, 0) for output in (1, 2)]
    try:
        # `os.posix_spawn` is hooked, and would lead back here.
        actions = [(os.POSIX_SPAWN_DUP2, watched_end, 0), *silence]
        pid = posix.posix_spawn(sys.executable, command, os.environ, file_actions=actions)
    except OSError:
        os.close(held_end)
        raise
    finally:
        os.close(watched_end)
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)
    return held_end


MARKER = Marker()
