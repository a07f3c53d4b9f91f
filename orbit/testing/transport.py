"""The SDK's own clients, with a function call in place of the socket and virtual time in place of waiting."""

import math
import ssl
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from typing import Any, Protocol, TypeVar

from orbit.testing import engine
from orbit_sdk import AsyncClient, Client
from orbit_sdk.client.base import check_not_in_workflow
from orbit_sdk.client.kinds import Kind
from orbit_sdk.client.merging.waits import WaitGroup, WaitMerger
from orbit_sdk.client.routes.streams import StreamRoutes
from orbit_sdk.client.routes.workflows import WorkflowRoutes, is_settled
from orbit_sdk.client.runtimes import Runtime
from orbit_sdk.client.runtimes.on_threads import ThreadRuntime, run_blocking
from orbit_sdk.client.session import Session
from orbit_sdk.client.transport.http import Address, Reply
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.wire.common import Outcome
from orbit_sdk.wire.streams import Chunks
from orbit_sdk.wire.workflows import SignalView

T = TypeVar("T")

URL = "http://localhost"


class Server(Protocol):
    def exchange(self, method: str, target: str, body: bytes) -> engine.Reply: ...

    def outcome(self, kind: Kind, id: str, timeout: timedelta | None) -> Outcome: ...

    def wait_for(self, look: Callable[[], T | None], timeout: timedelta | None) -> T | None: ...


class DirectRuntime(ThreadRuntime):
    """A runtime that is also its only connection. It never suspends, so it suits blocking and async callers."""

    def __init__(self, server: Server) -> None:
        self._server = server

    async def connect(self, address: Address, tls: ssl.SSLContext | None, timeout: float) -> Any:
        return self

    async def exchange(self, request: bytes, timeout: float) -> Reply:
        head, _, body = request.partition(b"\r\n\r\n")
        method, target, _ = head.decode().split(" ", 2)
        answer, reply = self._server.exchange(method, target, body), Reply()
        reply.status, reply.body = answer.status, answer.body
        return reply

    def is_reusable(self) -> bool:
        return True

    def close(self) -> None:
        """There is no socket."""


class VirtualTimeWaits(WaitMerger):
    server: Server

    async def outcome(self, id: str, group: WaitGroup, deadline: float) -> Outcome:
        # Rounding up restores the real time that has passed since the caller's timeout became a deadline.
        timeout = None if deadline == math.inf else timedelta(seconds=max(0, math.ceil(deadline - monotonic())))
        return self.server.outcome(self.kind, id, timeout)


class _Direct(WorkflowRoutes, StreamRoutes):
    def __init__(self, server: Server, token: str) -> None:
        super().__init__(URL, token, queue_id="default", retries=0, merge=False)
        self._server = server
        self._direct = Session(self._state, DirectRuntime(server))
        for noun, merger in self._direct.wait_mergers.items():
            waits = self._direct.wait_mergers[noun] = VirtualTimeWaits(merger.pool, merger.kind)
            waits.server = server

    def _session(self) -> Session:
        check_not_in_workflow()
        self._direct.pool.check_open()
        return self._direct

    async def _answer_to(self, request: SignalView, timeout: Duration | None) -> SignalView | None:
        def look() -> SignalView | None:
            return signal if is_settled(signal := run_blocking(self._get_signal(request, 0))) else None

        return self._server.wait_for(
            look, None if timeout is None else timedelta(milliseconds=to_ms(timeout, "timeout"))
        )

    async def _next_chunks(self, route: str, after: int, timeout_ms: int | None) -> Chunks | None:
        timeout = None if timeout_ms is None else timedelta(milliseconds=timeout_ms)
        return self._server.wait_for(lambda: run_blocking(self._get_chunks(route, after, 0)), timeout)

    def _current_loop(self) -> tuple[object, Callable[[], Runtime]]:
        return None, lambda: self._direct.pool.runtime


class DirectClient(_Direct, Client):
    pass


class DirectAsyncClient(_Direct, AsyncClient):
    pass
