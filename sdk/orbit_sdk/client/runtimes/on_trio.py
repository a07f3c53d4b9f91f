"""The runtime of `AsyncClient` under Trio."""

import math
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio

from orbit_sdk.client.runtimes import RECEIVE_BYTES
from orbit_sdk.client.runtimes.on_threads import is_reusable
from orbit_sdk.client.transport.http import Address, Reply

current_loop = trio.lowlevel.current_trio_token


@contextmanager
def _os_errors_within(timeout: float) -> Iterator[None]:
    try:
        with trio.fail_after(timeout):
            yield
    except trio.TooSlowError:
        raise TimeoutError from None
    except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
        cause = error.__cause__
        raise (cause if isinstance(cause, OSError) else ConnectionError("the connection closed")) from None


class TrioPromise:
    __slots__ = ("_event", "_value", "done")

    def __init__(self) -> None:
        self._value: object = None
        self._event = trio.Event()
        self.done = self._event.is_set

    def resolve(self, value: object) -> None:
        if not self.done():
            self._value = value
            self._event.set()

    async def wait(self, timeout: float | None = None) -> Any:
        try:
            with trio.move_on_after(math.inf if timeout is None else timeout):
                await self._event.wait()
        finally:
            self._event.set()
        return self._value


class TrioConnection:
    def __init__(self, plain: trio.SocketStream) -> None:
        self._socket = plain.socket
        self.stream: trio.abc.Stream = plain

    async def exchange(self, request: bytes, timeout: float) -> Reply:
        reply = Reply()
        with _os_errors_within(timeout):
            await self.stream.send_all(request)
            while not reply.feed(bytes(await self.stream.receive_some(RECEIVE_BYTES))):
                pass
        return reply

    def is_reusable(self) -> bool:
        return self._socket.fileno() >= 0 and is_reusable(self._socket)

    def close(self) -> None:
        self._socket.close()

    interrupt = close


class TrioRuntime:
    blocking = False
    promise = TrioPromise
    limiter = trio.Semaphore

    def __init__(self) -> None:
        self._token = current_loop()

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        # No caller's nursery can own it: any of them may be cancelled while the others still need the answer.
        trio.lowlevel.spawn_system_task(work)

    async def connect(self, address: Address, tls: ssl.SSLContext | None, timeout: float) -> TrioConnection:
        with _os_errors_within(timeout):
            plain = await trio.open_tcp_stream(address.host, address.port)
            connection = TrioConnection(plain)
            if tls:
                connection.stream = trio.SSLStream(plain, tls, server_hostname=address.host, https_compatible=True)
                try:
                    await connection.stream.do_handshake()
                except BaseException:
                    connection.close()
                    raise
        return connection

    def call(self, function: Callable[[], None]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def has_ended(self) -> bool:
        try:
            self._token.run_sync_soon(lambda: None)
        except trio.RunFinishedError:
            return True
        return False


LoopRuntime = TrioRuntime
