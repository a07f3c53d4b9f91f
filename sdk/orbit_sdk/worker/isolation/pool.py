"""Gives isolated attempts to processes, and starts, kills and retires those processes."""

import logging
import math
import os
import tempfile
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from queue import SimpleQueue

from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.isolation.child import IsolatedChild, StartFailed
from orbit_sdk.worker.isolation.messages import Setup, write_lease_end
from orbit_sdk.worker.protocol.machine import REPORT_TIMEOUT, WorkerProtocol, not_started
from orbit_sdk.worker.running.attempt import Attempt, Outgoing

log = logging.getLogger("orbit.worker")

STOP_TIMEOUT = 2.0  # How long a cancelled handler has. It must be less than would make the worker replace itself.
IDLE_TIMEOUT = 60.0
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
_STARTS_AT_ONCE = max(4, os.cpu_count() or 1)  # More would only delay the first that is ready.


@dataclass(eq=False)
class _Slot:
    """One process, and the thread that serves it. None in `inbox` retires them."""

    inbox: SimpleQueue[Attempt | None] = field(default_factory=SimpleQueue)
    child: IsolatedChild | None = None
    attempt: Attempt | None = None
    idle_since: float = 0.0
    kill_at: float = math.inf


class IsolatedPool:
    """Public methods are called from the connection's thread.

    An attempt waits for whichever process is free first, and one process is kept ready. After a process fails to start
    there is a pause, at whose end the attempts that have waited through it are given back.
    """

    def __init__(self, setup: Setup, protocol: WorkerProtocol[Attempt], outgoing: Outgoing) -> None:
        self._setup, self._protocol, self._outgoing = setup, protocol, outgoing
        self._lock = threading.Lock()
        self._waiting: deque[Attempt] = deque()
        self._slots: set[_Slot] = set()
        self._starting: set[_Slot] = set()
        self._busy: set[_Slot] = set()
        self._idle: deque[_Slot] = deque()  # The last is used first, so that those that are not needed stay idle.
        self._lease_file = tempfile.TemporaryFile()  # noqa: SIM115 - the last thread to end closes it.
        self._lease_end = math.nan
        self._pause, self._pause_ends = 0.0, math.inf
        self._closed = False

    @property
    def ended(self) -> bool:
        return not self._slots

    def start(self, attempts: list[Attempt]) -> None:
        with self._lock:
            self._waiting.extend(attempts)
            self._share_lease()
            self._assign()

    def tick(self, now: float) -> None:
        with self._lock:
            self._share_lease()
            self._kill_overdue(now)
            self._give_back(everything=now >= self._pause_ends)
            if now >= self._pause_ends:
                self._pause_ends = math.inf
            if len(self._idle) > 1 and now >= self._idle[0].idle_since + IDLE_TIMEOUT:
                self._idle.popleft().inbox.put(None)
            self._assign()

    def close(self) -> None:
        """Kills the processes that are not idle, and tells the others to exit."""
        with self._lock:
            self._closed = True
            self._give_back(everything=True)
            while self._idle:
                self._idle.pop().inbox.put(None)
            self._close_file_if_unused()
        self._kill(self._starting | self._busy)

    def kill(self) -> None:
        self._kill(self._slots.copy())

    def _kill(self, slots: set[_Slot]) -> None:
        children = [slot.child for slot in slots if slot.child]
        for child in children:  # All at once first, since a lease may be about to end.
            child.kill()
        for child in children:
            child.kill_with_descendants()

    # With the lock held

    def _share_lease(self) -> None:
        if self._lease_end != (moment := self._protocol.lease.exit_at):
            self._lease_end = moment
            write_lease_end(self._lease_file.fileno(), moment)

    def _kill_overdue(self, now: float) -> None:
        """Early enough for the report to be made before the worker would have to exit without it."""
        lease = self._protocol.lease
        for slot in self._busy:
            if slot.child and slot.attempt and slot.attempt.cancelled:
                for_lease = (2 * lease.stop_at + lease.exit_at) / 3
                for_grace = self._protocol.drain_ends + REPORT_TIMEOUT / 3
                slot.kill_at = min(slot.kill_at, now + STOP_TIMEOUT, for_lease, for_grace)
                if now >= slot.kill_at:
                    slot.child.kill()

    def _give_back(self, everything: bool) -> None:
        for _ in range(len(self._waiting)):
            attempt = self._waiting.popleft()
            if everything or attempt.cancelled:
                self._report(not_started(attempt.grant))
            else:
                self._waiting.append(attempt)

    def _assign(self) -> None:
        while self._waiting and self._idle:
            slot = self._idle.pop()
            slot.attempt, slot.kill_at = self._waiting.popleft(), math.inf
            self._busy.add(slot)
            slot.inbox.put(slot.attempt)
        keep_one = not (self._idle or self._busy or self._pause or self._protocol.draining)
        wanted = min(max(len(self._waiting), keep_one), 1 if self._pause else _STARTS_AT_ONCE)
        while len(self._starting) < wanted and self._pause_ends == math.inf and not self._closed:
            slot = _Slot()
            try:
                threading.Thread(target=self._serve, args=(slot,), name="orbit-isolated", daemon=True).start()
            except RuntimeError as error:  # The system allows no more threads.
                self._pause_after(error)
            else:
                self._slots.add(slot)
                self._starting.add(slot)

    def _pause_after(self, error: Exception) -> None:
        if self._pause_ends == math.inf and not self._closed:
            self._pause = min(2 * self._pause or _FIRST_PAUSE, _LONGEST_PAUSE)
            self._pause_ends = time.monotonic() + self._pause
            log.error("An isolated process failed before it could call a handler: %s. This costs no attempt", error)

    def _close_file_if_unused(self) -> None:
        if self._closed and not self._slots:
            self._lease_file.close()

    # On a slot's thread

    def _serve(self, slot: _Slot) -> None:
        try:
            child = slot.child = IsolatedChild(self._lease_file.fileno())
            if not self._closed:
                child.set_up(self._setup)
                self._run_attempts(slot, child)
        except (StartFailed, OSError) as error:
            if slot.child:
                slot.child.end()
            with self._lock:
                self._pause_after(error)
                if slot.attempt:  # It waits for another process, or for the pause to end.
                    self._waiting.appendleft(slot.attempt)
                self._leave(slot)
        finally:
            if slot.child:
                slot.child.close()
            with self._lock:
                self._slots.remove(slot)
                self._close_file_if_unused()

    def _run_attempts(self, slot: _Slot, child: IsolatedChild) -> None:
        report = None
        while True:
            with self._lock:
                usable = not (self._closed or child.recycle or child.ended or child.killed)
                if usable:
                    slot.idle_since = time.monotonic()
                    self._idle.append(slot)
                if report:  # Only now, so that the task which takes its place finds this process idle.
                    self._pause = 0.0
                    self._report(report)
                self._leave(slot)
            if child.recycle:
                log.info("Replacing the isolated process %d: %s", child.pid, child.recycle)
            if not usable or (attempt := slot.inbox.get()) is None:
                return
            may_start = self._protocol.may_start(attempt, time.monotonic())
            report = child.run(attempt) if may_start else not_started(attempt.grant)

    def _leave(self, slot: _Slot) -> None:
        slot.attempt = None
        self._starting.discard(slot)
        self._busy.discard(slot)
        self._assign()

    def _report(self, report: Report) -> None:
        self._outgoing.reports.append(report)
        self._outgoing.wake_from_thread()
