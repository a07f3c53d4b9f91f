"""Users' values to strict JSON and back: structs, dataclasses, pydantic models and plain JSON."""

import math
from functools import lru_cache
from typing import Any

import msgspec

from orbit_sdk.wire.common import MAX_NESTING
from orbit_sdk.wire.nesting import nests_too_deeply


class EncodeError(TypeError, ValueError):
    """The value has no exact JSON form."""


class DecodeError(ValueError):
    """The JSON does not fit the type that was asked for."""


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump"):
        raise TypeError(f"{type(value).__qualname__} is not a struct, dataclass, pydantic model or plain JSON")
    return value.model_dump(mode="json", by_alias=True)


def _load_model(model: Any, value: Any) -> Any:
    if model is object:
        return value
    if not hasattr(model, "model_validate_json"):
        raise TypeError(f"{model!r} is not a struct, dataclass, pydantic model or plain JSON")
    # Strict models take dates and the like only from JSON text.
    return model.model_validate_json(_encode(value))


_encode = msgspec.json.Encoder(enc_hook=_dump_model).encode
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode


def _expose(value: Any) -> Any:
    return None if isinstance(value, msgspec.Raw) else _dump_model(value)


def _refuse_non_finite(value: object) -> None:
    pending = [[msgspec.to_builtins(value, enc_hook=_expose)]]
    while pending:
        for item in pending.pop():
            kind = type(item)
            if kind is dict:
                pending.append(item.values())
            elif kind is list or kind is tuple:
                pending.append(item)
            elif kind is float and not math.isfinite(item):
                raise ValueError(f"JSON has no {item}: send None or a string instead")


def encode(value: object) -> bytes:
    """Returns the value's JSON, or raises `EncodeError`."""
    try:
        data = _encode(value)
        # msgspec writes NaN and the infinities as null, so only output with a null in it can be hiding one.
        if value is not None and b"null" in data:
            _refuse_non_finite(value)
    except UnicodeEncodeError as error:
        raise EncodeError("Not JSON: a string holds a lone surrogate; send such data as bytes") from error
    except RecursionError:
        raise EncodeError("Not JSON: the value contains itself or is nested too deeply") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise EncodeError(f"Not JSON: {error}") from error
    return data


def encode_storable(value: object, max_bytes: int) -> bytes:
    """`encode` for a value that shares a frame with others, and so must not be what makes a node refuse the frame."""
    data = encode(value)
    if len(data) > max_bytes:
        raise EncodeError(f"It is {len(data):,} bytes of JSON and the limit is {max_bytes:,}: pass a reference instead")
    try:
        _check_syntax(data.decode())  # A `msgspec.Raw` is copied into the output unread.
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise EncodeError(f"Not JSON: {error}") from None
    if nests_too_deeply(data):
        raise EncodeError(f"It is nested more than {MAX_NESTING} levels deep: flatten it")
    return data


@lru_cache(maxsize=4096)
def decoder(type: Any) -> msgspec.json.Decoder[Any]:
    """Raises `TypeError` for a type that JSON cannot be read as."""
    return msgspec.json.Decoder(type, dec_hook=_load_model)


def decode(data: bytes | msgspec.Raw, type: Any = Any) -> Any:
    """Reads JSON as `type`, or raises `DecodeError`."""
    try:
        return decoder(type).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DecodeError(str(error)) from error
