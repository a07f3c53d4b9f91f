"""Writes a value as JSON, with no regard to what it will be read as."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import msgspec

from orbit_sdk.codec import models
from orbit_sdk.codec.annotations import computed_fields, fields_of, is_model, tag_of
from orbit_sdk.codec.errors import EncodeError, step_to, summary

SETS = (set, frozenset)
SEQUENCES = (list, tuple, deque)

_encode = msgspec.json.Encoder(enc_hook=models.dump).encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def write(value: object) -> bytes:
    try:
        return _encode(value)
    except RecursionError:
        raise too_deep() from None
    except EncodeError as error:
        failure = error
    except UnicodeEncodeError:
        failure = EncodeError("Not JSON: a string holds a lone surrogate; send such data as bytes")
    except Exception as error:
        # msgspec's own errors name only types, and have no frame below this one.
        is_msgspecs = error.__traceback__ is not None and error.__traceback__.tb_next is None
        failure = EncodeError(f"Not JSON: {error if is_msgspecs else summary(error)}")
    # msgspec does not say where it stopped, so the part at fault is found by writing each in turn.
    for step, member in () if is_model(type(value)) else members_of(value):
        try:
            write(member)
        except EncodeError as error:
            failure = error.under(step)
            break
    raise failure


def too_deep() -> EncodeError:
    return EncodeError("Not JSON: the value contains itself or is nested too deeply")


def members_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What a record or a container holds, each with its step in a path."""
    if isinstance(value, dict):
        return ((step_to(key), item) for key, item in value.items())
    if (fields := fields_of(type(value))) is not None:
        names = [field.name for field in fields]
        if is_model(type(value)):
            names += [*computed_fields(type(value)), *(value.model_extra or ())]
        return ((f".{name}", getattr(value, name, None)) for name in names)
    return ((f"[{index}]", item) for index, item in enumerate(value if isinstance(value, SEQUENCES + SETS) else ()))


def with_sets_sorted(value: object, data: bytes) -> bytes:
    """A set's order differs between processes, and a repeat under an idempotency key must have the same JSON."""
    plain = models.decode_exactly(data)
    _sort_sets(value, plain)
    return _encode(plain)


def _sort_sets(value: Any, plain: Any) -> None:
    if not isinstance(plain, list | dict):
        return
    kind = type(value)
    pairs: Any = ()
    if getattr(kind, "__pydantic_root_model__", False):
        pairs = [(value.root, plain)]
    elif (fields := fields_of(kind)) is not None and isinstance(plain, list):
        pairs = zip((item for _, item in members_of(value)), plain[len(tag_of(kind)) :], strict=False)
    elif fields is not None and isinstance(plain, dict):
        names = {key: name for name, key in computed_fields(kind).items()}
        names |= {key: field.name for field in fields for key in field.keys}
        pairs = [(getattr(value, names.get(key) or key, None), item) for key, item in plain.items()]
    elif isinstance(value, dict) and isinstance(plain, dict):
        pairs = zip(value.values(), plain.values(), strict=False)
    elif isinstance(value, SEQUENCES + SETS):
        pairs = zip(value, plain, strict=False)
    for pair in pairs:
        _sort_sets(*pair)
    if isinstance(value, SETS) and isinstance(plain, list):
        plain.sort(key=lambda item: (item, b"") if type(item) is int else (0, _encode_sorted(item)))
