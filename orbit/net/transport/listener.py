"""Accepts HTTP and worker connections on one port, and under a supervisor from two more sources."""

import logging
import socket
import ssl
import time
from contextlib import ExitStack
from functools import partial

import trio

from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.messages import ActorInfo
from orbit.actors.runtime.promise import Promise
from orbit.net.api.dispatch import Api
from orbit.net.transport.bridge import BROKEN
from orbit.net.transport.connection import Connection
from orbit.net.transport.dealing import Accept, Dealt, accept_from, keep_trying
from orbit.net.transport.forwarding import Forwarder
from orbit.net.transport.group import Group
from orbit.net.transport.intake import MAX_CONNECTIONS, Intake
from orbit_sdk.sockets import QuickStream

log = logging.getLogger(__name__)

# A request that is being answered gets this long when the node stops. A long poll is simply repeated elsewhere.
FINISH_SECONDS = 0.25


class Listener:
    def __init__(
        self,
        nursery: trio.Nursery,
        bound: socket.socket,
        api: Api,
        tls: ssl.SSLContext | None,
        peer_tls: ssl.SSLContext | None,
        group: Group | None,
        link: Link,
    ) -> None:
        """`bound` outlives this listener, so that a restart keeps the port."""
        self._api, self._link = api, link
        self._sockets = ExitStack()
        self._sources: list[tuple[Accept, ssl.SSLContext | None, bool]] = [
            (partial(accept_from, self._copy(bound)), tls, False)
        ]
        self._dealt = Dealt(self._copy(group.channel)) if group else None
        if group and self._dealt:
            self._sources += [
                (self._dealt.accept, tls, True),
                (partial(accept_from, self._copy(group.loopback)), None, False),
            ]
        self._forwarder, self._intake = Forwarder(api.node_state, peer_tls, group.ports if group else {}), Intake()
        self._connections: set[Connection] = set()
        self._slots = trio.Semaphore(MAX_CONNECTIONS)
        self._accepting, self._running = trio.CancelScope(), trio.CancelScope()
        self._quiet: Promise[None] | None = None
        self._accepted = 0
        self._started = time.monotonic()
        nursery.start_soon(self._run)

    def shut_down(self) -> Promise[None]:
        self._accepting.cancel()
        self._quiet = quiet = Promise[None]()
        for connection in self._connections:
            connection.closing = True
        self._api.node_state.scheduler.call_later(int(FINISH_SECONDS * 1e6), quiet.set)
        self._note_quiet()
        return quiet

    def kill(self) -> None:
        self._running.cancel()

    def describe(self, name: str) -> ActorInfo:
        uptime_ms = int((time.monotonic() - self._started) * 1000)
        state = f"{len(self._connections)} connections"
        return ActorInfo(name, "Listener", state, handled=self._accepted, uptime_ms=uptime_ms)

    def _copy(self, original: socket.socket) -> trio.socket.SocketType:
        return self._sockets.enter_context(trio.socket.from_stdlib_socket(original.dup()))

    async def _run(self) -> None:
        try:
            with self._running, self._sockets:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._forwarder.watch)
                    with self._accepting:
                        async with trio.open_nursery() as accepting:
                            if self._dealt:
                                accepting.start_soon(self._dealt.show_life)
                            for source in self._sources:
                                accepting.start_soon(self._accept, nursery, *source)
                    self._sockets.close()
        except Exception as error:
            self._link(error)

    async def _accept(self, nursery: trio.Nursery, accept: Accept, tls: ssl.SSLContext | None, dealt: bool) -> None:
        while True:
            await self._slots.acquire()
            accepted = await keep_trying(accept)
            self._accepted += 1
            nursery.start_soon(self._serve, accepted, tls, dealt)

    async def _serve(self, accepted: trio.socket.SocketType, tls: ssl.SSLContext | None, dealt: bool) -> None:
        plain = QuickStream(accepted)
        stream: trio.abc.Stream = plain
        if tls is not None:
            stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
        connection = Connection(stream, self._api, self._forwarder, self._intake, dealt)
        self._connections.add(connection)
        try:
            await connection.serve()
        except BROKEN:
            pass
        except Exception:
            log.exception("a connection failed")
        finally:
            plain.socket.close()
            self._connections.remove(connection)
            self._slots.release()
            self._note_quiet()

    def _note_quiet(self) -> None:
        if self._quiet is not None and not any(connection.busy for connection in self._connections):
            self._quiet.set()
