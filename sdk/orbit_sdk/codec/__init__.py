"""Users' values to strict JSON and back: structs, dataclasses, pydantic models and plain JSON."""

from functools import cached_property
from typing import Any

import msgspec

from orbit_sdk.codec.annotations import by_annotation, class_of, parts_of
from orbit_sdk.codec.checking import ALWAYS_EXACT, check_json_form
from orbit_sdk.codec.comparing import Comparison, comparison_for, is_equal
from orbit_sdk.codec.errors import DecodeError, EncodeError
from orbit_sdk.codec.reading import LISTS, Json, reader_for
from orbit_sdk.codec.schemas import schema_for
from orbit_sdk.codec.writing import SETS, too_deep, with_sets_sorted, write
from orbit_sdk.wire.common import MAX_NESTING
from orbit_sdk.wire.nesting import nests_too_deeply

__all__ = [
    "Codec",
    "DecodeError",
    "EncodeError",
    "codec_for",
    "decode",
    "encode",
    "encode_as",
    "encode_storable",
    "storable",
]

_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


class Codec:
    """Writes, reads and describes the values of one annotation. Get it from `codec_for`."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.decode = reader_for(annotation)

    def encode(self, value: object, *, relayed: bool = False, is_result: bool = False) -> bytes:
        """JSON that `decode` reads as an equal value. Raises `EncodeError` if there is none.

        A `relayed` value, such as a result or a workflow's input, may yet be read as other types. So where this
        annotation says only "plain JSON", it may hold anything that has a JSON form, such as a Decimal. In a
        result that holds inside records too, since by then a refusal would leave finished work without its outcome.
        """
        if self.annotation is Any and (relayed or type(value) in _OWN_JSON):
            return encode(value)
        data = write(value)
        try:
            got = self.decode(data)
        except DecodeError as error:
            encode(value)  # It may know the cause, such as a NaN that was written as null.
            raise EncodeError(error.reason, error.path) from None
        if self._comparison.trusts_equality and is_equal(value, got):
            return with_sets_sorted(value, data) if self._holds_sets else data
        data = encode(value)
        self._comparison._replace(relayed=relayed, as_json=relayed, always_as_json=is_result).check(value, got)
        return data

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what `decode` reads. Raises `TypeError` if the type has none."""
        return schema_for(self.annotation)

    @cached_property
    def known_schema(self) -> bytes:
        """`schema` as JSON. It is empty if the type has none, or allows everything."""
        try:
            schema = self.schema()
            return msgspec.json.encode(schema) if schema else b""
        except Exception:  # A type's own hook may raise anything, and its values can still be read.
            return b""

    @cached_property
    def _comparison(self) -> Comparison:
        return comparison_for(self.annotation)

    @cached_property
    def _holds_sets(self) -> bool:
        return any(LISTS.get(class_of(bare)) in SETS for bare, _ in parts_of(self.annotation))


_OWN_JSON = ALWAYS_EXACT - {bytes}
codec_for = by_annotation(Codec)


def encode(value: object) -> bytes:
    """The JSON of a value whose reader is not known. Raises `EncodeError` if it has none, or would lose something."""
    data = write(value)
    if type(value) in ALWAYS_EXACT:
        return data
    try:
        return with_sets_sorted(value, data) if check_json_form(value) else data
    except RecursionError:
        raise too_deep() from None


def encode_as(value: object, annotation: Any, *, relayed: bool = False) -> bytes:
    """`Codec.encode`: the JSON of a value that is to be read as `annotation`, checked to arrive equal."""
    return codec_for(annotation).encode(value, relayed=relayed)


def decode(data: Json, type: Any = Any) -> Any:
    """Reads JSON as `type`, or raises `DecodeError`."""
    return reader_for(type)(data)


def encode_storable(value: object, max_bytes: int) -> bytes:
    return storable(encode(value), max_bytes)


def storable(data: bytes, max_bytes: int) -> bytes:
    """Checks JSON that shares a frame with other values, and so must not be what makes a node refuse the frame."""
    if len(data) > max_bytes:
        raise EncodeError(f"It is {len(data):,} bytes of JSON and the limit is {max_bytes:,}: pass a reference instead")
    try:
        _check_syntax(data.decode())  # A `msgspec.Raw` is copied into the output unread.
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EncodeError(f"Not JSON: {error}") from None
    if nests_too_deeply(data):
        raise EncodeError(f"It is nested more than {MAX_NESTING} levels deep: flatten it")
    return data
