"""Keeps worker processes running: restarts the dead, reloads on changes, and bounds their drain."""

import logging
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
import trio

from orbit_sdk.credentials import load_credentials
from orbit_sdk.errors import CredentialsError
from orbit_sdk.worker.process import Farewell, Settings
from orbit_sdk.worker.process_table import kill_family, new_family
from orbit_sdk.worker.runtime import CLOSE_TIMEOUT, LAST_CALL, Estate, Worker, WorkerError

log = logging.getLogger("orbit.worker")

RESTART_BUDGET = 10
RESTART_WINDOW = 60.0
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0


class Supervisor:
    """`changes` yields whenever the code has changed. With it, a process that cannot start waits for the next."""

    def __init__(self, settings: Settings, processes: int, changes: AsyncIterator[object] | None = None) -> None:
        self._settings = settings
        self._processes = processes
        self._changes = changes
        self._stopping = False
        self._failure: str | None = None
        self._retire = trio.Event()  # Set when the present processes are to drain, for a reload or for good.
        self._children: set[trio.Process] = set()

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT, once every process has drained. Raises `WorkerError` if they cannot run."""
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch_signals, signals)
                if self._changes is not None:
                    watchers.start_soon(self._watch_changes, self._changes)
                async with trio.open_nursery() as self._executors:
                    async with trio.open_nursery() as slots:
                        for _ in range(self._processes):
                            slots.start_soon(self._keep_running)
                    self._executors.cancel_scope.relative_deadline = LAST_CALL
                watchers.cancel_scope.cancel()
        if self._failure is not None:
            raise WorkerError(self._failure)

    def _stop(self) -> None:
        self._stopping = True
        self._retire.set()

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
                retire, self._retire = self._retire, trio.Event()
                retire.set()

    async def _keep_running(self) -> None:
        crashes: deque[float] = deque()
        while not self._stopping:
            retire = self._retire
            status, farewell = await self._run_child(retire)
            if farewell.estate is not None and (farewell.estate.reports or farewell.replace) and not farewell.mistake:
                self._executors.start_soon(_settle, farewell.estate)
            if retire.is_set() or farewell.replace:
                continue
            now = trio.current_time()
            crashes.append(now)
            while crashes[0] < now - RESTART_WINDOW:
                crashes.popleft()
            ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            if farewell.mistake or len(crashes) > RESTART_BUDGET:
                crashes.clear()
                looping = f"A worker process {ending}, after {RESTART_BUDGET} restarts in a minute: see the log above"
                await self._give_up(farewell.mistake or looping, retire)
            else:
                log.warning("A worker process %s: restarting it", ending)
                with trio.move_on_after(min(_FIRST_PAUSE * 2 ** (len(crashes) - 1), _LONGEST_PAUSE)):
                    await retire.wait()

    async def _give_up(self, reason: str, retire: trio.Event) -> None:
        if self._changes is None:
            self._failure = reason
            self._stop()
        else:
            log.error("%s. Waiting for the code to change", reason)
            await retire.wait()

    async def _run_child(self, retire: trio.Event) -> tuple[int, Farewell]:
        family = new_family()
        lifeline, held_end = os.pipe()
        with open(lifeline, "rb"), open(held_end, "wb"), tempfile.TemporaryFile() as farewell_file:
            descriptors = (lifeline, farewell_file.fileno())
            # -P keeps the working directory off the path until Orbit's own imports are done.
            command = [sys.executable, "-P", "-m", "orbit_sdk.worker.child"]
            if self._changes is not None:
                command.insert(1, "-B")  # Cached bytecode misses a second edit within the same second.
            arguments = [msgspec.json.encode(self._settings).decode(), *map(str, (family, *descriptors))]
            child = await trio.lowlevel.open_process([*command, *arguments], pass_fds=descriptors)
            self._children.add(child)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._drain_when, retire, child)
                status = await child.wait()
                nursery.cancel_scope.cancel()
            self._children.remove(child)
            await trio.to_thread.run_sync(kill_family, family, child.pid)  # Before its last reports are delivered.
            farewell_file.seek(0)
            try:
                return status, msgspec.json.decode(farewell_file.read(), type=Farewell)
            except msgspec.DecodeError:  # It died without a word, or half-way through one.
                return status, Farewell()

    async def _drain_when(self, retire: trio.Event, child: trio.Process) -> None:
        await retire.wait()
        child.terminate()
        await trio.sleep(self._settings.grace + LAST_CALL + CLOSE_TIMEOUT)
        log.warning("Process %d has outlived its grace period: killing it", child.pid)
        child.kill()


async def _settle(estate: Estate) -> None:
    """Delivers a dead process's reports, so that its results are kept and its permits need not wait for the lease."""
    with suppress(WorkerError, CredentialsError):
        await Worker.executor_of(estate, load_credentials()).run()
