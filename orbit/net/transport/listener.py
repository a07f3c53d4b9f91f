"""Accepts HTTP and worker connections on one port."""

import logging
import socket
import ssl
import time

import trio

from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.messages import ActorInfo
from orbit.actors.runtime.promise import Promise
from orbit.net.api.dispatch import Api
from orbit.net.transport.bridge import BROKEN
from orbit.net.transport.connection import Connection, Intake
from orbit.net.transport.forwarding import Forwarder

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 10_000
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
        link: Link,
    ) -> None:
        """`bound` outlives this listener, so that a restart keeps the port."""
        self._api, self._tls, self._link = api, tls, link
        self._socket = trio.socket.from_stdlib_socket(bound.dup())
        self._forwarder, self._intake = Forwarder(api.node_state, peer_tls), Intake()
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

    async def _run(self) -> None:
        try:
            with self._running, self._socket:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._forwarder.watch)
                    with self._accepting:
                        await self._accept(nursery)
                    self._socket.close()
        except Exception as error:
            self._link(error)

    async def _accept(self, nursery: trio.Nursery) -> None:
        while True:
            await self._slots.acquire()
            try:
                accepted, _ = await self._socket.accept()
            except OSError as error:  # Most often, no file descriptor is free.
                log.warning("cannot accept a connection: %s", error)
                self._slots.release()
                await trio.sleep(0.1)
            else:
                self._accepted += 1
                nursery.start_soon(self._serve, accepted)

    async def _serve(self, accepted: trio.socket.SocketType) -> None:
        stream: trio.abc.Stream = trio.SocketStream(accepted)
        if self._tls is not None:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        connection = Connection(stream, self._api, self._forwarder, self._intake)
        self._connections.add(connection)
        try:
            await connection.serve()
        except BROKEN:
            pass
        except Exception:
            log.exception("a connection failed")
        finally:
            accepted.close()
            self._connections.remove(connection)
            self._slots.release()
            self._note_quiet()

    def _note_quiet(self) -> None:
        if self._quiet is not None and not any(connection.busy for connection in self._connections):
            self._quiet.set()
