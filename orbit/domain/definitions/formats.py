"""The formats and keywords of a signal's schema, checked as the types that stand behind them read their JSON."""

import ipaddress
import operator
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Context, Decimal, DecimalException
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,6})?", re.ASCII)
_CALENDAR_DURATION = re.compile(r"[-+]?P(?=\d)(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?")
_HOURS_ONLY_OFFSET = re.compile(r":[\d.]+[+-]\d\d$")
_BOUNDS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_JSON_TYPES: dict[type, set[str]] = {
    dict: {"object"},
    list: {"array"},
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True


def _reads_as(kind: type, text: str) -> bool:
    return _parses(partial(msgspec.convert, type=kind), text)


def _is_time(kind: type, text: str) -> bool:
    """It may lack an offset, since Python's may. A schema that needs one says so with a pattern."""
    return _reads_as(kind, text) and not _HOURS_ONLY_OFFSET.search(text[-40:])


def _is_uuid(version: int, text: str) -> bool:
    return _reads_as(UUID, text) and UUID(text).version == version


def _matches(pattern: str) -> Callable[[str], bool]:
    compiled = re.compile(pattern, re.DOTALL)
    return lambda text: compiled.fullmatch(text) is not None


FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": partial(_is_time, datetime),
    "time": partial(_is_time, time),
    "date": partial(_reads_as, date),
    "duration": lambda text: _reads_as(timedelta, text) or _CALENDAR_DURATION.fullmatch(text) is not None,
    "decimal": lambda text: _NUMBER.fullmatch(text) is not None,
    "uuid": partial(_reads_as, UUID),
    **{f"uuid{version}": partial(_is_uuid, version) for version in range(1, 9)},
    "base64": lambda text: _reads_as(bytes, text.replace("\n", "")),
    "base64url": lambda text: _reads_as(bytes, text.replace("-", "+").replace("_", "/")),
    "json-string": partial(_parses, msgspec.json.decode),
    "ipvanyaddress": partial(_parses, ipaddress.ip_address),
    "regex": lambda text: True,  # It is Python's dialect, which the validator does not know.
    # Pydantic writes addresses that the RFCs' grammars refuse, such as those that are not ASCII.
    "uri": _matches(r"[A-Za-z][A-Za-z0-9+.-]*:.+"),
    "email": _matches(r"[^@]+@[^@\s]+"),
}


class _Keyword:
    """The validator makes one for each use of a keyword. It must take any value, since stored schemas must load."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self.value = value


class ExactType(_Keyword):
    def validate(self, instance: Any) -> None:
        allowed = [self.value] if isinstance(self.value, str) else self.value
        if _JSON_TYPES[type(instance)].isdisjoint(allowed):
            raise ValueError(f"the value is not of type {' or '.join(allowed)}: write an integer with no fraction")


class ContentEncoding(_Keyword):
    def validate(self, instance: Any) -> None:
        if self.value == "base64" and isinstance(instance, str) and not _reads_as(bytes, instance):
            raise ValueError("the value is not base64")


class DecimalRules(_Keyword):
    """Bounds and digits, as pydantic names them, for a decimal that is written as text or as a number."""

    def validate(self, instance: Any) -> None:
        if not isinstance(self.value, dict) or not _NUMBER.fullmatch(text := str(instance)):
            return
        for rule, limit in self.value.items():
            try:
                holds = self._holds(rule, Decimal(text), Decimal(str(limit)))
            except (DecimalException, ValueError):
                holds = False
            if not holds:
                raise ValueError(f"the value breaks the rule {rule}={limit}")

    def _holds(self, rule: str, number: Decimal, limit: Decimal) -> bool:
        if rule in _BOUNDS:
            return bool(_BOUNDS[rule](number, limit))
        if rule == "multiple_of":
            return Context().remainder(number, limit) == 0
        _, digits, exponent = number.normalize(Context(prec=len(number.as_tuple().digits))).as_tuple()
        places, whole = max(0, -int(exponent)), max(0, len(digits) + int(exponent)) if number else 0
        if rule == "max_digits":
            return whole + max(places, int(self.value.get("decimal_places", 0))) <= limit
        return rule != "decimal_places" or places <= limit


KEYWORDS: dict[str, Any] = {"contentEncoding": ContentEncoding, "x-decimal": DecimalRules}
