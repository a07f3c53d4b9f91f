"""One node on virtual time, driven through its HTTP routes and the worker protocol."""

import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

from orbit.actors.runtime.promise import Promise, spawn
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.domain.base import earliest
from orbit.net.http import Request, Response, encode
from orbit.testing.machine import Machine, Runner, run_inline
from orbit.testing.scripted import Attempt, ScriptedWorker
from orbit_sdk.wire.worker import HandlerOffer

T = TypeVar("T")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Shorter gaps pass tick by tick.
SHORTEST_LEAP = 5 * SECOND


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Engine:
    """Every method that is not named `send` leaves the node idle: all that can happen without time passing has."""

    def __init__(
        self,
        url: str | None = None,
        *,
        start: datetime | None = None,
        lease: timedelta = timedelta(seconds=30),
        entropy: Callable[[int], bytes] = os.urandom,
        runner: Runner = run_inline,
    ) -> None:
        """Without `url`, the database is SQLite in memory."""
        self._closers = ExitStack()
        if url is None:
            path = f"file:/orbit-{os.urandom(8).hex()}?mode=memory&cache=shared"
            # The database lives as long as some connection to it does.
            self._closers.enter_context(closing(sqlite3.connect(path, uri=True, check_same_thread=False)))
            url = f"sqlite:///{path}"
        self.machine = Machine(url, None if start is None else (start - EPOCH) // MICROSECOND, entropy, runner)
        self.scheduler = self.machine.scheduler
        self.lease = lease // MICROSECOND
        self.token = self.machine.bootstrap()
        self.workers: list[ScriptedWorker] = []
        self._no_leap_until = 0
        self._running = False
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.node.root.kill()
        self._closers.close()

    @property
    def now(self) -> datetime:
        return EPOCH + self.machine.now() * MICROSECOND

    def send(self, method: str, path: str, body: object = None, token: str | None = None) -> Promise[Reply]:
        """Begins a request, for races. A `body` of bytes is sent as it is; any other as JSON."""
        content = body if isinstance(body, bytes) else b"" if body is None else encode(body)
        return spawn(self.scheduler, self._exchange(Request(method, path.encode(), self.headers(token), content)))

    def request(self, method: str, path: str, body: object = None, token: str | None = None) -> Reply:
        return self.wait(self.send(method, path, body, token))

    def get(self, path: str, **query: object) -> Any:
        """Like `post` and `put`, this insists on success and gives the decoded body."""
        return self._succeed("GET", f"{path}?{urlencode(query)}" if query else path, None)

    def post(self, path: str, body: object = None) -> Any:
        return self._succeed("POST", path, body)

    def put(self, path: str, body: object) -> Any:
        return self._succeed("PUT", path, body)

    def items(self, path: str, **query: object) -> Iterator[Any]:
        """Every item of a list, page after page."""
        page = self.get(path, **(query := {"limit": 100, **query}))
        yield from page["items"]
        while page["next_cursor"] is not None:
            page = self.get(path, **query, cursor=page["next_cursor"])
            yield from page["items"]

    def headers(self, token: str | None = None) -> dict[bytes, bytes]:
        return {b"authorization": f"Bearer {self.token if token is None else token}".encode()}

    def worker(
        self,
        *handlers: str | HandlerOffer,
        capacity: int = 100,
        queues: Sequence[str] = ("default",),
        name: str = "worker",
        token: str | None = None,
        run: Callable[[Attempt], object] | None = None,
    ) -> ScriptedWorker:
        """Connects a worker. `run` is called with each attempt that it is granted."""
        offers = [HandlerOffer(handler) if isinstance(handler, str) else handler for handler in handlers]
        worker = ScriptedWorker(self, offers, capacity, queues, name, token, run)
        self.workers.append(worker)
        worker.reconnect()
        return worker

    def run_until_idle(self) -> None:
        """No time passes. Called from a worker's `run`, it does nothing, as the engine is already running."""
        if not self._running:
            self._tick(lambda: True, 0)

    def advance(self, duration: timedelta = timedelta(), /, **parts: float) -> None:
        """Takes a timedelta or its arguments. Everything that comes due on the way happens at its own time."""
        self.run_until(lambda: False, duration + timedelta(**parts))

    def run_until(self, done: Callable[[], bool], within: timedelta) -> bool:
        """Lets time pass until `done`, which must make no request. It leaps over heartbeats, renewals and purges."""
        if within < timedelta():
            raise ValueError(f"time cannot go back, and {within} is negative")
        scheduler = self.scheduler
        end = scheduler.now() + within // MICROSECOND
        self._tick(done, 0)
        while not done() and scheduler.now() < end:
            event = scheduler.next_event()
            stop = end if event is None else min(event, end)
            if stop - scheduler.now() > SHORTEST_LEAP and scheduler.now() >= self._no_leap_until:
                scheduler.leap(stop - MILLISECOND)  # Leases are renewed before the event needs them.
                for worker in self.workers:
                    worker.renew()
            self._tick(done, max(0, min(stop - scheduler.now(), SHORTEST_LEAP)))
        return done()

    def until_next_event(self) -> timedelta | None:
        """None if time alone will change nothing more."""
        now = self.scheduler.now()
        event = earliest(self.scheduler.next_event(), now + SECOND if now < self._no_leap_until else None)
        return None if event is None else max(0, event - now) * MICROSECOND

    def wait(self, promise: Promise[T], within: timedelta = timedelta(minutes=2)) -> T:
        """Time passes only if the promise needs it to."""
        if not self.run_until(lambda: promise.done, within):
            raise TimeoutError(f"no answer came in {within} of virtual time")
        return promise.get()

    def crash(self) -> None:
        """What is not committed is lost."""
        self.node.root.kill()

    def start(self) -> None:
        """Starts a node after `crash`, and waits until it serves and its workers are back."""
        self.node = self.machine.start_node(lease=self.lease)
        if not self._tick(self.node.node_state.is_ready, 60 * SECOND):
            raise TimeoutError("the node did not become ready: its log says why")
        self.expect_lease_to_end()
        for worker in self.workers:
            worker.connect()
        self.run_until_idle()

    def restart(self, **downtime: float) -> None:
        """Takes the arguments of a timedelta, for how long the node stays down."""
        self.crash()
        self.run_until_idle()
        self.scheduler.leap(self.scheduler.now() + timedelta(**downtime) // MICROSECOND)
        self.start()

    def expect_lease_to_end(self) -> None:
        """The end of a worker's lease is on a routine timer, so it must not be leapt over."""
        if self.workers:
            self._no_leap_until = self.scheduler.now() + self.lease + self.node.node_state.member.lease + SECOND

    def _tick(self, done: Callable[[], bool], within: int) -> bool:
        if self._running:
            raise RuntimeError("the engine is already running: from a worker's `run`, make requests with `send`")
        self._running = True
        try:
            return self.scheduler.run_until(done, within)
        finally:
            self._running = False

    async def _exchange(self, request: Request) -> Reply:
        api = self.node.api
        response = await api.handle(request, api.request_id())
        if not isinstance(response, Response):
            raise ConnectionError(f"the node at {response.address} owns the namespace")
        return Reply(response.status, dict(response.headers), response.body)

    def _succeed(self, method: str, path: str, body: object) -> Any:
        reply = self.request(method, path, body)
        if reply.status >= 300:
            raise AssertionError(f"{method} {path} gave {reply.status}: {reply.body[:1000]!r}")
        return reply.json
