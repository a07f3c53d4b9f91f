"""What matches a search."""

from msgspec import json

from orbit.domain import arguments, values
from orbit_sdk.wire.common import MAX_KEY_BYTES, Failure


def spellings(query: str) -> tuple[str, ...]:
    """The keys that someone may mean. A copied key, or a stored one, often has white space at an end."""
    bare = query.strip()
    every = dict.fromkeys((query, bare, f"{bare} ", f" {bare}", f"{bare}\n"))
    return tuple(key for key in every if key and len(key.encode()) <= MAX_KEY_BYTES)


def has_text(text: str, value: bytes, has_arguments: bool, error: Failure | None) -> bool:
    """Whether the input or the error has the text, in any case and however its JSON is escaped."""
    text = text.casefold()
    if error is not None and any(text in part.casefold() for part in (error.code, error.type or "", error.message)):
        return True
    escaped = json.encode(text)[1:-1].decode()
    for part in map(bytes, arguments.unpack(value, has_arguments)):
        if text in part.decode().casefold():
            return True
        if b"\\" in part and escaped in json.encode(values.decode(part)).decode().casefold():
            return True
    return False
