"""One worker: its life from opening resources, through serving, to draining."""

import logging
import math
import os
import secrets
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import trio

from orbit_sdk.app import App
from orbit_sdk.credentials import Credentials, load_credentials
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.wire.worker import MAX_CAPACITY, HandlerOffer, Hello, Report
from orbit_sdk.worker.connection.node_connection import Link
from orbit_sdk.worker.connection.websocket import Refused
from orbit_sdk.worker.protocol.lease import Lease
from orbit_sdk.worker.protocol.outstanding import Ledger
from orbit_sdk.worker.running.invoke import interrupted
from orbit_sdk.worker.running.runner import Attempts

log = logging.getLogger("orbit.worker")

DEFAULT_CAPACITY = 16
CANCEL_PATIENCE = 5.0  # How long a cancelled handler has to stop before its process is replaced.
REPORT_TIMEOUT = 1.0  # How long past its grace a worker waits for cancelled handlers and their acknowledgements.
CLOSE_TIMEOUT = 3.0
_TICK = 0.1
_QUICK_TICK = 0.01


class WorkerError(Exception):
    """The worker cannot run as it is set up. The message is one line that names the fix."""

    def __init__(self, message: str, code: str | None = None) -> None:
        """`code` is the node's error code, if it was the node that refused."""
        super().__init__(message)
        self.code = code


class HandlerStuck(Exception):
    """A handler is running without authority, and only ending the process will stop it."""


@dataclass(frozen=True)
class WorkerStats:
    """`started` is whether a node ever welcomed it. `renewals_confirmed` counts only while it held an attempt."""

    started: bool
    connected: bool
    reconnects: int
    renewals_confirmed: int
    running: int
    unacknowledged: int


class LastReports(msgspec.Struct, frozen=True):
    """What a worker leaves behind when its process ends: who it was, and the reports that the node still lacks."""

    hello: Hello
    reports: list[Report]


