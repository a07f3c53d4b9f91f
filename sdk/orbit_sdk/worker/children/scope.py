"""What one attempt has started, and how that is ended before the attempt is reported."""

import asyncio
import gc
import logging
import os
import threading
import time
import types
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import Any

import trio

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.endings import Interrupted
from orbit_sdk.worker.children.marks import MARKER
from orbit_sdk.worker.children.process_table import Table, kill, with_descendants

log = logging.getLogger("orbit.worker")

_POOL_TIMEOUT = 0.25
_DEEPEST_REFERENCE = 10
# Through these, any object leads to all others.
_NOT_CONTAINERS = (
    *(type, types.ModuleType, types.FunctionType, types.FrameType, types.CoroutineType, Context, logging.Logger),
    *(threading.Thread, asyncio.AbstractEventLoop, asyncio.Future, trio.lowlevel.Task),
)


def _nothing() -> None:
    return None


@dataclass(slots=True, eq=False)
class Child:
    """One child process. Its descendants have the same `mark`.

    `handle` and `pool` are weak references to its `Popen` and its pool. `daemon` is the daemon thread that started it.
    """

    mark: int | None
    pid: int | None = None
    handle: Callable[[], Any] = _nothing
    pool: Callable[[], Any] = _nothing
    daemon: threading.Thread | None = None

    def is_running(self) -> bool:
        """Reaps through the handle, which would otherwise take a vanished process for one that exited with 0."""
        handle = self.handle()
        return handle is not None and handle.poll() is None


class Scope:
    """The child processes of one attempt, and the work that it has given to thread pools.

    `work` maps each unfinished future to whether the handler tried to cancel it when it was already running.
    What is started after the scope has `ended` belongs to the worker. `abandoned` means that the worker is stopping, so
    nothing more may start. `forked` is true in a fork that was made in the scope.
    """

    __slots__ = ("abandoned", "children", "ended", "forked", "resources", "task", "work")

    def __init__(self, task: TaskContext, resources: object) -> None:
        self.task = task
        self.resources = resources
        self.children: list[Child] = []
        self.work: dict[futures.Future[Any], bool] = {}
        self.ended = self.abandoned = self.forked = False

    def add_child(self) -> Child:
        thread = threading.current_thread()
        # With the scope in its context, even a daemon thread is doing this attempt's own work.
        child = Child(MARKER.new_mark(), daemon=thread if thread.daemon and SCOPE.get(None) is None else None)
        self.children.append(child)
        if self.abandoned:
            raise Interrupted
        return child

    def add_work(self, future: futures.Future[Any], cancelled: bool) -> None:
        self.work[future] = cancelled
        future.add_done_callback(lambda _: self.work.pop(future, None))

    def end(self) -> None:
        """Blocks until the attempt's processes are gone, and the threads that it stopped waiting for are done."""
        while True:
            try:
                return self._end()
            except OSError as error:  # Out of descriptors, most likely.
                log.warning("Cannot look for the processes of task %s: %s. Still trying", self.task.id, error)
                time.sleep(1)

    def _end(self) -> None:
        while work := [f for f, cancelled in self.work.copy().items() if cancelled or self.task.cancelled]:
            self.kill_processes()  # The work may be waiting for them.
            futures.wait([future for future in work if not future.cancel()])
            for future in work:
                self.work.pop(future, None)
        with MARKER.lock:
            self.ended = True
        self.kill_processes()
        self.children.clear()

    def kill_processes(self) -> None:
        with MARKER.lock:
            children = self.children.copy()
        if not children:
            return
        running = {id(child.handle()): child for child in children if child.is_running()}
        kept = {running[key] for key in _referenced(self.resources, set(running))}
        kept_pools = {child.pool() for child in kept} - {None}
        children = [child for child in children if child not in kept and child.pool() not in kept_pools]
        for pool in {child.pool() for child in children}:
            _terminate(pool)
        killed, forbidden = _kill([child for child in children if not (child.daemon and child.daemon.is_alive())])
        about = (self.task.id, self.task.grant.handler)
        ids = {"task_id": self.task.id, "handler": self.task.grant.handler}
        if killed and not self.task.cancelled:
            fix = "Wait for a process in its handler, or start it in a resource"
            text = "Task %s (%r) left processes running, so they were killed: %s. %s"
            log.warning(text, *about, sorted(killed), fix, extra=ids)
        if forbidden:
            log.warning(
                "Task %s (%r) left processes that this user may not kill: %s", *about, sorted(forbidden), extra=ids
            )


# None in what a worker runs outside any attempt. Where it is unset, the scope that started the thread counts.
SCOPE: ContextVar[Scope | None] = ContextVar("orbit_scope")


def _kill(children: list[Child]) -> tuple[set[int], set[int]]:
    marks, pids, me = {child.mark for child in children}, {child.pid for child in children}, os.getpid()
    to_reap: set[int] = set()

    def choose(table: Table) -> set[int]:
        marked = {pid for pid, entry in table.items() if entry.mark in marks}
        mine = {pid for pid in marked if table[pid].parent == me}
        to_reap.update(mine & pids)
        held = {child.pid for child in children if child.pid and child.is_running()}
        # C code on another thread may have forked at the moment when the mark was set.
        return with_descendants(table, marked | held) - with_descendants(table, mine - pids)

    result = kill(choose)
    for pid in to_reap - {child.pid for child in children if child.handle() is not None}:
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
    return result


def _terminate(pool: Any) -> None:
    """A `multiprocessing.Pool` would replace killed processes, and hang on the locks that they held."""
    if hasattr(pool, "terminate"):
        thread = threading.Thread(target=pool.terminate, name="orbit-pool-end", daemon=True)
        with suppress(RuntimeError):  # The system allows no more threads.
            thread.start()
            thread.join(_POOL_TIMEOUT)


def _referenced(root: object, wanted: set[int]) -> set[int]:
    """Which of the objects with these ids are stored in `root`, directly or not."""
    seen: set[int] = set()
    level = [root]
    for _ in range(_DEEPEST_REFERENCE):
        if wanted <= seen:
            break
        found = {id(item): item for item in gc.get_referents(*level) if gc.is_tracked(item) and id(item) not in seen}
        seen.update(found)
        level = [item for item in found.values() if not issubclass(type(item), _NOT_CONTAINERS)]
    return wanted & seen
