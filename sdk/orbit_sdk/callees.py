"""A user's function, and what a client and a worker must know to call it as a direct call would."""

import inspect
import sys
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from enum import Enum
from functools import cached_property, partial
from inspect import Parameter, Signature
from typing import Annotated, Any, get_args

from orbit_sdk.codec import Codec, DecodeError, EncodeError, codec_for
from orbit_sdk.codec.annotations import class_of
from orbit_sdk.codec.names import Names, evaluate
from orbit_sdk.codec.reading import Json, Unreadable, obstacle

_VARIADIC = [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]


class Omitted(Enum):
    """The input of a call that gives none, which differs from None if the parameter has a default."""

    OMITTED = "OMITTED"


OMITTED = Omitted.OMITTED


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

    def result_type(self, annotation: Any) -> Any:
        """Plain JSON, if no value can be read as the annotation: the function may still return one that has JSON."""
        with suppress(Exception):
            result_type = _awaited(self.read(annotation))
            if obstacle(result_type) is None:
                return result_type
        return Any


class Callee:
    """Its types are worked out on first use, so that an annotation may name a class defined further down."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.label = label_of(function)
        self.is_async = _is_async(function)
        for called in (function, type(function).__call__):
            if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
                raise TypeError(f"{self.label} is a generator: a handler must return its result")
        signature = signature_of(function)
        self._returns = Parameter.empty if inspect.isclass(function) else signature.return_annotation
        self._annotations = self._input_annotations = Annotations(function)
        self._input = _input_of(function, self.label)
        if self._input and (hidden := _hidden_function(function)) is not None:
            with suppress(TypeError, ValueError):  # The decorator may supply arguments of its own.
                inner = Callee(hidden)
                self._input, self._input_annotations = inner._input, inner._input_annotations
        self.parameter = self._input.name if self._input else None
        self.call: Callable[..., Any] = function
        if self._input and self._input.kind is Parameter.KEYWORD_ONLY:
            self.call = partial(_call_by_keyword, function, self._input.name)
        with suppress(NameError, AttributeError):  # A name that is not defined yet waits for first use.
            input_type = self._input_annotations.read(self._input.annotation, search=False) if self._input else Any
            if reason := obstacle(input_type, search=False):
                raise TypeError(f"The input of {self.label} cannot be read from JSON: {reason}")

    @cached_property
    def input_type(self) -> Any:
        return self._input_annotations.input_type(self._input.annotation) if self._input else Any

    @cached_property
    def result_type(self) -> Any:
        return self._annotations.result_type(self._returns)

    @cached_property
    def input_codec(self) -> Codec:
        return codec_for(self.input_type)

    @cached_property
    def result_codec(self) -> Codec:
        return codec_for(self.result_type)

    @property
    def has_default(self) -> bool:
        return self._input is not None and self._input.default is not Parameter.empty

    @property
    def default(self) -> Any:
        """The input of a call that gives none."""
        return self._input.default if self._input and self.has_default else None

    def arguments(self, data: Json) -> tuple[Any, ...]:
        """What `call` is given for a task with this input. Raises `DecodeError`."""
        if self._input is None or (self._null_is_omitted and bytes(data) == b"null"):
            return ()
        return (self.input_codec.decode(data),)

    def encode_input(self, value: object) -> bytes:
        """The input of a task that is to get this value, which may be `OMITTED`. Raises `EncodeError`."""
        if self._input is None:
            if value is OMITTED or value is None:
                return b"null"
            raise EncodeError("It takes no input: leave the input out")
        if self._null_is_omitted and (value is OMITTED or value is self.default):
            return b"null"
        if self._null_is_omitted and value is None:
            raise EncodeError("None would arrive as the parameter's default: leave the input out for that")
        return self.input_codec.encode(self.default if value is OMITTED else value)

    def replaced_by(self, function: Callable[[Any], Any], is_async: bool) -> "Callee":
        """For a stub: the same types, and a function that always gets one value, which is the default if need be."""
        callee = copy(self)
        callee.function, callee.is_async = function, is_async
        callee.call = lambda value=self.default: function(value)
        # It may be given what the original would ignore, such as a tick.
        callee._input = self._input or Parameter("value", Parameter.POSITIONAL_ONLY)
        return callee

    @cached_property
    def _null_is_omitted(self) -> bool:
        """A task with no input has null. If that could mean None, a client sends the default in its place."""
        if not self.has_default:
            return False
        try:
            self.input_codec.decode(b"null")
            self.input_codec.encode(self.default)
        except (DecodeError, EncodeError):
            return True
        return False

    def check_result_type(self) -> None:
        """For a handler. A reconciler's annotation describes a verdict, and not what is stored."""
        with suppress(NameError, AttributeError):
            returns = _awaited(self._annotations.read(self._returns, search=False))
            # What implements a protocol or an abstract class may be a record, which has JSON.
            is_open = inspect.isabstract(returns) or getattr(returns, "_is_protocol", False)
            if not is_open and (reason := obstacle(returns, search=False)):
                raise TypeError(f"The result of {self.label} cannot be stored as JSON: {reason}")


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


def _is_async(function: Callable[..., Any]) -> bool:
    """A `def` wrapper is taken to pass on the coroutine of what it wraps, unless it runs a loop for it."""
    for layer in _layers(function):
        if inspect.iscoroutinefunction(layer) or inspect.iscoroutinefunction(type(layer).__call__):
            return True
        if inspect.isfunction(layer) and not {"run", "run_until_complete"}.isdisjoint(layer.__code__.co_names):
            return False
    return False


def _input_of(function: Callable[..., Any], label: str) -> Parameter | None:
    """The parameter that takes the input. Any other needs a default."""
    parameters = dict(signature_of(function).parameters)
    if inspect.isfunction(function) and hasattr(function, "__wrapped__"):
        # A wrapper that names only some of the parameters supplies the rest itself.
        own = signature_of(function, follow_wrapped=False).parameters
        if own.keys() < parameters.keys():
            parameters = {name: parameters[name].replace(kind=own[name].kind) for name in own}
    bound = {name for layer in _layers(function) if isinstance(layer, partial) for name in layer.keywords}
    free = [each for each in parameters.values() if each.name not in bound and each.kind is not Parameter.VAR_KEYWORD]
    required = [each for each in free if each.default is Parameter.empty and each.kind not in _VARIADIC]
    chosen = next(iter(required + free), None)
    skips_one = bool(free) and chosen is not free[0] and free[0].kind is not Parameter.KEYWORD_ONLY
    if len(required) > 1 or skips_one or (parameters and not free and not bound):
        raise TypeError(f"{label} must take one input: gather its arguments in a struct, dataclass or dict")
    return chosen


def _hidden_function(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """What a `(*args, **kwargs)` decorator wraps, if it was written without `functools.wraps`."""
    *_, wrapper = _layers(function)
    if (
        not inspect.isfunction(wrapper)
        or [each.kind for each in signature_of(function).parameters.values()] != _VARIADIC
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


def _awaited(annotation: Any) -> Any:
    if class_of(annotation) in (abc.Awaitable, abc.Coroutine):
        return (get_args(annotation) or (Any,))[-1]
    return annotation


def _call_by_keyword(function: Callable[..., Any], name: str, *arguments: Any) -> Any:
    return function(**{name: arguments[0]}) if arguments else function()
