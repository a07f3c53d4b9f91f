"""Marks the processes that this one starts, and starts the watchdog. `process_table.py` explains both."""

import itertools
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orbit_sdk.worker.children import process_table
from orbit_sdk.worker.children.process_table import CAN_MARK, IS_POSIX, MARKS_PER_WORKER, new_mark_range

if IS_POSIX:
    import posix
    import resource

    NO_MARK = resource.RLIM_INFINITY

# A worker marks its children from the lower half of its range. The upper half has a part for each isolated process.
_OWN_MARKS = MARKS_PER_WORKER // 2
_MARKS_PER_PART = 1 << 15


class Marker:
    """`lock` is held while a process starts, since the mark that it inherits is one setting for all threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.supervised = False
        self._marks = new_mark_range()
        self._numbers = itertools.count()
        self._reserved: set[int] = set()
        self._needs_watchdog = CAN_MARK
        self._watchdog: int | None = None

    def mark_whole_process(self, marks: range) -> None:
        """For a process that is nothing but a worker. An embedded one marks only what its attempts start."""
        self.supervised = True
        self._marks = marks
        _set_mark(marks.start)

    def mark_isolated_process(self, marks: range) -> None:
        """Its marks are within its worker's range, so that worker's watchdog serves it too."""
        self.mark_whole_process(marks)
        self._needs_watchdog = False

    def common_mark(self) -> int | None:
        """The mark of a process that no attempt owns."""
        return self._marks.start if self.supervised else None

    def new_mark(self) -> int:
        own = self._marks[1:_OWN_MARKS]
        return own[next(self._numbers) % len(own)]

    @contextmanager
    def reserved_range(self) -> Iterator[range]:
        """The marks for one isolated process."""
        with self.lock:
            first = next(mark for mark in self._marks[_OWN_MARKS::_MARKS_PER_PART] if mark not in self._reserved)
            self._reserved.add(first)
        try:
            yield range(first, first + _MARKS_PER_PART)
        finally:
            self._reserved.discard(first)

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
            if self._needs_watchdog and self._watchdog is None:
                self._watchdog = _start_watchdog(self._marks.start)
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
