"""Lets one `async def` be a plain method of `Client` and a coroutine of `AsyncClient`, with its types intact."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import update_wrapper, wraps
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from orbit_sdk.client.runtimes.on_threads import run_blocking

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T = TypeVar("T")


class Blocking:
    """Marks a class whose operations return their results."""

    __slots__ = ()


class Awaiting:
    """Marks a class whose operations are awaited."""

    __slots__ = ()


class _BlockingOrAwaited:
    def __init__(self, function: Callable[..., Any], block_on: Callable[[Any], Any]) -> None:
        update_wrapper(self, function)  # type: ignore[arg-type]
        self._awaiting = function
        self._blocking = wraps(function)(lambda *args, **kwargs: block_on(function(*args, **kwargs)))

    def _bind(self, instance: object) -> Any:
        if instance is None:
            return self
        return MethodType(self._blocking if isinstance(instance, Blocking) else self._awaiting, instance)

    def _by_handle(self) -> Callable[..., Any]:
        def method(handle: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._awaiting(handle._own_client(), handle.id, *args, **kwargs)

        method.__doc__ = self.__doc__
        return method


class operation(_BlockingOrAwaited, Generic[P, T]):
    def __init__(self, function: Callable[Concatenate[Any, P], Awaitable[T]]) -> None:
        super().__init__(function, run_blocking)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance)

    def for_handle(self: "operation[Concatenate[str, Rest], T]") -> "operation[Rest, T]":
        """The same operation as a method of a handle, which supplies the id."""
        return operation(self._by_handle())


class listing(_BlockingOrAwaited, Generic[P, T]):
    """An operation that is iterated: with `for` on a `Client`, and with `async for` on an `AsyncClient`."""

    def __init__(self, function: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> None:
        super().__init__(function, iterate)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, instance: Awaiting, owner: type) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance)

    def for_handle(self: "listing[Concatenate[str, Rest], T]") -> "listing[Rest, T]":
        return listing(self._by_handle())


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    while True:
        try:
            yield run_blocking(anext(items))
        except StopAsyncIteration:
            return
