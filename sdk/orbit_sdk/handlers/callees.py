"""A user's function, and what a client and a worker must know to call it as a direct call would."""

import inspect
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from enum import Enum
from functools import cached_property, partial
from inspect import Parameter
from typing import Any

from orbit_sdk.codec import Codec, DecodeError, EncodeError, codec_for, encode
from orbit_sdk.codec.annotations import class_of
from orbit_sdk.codec.reading import Json, obstacle
from orbit_sdk.handlers.callables import (
    Annotations,
    awaited,
    hidden_function,
    input_of,
    label_of,
    runs_on_loop,
    signature_of,
)


class Omitted(Enum):
    """The input of a call that gives none, which differs from None if the parameter has a default."""

    OMITTED = "OMITTED"


OMITTED = Omitted.OMITTED


class Callee:
    """Its types are worked out on first use, so that an annotation may name a class defined further down."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.label = label_of(function)
        self.is_async = runs_on_loop(function)
        for called in (function, type(function).__call__):
            if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
                raise TypeError(f"{self.label} is a generator: a handler must return its result")
        signature = signature_of(function)
        self._returns = Parameter.empty if inspect.isclass(function) else signature.return_annotation
        self._annotations = self._input_annotations = Annotations(function)
        self._input = input_of(function, self.label)
        if self._input and (hidden := hidden_function(function)) is not None:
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
    def _input_codec(self) -> Codec:
        return codec_for(self.input_type)

    @cached_property
    def _result_codec(self) -> Codec:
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
        return (self._input_codec.decode(data),)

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
        return self._input_codec.encode(self.default if value is OMITTED else value)

    def encode_result(self, value: object) -> bytes:
        """Raises `EncodeError`. A value that merely misfits the annotation is stored: reading it fails aloud."""
        try:
            return self._result_codec.encode(value, relayed=True, is_result=True)
        except EncodeError:
            try:
                self._result_codec.decode(data := encode(value))
            except DecodeError:
                return data
            raise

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
            self._input_codec.decode(b"null")
            self._input_codec.encode(self.default)
        except (DecodeError, EncodeError):
            return True
        return False

    def check_result_type(self) -> None:
        """For a handler. A reconciler's annotation describes a verdict, and not what is stored."""
        with suppress(NameError, AttributeError):
            returns = awaited(self._annotations.read(self._returns, search=False))
            # These cannot be read, and yet their instances may have JSON: a record that implements one, or a Counter.
            is_open = inspect.isabstract(returns) or getattr(returns, "_is_protocol", False)
            is_open = is_open or class_of(returns) in (Counter, OrderedDict, defaultdict)
            if not is_open and (reason := obstacle(returns, search=False)):
                raise TypeError(f"The result of {self.label} cannot be stored as JSON: {reason}")


def _call_by_keyword(function: Callable[..., Any], name: str, *arguments: Any) -> Any:
    return function(**{name: arguments[0]}) if arguments else function()
