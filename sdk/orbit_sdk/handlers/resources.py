"""Things that a worker opens once and all of its handlers share, such as a connection pool."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")

OPEN_RESOURCES: ContextVar[dict["Resource[Any]", Any]] = ContextVar("orbit_resources")


class Resource(Generic[Value]):
    """What `@app.resource` returns."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function
        self.name = function.__name__
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

    def get(self) -> Value:
        """This worker's instance. For handlers, and for resources that are defined after this one."""
        try:
            value: Value = OPEN_RESOURCES.get()[self]
        except LookupError:
            raise RuntimeError(
                f"The resource {self.name} is not open: use it in a handler that a worker runs, or in a later resource"
            ) from None
        return value

    async def open(self, closers: AsyncExitStack) -> None:
        """Adds the instance to `OPEN_RESOURCES`."""
        if inspect.isasyncgenfunction(self.function):
            value = await closers.enter_async_context(asynccontextmanager(self.function)())
        elif inspect.isgeneratorfunction(self.function):
            value = closers.enter_context(contextmanager(self.function)())
        else:
            value = await self.function() if self.is_async else self.function()
        OPEN_RESOURCES.get()[self] = value
