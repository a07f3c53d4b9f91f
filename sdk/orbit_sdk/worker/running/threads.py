"""Runs `def` handlers on threads that are made as they are needed, and reused."""

import logging
import threading
import time
from collections import deque

from orbit_sdk.worker.children.hooks import clear_daemon_flag
from orbit_sdk.worker.protocol.machine import WorkerProtocol, not_started
from orbit_sdk.worker.running.attempt import Attempt, Outgoing
from orbit_sdk.worker.running.calls import Calls

log = logging.getLogger("orbit.worker")


class HandlerThreads:
    """Threads are woken one at a time: each takes an attempt, and wakes or starts the next if more are waiting.

    So blocking handlers each get a thread at once, while a batch of quick ones is finished by a few. An idle thread
    blocks on a lock of its own, which is kept in `_idle` and released to wake it.
    """

    def __init__(self, calls: Calls, protocol: WorkerProtocol[Attempt], outgoing: Outgoing) -> None:
        self._calls = calls
        self._may_start = protocol.may_start
        self._outgoing = outgoing
        self._lock = threading.Lock()
        self._waiting: deque[Attempt] = deque()
        self._idle: list[threading.Lock] = []
        self._thread_is_waking = False
        self._closed = False

    def start(self, attempts: list[Attempt]) -> None:
        with self._lock:
            self._waiting.extend(attempts)
            self._wake_a_thread()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_a_thread(self) -> None:
        if self._thread_is_waking:
            return
        if self._idle:
            self._idle.pop().release()
        else:
            try:
                threading.Thread(target=self._serve, name="orbit-handler", daemon=True).start()
            except RuntimeError:
                log.warning("The system allows no more threads, so tasks wait for one: lower --capacity")
                return
        self._thread_is_waking = True

    def _serve(self) -> None:
        clear_daemon_flag()
        wakeup = threading.Lock()
        wakeup.acquire()
        while not self._closed:
            with self._lock:
                self._thread_is_waking = False
            while attempt := self._take(wakeup):
                self._run(attempt)
            wakeup.acquire()

    def _take(self, wakeup: threading.Lock) -> Attempt | None:
        with self._lock:
            attempt = self._waiting.popleft() if self._waiting else None
            more = bool(self._waiting)
            if more:
                self._wake_a_thread()
            elif attempt is None and self._closed:
                wakeup.release()
            elif attempt is None:
                self._idle.append(wakeup)
        # Whoever takes a batch's last attempt has the reports so far sent, so none waits on a slow handler.
        if not more and self._outgoing.reports:
            self._outgoing.wake_from_thread()
        return attempt

    def _run(self, attempt: Attempt) -> None:
        if self._may_start(attempt, time.monotonic()):
            report = self._calls.call_blocking(attempt.handler, attempt)
        else:
            report = not_started(attempt.grant)
        self._outgoing.reports.append(report)
