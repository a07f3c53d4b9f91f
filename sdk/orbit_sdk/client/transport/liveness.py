"""Notices a frozen or cut-off node while requests wait on it, so that they can move to another.

Silence alone proves nothing, since a node may be holding a long poll. So a silent node is sent `GET /healthz` on
another connection, and its requests are interrupted if that times out too.
"""

import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from orbit_sdk.client.runtimes import Connection, Promise, Runtime
from orbit_sdk.client.transport.http import Address, format_request

SILENCE_SECONDS = 1.0
ANSWER_SECONDS = 2.0


class LivenessCheck:
    """It runs only while requests are under way. `avoid` is called just before a node's requests are interrupted."""

    def __init__(
        self,
        runtime: Runtime,
        connect: Callable[[Address, float], Awaitable[Connection]],
        avoid: Callable[[Address], None],
    ) -> None:
        self._runtime, self._connect, self._avoid = runtime, connect, avoid
        self._waiting: dict[Connection, tuple[Address, float]] = {}
        self._answered_at: dict[Address, float] = {}
        self._probes: dict[Address, Connection] = {}
        self._lock = threading.Lock()
        self._checking = self._closed = False
        self._pause: Promise | None = None

    def watch(self, connection: Connection, address: Address) -> None:
        with self._lock:
            self._waiting[connection] = address, monotonic()
        self._start_checking()

    def forget(self, connection: Connection, answered: bool) -> None:
        with self._lock:
            watched = self._waiting.pop(connection, None)
        if watched and answered:
            self._answered_at[watched[0]] = monotonic()

    def close(self) -> None:
        self._closed = True
        if self._pause is not None:
            self._pause.resolve(None)

    def _start_checking(self) -> None:
        with self._lock:
            if self._checking or self._closed or not self._waiting:
                return
            self._checking = True
        try:
            self._runtime.spawn(self._keep_checking)
        except RuntimeError:  # No thread could be started. The request's own time-out still applies.
            self._checking = False

    async def _keep_checking(self) -> None:
        try:
            while not self._closed:
                self._pause = self._runtime.promise()
                await self._pause.wait(SILENCE_SECONDS)
                if not self._waiting:
                    break
                for address in self._silent():
                    if not await self._answers(address):
                        self._interrupt_requests(address)
        finally:
            while self._probes:
                self._probes.popitem()[1].close()
            self._checking = False
        self._start_checking()  # A request may have begun while this was ending.

    def _silent(self) -> set[Address]:
        limit = monotonic() - SILENCE_SECONDS
        with self._lock:
            return {
                node for node, since in self._waiting.values() if max(since, self._answered_at.get(node, 0)) < limit
            }

    async def _answers(self, address: Address) -> bool:
        try:
            if address in self._probes and not self._probes[address].is_reusable():
                self._probes.pop(address).close()
            if address not in self._probes:
                self._probes[address] = await self._connect(address, ANSWER_SECONDS)
            request = format_request(address, "none", "GET", "/healthz", b"")
            await self._probes[address].exchange(request, ANSWER_SECONDS)
        except OSError as error:
            if probe := self._probes.pop(address, None):
                probe.close()
            # A node that is stopping refuses connections, and still finishes its requests.
            return not isinstance(error, TimeoutError)
        self._answered_at[address] = monotonic()
        return True

    def _interrupt_requests(self, address: Address) -> None:
        self._avoid(address)
        with self._lock:
            for connection, (node, _) in self._waiting.items():
                if node == address:
                    connection.interrupt()
