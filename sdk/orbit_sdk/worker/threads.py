"""Runs `def` handlers on threads that are made as they are needed, and reused."""

import logging
import threading
import time
from collections import deque

from orbit_sdk.worker.calls import Calls
from orbit_sdk.worker.hooks import pass_for_main_thread
from orbit_sdk.worker.invoke import not_started
from orbit_sdk.worker.lease import Lease
from orbit_sdk.worker.ledger import Attempt, Mailbox

log = logging.getLogger("orbit.worker")


class HandlerThreads:
    """While attempts wait, exactly one thread is on its way to them, and it summons the next before it starts work.

    So blocking handlers each get a thread at once, while a batch of quick ones is finished by a few.
    """

    def __init__(self, calls: Calls, lease: Lease, mailbox: Mailbox) -> None:
        self._calls = calls
        self._lease = lease
        self._mailbox = mailbox
        self._guard = threading.Lock()
        self._waiting: deque[Attempt] = deque()
        self._idle: list[threading.Lock] = []
        self._summoned = False
        self._closed = False

    def start(self, attempts: list[Attempt]) -> None:
        with self._guard:
            self._waiting.extend(attempts)
            self._summon()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _summon(self) -> None:
        if self._summoned:
            return
        if self._idle:
            self._idle.pop().release()
        else:
            try:
                threading.Thread(target=self._serve, name="orbit-handler", daemon=True).start()
            except RuntimeError:
                log.warning("The system allows no more threads, so tasks wait for one: lower --capacity")
                return
        self._summoned = True

    def _serve(self) -> None:
        pass_for_main_thread()
        bell = threading.Lock()
        bell.acquire()
        while not self._closed:
            with self._guard:
                self._summoned = False
            while attempt := self._take(bell):
                self._run(attempt)
            bell.acquire()

    def _take(self, bell: threading.Lock) -> Attempt | None:
        with self._guard:
            attempt = self._waiting.popleft() if self._waiting else None
            more = bool(self._waiting)
            if more:
                self._summon()
            elif attempt is None and self._closed:
                bell.release()
            elif attempt is None:
                self._idle.append(bell)
        # Whoever takes a batch's last attempt announces the reports so far, so none waits on a slow handler.
        if not more and self._mailbox.reports:
            self._mailbox.ring_from_thread()
        return attempt

    def _run(self, attempt: Attempt) -> None:
        # The lease is read first: a lapsed one is extended only after its attempts have been cancelled.
        if time.monotonic() >= self._lease.stop_at or attempt.cancelled:
            report = not_started(attempt.grant)
        else:
            report = self._calls.call_blocking(attempt.handler, attempt)
        self._mailbox.reports.append(report)
