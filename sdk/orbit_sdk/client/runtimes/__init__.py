"""What differs between threads, asyncio and Trio.

The client's logic is written once, as coroutines over a `Runtime`. The blocking runtime never suspends, so the same
coroutines run to their end in a plain call.
"""

import ssl
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from orbit_sdk.client.transport.http import Address, Reply

RECEIVE_BYTES = 1 << 16


class Promise(Protocol):
    """One answer for one waiter."""

    def resolve(self, value: object) -> None:
        """Later calls do nothing."""

    def wait(self, timeout: float | None = None) -> Awaitable[Any]:
        """Gives the value, or None after `timeout`."""

    def done(self) -> bool:
        """Whether it was resolved, or its waiter has left."""


class Connection(Protocol):
    async def exchange(self, request: bytes, timeout: float) -> Reply:
        """Raises `OSError`, of which `TimeoutError` is one."""

    def is_reusable(self) -> bool:
        """False once the other end has closed an idle connection."""

    def interrupt(self) -> None:
        """Makes an exchange that is under way raise. Its caller then closes the connection."""

    def close(self) -> None:
        """Also ends an exchange that is under way."""


class Runtime(Protocol):
    blocking: bool

    def promise(self) -> Promise: ...

    def limiter(self, slots: int) -> AbstractAsyncContextManager[object]: ...

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Runs `work`, which must not raise, apart from any caller and after all that are ready to run."""

    async def connect(self, address: Address, tls: ssl.SSLContext | None, timeout: float) -> Connection: ...

    def call(self, function: Callable[[], None]) -> None:
        """Calls `function` on this runtime's loop, from any thread. Does nothing if the loop has ended."""

    def has_ended(self) -> bool: ...
