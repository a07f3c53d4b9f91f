"""Finds processes by the mark that they inherited, and kills them.

A mark is a huge soft `RLIMIT_RSS`. Linux does not enforce that limit, shows it in `/proc`, and passes it on through
every fork, exec and new session, whatever becomes of the parent or the environment. Each worker process has a range of
marks, and gives one to each child that an attempt starts. So the range finds all that the worker started, and one mark
finds one child and its descendants. An isolated process gets a part of the range, and uses it in the same way.

Run as a script, this is the watchdog: when its standard input closes, the worker has died, and it kills every process
in the worker's range. So this module imports nothing of Orbit.
"""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

try:
    import resource
except ImportError:  # Windows, where `orbit.testing` imports this module.
    IS_POSIX = False
else:
    IS_POSIX = hasattr(os, "fork")

MARKS_PER_WORKER = 1 << 30
CAN_MARK = IS_POSIX and sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_RSS)[1] == resource.RLIM_INFINITY

_EXIT_TIMEOUT = 2.0  # A killed process that takes longer is held in the kernel, and runs no more of its own code.


class Entry(NamedTuple):
    parent: int
    running: bool
    mark: int


Table = dict[int, Entry]


def new_mark_range() -> range:
    """Picks a range for a new worker process."""
    return mark_range(1 << 62 | int.from_bytes(os.urandom(4)) * MARKS_PER_WORKER)


def mark_range(first_mark: int) -> range:
    return range(first_mark, first_mark + MARKS_PER_WORKER)


def kill_marked(marks: range, leader: int) -> None:
    """Kills all that the owner of a range started. Where marks do not work, it kills that owner's process group."""
    if CAN_MARK:
        kill(lambda table: with_descendants(table, (pid for pid, entry in table.items() if entry.mark in marks)))
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def kill(choose: Callable[[Table], set[int]]) -> tuple[set[int], set[int]]:
    """Kills the chosen processes until none runs. Returns those that it killed, and those that it may not signal."""
    killed: set[int] = set()
    forbidden: set[int] = set()
    give_up_at = time.monotonic() + _EXIT_TIMEOUT
    while True:
        table = _read_proc() if sys.platform == "linux" else _read_ps()
        table.pop(os.getpid(), None)
        running = {pid for pid in choose(table) - forbidden if table[pid].running}
        if not running or (running <= killed and time.monotonic() > give_up_at):
            return killed, forbidden
        for pid in sorted(running):  # Parents first, as a rule, so that a script does not go on to its next command.
            try:
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            except PermissionError:
                forbidden.add(pid)
            except ProcessLookupError:
                pass
        time.sleep(0.002)


def with_descendants(table: Table, pids: Iterable[int]) -> set[int]:
    children = defaultdict(list)
    for pid, entry in table.items():
        children[entry.parent].append(pid)
    found = [pid for pid in pids if pid in table]
    for pid in found:
        found += children.pop(pid, ())
    return set(found)


def _read_proc() -> Table:
    table: Table = {}
    listed: set[str] = set()
    complete = False
    while not complete:
        names = set(filter(str.isdigit, os.listdir("/proc"))) - listed
        listed |= names
        entries = {int(name): _read_stat(name) for name in names}
        table.update((pid, entry) for pid, entry in entries.items() if entry)
        # One that has ended since the listing may have forked first.
        complete = all(entry and entry.running for entry in entries.values())
    return table


def _read_stat(pid: str) -> Entry | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    state, parent, threads, mark = fields[0], int(fields[1]), int(fields[17]), int(fields[22])
    return Entry(parent, state not in b"ZX" or threads > 1, mark)


def _read_ps() -> Table:
    listing = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="], text=True)
    rows = map(str.split, listing.splitlines())
    return {int(pid): Entry(int(parent), not state.startswith("Z"), 0) for pid, parent, state in rows}


if __name__ == "__main__":
    watched = os.getppid()
    os.setsid()
    if os.fork() == 0:  # The application must not find a child that it never started.
        os.chdir("/")
        os.read(0, 1)
        kill_marked(mark_range(int(sys.argv[1])), watched)
