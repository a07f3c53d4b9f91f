"""A user's function, and what a client and a worker must know to call it as a direct call would."""

import inspect
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from typing import Any

from orbit_sdk.codec import Codec, DecodeError, EncodeError, codec_for, encode
from orbit_sdk.codec.annotations import class_of
from orbit_sdk.codec.reading import obstacle
from orbit_sdk.handlers.callables import (
    Annotations,
    awaited,
    free_parameters,
    hidden_function,
    label_of,
    runs_on_loop,
    signature_of,
)
from orbit_sdk.handlers.parameters import Call, Parameters, Values


class Callee:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.label = label_of(function)
        self.is_async = runs_on_loop(function)
        for called in (function, type(function).__call__):
            if inspect.isgeneratorfunction(called) or inspect.isasyncgenfunction(called):
                raise TypeError(f"{self.label} is a generator: a handler must return its result")
        self._returns = Parameter.empty if inspect.isclass(function) else signature_of(function).return_annotation
        self._annotations = Annotations(function)
        self.parameters = Parameters(self.label, free_parameters(function), self._annotations)
        if (hidden := hidden_function(function)) is not None:
            with suppress(TypeError, ValueError):
                inner = Callee(hidden).parameters
                if not inner.others_required:  # Otherwise the decorator may supply arguments of its own.
                    self.parameters = inner
        self.parameters.check_types()

    @cached_property
    def result_type(self) -> Any:
        return self._annotations.result_type(self._returns)

    def read(self, call: Call) -> tuple[tuple[Any, ...], Values]:
        """What `function` is given for this call. Raises `DecodeError`."""
        return self.parameters.read(*call)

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

    def check_result_type(self) -> None:
        """For a handler. A reconciler's annotation describes a verdict, and not what is stored."""
        with suppress(NameError, AttributeError):
            returns = awaited(self._annotations.read(self._returns, search=False))
            # These cannot be read, and yet their instances may have JSON: a record that implements one, or a Counter.
            is_open = inspect.isabstract(returns) or getattr(returns, "_is_protocol", False)
            is_open = is_open or class_of(returns) in (Counter, OrderedDict, defaultdict)
            if not is_open and (reason := obstacle(returns, search=False)):
                raise TypeError(f"The result of {self.label} cannot be stored as JSON: {reason}")

    @cached_property
    def _result_codec(self) -> Codec:
        return codec_for(self.result_type)
