"""A call with `arguments` is stored as one value, {"input", "arguments"}, and is kept and copied as an input is."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from orbit.domain import values
from orbit.domain.base import Refused
from orbit_sdk.wire.common import ABSENT, MAX_VALUE_BYTES, NO_ARGUMENTS, NULL
from orbit_sdk.wire.definitions import Parameter

T = TypeVar("T")

members = msgspec.json.Decoder(dict[str, Raw]).decode


class _Packed(Struct, frozen=True, omit_defaults=True):
    input: Raw = ABSENT
    arguments: Raw = NO_ARGUMENTS


_decode = msgspec.json.Decoder(_Packed).decode


def pack(input: Raw, arguments: Raw, derived: bool = False, always: bool = False) -> tuple[bytes, bool]:
    """The checked value to store, and whether it is packed. An `input` that is `NULL` itself was left out.

    With `always`, that is recorded even if there are no arguments.
    """
    value = values.checked(input, "input", derived)
    if not arguments and not (always and input is NULL):
        return value, False
    text = values.checked(arguments or NO_ARGUMENTS, "arguments", derived)
    if text == values.NULL:
        return pack(input, ABSENT, derived, always)
    if not text.startswith(b"{"):
        raise Refused("INVALID_ARGUMENT", "`arguments` must be an object, from the names of parameters to their values")
    if input is not NULL and not members(text):
        return value, False
    packed = msgspec.json.encode(_Packed(ABSENT if input is NULL else Raw(value), Raw(text)))
    if len(packed) > MAX_VALUE_BYTES:
        raise values.too_large("input` with `arguments", len(packed))
    return packed, True


def unpack(value: bytes, is_packed: bool) -> tuple[Raw, Raw]:
    """The input and the arguments. Each is `ABSENT` if it was left out."""
    if not is_packed:
        return Raw(value), ABSENT
    packed = _decode(value)
    return packed.input, packed.arguments


def check_names(parameters: Sequence[Parameter], has_input: bool, names: Collection[str], where: str) -> None:
    """Refuses a call of a workflow that does not give each required parameter, once."""
    known = [each.name for each in parameters]
    if unknown := [name for name in names if name not in known]:
        takes = ", ".join(known) or "only `input`"
        raise Refused("INVALID_ARGUMENT", f"{where} has no parameter {unknown[0][:80]!r}: it takes {takes}")
    if has_input and known and known[0] in names:
        raise Refused("INVALID_ARGUMENT", f"{where} is given `{known[0]}` twice: as `input`, and in `arguments`")
    if missing := [each.name for each in parameters[has_input:] if not each.default and each.name not in names]:
        raise Refused("INVALID_ARGUMENT", f"{where} needs {', '.join(missing)} in `arguments`")


def with_defaults(
    parameters: Sequence[Parameter], input: T | None, given: Mapping[str, T], convert: Callable[[bytes], T]
) -> tuple[T, dict[str, T]]:
    """A workflow's input, and its other parameters by name."""
    every = {
        each.name: given[each.name] if each.name in given else convert(bytes(each.default or NULL))
        for each in parameters
    }
    first = every.pop(parameters[0].name) if parameters else convert(values.NULL)
    return first if input is None else input, every


def of_instance(parameters: Sequence[Parameter], value: bytes, is_packed: bool) -> tuple[bytes, bytes]:
    """What a workflow's expressions see as `input` and as `arguments`."""
    if not parameters and not is_packed:
        return value, b"{}"
    input, named = unpack(value, is_packed)
    first, others = with_defaults(parameters, input or None, members(named) if named else {}, Raw)
    return bytes(first), msgspec.json.encode(others)
