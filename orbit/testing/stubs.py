"""A stand-in for a handler."""

from collections.abc import Callable
from copy import copy
from typing import Any

from orbit_sdk import Handler
from orbit_sdk.handlers.callables import runs_on_loop, signature_of
from orbit_sdk.handlers.callees import Callee
from orbit_sdk.handlers.parameters import Call, Parameters, Values


def shown(parameters: Parameters, call: Call) -> Any:
    """What a test sees of a call: its input, or if it has arguments, all that it gives by name."""
    if call.arguments:
        return parameters.read_values(*call)
    return next(iter(parameters.read_input(call.input)), parameters.default)


def any_parameters(input: Any = None, /, **arguments: Any) -> Any:
    """Stands for a handler that is known only by name."""


class StubCallee(Callee):
    """Has the original's types. `run` is called as the original would be.

    If the call has only an input and `run` can take one, it always gets it: the default if need be, or a tick.
    """

    def __init__(self, original: Callee, run: Callable[..., Any], calls: list[Any]) -> None:
        vars(self).update(vars(original))
        self.function, self.is_async, self._calls = run, runs_on_loop(run), calls
        self._original, self._takes_input = original, _takes_one(run)
        if not self.parameters.named:
            self.parameters = Callee(any_parameters).parameters

    def read(self, call: Call) -> tuple[tuple[Any, ...], Values]:
        args, kwargs = self._original.read(call)
        self._calls.append(seen := shown((self._original if call.arguments else self).parameters, call))
        return ((seen,), {}) if self._takes_input and not call.arguments else (args, kwargs)


def _takes_one(function: Callable[..., Any]) -> bool:
    try:
        signature_of(function).bind(None)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # Some built-in functions have no signature.
    return True


def stand_in(
    original: Handler[Any, Any] | None, name: str, run: Callable[..., Any], calls: list[Any]
) -> Handler[Any, Any]:
    """Keeps the original's types, `fails_on` and reconciler, and adds each call to `calls`."""
    handler = copy(original) if original else Handler(any_parameters, name=name)
    handler.callee = StubCallee(handler.callee, run, calls)
    return handler


def fixed(returns: object, raises: BaseException | None) -> Callable[..., object]:
    def run(*args: object, **kwargs: object) -> object:
        if raises is not None:
            raise raises
        return returns

    return run
