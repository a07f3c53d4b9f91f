"""Starts and stops handlers as the protocol says, and passes their reports and notes back to it."""

import logging
import math
import time
from concurrent.futures import Future

from orbit_sdk.app import App
from orbit_sdk.code.drives import Drives
from orbit_sdk.wire.worker import Grant, Hello, Noted, Warn
from orbit_sdk.worker.isolation.messages import Setup
from orbit_sdk.worker.isolation.pool import IsolatedPool
from orbit_sdk.worker.protocol.events import Event, Start, Stop, printable
from orbit_sdk.worker.protocol.machine import WorkerProtocol
from orbit_sdk.worker.running.attempt import Attempt, Outgoing
from orbit_sdk.worker.running.calls import Calls
from orbit_sdk.worker.running.limits import Limits
from orbit_sdk.worker.running.loops import handler_loop
from orbit_sdk.worker.running.threads import HandlerThreads

log = logging.getLogger("orbit.worker")

_WHY_STOPPED = {"lease": "The lease could not be renewed", "grace": "The grace period is over"}


class HandlerRunner:
    """Used on the connection's thread. Handlers run elsewhere, so that none can hold up a renewal."""

    def __init__(
        self, app: App, hello: Hello, grace: float, nodes: int, limits: Limits, isolation: Setup | None, drives: Drives
    ) -> None:
        self.protocol = WorkerProtocol(hello, self._new_attempt, grace, nodes)
        self.outgoing = Outgoing()
        self.recycling = False
        self._limits = limits
        self._taken = 0  # Attempts that ran in this process, and not in an isolated one.
        self._handlers = drives.with_builds(app.handlers)
        self._calls = Calls(app, drives)
        self._note_answers: dict[tuple[str, int], Future[bool]] = {}  # By token and sequence
        self._threads = HandlerThreads(self._calls, self.protocol, self.outgoing)
        self.loop = handler_loop(app.backend, self._calls, self.protocol.may_start, self.outgoing)
        self.isolated = IsolatedPool(isolation, self.protocol, self.outgoing) if isolation else None

    def handle(self, event: Event[Attempt]) -> None:
        match event:
            case Start(attempts):
                self._start(attempts)
            case Stop(attempts, reason):
                for attempt in attempts:
                    attempt.cancel()
                self.loop.interrupt(attempts)
                if reason in _WHY_STOPPED:
                    log.warning("%s: cancelling %d running handlers", _WHY_STOPPED[reason], len(attempts))
            case Noted(token, sequence, kept):
                self._note_answers.pop((token, sequence)).set_result(kept)
            case Warn(message):
                log.warning("%s", printable(message))

    def collect(self) -> None:
        """Gives the protocol the reports, notes and chunks that handlers have made since the last call."""
        outstanding, reports, chunks = self.protocol.outstanding, self.outgoing.reports, self.outgoing.chunks
        ended = len(reports)  # Other threads append meanwhile. Counted first, these have all their chunks below.
        for _ in range(len(chunks)):
            if (emitted := chunks.popleft()).token in outstanding.running:  # A thread may outlive its attempt.
                outstanding.chunks.add(emitted)
        if ended:
            outstanding.finish([reports.popleft() for _ in range(ended)])
            self._recycle_for(self._limits.reached_by_memory())
        self._collect_notes()

    def close(self) -> None:
        for event in self.protocol.cancel_all("asked", time.monotonic()):
            self.handle(event)
        if self.isolated:
            self.isolated.close()
        self._calls.abandon()
        self.loop.close()
        self._threads.close()
        self._collect_notes()
        for answer in self.protocol.outstanding.fail_notes():
            self.handle(answer)

    def _recycle_for(self, reason: str | None) -> None:
        """The drain has no deadline. It is sent before the reports, so the node does not fill their slots."""
        if reason and not self.protocol.draining:
            log.info("Replacing this process once its tasks have ended: %s", reason)
            self.recycling = True
            self.protocol.drain(time.monotonic(), math.inf)

    def _collect_notes(self) -> None:
        while self.outgoing.notes:
            note, answer = self.outgoing.notes.popleft()
            self._note_answers[note.token, note.sequence] = answer
            self.protocol.outstanding.add_note(note)

    def _new_attempt(self, grant: Grant, now: float) -> Attempt | None:
        handler = self._handlers.get((grant.handler, grant.handler_version))
        if handler is None or (grant.reconcile and not handler.reconcile_callee):
            return None
        if self._limits.max_tasks and not handler.isolated:
            if self._taken == self._limits.max_tasks:
                return None
            self._taken += 1
            self._recycle_for(self._limits.reached_by_count(self._taken))
        attempt = Attempt(grant, now)
        attempt.handler, attempt.outgoing = handler, self.outgoing
        attempt.interrupt, attempt.started = None, False
        return attempt

    def _start(self, attempts: list[Attempt]) -> None:
        if self.isolated:
            self.isolated.start([attempt for attempt in attempts if attempt.handler.isolated])
            attempts = [attempt for attempt in attempts if not attempt.handler.isolated]
        for_loop: list[Attempt] = []
        for_threads: list[Attempt] = []
        for attempt in attempts:
            (for_loop if attempt.handler.callee_for(attempt.grant.reconcile).is_async else for_threads).append(attempt)
        if for_threads:
            self._threads.start(for_threads)
        if for_loop:
            self.loop.start(for_loop)
