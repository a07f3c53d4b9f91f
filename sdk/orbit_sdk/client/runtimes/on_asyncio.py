"""The runtime of `AsyncClient` under asyncio."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Any, cast

from orbit_sdk.client.runtimes.on_threads import is_reusable
from orbit_sdk.client.transport.http import Address, Reply

current_loop = asyncio.get_running_loop


class AsyncioPromise:
    __slots__ = ("_future", "done")

    def __init__(self, future: asyncio.Future[Any]) -> None:
        self._future = future
        self.done = future.done

    def resolve(self, value: object) -> None:
        if not self.done():
            self._future.set_result(value)

    def wait(self, timeout: float | None = None) -> Awaitable[Any]:
        return self._future if timeout is None else self._wait_at_most(timeout)

    async def _wait_at_most(self, timeout: float) -> Any:
        timer = self._future.get_loop().call_later(timeout, self.resolve, None)
        try:
            return await self._future
        finally:
            timer.cancel()


class AsyncioConnection(asyncio.Protocol):
    def __init__(self, runtime: "AsyncioRuntime") -> None:
        self._runtime = runtime
        self._awaited: tuple[Reply, AsyncioPromise] | None = None
        self._last_used = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._awaited is None or self._awaited[1].done():
            self.close()
            return
        reply, promise = self._awaited
        try:
            if reply.feed(data):
                promise.resolve(reply)
        except ConnectionError as error:
            promise.resolve(error)

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"")

    async def exchange(self, request: bytes, timeout: float) -> Reply:
        if self._transport.is_closing():
            raise ConnectionError("the connection closed")
        promise = self._runtime.promise()
        self._awaited = Reply(), promise
        self._transport.write(request)
        answer: Reply | ConnectionError | None = await promise.wait(timeout)
        self._awaited, self._last_used = None, monotonic()
        if not isinstance(answer, Reply):
            raise answer or TimeoutError()
        return answer

    def is_reusable(self) -> bool:
        if self._transport.is_closing():
            return False
        # The loop notices a close by itself, unless something has kept it from running.
        return monotonic() - self._last_used < 0.01 or is_reusable(self._transport.get_extra_info("socket"))

    def close(self) -> None:
        if not self._transport.is_closing():
            self._transport.abort()

    interrupt = close


class AsyncioRuntime:
    blocking = False
    limiter = asyncio.Semaphore

    def __init__(self) -> None:
        self._loop = current_loop()
        self._tasks: set[asyncio.Task[None]] = set()

    def promise(self) -> AsyncioPromise:
        return AsyncioPromise(self._loop.create_future())

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        started = False

        async def run() -> None:
            nonlocal started
            started = True
            await work()

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not started:  # Someone cancelled every task, and the loop may yet go on.
                self.spawn(work)

        # Not create_task: an eager task factory would start it before other callers could join.
        task = asyncio.Task(run(), loop=self._loop, context=Context())
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def connect(self, address: Address, tls: ssl.SSLContext | None, timeout: float) -> AsyncioConnection:
        connection = AsyncioConnection(self)
        async with asyncio.timeout(timeout):
            await self._loop.create_connection(lambda: connection, address.host, address.port, ssl=tls)
        return connection

    def call(self, function: Callable[[], None]) -> None:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(function)

    def has_ended(self) -> bool:
        return self._loop.is_closed()


LoopRuntime = AsyncioRuntime
