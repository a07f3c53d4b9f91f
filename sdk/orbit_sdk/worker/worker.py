"""One worker: its life from opening resources, through serving, to draining."""

import logging
import math
import os
import secrets
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import trio

from orbit_sdk.app import App
from orbit_sdk.credentials import Credentials, load_credentials
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.loading import LoadError, target_of
from orbit_sdk.wire.worker import FEATURES, MAX_CAPACITY, HandlerOffer, Hello
from orbit_sdk.worker.connection.node_connection import NodeConnection
from orbit_sdk.worker.isolation.messages import Setup
from orbit_sdk.worker.protocol.events import HangUp, Refused, Stuck
from orbit_sdk.worker.protocol.machine import LastReports
from orbit_sdk.worker.running.attempt import Attempt
from orbit_sdk.worker.running.invoke import interrupted
from orbit_sdk.worker.running.limits import Limits
from orbit_sdk.worker.running.runner import HandlerRunner
from orbit_sdk.worker.supervision.logs import LogSettings

log = logging.getLogger("orbit.worker")

DEFAULT_CAPACITY = 16
CLOSE_TIMEOUT = 3.0
_TICK = 0.1  # How often it looks for what other threads have changed, such as a handler's progress.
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
    """`started` is whether a node ever welcomed it. `renewals_confirmed` counts only while it held an attempt.

    `recycling` is whether it drains because it has reached `max_tasks` or `max_memory`.
    """

    started: bool
    connected: bool
    reconnects: int
    renewals_confirmed: int
    running: int
    unacknowledged: int
    recycling: bool


