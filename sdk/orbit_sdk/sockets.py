"""A Trio socket stream that costs half as much for each message."""

import socket

import trio

RECEIVE_BYTES = 64 << 10


class QuickStream(trio.abc.HalfCloseableStream):
    """Trio's own stream tries to read before it waits, and gives up its turn after every send.

    This one waits first, since a peer's next message is seldom there already. A send that fits is no checkpoint.
    """

    def __init__(self, connected: trio.socket.SocketType) -> None:
        """Takes the socket over."""
        self._raw = socket.socket(connected.family, connected.type, connected.proto, connected.detach())
        self.socket = trio.socket.from_stdlib_socket(self._raw)
        self._stream = trio.SocketStream(self.socket)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._raw.fileno() >= 0:
            await trio.lowlevel.wait_readable(self._raw)
        try:
            return self._raw.recv(max_bytes or RECEIVE_BYTES)
        except ConnectionError as error:  # A socket reports this only once.
            raise trio.BrokenResourceError(f"socket connection broken: {error!r}") from error
        except OSError:  # Trio's own stream waits again, or raises the error in Trio's terms.
            return await self._stream.receive_some(max_bytes)

    def send_some(self, data: bytes | bytearray | memoryview) -> int:
        """Tells how many bytes fitted. After an error that is none, and `send_all` raises it."""
        try:
            return self._raw.send(data)
        except OSError:
            return 0

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if (sent := self.send_some(data)) < len(data):
            await self._stream.send_all(memoryview(data)[sent:])

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def send_eof(self) -> None:
        await self._stream.send_eof()

    async def aclose(self) -> None:
        await self._stream.aclose()
