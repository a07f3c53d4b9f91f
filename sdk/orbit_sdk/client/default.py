"""The clients that `handler.submit` and `workflow.start` use. Each is made on first use, and is safe across a fork."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from orbit_sdk.client.base import check_not_in_workflow
from orbit_sdk.client.clients import AsyncClient, Client


class _Clients:
    def __init__(self, **options: Any) -> None:
        self._options = options

    @cached_property
    def blocking(self) -> Client:
        return Client(**self._options)

    @cached_property
    def awaiting(self) -> AsyncClient:
        return AsyncClient(**self._options)


_stack = [_Clients()]  # The last one counts.


def default_client() -> Client:
    check_not_in_workflow()
    return _stack[-1].blocking


def default_async_client() -> AsyncClient:
    check_not_in_workflow()
    return _stack[-1].awaiting


def configure(**options: Any) -> None:
    """Gives the default clients these arguments of `Client`, such as `url` and `token`."""
    _stack[0] = _Clients(**options)


def harness_is_open() -> bool:
    """Whether `orbit.testing` has replaced the clients."""
    return len(_stack) > 1


@contextmanager
def replaced(client: Client, async_client: AsyncClient) -> Iterator[None]:
    """For every thread, since a test's code may run in any."""
    clients = _Clients()
    clients.blocking, clients.awaiting = client, async_client
    _stack.append(clients)
    try:
        yield
    finally:
        _stack.remove(clients)
