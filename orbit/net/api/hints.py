"""Adds the fix to a decoder's complaint: the values that a field allows, or the fields that an object has."""

import re
from functools import cache
from typing import Any

from msgspec import inspect

_describe = cache(inspect.type_info)


def with_hint(message: str, decoded_type: Any) -> str:
    if not message.startswith(("Invalid enum value", "Object contains unknown field")):
        return message
    kinds = _alternatives(_describe(decoded_type))
    for name in re.findall(r"\.(\w+)|\[", message.rpartition(" - at `$")[2] if " - at `$" in message else ""):
        inner = [_member(kind, name) for kind in kinds]
        kinds = [alternative for kind in inner if kind for alternative in _alternatives(kind)]
    for kind in kinds:
        if isinstance(kind, inspect.LiteralType):
            return f"{message}: use one of {', '.join(map(str, kind.values))}"
        if isinstance(kind, inspect.StructType) and kind.tag is None:
            return f"{message}: the fields are {', '.join(field.encode_name for field in kind.fields)}"
    return message


def _member(kind: inspect.Type, name: str) -> inspect.Type | None:
    if isinstance(kind, inspect.StructType):
        return next((field.type for field in kind.fields if field.encode_name == name), None)
    return getattr(kind, "item_type", None)


def _alternatives(kind: inspect.Type) -> list[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        return _alternatives(kind.type)
    if isinstance(kind, inspect.UnionType):
        return [alternative for member in kind.types for alternative in _alternatives(member)]
    return [kind]
