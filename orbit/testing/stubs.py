"""A stand-in for a handler."""

from collections.abc import Callable
from copy import copy
from typing import Any

from orbit_sdk import Handler
from orbit_sdk.handlers.handler import Callee


def stand_in(
    original: Handler[Any, Any] | None, name: str, run: Callable[[Any], Any], calls: list[Any]
) -> Handler[Any, Any]:
    """Keeps the original's types, `fails_on` and reconciler, and adds each input to `calls`."""

    def blocking(value: Any) -> Any:
        calls.append(value)
        return run(value)

    async def awaiting(value: Any) -> Any:
        return await blocking(value)

    is_async = Callee(run).is_async
    function = awaiting if is_async else blocking
    if original is None:
        return Handler(function, name=name)
    handler = copy(original)
    handler.callee = original.callee.replaced_by(function, is_async)
    return handler


def fixed(returns: object, raises: BaseException | None) -> Callable[[Any], object]:
    def run(value: Any) -> object:
        if raises is not None:
            raise raises
        return returns

    return run
