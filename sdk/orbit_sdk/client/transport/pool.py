"""Keep-alive connections to the nodes, and single tries of a request over them."""

import os
import ssl
from time import monotonic
from typing import Any

import msgspec

from orbit_sdk import codec
from orbit_sdk.client.runtimes import Connection, Runtime
from orbit_sdk.client.transport.http import Address, Reply, format_request
from orbit_sdk.client.transport.liveness import ANSWER_SECONDS, LivenessCheck
from orbit_sdk.client.transport.state import ClientState
from orbit_sdk.credentials import certificate_fix
from orbit_sdk.errors import (
    ClientClosed,
    OrbitError,
    RequestTimeout,
    ResourceExhausted,
    TooLarge,
    Unavailable,
    Unreachable,
    explain_foreign_reply,
    from_api_error,
)
from orbit_sdk.wire.common import MAX_REQUEST_BYTES, ErrorReply

CLOSED = "The client is closed. Make the call inside its `with` block, or make a new client."
CONNECT_SECONDS = 5.0
# Nodes and proxies drop idle connections, and a request that crosses such a close has an unknown outcome.
MAX_IDLE_SECONDS = 20.0


class Pool:
    """Callers bound how many requests they make at once, and that bounds the connections."""

    def __init__(self, state: ClientState, runtime: Runtime) -> None:
        self.state = state
        self.runtime = runtime
        self._idle: list[tuple[Address, Connection, float]] = []
        self._open: set[Connection] = set()
        self._liveness = (
            LivenessCheck(runtime, self._open_connection, state.avoid) if len(state.addresses) > 1 else None
        )

    async def exchange(self, method: str, target: str, body: bytes = b"", wait: float = 0) -> Reply:
        """Sends the request once and returns a successful reply. The node may hold it for `wait` seconds."""
        state = self.state
        if len(body) > MAX_REQUEST_BYTES:
            raise TooLarge(f"The request is {len(body):,} bytes, over the limit of 16 MiB. Send a reference instead.")
        address, connection = self._reuse() or await self._connect()
        reusable = False
        try:
            self.check_open()
            request = format_request(address, state.credentials.token, method, target, body)
            if self._liveness:
                self._liveness.watch(connection, address)
            reply = await connection.exchange(request, state.timeout + wait)
            reusable = reply.keep_alive and not state.closed
        except OSError as error:
            self.check_open()
            state.move_on_from(address)
            if isinstance(error, TimeoutError):
                raise RequestTimeout(f"{address.url} did not answer within {state.timeout + wait:g} s.") from None
            raise Unavailable(f"No answer from {address.url}: {_reason(error)}.") from None
        finally:
            if self._liveness:
                self._liveness.forget(connection, answered=reusable)
            if reusable:
                self._idle.append((address, connection, monotonic()))
            else:
                self._discard(connection)
        if reply.status >= 500 and not reply.moved:
            state.move_on_from(address)
        elif reply.owner_is_elsewhere:
            state.look_for_owner(address)
        elif state.forwarding and not reply.forwarded:
            state.forwarding.clear()
        if reply.status >= 300:
            raise _refusal(address, reply)
        return reply

    def check_open(self) -> None:
        if self.state.closed:
            raise ClientClosed(CLOSED)

    def close(self) -> None:
        if self._liveness:
            self._liveness.close()
        self._idle.clear()
        for connection in list(self._open):
            self._discard(connection)

    def _reuse(self) -> tuple[Address, Connection] | None:
        preferred = self.state.addresses[self.state.preferred]
        while True:
            try:
                address, connection, since = self._idle.pop()
            except IndexError:
                return None
            if address is preferred and monotonic() - since < MAX_IDLE_SECONDS and connection.is_reusable():
                return address, connection
            self._discard(connection)

    async def _connect(self) -> tuple[Address, Connection]:
        state, reasons, first = self.state, [], self.state.preferred
        fix = "Start a node with `orbit dev`, or set ORBIT_URL to one that is running."
        order = state.addresses[first:] + state.addresses[:first]
        for address in order:
            self.check_open()
            try:
                connection = await self._open_connection(
                    address, CONNECT_SECONDS if address is order[-1] else ANSWER_SECONDS
                )
            except (OSError, UnicodeError) as error:
                (state.avoid if isinstance(error, TimeoutError) else state.move_on_from)(address)
                reasons.append(f"{address.url} ({_reason(error)})")
                if isinstance(error, ssl.SSLCertVerificationError):
                    fix = f"{certificate_fix(error)}."
                elif isinstance(error, ssl.SSLError):
                    fix = "If the node has no TLS, use http:// in its URL."
            else:
                state.has_connected = True
                self._open.add(connection)
                return address, connection
        raise Unreachable(f"Cannot connect to {', '.join(reasons)}. {fix}")

    async def _open_connection(self, address: Address, timeout: float) -> Connection:
        tls = self.state.tls if address.secure else None
        return await self.runtime.connect(address, tls, min(self.state.timeout, timeout))

    def _discard(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()


def read(reply: Reply, reply_type: Any) -> Any:
    try:
        return codec.decode(reply.body, reply_type)
    except codec.DecodeError as error:
        raise OrbitError(f"Cannot read the reply ({error}). Check that the URL names an Orbit node.") from None


def _reason(error: Exception) -> str:
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "verify_message", None) or getattr(error, "reason", error))
    if isinstance(error.__cause__, ExceptionGroup):  # Trio tries each of a host's addresses.
        return _reason(error.__cause__.exceptions[0])
    number = getattr(error, "errno", None) or 0
    return os.strerror(number) if number > 0 else str(error) or "timed out"


def _refusal(address: Address, reply: Reply) -> OrbitError:
    try:
        error = from_api_error(msgspec.json.decode(reply.body, type=ErrorReply).error)
    except (msgspec.DecodeError, UnicodeDecodeError):
        by_status = {413: TooLarge, 429: ResourceExhausted}
        kind = Unavailable if reply.status >= 500 else by_status.get(reply.status, OrbitError)
        error = kind(f"{address.url} answered {explain_foreign_reply(reply.status)}.")
    error.retry_after = reply.retry_after
    return error
