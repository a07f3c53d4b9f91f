"""A function's parameters, and a call of it as JSON: `input` for the first, and `arguments` for the rest by name."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from inspect import BoundArguments, Parameter, Signature
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from orbit_sdk.codec import Codec, DecodeError, EncodeError, codec_for
from orbit_sdk.codec.reading import Json as Json
from orbit_sdk.codec.reading import obstacle
from orbit_sdk.handlers.callables import VARIADIC, Annotations


class Omitted(Enum):
    """The input of a call that gives none, which differs from None if the parameter has a default."""

    OMITTED = "OMITTED"


OMITTED = Omitted.OMITTED
Values = dict[str, Any]

members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class Call(NamedTuple):
    """The JSON of a call. None is a part that is left out."""

    input: Json | None
    arguments: Json | None = None


class Parameters:
    """Types are worked out on first use, so that an annotation may name a class defined further down.

    Values are kept by name. That of `*rest` is a tuple, and the names for `**extra` stand beside the others.
    """

    def __init__(
        self, label: str, parameters: Iterable[Parameter], annotations: Annotations, *, relayed: bool = False
    ) -> None:
        """`relayed` is for a workflow, whose values may be read by its steps as other types."""
        self.label, self._annotations, self._relayed = label, annotations, relayed
        self._signature = Signature(list(parameters))
        every = self._signature.parameters.values()
        self._extra = next((each for each in every if each.kind is each.VAR_KEYWORD), None)
        self.named = {each.name: each for each in every if each is not self._extra}
        required = [each for each in every if is_required(each)]
        by_position = [each for each in self.named.values() if each.kind is not each.KEYWORD_ONLY]
        self.first = next(iter(by_position + required + list(self.named.values())), None)
        self.others_required = [each.name for each in required if each is not self.first]
        self.first_name = self.first.name if self.first else ""
        self._takes_one_by_position = bool(by_position) and not self.others_required
        self._fills_gaps = any(each.kind in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL) for each in every)
        # `limit: int = None` is common, and means `int | None`.
        self._none_by_default = {name for name, each in self.named.items() if each.default is None and not relayed}
        self._codecs: dict[str, Codec] = {}
        # A reconciler reads calls that were made for its handler.
        self._sender, self._sources = self, {name: name for name in self.named}
        self._typed_by_sender: set[str] = set()

    def check_types(self) -> None:
        """Another parameter that has a default may be one that no task ever gives, such as a logger."""
        for each in self.named.values():
            with suppress(NameError, AttributeError):  # A name that is not defined yet waits for first use.
                if (each is self.first or is_required(each)) and (
                    reason := obstacle(self._annotations.read(each.annotation, search=False), search=False)
                ):
                    part = "The input" if each is self.first else f"The parameter {each.name}"
                    raise TypeError(f"{part} of {self.label} cannot be read from JSON: {reason}")

    def follow(self, sender: "Parameters") -> None:
        """Makes it read the calls of `sender`, and take those of their values that it names.

        Its first parameter may have a name of its own for the input. Where it takes anything but the input, its
        parameters without annotations have the sender's types.
        """
        self._sender = sender
        input_is_free = sender.first_name not in self.named and (sender.first or not sender._extra)
        if self.first and self.first_name not in sender.named and input_is_free:
            self._sources[self.first_name] = sender.first_name
        for name, source in self._sources.items():
            if is_required(self.named[name]) and source == name and name not in sender.named and not sender._extra:
                raise TypeError(f"{self.label} has the parameter {name}, which {sender.label} lacks: rename it")
        if self._extra or list(self._sources.values()) != [sender.first_name]:
            every = self._signature.parameters.values()
            self._typed_by_sender = {each.name for each in every if each.annotation is each.empty}

    def type_of(self, name: str) -> Any:
        """Of one value. Raises `TypeError` if there is no such parameter."""
        parameter = self.named.get(name, self._extra)
        if parameter is None:
            raise TypeError(f"{self.label} has no parameter {name!r}; it takes {', '.join(self.named) or 'none'}")
        if name in self._typed_by_sender:
            with suppress(TypeError):
                return self._sender.type_of(self._sources.get(name, name))
        if parameter is self._extra and (keywords := self._keywords) is not None:
            if name not in keywords:
                raise TypeError(f"{self.label} has no parameter {name!r}; it takes {', '.join(self.named | keywords)}")
            return keywords[name]
        return self._annotations.input_type(parameter.annotation)

    @cached_property
    def _keywords(self) -> dict[str, Any] | None:
        return self._annotations.unpacked(self._extra.annotation) if self._extra else None

    @cached_property
    def input_type(self) -> Any:
        return self.type_of(self.first_name) if self.first else Any

    @property
    def has_default(self) -> bool:
        return self.first is not None and self.first.default is not Parameter.empty

    @property
    def default(self) -> Any:
        """The input of a call that gives none."""
        return self.first.default if self.first and self.has_default else None

    # Writing

    def encode_call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Call:
        """Raises `TypeError` where calling the function would, and `EncodeError` for a value that does not fit."""
        if len(args) == 1 and not kwargs and self._takes_one_by_position:
            return self.encode(args[0])
        try:
            values = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{self.label}() {error}") from None
        for name, value in values.pop(self._extra.name, {}).items() if self._extra else ():
            if name in self.named:
                raise TypeError(f"{self.label}() cannot be given the keyword {name!r}, which names a parameter")
            values[name] = value
        first = self.first
        if first is not None and first.kind is first.VAR_POSITIONAL:
            input, *rest = values.pop(first.name, (OMITTED,))
            return self.encode(input, {**values, first.name: rest} if rest or input is OMITTED else values)
        # A later version may put another optional keyword before this one, which must not get its value.
        if first is not None and first.kind is first.KEYWORD_ONLY and self.has_default:
            return Call(None, self._encode_arguments(values))
        return self.encode(values.pop(self.first_name, OMITTED), values)

    def encode(self, input: object, arguments: Mapping[str, object] | None = None) -> Call:
        """`input` may be `OMITTED`. Raises as `encode_call` does."""
        if self.first is None and input is not OMITTED and input is not None:
            raise EncodeError("It takes no input: leave the input out")
        if input is None and self._null_is_omitted and self.default is not None:
            return self.encode(OMITTED, {**(arguments or {}), self.first_name: None})
        if arguments or self.others_required:
            self.check_names(input is not OMITTED, arguments or ())
            data = None if input is OMITTED or self.first is None else self.encode_value(self.first_name, input)
            return Call(data, self._encode_arguments(arguments or {}))
        if self.first is None or (self._null_is_omitted and (input is OMITTED or input is self.default)):
            return Call(None)
        return Call(self.encode_value(self.first_name, self.default if input is OMITTED else input))

    def encode_value(self, name: str, value: object) -> bytes:
        if value is None and name in self._none_by_default:
            return b"null"
        return self._codec(name).encode(value, relayed=self._relayed)

    def check_names(self, has_input: bool, names: Iterable[str]) -> None:
        """Raises `TypeError` unless a call with these parts gives each required parameter, once."""
        given = set(names)
        for name in given - self.named.keys():
            self.type_of(name)
        if self.first is not None and has_input:
            if self.first_name in given and self.first.kind not in VARIADIC:
                raise TypeError(f"{self.label} is given {self.first_name} twice: as the input, and by name")
            given.add(self.first_name)
        if missing := [name for name, each in self.named.items() if name not in given and is_required(each)]:
            raise TypeError(f"{self.label} needs {', '.join(missing)} too")

    def _encode_arguments(self, arguments: Mapping[str, Any]) -> bytes:
        members = {}
        for name, value in arguments.items():
            try:
                if self._is_rest(name):
                    members[name] = Raw(b"[%b]" % b",".join(self.encode_value(name, each) for each in value))
                else:
                    members[name] = Raw(self.encode_value(name, value))
            except EncodeError as error:
                raise error.under(f".{name}") from None
        return msgspec.json.encode(members)

    # Reading

    def read(self, input: Json | None, arguments: Json | None = None) -> tuple[tuple[Any, ...], Values]:
        """What the function is called with. Raises `DecodeError`."""
        if not arguments and self._takes_one_by_position and self._sender is self:
            return self.read_input(input), {}
        values = self.read_values(input, arguments)
        if self._extra is not None:
            extra = {name: values.pop(name) for name in list(values) if name not in self.named}
            values[self._extra.name] = extra
        bound = BoundArguments(self._signature, values)
        if self._fills_gaps:
            bound.apply_defaults()
        return bound.args, bound.kwargs

    def read_input(self, input: Json | None) -> tuple[Any, ...]:
        """The first parameter's value, or nothing if it is to have its default."""
        if self.first is None or self._is_left_out(input):
            return ()
        return (self._codec(self.first_name).decode(input or b"null"),)

    def read_values(self, input: Json | None, arguments: Json | None = None) -> Values:
        sender, values = self._sender, Values()
        given = sender._by_name(input, arguments)
        if sender.first_name not in given and not arguments and not sender.has_default:
            given[sender.first_name] = b"null"
        if input is not None and given.get(sender.first_name) is input and sender._is_left_out(input):
            del given[sender.first_name]
        # A reconciler must see the values that its handler ran with, so the handler's defaults come before its own.
        defaults = {} if sender is self else sender._defaults()
        for name, source in self._sources.items():
            data, parameter = given.pop(source, None), self.named[name]
            default = defaults.pop(source, Parameter.empty)
            is_input = source == sender.first_name and data is input
            if data is not None and not (is_input and parameter is self.first and self._is_left_out(data)):
                values[name] = self._decode(name, data, is_input, sender._is_rest(source))
            elif default is not Parameter.empty:
                values[name] = (default,) if self._is_rest(name) else default
            elif is_required(parameter):
                raise DecodeError(f"It needs `{name}` in `arguments`")
        given.pop("", None)  # A function with no parameter ignores its input, such as a tick.
        if self._extra is not None:
            reader = sender if self._extra.name in self._typed_by_sender else self
            values |= defaults
            values |= {name: reader._decode(name, data, False, reader._is_rest(name)) for name, data in given.items()}
        elif given and sender is self:
            raise DecodeError(f"It has no parameter {min(given)[:40]!r}")
        return values

    def read_value(self, name: str, data: Json) -> Any:
        return self._decode(name, data, True, self._is_rest(name))

    def _defaults(self) -> Values:
        return {name: each.default for name, each in self.named.items() if each.default is not Parameter.empty}

    def _by_name(self, input: Json | None, arguments: Json | None) -> dict[str, Json]:
        given, name = dict[str, Json](members(arguments) if arguments else ()), self.first_name
        if input is None or (name in given and bytes(input) == b"null" and not self._is_rest(name)):
            return given
        if self._is_rest(name):
            given[name] = msgspec.json.encode([Raw(input), *self._items(name, given.get(name, b"[]"))])
        elif given.setdefault(name, input) is not input:
            raise DecodeError(f"`{name}` is given twice: as `input`, and in `arguments`")
        return given

    def _decode(self, name: str, data: Json, is_input: bool, is_many: bool) -> Any:
        if self._sources.get(name) in self._sender._none_by_default and len(data) == 4 and bytes(data) == b"null":
            return None
        decode = self._codec(name).decode
        try:
            if not self._is_rest(name):
                return decode(next(iter(self._items(name, data)), b"null") if is_many else data)
            return tuple(map(decode, self._items(name, data) if is_many else [data]))
        except DecodeError as error:
            raise (error if is_input else DecodeError(f"`{name[:40]}`: {error}")) from None

    def _items(self, name: str, data: Json) -> list[Raw]:
        try:
            return _items(data)
        except msgspec.ValidationError:
            raise DecodeError(f"`{name}` takes a list") from None

    def _codec(self, name: str) -> Codec:
        key = name if name in self.named or self._extra is None or self._keywords is not None else self._extra.name
        if key not in self._codecs:
            self._codecs[key] = codec_for(self.type_of(key))
        return self._codecs[key]

    def _is_rest(self, name: str) -> bool:
        return name in self.named and self.named[name].kind is Parameter.VAR_POSITIONAL

    def _is_left_out(self, input: Json | None) -> bool:
        return self._null_is_omitted and (input is None or bytes(input) == b"null")

    @cached_property
    def _null_is_omitted(self) -> bool:
        """A task with no input has null. If that could mean None, a client sends the default in its place."""
        if not self.has_default or self._relayed:
            return False
        try:
            self._codec(self.first_name).decode(b"null")
            self._codec(self.first_name).encode(self.default)
        except (DecodeError, EncodeError):
            return True
        return False


def is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in VARIADIC
