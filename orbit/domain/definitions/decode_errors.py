"""Says which step of a definition could not be decoded. The decoder's own message leaves out the keys of objects."""

from contextlib import suppress
from typing import get_args

import msgspec
from msgspec import Raw, Struct

from orbit_sdk.wire.definitions import AnyStep

FIELDS = {kind.__struct_config__.tag: kind.__struct_fields__ for kind in get_args(AnyStep)}


class Outline(Struct):
    steps: dict[str, Raw]


def locate(error: Exception, definition: bytes | str | Raw) -> str:
    if "`$.steps[...]" in str(error):
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            for name, step in msgspec.json.decode(definition, type=Outline).steps.items():
                if mistake := _mistake_in(step):
                    return f"step {name[:255]!r}: {mistake}"
    return str(error)


def _mistake_in(step: Raw) -> str | None:
    try:
        msgspec.json.decode(step, type=AnyStep)
    except msgspec.ValidationError as error:
        kind = msgspec.json.decode(msgspec.json.decode(step, type=dict[str, Raw]).get("kind", b"null"))
        if not isinstance(kind, str) or kind not in FIELDS:
            return f"{error}: give a `kind` out of {', '.join(FIELDS)}"
        is_own_field = "unknown field" in str(error) and " - at `$" not in str(error)
        return f"{error}: a {kind} step takes {', '.join(FIELDS[kind])}" if is_own_field else str(error)
    return None
