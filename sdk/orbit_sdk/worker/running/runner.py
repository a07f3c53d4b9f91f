"""Starts and cancels attempts, and notices those that will not stop."""

import logging
import time

from orbit_sdk.app import App
from orbit_sdk.wire.worker import Grant
from orbit_sdk.worker.protocol.lease import Lease
from orbit_sdk.worker.protocol.outstanding import Attempt, Ledger
from orbit_sdk.worker.running.calls import Calls
from orbit_sdk.worker.running.invoke import not_started
from orbit_sdk.worker.running.loops import AsyncioLoop, TrioLoop
from orbit_sdk.worker.running.threads import HandlerThreads

log = logging.getLogger("orbit.worker")


class Attempts:
    """Used on the connection's thread. Handlers run elsewhere, so that none can hold up a renewal."""

    def __init__(self, app: App, lease: Lease, ledger: Ledger) -> None:
        self._handlers = app.handlers
        self._lease = lease
        self._ledger = ledger
        self._cancelled_at: dict[str, float] = {}
        self._threads: HandlerThreads | None = None
        self._calls = Calls(app.resources)
        self.loop = (TrioLoop if app.backend == "trio" else AsyncioLoop)(self._calls, lease, ledger.outgoing)
        self.lapsed_in_time = False

    def start(self, grants: list[Grant]) -> None:
        now = time.monotonic()
        ledger = self._ledger
        for_loop: list[Attempt] = []
        for_threads: list[Attempt] = []
        for grant in grants:
            handler = self._handlers.get((grant.handler, grant.handler_version))
            if handler is None or now >= self._lease.stop_at or (grant.reconcile and not handler.reconcile_callee):
                ledger.record(not_started(grant))
                ledger.outgoing.wake()
                continue
            ledger.running[grant.token] = attempt = Attempt(grant, now)
            attempt.handler = handler
            attempt.interrupt, attempt.outgoing = None, ledger.outgoing
            attempt.started = False
            (for_loop if handler.callee_for(grant.reconcile).is_async else for_threads).append(attempt)
        if for_threads:
            if self._threads is None:
                self._threads = HandlerThreads(self._calls, self._lease, ledger.outgoing)
            self._threads.start(for_threads)
        if for_loop:
            self.loop.start(for_loop)

    def cancel(self, tokens: list[str]) -> int:
        """Returns how many attempts were not cancelled already."""
        now = time.monotonic()
        attempts = []
        for token in tokens:
            attempt = self._ledger.running.get(token)
            if attempt is not None and not attempt.cancelled:
                attempt.cancel()
                self._cancelled_at[token] = now
                attempts.append(attempt)
        if attempts:
            self.loop.interrupt(attempts)
        return len(attempts)

    def cancel_all(self) -> int:
        return self.cancel(list(self._ledger.running))

    def enforce_lease(self, now: float) -> None:
        """`lapsed_in_time` is false after a freeze, when the lease was over before its handlers could be told."""
        if now < self._lease.stop_at:
            self.lapsed_in_time = False
            return
        self.lapsed_in_time |= now < self._lease.abandon_at
        if count := self.cancel_all():
            log.warning("The lease could not be renewed: cancelling %d running handlers", count)

    def cancelled_before(self, moment: float) -> list[Attempt]:
        """Attempts that are still running although they were cancelled by `moment`."""
        running = self._ledger.running
        self._cancelled_at = {token: at for token, at in self._cancelled_at.items() if token in running}
        return [running[token] for token, at in self._cancelled_at.items() if at <= moment]

    def close(self) -> None:
        self.cancel_all()
        self._calls.abandon()
        self.loop.close()
        if self._threads is not None:
            self._threads.close()
