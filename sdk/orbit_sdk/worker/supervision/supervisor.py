"""Keeps worker processes running: restarts the dead, reloads on changes, and bounds their drain."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
import trio

from orbit_sdk.credentials import load_credentials
from orbit_sdk.errors import CredentialsError
from orbit_sdk.worker.children.process_table import kill_mark_range, new_mark_range
from orbit_sdk.worker.protocol.machine import REPORT_TIMEOUT, LastReports
from orbit_sdk.worker.supervision.messages import ExitSummary, Settings
from orbit_sdk.worker.supervision.restarts import RESTART_BUDGET, Restarts, describe_exit, stop_when
from orbit_sdk.worker.worker import CLOSE_TIMEOUT, Worker, WorkerError

log = logging.getLogger("orbit.worker")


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
        while not self._stopping:
            drain = self._drain
            status, summary = await self._run_child(drain)
            last = summary.last_reports
            if last is not None and (last.reports or summary.replace) and not summary.setup_error:
                self._deliveries.start_soon(_deliver, last)
            if drain.is_set() or summary.replace:
                continue
            ending, pause = describe_exit(status), restarts.pause_after_crash(trio.current_time())
            if summary.setup_error or pause is None:
                restarts = Restarts()
                looping = f"A worker process {ending}, after {RESTART_BUDGET} restarts in a minute: see the log above"
                await self._give_up(summary.setup_error or looping, drain)
            else:
                log.warning("A worker process %s: restarting it", ending)
                with trio.move_on_after(pause):
                    await drain.wait()

    async def _give_up(self, reason: str, drain: trio.Event) -> None:
        if self._changes is None:
            self._failure = reason
            self._stop()
        else:
            log.error("%s. Waiting for the code to change", reason)
            await drain.wait()

    async def _run_child(self, drain: trio.Event) -> tuple[int, ExitSummary]:
        first_mark = new_mark_range()
        read_end, write_end = os.pipe()
        with open(read_end, "rb"), open(write_end, "wb"), tempfile.TemporaryFile() as summary_file:
            descriptors = (read_end, summary_file.fileno())
            # -P keeps the working directory off the path until Orbit's own imports are done.
            command = [sys.executable, "-P", "-m", "orbit_sdk.worker.supervision.worker_process"]
            if self._changes is not None:
                command.insert(1, "-B")  # Cached bytecode misses a second edit within the same second.
            arguments = [msgspec.json.encode(self._settings).decode(), *map(str, (first_mark, *descriptors))]
            child = await trio.lowlevel.open_process([*command, *arguments], pass_fds=descriptors)
            self._children.add(child)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_when, drain, child, self._settings.grace + REPORT_TIMEOUT + CLOSE_TIMEOUT)
                status = await child.wait()
                nursery.cancel_scope.cancel()
            self._children.remove(child)
            # Its last reports say that its handlers have stopped, so their processes must be gone first.
            await trio.to_thread.run_sync(kill_mark_range, first_mark, child.pid)
            summary_file.seek(0)
            try:
                return status, msgspec.json.decode(summary_file.read(), type=ExitSummary)
            except msgspec.DecodeError:  # It died before it had written all of the summary.
                return status, ExitSummary()


async def _deliver(last_reports: LastReports) -> None:
    """Delivers a dead process's reports, so that its results are kept and its permits need not wait for the lease."""
    with suppress(WorkerError, CredentialsError):
        await Worker.for_last_reports(last_reports, load_credentials()).run()