class Worker:
    """Serves `queues`: by default the credentials' queue and those that its handlers name. It runs once."""

    def __init__(
        self,
        app: App,
        *,
        capacity: int = DEFAULT_CAPACITY,
        queues: Sequence[str] | None = None,
        grace: Duration = 30.0,
        name: str | None = None,
        credentials: Credentials | None = None,
        url: str | None = None,
        token: str | None = None,
        queue_id: str | None = None,
        credentials_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not 1 <= capacity <= MAX_CAPACITY:
            raise ValueError(f"capacity must be from 1 to {MAX_CAPACITY:,}, not {capacity}")
        credentials = credentials or load_credentials(url, token, queue_id, credentials_file)
        named = [handler.queue_id for handler in app.handlers.values() if handler.queue_id]
        hello = Hello(
            worker_id=secrets.token_hex(16),
            connection=0,
            name=name or f"{socket.gethostname()}:{os.getpid()}",
            capacity=capacity,
            queues=tuple(
                dict.fromkeys([queues] if isinstance(queues, str) else queues or [credentials.queue_id, *named])
            ),
            handlers=_offer_handlers(app),
        )
        self._grace = to_ms(grace, "grace") / 1000
        self._lease = Lease()
        self._ledger = Ledger()
        self._attempts = Attempts(app, self._lease, self._ledger)
        self._link = Link(credentials, hello, self._lease, self._ledger, self._attempts)
        self._drain_began = self._drain_ends = math.inf
        self._failure: Exception | None = None
        self._ran = False

    @classmethod
    def for_last_reports(cls, last_reports: LastReports, credentials: Credentials) -> "Worker":
        """A worker that takes no work, and runs until a dead one's reports are acknowledged."""
        worker = cls(App(), credentials=credentials)
        worker._link.hello = msgspec.structs.replace(last_reports.hello, handlers=())
        worker._link.draining = True
        for report in last_reports.reports:
            worker._ledger.record(report)
        return worker

    @property
    def queues(self) -> tuple[str, ...]:
        return self._link.hello.queues

    @property
    def stats(self) -> WorkerStats:
        link, ledger = self._link, self._ledger
        return WorkerStats(
            started=link.welcomes > 0,
            connected=link.connected,
            reconnects=max(0, link.welcomes - 1),
            renewals_confirmed=link.busy_renewals,
            running=len(ledger.running),
            unacknowledged=len(ledger.unacknowledged),
        )

    def drain(self, grace: Duration | None = None) -> None:
        """Takes no more work. `run` returns once all is reported, or soon after `grace`. Safe from any thread."""
        now = time.monotonic()
        self._drain_began = min(self._drain_began, now)
        self._drain_ends = min(self._drain_ends, now + (self._grace if grace is None else to_ms(grace, "grace") / 1000))
        self._link.draining = True
        self._ledger.outgoing.wake_from_thread()

    async def run(self) -> None:
        """Serves until drained. Raises `WorkerError`, `HandlerStuck`, or what a resource raised.

        Cancelling it cancels the handlers and reports nothing, so the node sees a lost worker.
        """
        if self._ran:
            raise RuntimeError("A Worker runs once: make another")
        self._ran = True
        self._ledger.outgoing.attach()
        loop = self._attempts.loop
        loop.open()
        try:
            while not (loop.opened or loop.ended.done() or self._drain_ends < math.inf):
                await trio.sleep(_QUICK_TICK)
            async with trio.open_nursery() as nursery:
                if loop.opened:
                    nursery.start_soon(self._stay_connected)
                while not self._is_finished(now := time.monotonic()):
                    await trio.sleep(self._until_next_review(now))
                nursery.cancel_scope.cancel()
        finally:
            self._attempts.close()
            self._ledger.give_up_notes()
        if self._ledger.running:
            raise self._failure or self._stuck()
        with trio.move_on_after(CLOSE_TIMEOUT):
            while not loop.ended.done():
                await trio.sleep(_QUICK_TICK)
            loop.ended.result()
        if self._failure is not None:
            raise self._failure

    def last_reports(self) -> LastReports:
        """For a process that is about to exit, after `run`. It is true only once the process is gone."""
        ledger = self._ledger
        ledger.collect_reports()
        reason = "The handler did not stop when it was cancelled, so its process was ended"
        ended = [interrupted(attempt.grant, reason) for attempt in ledger.running.values()]
        return LastReports(self._link.hello, [*ledger.unacknowledged.values(), *ended])

    async def _stay_connected(self) -> None:
        try:
            await self._link.run()
        except Refused as refused:
            self._failure = WorkerError(str(refused), refused.code)

    def _is_finished(self, now: float) -> bool:
        """Does what has fallen due, and says whether the worker's life is over."""
        ledger, attempts = self._ledger, self._attempts
        ledger.collect_reports()
        attempts.enforce_lease(now)
        self._link.tick(now)
        if now >= min(self._lease.stop_at, self._drain_ends):
            ledger.give_up_notes()
        if attempts.loop.ended.done():
            self._failure = RuntimeError("The handlers' event loop ended")
            self._failure.__cause__ = attempts.loop.ended.exception()
            return True
        if ledger.running and attempts.lapsed_in_time and now >= self._lease.abandon_at:
            return True
        if attempts.cancelled_before(now - CANCEL_PATIENCE) and not self._link.draining:
            self._failure = self._failure or self._stuck()
            log.warning("%s. Draining this process so that it can be replaced", self._stuck())
            self.drain()
        if now >= self._drain_ends and (count := attempts.cancel_all()):
            log.warning("The grace period is over: cancelling %d running handlers", count)
        if isinstance(self._failure, WorkerError) and not ledger.running:
            return True
        return self._link.draining and (now >= self._drain_ends + REPORT_TIMEOUT or self._is_drained(now))

    def _is_drained(self, now: float) -> bool:
        ledger, link = self._ledger, self._link
        if ledger.unacknowledged or len(ledger.running) > len(self._attempts.cancelled_before(now - CANCEL_PATIENCE)):
            return False
        # Without `drained`, a grant may be on its way, and leaving makes it uncertain: give the node a moment.
        patience = CANCEL_PATIENCE if link.connected else REPORT_TIMEOUT if link.hello.connection else 0
        return link.drained or now >= self._drain_began + patience

    def _until_next_review(self, now: float) -> float:
        lease = self._lease
        tick = _QUICK_TICK if self._link.draining and not self._ledger.running else min(_TICK, lease.length / 40)
        return min([tick, *(moment - now for moment in (lease.stop_at, lease.abandon_at) if moment > now)])

    def _stuck(self) -> HandlerStuck:
        attempt = self._attempts.cancelled_before(math.inf)[0]
        return HandlerStuck(f"The handler {attempt.grant.handler!r} of task {attempt.id} ignores cancellation")


def _offer_handlers(app: App) -> tuple[HandlerOffer, ...]:
    return tuple(
        HandlerOffer(name, version, handler.reconcile_callee is not None, handler.policy)
        for (name, version), handler in app.handlers.items()
    )
