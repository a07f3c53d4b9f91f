"""A WebSocket's messages, passed on where they arise. On a busy loop, a hand-over to a task waits for all others."""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio
from trio_websocket import WebSocketConnection
from wsproto.connection import Connection, ConnectionType
from wsproto.events import TextMessage

from orbit_sdk.sockets import QuickStream

Take = Callable[[str | bytes], Awaitable[None]]


class MessageStream(trio.abc.Stream):
    """The stream under a `WebSocketConnection`. Its pongs and its close keep their place among the messages."""

    def __init__(self, stream: trio.abc.Stream, side: ConnectionType, first: bytes = b"") -> None:
        """`first` was read from `stream` already, and is read again."""
        self._stream, self._first, self._framing = stream, first, Connection(side)
        self._unsent = deque[bytes | bytearray | memoryview]()
        self._sending = trio.StrictFIFOLock()

    @property
    def is_behind(self) -> bool:
        """Whether something waits for `catch_up`, as everything does under TLS."""
        return bool(self._unsent)

    def put(self, message: bytes) -> None:
        self._put(self._framing.send(TextMessage(message.decode())))

    async def catch_up(self) -> None:
        async with self._sending:
            while self._unsent:
                await self._stream.send_all(self._unsent[0])
                self._unsent.popleft()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._put(data)
        await self.catch_up()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        first, self._first = self._first, b""
        return first or await self._stream.receive_some(max_bytes)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await trio.aclose_forcefully(self._stream)

    def _put(self, data: bytes | bytearray | memoryview) -> None:
        sent = self._stream.send_some(data) if isinstance(self._stream, QuickStream) and not self._unsent else 0
        if sent < len(data):
            self._unsent.append(memoryview(data)[sent:])


async def receive_each(socket: WebSocketConnection, take: Take) -> NoReturn:
    """Runs `take` in the task that reads the socket. Raises what it raises, or `ConnectionClosed`."""
    channel = socket._send_channel
    while channel.statistics().current_buffer_used:
        await take(await socket.get_message())
    taker = _Taker(take, channel)
    socket._send_channel = taker  # type: ignore[assignment]
    try:
        with taker.scope:
            await socket.get_message()
    finally:
        socket._send_channel = channel
    raise taker.error


class _Taker:
    """Stands in for the channel to which trio-websocket gives each message."""

    def __init__(self, take: Take, channel: trio.abc.AsyncResource) -> None:
        self._take, self.aclose = take, channel.aclose
        self.scope, self.error = trio.CancelScope(), Exception()

    async def send(self, message: str | bytes) -> None:
        if not self.scope.cancel_called:
            try:
                await self._take(message)
            except Exception as error:
                self.error = error
                self.scope.cancel()
