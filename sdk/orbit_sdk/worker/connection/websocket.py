"""Opens the WebSocket to a node, and explains in one line why that failed."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import msgspec
import trio
from trio_websocket import ConnectionClosed, ConnectionRejected, WebSocketConnection, wrap_client_stream
from wsproto import ConnectionType
from wsproto.utilities import ProtocolError

from orbit_sdk.credentials import certificate_fix
from orbit_sdk.errors import explain_foreign_reply
from orbit_sdk.sockets import QuickStream
from orbit_sdk.websockets import MessageStream
from orbit_sdk.wire.common import REDIAL_HEADER, ErrorReply, Redial
from orbit_sdk.wire.worker import MAX_FRAME_BYTES, SUBPROTOCOL, WORKER_PATH
from orbit_sdk.worker.protocol.events import ConnectionLost, Refused, refusal

_PASS_UPGRADE = (
    "The worker did, so a proxy has changed its request: have the proxy use HTTP/1.1 "
    "and pass on the Upgrade and Connection headers"
)


class NotOwner(ConnectionLost):
    """The node took up the worker's offer to dial again."""

    def __init__(self, where: Redial) -> None:
        super().__init__("another node owns the namespace")
        self.where = where


class Transport(MessageStream):
    """trio-websocket waits for ever when the peer hangs up during the handshake, so this raises instead."""

    def __init__(self, plain: QuickStream, secured: trio.abc.Stream | None) -> None:
        super().__init__(secured or plain, ConnectionType.CLIENT)
        self._socket = plain.socket
        self.shaking_hands = True

    async def catch_up(self) -> None:
        try:
            await super().catch_up()
        except trio.BrokenResourceError as error:
            raise ConnectionLost("the connection was lost") from error

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            data = await super().receive_some(max_bytes)
        except trio.BrokenResourceError:
            data = b""
        if not data and self.shaking_hands:
            raise ConnectionLost("the connection was closed during the handshake; check http:// against https://")
        return data

    async def aclose(self) -> None:
        with suppress(OSError):  # A fork may hold the descriptor too, and closing ours would not hang up.
            self._socket.shutdown(trio.socket.SHUT_RDWR)
        await super().aclose()


@asynccontextmanager
async def open_websocket(
    url: str, token: str, tls: ssl.SSLContext | None, offers: Sequence[Redial] = ()
) -> AsyncIterator[tuple[WebSocketConnection, Transport]]:
    """Raises `ConnectionLost` or `Refused`, also for later trouble on the socket. Leaving closes it for good."""
    parts = urlsplit(url)
    host, secure = parts.hostname or "", parts.scheme == "https"
    offered = [(REDIAL_HEADER.encode(), ", ".join(offers).encode())] if offers else []
    try:
        plain = QuickStream((await trio.open_tcp_stream(host, parts.port or (443 if secure else 80))).socket)
        secured = trio.SSLStream(plain, tls, server_hostname=host, https_compatible=True) if tls and secure else None
        async with Transport(plain, secured) as transport, trio.open_nursery() as nursery:
            if secured:
                await secured.do_handshake()
            socket = await wrap_client_stream(
                nursery,
                transport,  # type: ignore[arg-type]
                parts.netloc,
                parts.path + WORKER_PATH,
                subprotocols=[SUBPROTOCOL],
                extra_headers=[(b"Authorization", b"Bearer " + token.encode()), *offered],
                message_queue_size=16,
                max_message_size=MAX_FRAME_BYTES,
                receive_buffer_size=256 << 10,
            )
            transport.shaking_hands = False
            yield socket, transport
            nursery.cancel_scope.cancel()
    except Exception as error:
        explained = [_explain(leaf) for leaf in _leaves(error)]
        if None in explained:
            raise
        raise max(filter(None, explained), key=lambda reason: isinstance(reason, Refused | NotOwner)) from None


def _leaves(error: Exception) -> list[Exception]:
    if isinstance(error, ExceptionGroup):
        return [leaf for child in error.exceptions for leaf in _leaves(child)]
    return [error]


def _explain(error: Exception) -> ConnectionLost | Refused | None:
    match error:
        case ConnectionLost() | Refused():
            return error
        case ConnectionRejected():
            if where := dict(error.headers).get(REDIAL_HEADER.lower().encode()):
                return NotOwner("here" if where == b"here" else "elsewhere")
            try:
                reply = msgspec.json.decode(error.body or b"", type=ErrorReply).error
            except (msgspec.DecodeError, UnicodeDecodeError):
                return ConnectionLost(f"it answered {explain_foreign_reply(error.status_code)}")
            if reply.code == "INVALID_ARGUMENT":  # This handshake was valid when it left.
                return refusal(reply.code, f"{reply.message}. {_PASS_UPGRADE}")
            return refusal(reply.code, reply.message)
        case trio.BrokenResourceError(__cause__=ssl.SSLCertVerificationError() as cause):
            return ConnectionLost(f"{cause.verify_message.rstrip('.')}. {certificate_fix(cause)}")
        case trio.BrokenResourceError():
            return ConnectionLost("the TLS handshake failed; check http:// against https://")
        case OSError():
            return ConnectionLost(
                "nothing answers there; start `orbit dev`, or check ORBIT_URL and the credentials file"
            )
        case ConnectionClosed() | trio.ClosedResourceError():
            return ConnectionLost("the connection was closed")
        case ProtocolError() | msgspec.DecodeError():
            return ConnectionLost(f"it does not speak {SUBPROTOCOL}: {str(error)!r}")
    return None
