"""Expressions whose value must be of one type: keys, durations and times. A constant one is checked when published."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from orbit.domain import values
from orbit.domain.base import Refused
from orbit.domain.definitions.expressions import Compiler, Fault, Scope, children, truth, wrong_type
from orbit_sdk.wire.common import Milliseconds, Time

T = TypeVar("T")
Field = Callable[[Scope], T]
Convert = Callable[[bytes, str], T]

_decode_time = msgspec.json.Decoder(Time).decode
_decode_duration = msgspec.json.Decoder(Milliseconds).decode


def as_key(value: bytes, field: str) -> str | None:
    key = values.decode(value)
    if type(key) not in (str, int, type(None)) or key == "":
        raise wrong_type(field, "a string that is not empty, or an integer", value)
    values.check_key(None if key is None else str(key), field)
    return None if key is None else str(key)


def as_duration(value: bytes, field: str) -> int:
    try:
        duration: int = _decode_duration(value)
    except msgspec.ValidationError:
        raise wrong_type(field, "a whole number of milliseconds, from 0 to 100 years", value) from None
    return duration


def as_time(value: bytes, field: str) -> datetime:
    try:
        time: datetime = _decode_time(value)
    except msgspec.ValidationError:
        raise wrong_type(field, "an RFC 3339 time with its offset", value) from None
    return time


def as_items(value: bytes, field: str) -> list[bytes]:
    items = children(value)
    if not isinstance(items, list):
        raise wrong_type(field, "a list", value)
    return items


def as_message(value: bytes, field: str) -> str:
    decoded = values.decode(value)
    return decoded if isinstance(decoded, str) else value.decode()


def as_is(value: bytes, field: str) -> bytes:
    return value


as_truth = truth


class Fields:
    """Compiles the fields of one step."""

    def __init__(self, where: str) -> None:
        self.where = where
        self.compiler = Compiler()

    def get(self, owner: Any, name: str, convert: Convert[T], roots: tuple[str, ...] = ()) -> Field[T] | None:
        raw: Raw = getattr(owner, name, Raw())
        if not raw:
            return None
        expression = self.compiler.compile(raw, f"{self.where}, `{name}`", roots)
        if convert is as_is:
            return expression  # type: ignore[return-value]
        if not bytes(raw).startswith(b"{"):
            try:
                convert(bytes(raw), name)
            except (Fault, Refused) as error:
                raise self.invalid(str(error)) from None
        return lambda scope: convert(expression(scope), name)

    def invalid(self, message: str) -> Refused:
        return Refused("INVALID_ARGUMENT", f"{self.where}: {message}")