class Worker:
    """Serves `queues`: by default the credentials' queue and those that its handlers name. It runs once.

    `target` is the `MODULE:APP` that isolated processes import, if not the one that it finds. `logs` is how they log.
    """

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
        max_tasks: int | None = None,
        max_memory: int | None = None,
        target: str | None = None,
        logs: LogSettings | None = None,
    ) -> None:
        check_capacity(capacity)
        limits = Limits(max_tasks, max_memory)
        isolation = _isolation_for(app, target, limits, logs or LogSettings())
        if max_tasks and not isolation:  # It would only give back the tasks that it was granted beyond that.
            capacity = min(capacity, max_tasks)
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
            handlers=offers_for(app.handlers),
            features=FEATURES,
            named_queues=tuple(dict.fromkeys(named)),
        )
        self._runner = HandlerRunner(app, hello, to_ms(grace, "grace") / 1000, len(credentials.urls), limits, isolation)
        self._protocol = self._runner.protocol
        self._connection = NodeConnection(credentials, self._runner)
        self._failure: Exception | None = None
        self._ran = False

    @classmethod
    def for_last_reports(cls, last_reports: LastReports, credentials: Credentials) -> "Worker":
        """A worker that takes no work, and runs until a dead one's reports are acknowledged."""
        worker = cls(App(), credentials=credentials)
        worker._protocol.deliver_only(last_reports)
        return worker

    @property
    def queues(self) -> tuple[str, ...]:
        return self._protocol.hello.queues

    @property
    def stats(self) -> WorkerStats:
        protocol = self._protocol
        return WorkerStats(
            started=protocol.welcomes > 0,
            connected=protocol.state == "connected",
            reconnects=max(0, protocol.welcomes - 1),
            renewals_confirmed=protocol.busy_renewals,
            running=len(protocol.outstanding.running),
            unacknowledged=len(protocol.outstanding.unacknowledged),
            recycling=self._runner.recycling,
        )

    def drain(self, grace: Duration | None = None) -> None:
        """Takes no more work. `run` returns once all is reported, or soon after `grace`. Safe from any thread."""
        self._protocol.drain(time.monotonic(), None if grace is None else to_ms(grace, "grace") / 1000)
        self._runner.outgoing.wake_from_thread()

    async def run(self) -> None:
        """Serves until drained. Raises `WorkerError`, `HandlerStuck`, or what a resource raised.

        Cancelling it cancels the handlers and reports nothing, so the node sees a lost worker.
        """
        if self._ran:
            raise RuntimeError("A Worker runs once: make another")
        self._ran = True
        try:
            await self._run()
        finally:
            if self._runner.isolated:
                self._runner.isolated.kill()

    async def _run(self) -> None:
        self._runner.outgoing.bind_to_this_thread()
        loop, isolated = self._runner.loop, self._runner.isolated
        loop.open()
        try:
            while not (loop.opened or loop.ended.done() or self._protocol.drain_ends < math.inf):
                await trio.sleep(_QUICK_TICK)
            async with trio.open_nursery() as nursery:
                # One that delivers last reports drains from the start, so it has not waited for the loop.
                if loop.opened or self._protocol.outstanding.unacknowledged:
                    nursery.start_soon(self._stay_connected)
                await self._tick_until_finished()
                nursery.cancel_scope.cancel()
        finally:
            self._runner.close()
        if stuck := self._protocol.outstanding.cancelled_by(math.inf):
            raise self._failure or _stuck(stuck[0])
        with trio.move_on_after(CLOSE_TIMEOUT):
            while not loop.ended.done() or (isolated and not isolated.ended):
                await trio.sleep(_QUICK_TICK)
            loop.ended.result()
        if self._failure is not None:
            raise self._failure

    def last_reports(self) -> LastReports:
        """For a process that is about to exit, after `run`. They may be sent only once the process is gone."""
        self._runner.collect()
        reason = "The handler did not stop when it was cancelled, so its process was ended"
        return self._protocol.last_reports(lambda grant: interrupted(grant, reason))

    async def _stay_connected(self) -> None:
        try:
            await self._connection.run()
        except Refused as refused:
            self._protocol.refused()
            self._failure = WorkerError(str(refused), refused.code)

    async def _tick_until_finished(self) -> None:
        protocol, loop = self._protocol, self._runner.loop
        while True:
            self._tick(now := time.monotonic())
            if loop.ended.done():
                self._failure = RuntimeError("The handlers' event loop ended")
                self._failure.__cause__ = loop.ended.exception()
                return
            if protocol.is_finished(now):
                return
            about_to_finish = protocol.draining and not protocol.outstanding.running
            tick = _QUICK_TICK if about_to_finish else min(_TICK, protocol.lease.length / 40)
            await trio.sleep(min(tick, protocol.next_deadline(now) - now))

    def _tick(self, now: float) -> None:
        self._runner.collect()
        for event in self._protocol.tick(now):
            match event:
                case HangUp():
                    self._connection.hang_up()
                case Stuck(attempt):
                    self._failure = self._failure or _stuck(attempt)
                    log.warning("%s. Draining this process so that it can be replaced", _stuck(attempt))
                case _:
                    self._runner.handle(event)
        if self._runner.isolated and self._runner.loop.opened:
            self._runner.isolated.tick(now)
        if self._protocol.has_frames(now):
            self._runner.outgoing.wake()


def check_capacity(capacity: int) -> None:
    if not 1 <= capacity <= MAX_CAPACITY:
        raise ValueError(f"capacity must be from 1 to {MAX_CAPACITY:,}, not {capacity}")


def _isolation_for(app: App, target: str | None, limits: Limits, logs: LogSettings) -> Setup | None:
    handlers = [(*key, handler.__module__) for key, handler in app.handlers.items() if handler.isolated]
    if not handlers:
        return None
    try:
        if sys.platform == "win32":
            raise LoadError("that needs Linux or macOS: on Windows, run the worker under WSL")
        target = target or target_of(app, [module for *_, module in handlers])
    except LoadError as error:
        raise WorkerError(f"{handlers[0][0]!r} is isolated, so a new process must import it, but {error}") from None
    return Setup(target, handlers, [os.path.abspath(entry) for entry in sys.path], os.getcwd(), limits, logs)


def _stuck(attempt: Attempt) -> HandlerStuck:
    return HandlerStuck(f"The handler {attempt.grant.handler!r} of task {attempt.id} ignores cancellation")


def offers_for(handlers: Mapping[tuple[str, int], Handler[Any, Any]]) -> tuple[HandlerOffer, ...]:
    return tuple(
        HandlerOffer(name, version, handler.reconcile_callee is not None, handler.policy)
        for (name, version), handler in handlers.items()
    )
