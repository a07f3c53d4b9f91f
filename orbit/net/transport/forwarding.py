"""Passes requests and worker connections, one hop, to the node that owns their namespace."""

import logging
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httptools
import trio

from orbit.actors.node.state import NodeState
from orbit.net.http import FORWARDED, MISDIRECTED, MOVED, Forward, Request
from orbit.net.transport.bridge import BROKEN
from orbit.net.transport.parser import render_request
from orbit_sdk.credentials import context_trusting

log = logging.getLogger(__name__)

MOST_TRIES = 3
COMPLAIN_SECONDS = 60
CONNECT_SECONDS = 2
HANDSHAKE_SECONDS = 10
EXCHANGE_SECONDS = 90
REUSE_SECONDS = 30
WATCH_SECONDS = 0.2
MOST_IDLE = 256
RECEIVE_BYTES = 256 << 10


class Unreached(Exception):
    """Unless the request was `sent`, nothing came of it, and it may go elsewhere."""

    def __init__(self, sent: bool) -> None:
        self.sent = sent


class _Reply:
    done = False
    reusable = False

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)

    def on_message_complete(self) -> None:
        self.done, self.reusable = True, self.parser.should_keep_alive()


class Forwarder:
    def __init__(self, node_state: NodeState, tls: ssl.SSLContext | None, siblings: Mapping[str, int] = {}) -> None:
        """`siblings` has the loopback ports of the processes of this node's supervisor, by their addresses."""
        self.node_state, self._tls, self.siblings = node_state, tls, siblings
        self._idle: dict[str, list[tuple[trio.abc.Stream, float]]] = {}
        self._active: dict[trio.CancelScope, Forward] = {}
        self._quiet_until = 0.0

    async def watch(self) -> None:
        """Ends what was sent to a node that no longer owns the namespace: it may be frozen, and never answer."""
        try:
            while True:
                await trio.sleep(WATCH_SECONDS)
                for scope, forward in self._active.items():
                    ownership = self.node_state.ownerships.get(forward.namespace)
                    if ownership is None or ownership.address != forward.address:
                        scope.deadline = min(scope.deadline, trio.current_time() + WATCH_SECONDS)
                await self._close_idle(trio.current_time() - REUSE_SECONDS)
        finally:
            await self._close_idle(trio.current_time())

    async def exchange(self, forward: Forward, request: Request) -> bytes:
        """Gives the owner's response as it came."""
        response = await self.ask(forward.address, request, forward)
        self.node_state.forwarded["request"] += 1
        return response

    async def ask(self, address: str, request: Request, forward: Forward | None = None) -> bytes:
        stream = await self._reuse(address) or await self._connect(address)
        reply, parts, sent = _Reply(), list[bytes](), False
        async with self._guard(address, forward, stream, reply) as scope:
            scope.deadline = trio.current_time() + EXCHANGE_SECONDS
            await self._shake_hands(address, stream)
            sent = True
            await stream.send_all(render_request(request, {FORWARDED: b"1"}))
            while not reply.done and (data := bytes(await stream.receive_some(RECEIVE_BYTES))):
                reply.parser.feed_data(data)
                parts.append(data)
        if not reply.done:
            self.node_state.request_heartbeat()
            raise Unreached(sent)
        response = b"".join(parts)
        if _is_misdirected(response):
            raise Unreached(sent=False)
        return response

    async def splice(
        self, forward: Forward, request: Request, early: bytes, client: trio.abc.Stream, unless_accepted: bool
    ) -> bool:
        """Joins a worker to the owner, and says whether it did.

        With `unless_accepted`, an owner that takes the handshake has only shown that it is there to be looked for.
        """
        owner = await self._connect(forward.address)

        async def copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
            try:
                while data := await source.receive_some(RECEIVE_BYTES):
                    await sink.send_all(data)
            except BROKEN:
                pass
            scope.cancel()

        joined = False
        async with self._guard(forward.address, forward, owner, _Reply()) as scope:
            scope.deadline = trio.current_time() + HANDSHAKE_SECONDS
            await self._shake_hands(forward.address, owner)
            await owner.send_all(render_request(request, {FORWARDED: b"1"}) + early)
            answer = bytes(await owner.receive_some(RECEIVE_BYTES))
            accepted = answer.startswith(b"HTTP/1.1 101")
            if accepted and unless_accepted:
                return False
            if joined := bool(answer) and not _is_misdirected(answer):
                self.node_state.forwarded["worker"] += accepted
                scope.deadline = float("inf")
                await client.send_all(answer)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(copy, client, owner)
                    nursery.start_soon(copy, owner, client)
        self.node_state.request_heartbeat()
        if not joined:
            raise Unreached(sent=False)
        return True

    @asynccontextmanager
    async def _guard(
        self, address: str, forward: Forward | None, stream: trio.abc.Stream, reply: _Reply
    ) -> AsyncIterator[trio.CancelScope]:
        scope = trio.CancelScope()
        if forward is not None:
            self._active[scope] = forward
        try:
            with scope:
                yield scope
        except (*BROKEN, httptools.HttpParserError):
            pass
        finally:
            self._active.pop(scope, None)
            idle = self._idle.setdefault(address, [])
            if reply.reusable and len(idle) < MOST_IDLE:
                idle.append((stream, trio.current_time()))
            else:
                await trio.aclose_forcefully(stream)

    async def _reuse(self, address: str) -> trio.abc.Stream | None:
        idle = self._idle.get(address, [])
        while idle:
            stream = idle.pop()[0]
            transport = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
            if isinstance(transport, trio.SocketStream) and not transport.socket.is_readable():
                return stream
            await trio.aclose_forcefully(stream)  # The owner has closed it.
        return None

    async def _connect(self, address: str) -> trio.abc.Stream:
        url = urlsplit(f"http://127.0.0.1:{self.siblings[address]}" if address in self.siblings else address)
        host, secure = url.hostname or "", url.scheme == "https"
        try:
            with trio.fail_after(CONNECT_SECONDS):
                stream = await trio.open_tcp_stream(host, url.port or (443 if secure else 80))
        except (OSError, trio.TooSlowError):
            self._complain(address, "nothing answers there. Unless it has just stopped, check its --advertise")
            raise Unreached(sent=False) from None
        if not secure:
            return stream
        self._tls = self._tls or context_trusting(None)
        return trio.SSLStream(stream, self._tls, server_hostname=host, https_compatible=True)

    async def _shake_hands(self, address: str, stream: trio.abc.Stream) -> None:
        if isinstance(stream, trio.SSLStream):
            try:
                await stream.do_handshake()
            except trio.BrokenResourceError as error:
                if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
                    reason = cause.verify_message.rstrip(".")
                    self._complain(address, f"{reason}. Check --tls-ca, and that node's certificate")
                elif isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
                    self._complain(address, f"the TLS handshake failed ({cause.reason}). Check its --advertise")
                raise

    def _complain(self, address: str, reason: str) -> None:
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + COMPLAIN_SECONDS
            log.warning("cannot forward to the node at %s: %s", address, reason)

    async def _close_idle(self, idle_since: float) -> None:
        stale = []
        for address, idle in list(self._idle.items()):
            stale += [stream for stream, since in idle if since <= idle_since]
            idle[:] = [entry for entry in idle if entry[1] > idle_since]
            if not idle:
                del self._idle[address]
        for stream in stale:
            with trio.CancelScope(shield=True):
                await trio.aclose_forcefully(stream)


def _is_misdirected(response: bytes) -> bool:
    return response.startswith(b"HTTP/1.1 503") and f"\r\n{MOVED}: {MISDIRECTED}\r\n".encode() in response
