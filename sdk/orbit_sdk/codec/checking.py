"""Refuses a value whose JSON has lost something, whatever it may be read as."""

import math
from collections.abc import Collection
from datetime import datetime, time, timedelta
from types import NoneType
from typing import Any

import msgspec

from orbit_sdk.codec import models
from orbit_sdk.codec.annotations import by_annotation, fields_of, is_model, is_pydantic_dataclass
from orbit_sdk.codec.comparing import MASKED, comparison_for, is_equal
from orbit_sdk.codec.errors import DecodeError, EncodeError
from orbit_sdk.codec.reading import reader_for
from orbit_sdk.codec.writing import SETS, members_of, write

ALWAYS_EXACT = frozenset({str, int, bool, NoneType, bytes, msgspec.Raw})
_TEXT = frozenset({str})


def check_json_form(value: Any, reads_back: bool = False) -> bool:
    """Returns whether the value holds a set. `reads_back` says that a record around it has been read back equal."""
    kind = type(value)
    has_set = False
    if isinstance(value, dict):
        if not (reads_back or _TEXT.issuperset(map(type, value))):
            _check_keys(value)
        members: Collection[Any] = value.values()
    elif kind is list or kind is tuple or (has_set := isinstance(value, SETS)):
        members = value
    elif fields_of(kind) is not None:
        members = [member for _, member in members_of(value)]
        reads_back = reads_back or (_runs_own_code(kind) and _reads_back(value))
    else:
        _check_scalar(value, reads_back)
        return False
    if ALWAYS_EXACT.issuperset(map(type, members)):
        return has_set
    for index, member in enumerate(members):
        if type(member) not in ALWAYS_EXACT and not (type(member) is float and math.isfinite(member)):
            try:
                has_set |= check_json_form(member, reads_back)
            except EncodeError as error:
                error.under([step for step, _ in members_of(value)][index])
                raise
    return has_set


def _check_keys(value: dict[Any, Any]) -> None:
    if len(set(map(type, value))) > 1 and len(msgspec.json.decode(write(dict.fromkeys(value)))) < len(value):
        raise EncodeError("Two keys of a dict are the same text in JSON: give them all one type")


def _check_scalar(value: Any, reads_back: bool) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise EncodeError(f"Not JSON: JSON has no {value}: send None or a string instead")
    if reads_back:
        return
    if models.is_secret(value):
        raise EncodeError(MASKED)
    if isinstance(value, datetime | time) and (value.utcoffset() or timedelta()) % timedelta(minutes=1):
        raise EncodeError("JSON cannot hold an offset from UTC that has seconds: convert the time to UTC")


@by_annotation
def _runs_own_code(kind: Any) -> bool:
    return is_model(kind) or is_pydantic_dataclass(kind) or hasattr(kind, "__post_init__")


def _reads_back(record: Any) -> bool:
    """Serializers and validators can change a record, and its own class is the likeliest to read it."""
    try:
        got = reader_for(type(record))(write(record))
    except DecodeError:
        return False  # Another type may be able to read it, and this one would fail aloud.
    comparison = comparison_for(type(record))
    if comparison.trusts_equality and is_equal(record, got):
        return True
    comparison._replace(relayed=True, as_json=True, always_as_json=True).check(record, got)
    return False
