"""Reads the parameters and annotations of any callable: through partials, methods, objects and decorators."""

import inspect
import sys
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from inspect import Parameter, Signature
from operator import attrgetter
from typing import Annotated, Any, NotRequired, Required, Unpack, get_args, get_origin, get_type_hints

from orbit_sdk.codec.annotations import class_of
from orbit_sdk.codec.names import Names, evaluate
from orbit_sdk.codec.reading import Unreadable, obstacle

VARIADIC = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> Signature:
    """`inspect.signature`, which from Python 3.14 would evaluate names that are not defined yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


class Annotations:
    """Evaluates a function's annotations one by one, so that a bad one spoils no other."""

    def __init__(self, function: Callable[..., Any]) -> None:
        *_, written = _layers(function)
        module = sys.modules.get(getattr(written, "__module__", ""))
        self._module_names: Names = getattr(written, "__globals__", vars(module) if module else {})
        self._local_names = _names_around(written)

    def read(self, annotation: Any, search: bool = True) -> Any:
        """Raises `NameError` for a name that is not to be had. Leave `search` off until the module is imported."""
        if annotation is Parameter.empty:
            return Any
        return evaluate(annotation, self._module_names, self._local_names, search)

    def input_type(self, annotation: Any) -> Any:
        """A type that cannot be worked out becomes one that refuses every value, and says why."""
        try:
            return self.read(annotation)
        except Exception as error:
            return Annotated[Any, Unreadable(f"{error}: define or import it at module level")]

    def unpacked(self, annotation: Any) -> dict[str, Any] | None:
        """The type of each keyword, for `**extra: Unpack[SomeTypedDict]`."""
        if get_origin(read := self.input_type(annotation)) is not Unpack:
            return None
        hints = get_type_hints(get_args(read)[0], include_extras=True)
        return {
            name: get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint
            for name, hint in hints.items()
        }

    def result_type(self, annotation: Any) -> Any:
        """Plain JSON, if no value can be read as the annotation: the function may still return one that has JSON."""
        with suppress(Exception):
            result_type = awaited(self.read(annotation))
            if obstacle(result_type) is None:
                return result_type
        return Any


def label_of(function: Any) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _layers(function: Any) -> Iterator[Any]:
    """The function, then what it calls in turn, through partials, methods, callable objects and decorators."""
    while True:
        yield function
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isclass(function) or not inspect.isfunction(type(function).__call__):
            return
        else:
            function = type(function).__call__


def runs_on_loop(function: Callable[..., Any]) -> bool:
    """A `def` wrapper is taken to pass on the coroutine of what it wraps, unless it runs a loop for it."""
    for layer in _layers(function):
        if inspect.iscoroutinefunction(layer) or inspect.iscoroutinefunction(type(layer).__call__):
            return True
        if inspect.isfunction(layer) and not {"run", "run_until_complete"}.isdisjoint(layer.__code__.co_names):
            return False
    return False


def free_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Those that a task may give."""
    parameters = dict(signature_of(function).parameters)
    if inspect.isfunction(function) and hasattr(function, "__wrapped__"):
        # A wrapper that names only some of the parameters supplies the rest itself.
        own = signature_of(function, follow_wrapped=False).parameters
        if own.keys() < parameters.keys() and any(each.kind not in VARIADIC for each in own.values()):
            parameters = {name: own[name].replace(annotation=parameters[name].annotation) for name in own}
        elif any(each.kind < each.KEYWORD_ONLY for each in parameters.values()):
            # It may also take keywords for itself. Beside a positional parameter, none of them can become the input.
            added = [each for each in own.values() if each.kind is each.KEYWORD_ONLY and each.name not in parameters]
            parameters = {each.name: each for each in sorted([*parameters.values(), *added], key=attrgetter("kind"))}
    bound = {name for layer in _layers(function) if isinstance(layer, partial) for name in layer.keywords}
    return [each for each in parameters.values() if each.name not in bound]


def hidden_function(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What a `(*args, **kwargs)` decorator wraps, if it was written without `functools.wraps`."""
    *_, wrapper = _layers(function)
    if (
        not inspect.isfunction(wrapper)
        or [each.kind for each in signature_of(function).parameters.values()] != VARIADIC
    ):
        return None
    held = []
    for cell in wrapper.__closure__ or ():
        with suppress(ValueError):  # The cell is still empty.
            held.append(cell.cell_contents)
    functions = [each for each in held if inspect.isroutine(each) and each is not wrapper]
    return functions[0] if len(functions) == 1 else None


def _names_around(function: Any) -> Names:
    """The classes that annotations may name in the function or class body which is defining this function."""
    code, frame = getattr(function, "__code__", None), inspect.currentframe()
    written = str(signature_of(function)) if code and "." in function.__qualname__ else ""
    while written and frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            return {name: value for name, value in frame.f_locals.items() if name in written}
        frame = frame.f_back
    return {}


def awaited(annotation: Any) -> Any:
    if class_of(annotation) in (abc.Awaitable, abc.Coroutine):
        return (get_args(annotation) or (Any,))[-1]
    return annotation
