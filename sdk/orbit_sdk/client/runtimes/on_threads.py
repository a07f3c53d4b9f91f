"""The runtime of `Client`: blocking sockets, and threads for work that serves several callers."""

import selectors
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any, TypeVar, cast

from orbit_sdk.client.runtimes import RECEIVE_BYTES
from orbit_sdk.client.transport.http import Address, Reply

T = TypeVar("T")

# The default selector would open and close a descriptor for each check, and select() fails on descriptors past 1023.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def run_blocking(work: Awaitable[T]) -> T:
    """Runs a coroutine that waits only by blocking."""
    try:
        work.__await__().send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise RuntimeError("A blocking call awaited something that needs an event loop")


def is_reusable(connected: Any) -> bool:
    with _Selector() as selector:
        selector.register(connected, selectors.EVENT_READ)
        return not selector.select(0)


class ThreadPromise:
    __slots__ = ("_done", "_unresolved", "_value")

    def __init__(self) -> None:
        self._done = False
        self._value: object = None
        self._unresolved = threading.Lock()
        self._unresolved.acquire()

    def resolve(self, value: object) -> None:
        if not self._done:
            self._value, self._done = value, True
            with suppress(RuntimeError):  # Two threads resolved it at once.
                self._unresolved.release()

    async def wait(self, timeout: float | None = None) -> Any:
        try:
            self._unresolved.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX))
        finally:
            self._done = True
        return self._value

    def done(self) -> bool:
        return self._done


class ThreadLimiter(threading.Semaphore):
    async def __aenter__(self) -> None:
        self.acquire()

    async def __aexit__(self, *raised: object) -> None:
        self.release()


class BlockingConnection:
    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected

    async def exchange(self, request: bytes, timeout: float) -> Reply:
        deadline = monotonic() + timeout
        self._socket.settimeout(timeout)
        self._socket.sendall(request)
        reply = Reply()
        while (remaining := deadline - monotonic()) > 0:
            self._socket.settimeout(remaining)
            if reply.feed(self._socket.recv(RECEIVE_BYTES)):
                return reply
        raise TimeoutError

    def is_reusable(self) -> bool:
        return self._socket.fileno() >= 0 and is_reusable(self._socket)

    def interrupt(self) -> None:
        with suppress(OSError):
            # Closing alone would not wake a thread that is reading. TLS's own shutdown is unsafe beside one.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.interrupt()
        self._socket.close()


class ThreadRuntime:
    blocking = True
    promise = ThreadPromise
    limiter = ThreadLimiter

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        threading.Thread(target=lambda: run_blocking(work()), name="orbit-client", daemon=True).start()

    async def connect(self, address: Address, tls: ssl.SSLContext | None, timeout: float) -> BlockingConnection:
        connected = socket.create_connection((address.host, address.port), timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return BlockingConnection(tls.wrap_socket(connected, server_hostname=address.host) if tls else connected)

    def call(self, function: Callable[[], None]) -> None:
        function()

    def has_ended(self) -> bool:
        return False
