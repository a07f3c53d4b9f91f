"""Notices a frozen or cut-off node while requests wait on it, so that they can move to another.

Silence alone says nothing, since a node may hold a long poll. So the sentry asks a silent node whether it is alive.
"""

import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from orbit_sdk.client.runtimes import Connection, Promise, Runtime
from orbit_sdk.client.transport.http import Address, format_request

QUIET_SECONDS = 1.0
ANSWER_SECONDS = 2.0


class LivenessCheck:
    """It runs only while requests are under way. `shun` hears of a node just before its requests are ended."""

    def __init__(
        self,
        runtime: Runtime,
        connect: Callable[[Address, float], Awaitable[Connection]],
        shun: Callable[[Address], None],
    ) -> None:
        self._runtime, self._connect, self._shun = runtime, connect, shun
        self._waiting: dict[Connection, tuple[Address, float]] = {}
        self._heard_at: dict[Address, float] = {}
        self._probes: dict[Address, Connection] = {}
        self._lock = threading.Lock()
        self._on_duty = self._dismissed = False
        self._rest: Promise | None = None

    def watch(self, connection: Connection, address: Address) -> None:
        with self._lock:
            self._waiting[connection] = address, monotonic()
        self._summon()

    def forget(self, connection: Connection, answered: bool) -> None:
        with self._lock:
            watched = self._waiting.pop(connection, None)
        if watched and answered:
            self._heard_at[watched[0]] = monotonic()

    def dismiss(self) -> None:
        self._dismissed = True
        if self._rest is not None:
            self._rest.resolve(None)

    def _summon(self) -> None:
        with self._lock:
            if self._on_duty or self._dismissed or not self._waiting:
                return
            self._on_duty = True
        try:
            self._runtime.spawn(self._patrol)
        except RuntimeError:  # No thread is to be had. The request's own time-out still holds.
            self._on_duty = False

    async def _patrol(self) -> None:
        try:
            while not self._dismissed:
                self._rest = self._runtime.promise()
                await self._rest.wait(QUIET_SECONDS)
                if not self._waiting:
                    break
                for address in self._silent():
                    if not await self._answers(address):
                        self._abandon(address)
        finally:
            while self._probes:
                self._probes.popitem()[1].close()
            self._on_duty = False
        self._summon()  # For a request that began just now

    def _silent(self) -> set[Address]:
        limit = monotonic() - QUIET_SECONDS
        with self._lock:
            return {node for node, since in self._waiting.values() if max(since, self._heard_at.get(node, 0)) < limit}

    async def _answers(self, address: Address) -> bool:
        try:
            if address in self._probes and not self._probes[address].is_quiet():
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
        self._heard_at[address] = monotonic()
        return True

    def _abandon(self, address: Address) -> None:
        self._shun(address)
        with self._lock:
            for connection, (node, _) in self._waiting.items():
                if node == address:
                    connection.interrupt()
