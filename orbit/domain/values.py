"""Users' JSON and keys. Values stay the bytes that were sent; they are checked once, on the way in."""

import re
from collections.abc import Iterable

import msgspec

from orbit.domain.base import Record, Refused
from orbit_sdk.wire.common import MAX_KEY_BYTES, MAX_NESTING, MAX_VALUE_BYTES
from orbit_sdk.wire.nesting import nests_too_deeply

NULL = b"null"
INLINE_BYTES = 1024
INPUT_BYTES_AT_ONCE = 8 << 20

_ID = re.compile("[0-9a-f]{32}")

decode = msgspec.json.Decoder().decode


class Blob(Record, frozen=True):
    """An input above INLINE_BYTES, stored once under its owner's id while the owner's record is rewritten."""

    value: bytes


def inline(value: bytes) -> bytes | int:
    """The value, or its size if it belongs in a `Blob`."""
    return value if len(value) <= INLINE_BYTES else len(value)


def checked(raw: msgspec.Raw | bytes, field: str, derived: bool = False) -> bytes:
    """A `derived` value is put together from checked ones, so only its size and depth can be wrong."""
    value = bytes(raw)
    if len(value) > MAX_VALUE_BYTES:
        raise too_large(field, len(value))
    try:
        if not derived:
            decode(value)
        too_deep = nests_too_deeply(value)
    except RecursionError:
        too_deep = True
    except msgspec.ValidationError:  # With no type to match, only a number can be at fault.
        limits = "an integer of 4,300 digits, or a float of 1.79e308"
        raise Refused("INVALID_ARGUMENT", f"`{field}` has a number over the limit ({limits}): send a string") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused("INVALID_ARGUMENT", f"`{field}` is not valid JSON: {error}") from None
    if too_deep:
        raise Refused("INVALID_ARGUMENT", f"`{field}` exceeds the nesting limit of {MAX_NESTING} levels: flatten it")
    return value


def too_large(field: str, size: int) -> Refused:
    return Refused(
        "TOO_LARGE",
        f"`{field}` has {size} bytes, over the limit of 1 MiB ({MAX_VALUE_BYTES} bytes): "
        "store the data elsewhere and pass a reference",
    )


def check_key(key: str | None, field: str) -> None:
    if key is not None and len(key) > MAX_KEY_BYTES // 4 and len(key.encode()) > MAX_KEY_BYTES:
        raise Refused("INVALID_ARGUMENT", f"`{field}` is over the limit of {MAX_KEY_BYTES} bytes: shorten or hash it")


def check_name(name: str, field: str) -> None:
    """For a name that becomes a segment of a path."""
    check_key(name, field)
    if name in (".", ".."):
        raise Refused("INVALID_ARGUMENT", f"`{field}` cannot be {name!r}, which browsers drop from a URL: rename it")


def same(left: bytes, right: bytes) -> bool:
    """Equal as JSON, whatever the spacing and key order."""
    return left == right or canonical(left) == canonical(right)


def canonical(value: bytes) -> bytes:
    return msgspec.json.encode(decode(value), order="sorted")


def is_valid(raw: msgspec.Raw) -> bool:
    try:
        checked(raw, "value")
    except Refused:
        return False
    return True


def is_id(text: str) -> bool:
    """Ids go into SQL as they are, so one from outside must pass this first."""
    return _ID.fullmatch(text) is not None


def how_many_fit(inputs: Iterable[bytes | int]) -> int:
    """How many of these stored inputs, from the first, may be read at once. It is at least one, if there are any."""
    count = size = 0
    for stored in inputs:
        if size >= INPUT_BYTES_AT_ONCE:
            break
        count, size = count + 1, size + (stored if isinstance(stored, int) else 0)
    return count
