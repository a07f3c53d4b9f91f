"""Keeps worker processes running: restarts the dead, reloads on changes, and bounds their drain."""

import logging
import signal
import socket
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import msgspec
import trio

from orbit_sdk.credentials import load_credentials
from orbit_sdk.errors import CredentialsError
from orbit_sdk.worker.children.process_table import kill_marked, new_mark_range
from orbit_sdk.worker.protocol.machine import REPORT_TIMEOUT, LastReports
from orbit_sdk.worker.supervision.messages import ExitSummary, Settings
from orbit_sdk.worker.supervision.processes import python_command
from orbit_sdk.worker.supervision.restarts import RESTART_BUDGET, Restarts, describe_exit, stop_when
from orbit_sdk.worker.worker import CLOSE_TIMEOUT, Worker, WorkerError

log = logging.getLogger("orbit.worker")

_MOST_PREDECESSORS = 2  # Recycled processes that may be finishing their tasks beside one that serves.


class Supervisor:
    """`changes` yields whenever the code has changed. With it, a process that cannot start waits for the next."""

    def __init__(self, settings: Settings, processes: int, changes: AsyncIterator[object] | None = None) -> None:
        self._settings = settings
        self._processes = processes
        self._changes = changes
        self._stopping = False
        self._failure: str | None = None
        self._drain = trio.Event()  # Set when the present processes are to drain, for a reload or for good.
        self._children: set[trio.Process] = set()

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT, once every process has drained. Raises `WorkerError` if they cannot run."""
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch_signals, signals)
                if self._changes is not None:
                    watchers.start_soon(self._watch_changes, self._changes)
                async with trio.open_nursery() as self._deliveries:
                    async with trio.open_nursery() as slots:
                        for _ in range(self._processes):
                            slots.start_soon(self._keep_running)
                    self._deliveries.cancel_scope.relative_deadline = REPORT_TIMEOUT
                watchers.cancel_scope.cancel()
        if self._failure is not None:
            raise WorkerError(self._failure)

    def _stop(self) -> None:
        self._stopping = True
        self._drain.set()

    async def _watch_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if not self._stopping:
                log.info("Draining for up to %g s. Ctrl-C again stops at once", self._settings.grace)
                self._stop()
            elif number == signal.SIGINT:
                self._failure = "Stopped without draining: running tasks count as lost when their lease ends"
                for child in self._children:
                    child.kill()

    async def _watch_changes(self, changes: AsyncIterator[object]) -> None:
        async for _ in changes:
            if not self._stopping:
                log.info("The code has changed: reloading")
                drain, self._drain = self._drain, trio.Event()
                drain.set()

    async def _keep_running(self) -> None:
        restarts = Restarts()
        async with trio.open_nursery() as running:
            while not self._stopping:
                drain = self._drain
                crash = await running.start(self._run_until_replaced, drain)
                if crash is None:
                    await _wait_for_exits(running, _MOST_PREDECESSORS)
                    continue
                ending, setup_error = crash
                pause = restarts.pause_after_crash(trio.current_time())
                if not setup_error and pause is not None:
                    log.warning("A worker process %s: restarting it", ending)
                    with trio.move_on_after(pause):
                        await drain.wait()
                    continue
                restarts = Restarts()
                looping = f"A worker process {ending}, after {RESTART_BUDGET} restarts in a minute: see the log above"
                if running.child_tasks:  # One may hold a port that its successor needs, and must not be interrupted.
                    log.warning("%s. Trying again once the recycled processes have exited", setup_error or looping)
                    await _wait_for_exits(running, 0)
                else:
                    await self._give_up(setup_error or looping, drain)

    async def _run_until_replaced(
        self, drain: trio.Event, task_status: trio.TaskStatus[tuple[str, str | None] | None]
    ) -> None:
        """Counts as started once the process needs a successor. After a crash it gives the ending and setup error."""
        has_successor = False

        def start_successor() -> None:
            nonlocal has_successor
            has_successor = True
            task_status.started(None)

        status, summary = await self._run_child(drain, start_successor)
        last = summary.last_reports
        if last is not None and (last.reports or summary.replace) and not summary.setup_error:
            self._deliveries.start_soon(_deliver, last)
        expected = drain.is_set() or summary.replace or summary.recycled
        if not has_successor:
            task_status.started(None if expected else (describe_exit(status), summary.setup_error))
        elif not expected:
            log.warning("A worker process %s while it was being recycled", describe_exit(status))

    async def _give_up(self, reason: str, drain: trio.Event) -> None:
        if self._changes is None:
            self._failure = reason
            self._stop()
        else:
            log.error("%s. Waiting for the code to change", reason)
            await drain.wait()

    async def _run_child(self, drain: trio.Event, start_successor: Callable[[], None]) -> tuple[int, ExitSummary]:
        marks = new_mark_range()
        ours, theirs = socket.socketpair()
        with trio.socket.from_stdlib_socket(ours) as link, theirs, tempfile.TemporaryFile() as summary_file:
            descriptors = (theirs.fileno(), summary_file.fileno())
            # Cached bytecode misses a second edit within the same second.
            command = python_command("orbit_sdk.worker.supervision.worker_process", self._changes is None)
            arguments = [msgspec.json.encode(self._settings).decode(), *map(str, (marks.start, *descriptors))]
            child = await trio.lowlevel.open_process([*command, *arguments], pass_fds=descriptors)
            self._children.add(child)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_when, drain, child, self._settings.grace + REPORT_TIMEOUT + CLOSE_TIMEOUT)
                nursery.start_soon(_call_when_asked, link, start_successor)
                status = await child.wait()
                nursery.cancel_scope.cancel()
            self._children.remove(child)
            # Its last reports say that its handlers have stopped, so their processes must be gone first.
            await trio.to_thread.run_sync(kill_marked, marks, child.pid)
            summary_file.seek(0)
            try:
                return status, msgspec.json.decode(summary_file.read(), type=ExitSummary)
            except msgspec.DecodeError:  # It died before it had written all of the summary.
                return status, ExitSummary()


async def _call_when_asked(link: trio.socket.SocketType, start_successor: Callable[[], None]) -> None:
    if await link.recv(1):
        start_successor()


async def _wait_for_exits(running: trio.Nursery, most_left: int) -> None:
    while len(running.child_tasks) > most_left:
        await trio.sleep(0.05)


async def _deliver(last_reports: LastReports) -> None:
    """Delivers a dead process's reports, so that its results are kept and its permits need not wait for the lease."""
    with suppress(WorkerError, CredentialsError):
        await Worker.for_last_reports(last_reports, load_credentials()).run()
