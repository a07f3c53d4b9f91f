"""Reads JSON as a type. msgspec reads all that it can; a type that mixes libraries is read part by part."""

import dataclasses
import re
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import repeat
from types import NoneType
from typing import Any, Literal, get_args

import msgspec
from msgspec import Raw

from orbit_sdk.codec import django, models
from orbit_sdk.codec.annotations import (
    annotated,
    arguments_of,
    by_annotation,
    choices_of,
    class_of,
    extra_fields,
    field_types,
    fields_of,
    has_pydantic_rules,
    is_alias,
    is_array,
    is_enum_literal,
    is_model,
    is_pydantic_dataclass,
    is_pydantic_type,
    is_union,
    parts_of,
    tag_of,
    unwrap,
)
from orbit_sdk.codec.errors import DecodeError, EncodeError, step_to, summary
from orbit_sdk.codec.writing import write

Json = bytes | Raw
Read = Callable[[Json], Any]

LISTS: dict[Any, type] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    frozenset: frozenset,
    tuple: tuple,
}
DICTS = (dict, abc.Mapping, abc.MutableMapping)

_PLACE = re.compile(r"(.*) - at (?:`key` in )?`\$([^`]*)`", re.DOTALL)
_QUOTES_A_VALUE = re.compile(r"(Invalid (?:enum )?value) .*", re.DOTALL)


class Unreadable:
    """As metadata of `Annotated`, it stands for a type that nothing can be read as, and says why."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def obstacle(annotation: Any, search: bool = True, seen: tuple[Any, ...] = ()) -> str | None:
    """Why no JSON can be read as this type, or None if some can. Raises `NameError` as `field_types` does."""
    bare, metadata = unwrap(annotation)
    kind = class_of(bare)
    if reasons := [item.reason for item in metadata if isinstance(item, Unreadable)]:
        return reasons[0]
    if bare in seen or has_pydantic_rules(metadata) or models.owns(bare) or is_pydantic_dataclass(kind):
        return None
    inside = partial(obstacle, search=search, seen=(*seen, bare))
    if is_union(bare):
        found = list(map(inside, get_args(bare)))
        return found[0] if all(found) else None
    if isinstance(kind, type) and issubclass(kind, dict) and not search:
        typing.get_type_hints(kind)  # The fields of a TypedDict are its annotations.
    if (fields := fields_of(kind)) is not None:
        types = field_types(bare, search)
        if any(
            isinstance(each.type, dataclasses.InitVar) for each in getattr(kind, "__dataclass_fields__", {}).values()
        ):
            return f"{kind.__name__} has an InitVar, which is not stored"
        required = [(field.name, inside(types[field.name])) for field in fields if field.required]
        return next((f"in {kind.__name__}.{name}, {reason}" for name, reason in required if reason), None)
    if kind in DICTS and get_args(bare) and not _is_key(get_args(bare)[0]):
        return f"the keys of {bare!r} cannot be those of a JSON object"
    if kind in LISTS or kind in DICTS:
        return next(filter(None, map(inside, arguments_of(bare))), None)
    if is_enum_literal(bare) or _is_scalar(bare):
        return None
    if reason := django.obstacle(kind):
        return reason
    return f"{getattr(bare, '__name__', bare)} is not a struct, dataclass, pydantic model or plain JSON type"


def _is_scalar(annotation: Any) -> bool:
    try:
        return not isinstance(msgspec.inspect.type_info(annotation), msgspec.inspect.CustomType)
    except TypeError:
        return False


def _is_key(annotation: Any) -> bool:
    kind = class_of(unwrap(annotation)[0])
    return kind not in (bool, NoneType, *LISTS) and fields_of(kind) is None


@by_annotation
def reader_for(annotation: Any) -> Read:
    """The reader raises only `DecodeError`."""
    try:
        read = _choose_reader(annotation)
    except Exception as error:  # A name in it is defined nowhere, or its library cannot make sense of it.
        read = partial(_refuse, f"Nothing can be read as this type: {error}")

    def read_safely(data: Json) -> Any:
        try:
            return read(data)
        except DecodeError:
            raise
        except Exception as error:
            failure = _without_values(error)
        raise failure  # Outside the `except`, so that no traceback leads back to an error that quotes the value.

    return read_safely


def _without_values(error: BaseException) -> DecodeError:
    if isinstance(error, UnicodeDecodeError | RecursionError):
        return DecodeError("The JSON is not UTF-8" if isinstance(error, ValueError) else "The JSON nests too deeply")
    if not isinstance(error, msgspec.DecodeError):
        return DecodeError(f"A validator raised {summary(error)}")
    text, cause = str(error), error.__cause__
    if cause is not None:  # msgspec adds the place to the text of what a hook or `__post_init__` raised.
        text = text.removeprefix(str(cause))
    reason, path = place.groups() if (place := _PLACE.fullmatch(text)) else (text, "")
    if cause is not None:
        return (cause if isinstance(cause, DecodeError) else _without_values(cause)).under(path)
    return DecodeError(_QUOTES_A_VALUE.sub(r"\1", reason), path)


def _choose_reader(annotation: Any) -> Read:
    bare, metadata = unwrap(annotation)
    kind = class_of(bare)
    if reason := obstacle(annotation):
        return partial(_refuse, f"Nothing can be read as this type: {reason}")
    if bare is Any:
        return msgspec.json.Decoder().decode
    if models.owns(annotation):
        return models.reader_for(annotation if metadata else bare)
    if has_pydantic_rules(metadata):
        validate = models.adapter_for(annotation).validate_python
        return lambda data: models.validated(annotation, validate, _for_pydantic(annotation, data))
    if is_enum_literal(bare):
        choices = choices_of(bare)
        read = reader_for(Literal[tuple(choices)])
        return lambda data: choices[read(data)]
    if not any(_needs_more_than_msgspec(*part) for part in parts_of(annotation, into_models=False)):
        # It refuses a union of records, names that are for type checkers, and an alias that holds itself.
        with suppress(TypeError, NameError, RecursionError):
            return msgspec.json.Decoder(annotation, dec_hook=_read_custom).decode
    if is_alias(annotation):  # It may hold itself.
        return lambda data: reader_for(annotated(bare, metadata))(data)
    if is_union(bare):
        return partial(_read_union, get_args(bare))
    if fields_of(kind) is not None:
        return _record_reader(bare)
    if kind in DICTS or kind in LISTS:
        return _container_reader(bare, metadata)
    return msgspec.json.Decoder(annotated(bare, metadata)).decode


def _needs_more_than_msgspec(bare: Any, metadata: tuple[Any, ...]) -> bool:
    """msgspec takes a pydantic dataclass for a plain one, and passes over pydantic's metadata."""
    kind = class_of(bare)
    is_pydantics = is_pydantic_dataclass(kind) or (is_pydantic_type(kind) and not is_model(kind))
    return is_pydantics or has_pydantic_rules(metadata) or kind is abc.Iterable or is_enum_literal(bare)


def _refuse(reason: str, data: Json) -> Any:
    raise DecodeError(reason)


def _read_custom(kind: Any, plain: Any) -> Any:
    return plain if kind is object else reader_for(kind)(write(plain))


def _read_at(step: str, read: Read, data: Json) -> Any:
    try:
        return read(data)
    except DecodeError as error:
        error.under(step)
        raise


def _for_pydantic(annotation: Any, data: Json) -> Any:
    """What pydantic is to validate, of JSON that msgspec wrote. The two write bytes differently, for one."""
    bare, metadata = unwrap(annotation)
    if models.takes_json_text(metadata):
        plain = msgspec.json.decode(data)
        return plain if isinstance(plain, str) and bare is not str else bytes(data)
    try:
        return reader_for(bare)(data)
    except DecodeError:
        if any(fields_of(class_of(part)) is not None or part is bytes for part, _ in parts_of(bare)):
            raise
    return msgspec.json.decode(data)  # Its validators may take more than the bare type does.


def _read_union(members: tuple[Any, ...], data: Json) -> Any:
    """Of the members that can read the JSON, picks the one that keeps most of it."""
    plain = msgspec.json.decode(data)
    values, errors = [], []
    for member in members:
        try:
            if member is not NoneType or plain is None:
                values.append(reader_for(member)(data))
        except DecodeError as error:
            errors.append(error)
    if not values:
        raise max(errors, key=lambda error: (not error.reason.startswith("Invalid value"), len(error.path)))
    return values[0] if len(values) == 1 else max(values, key=partial(_faithfulness, plain))


def _faithfulness(plain: Any, value: Any) -> tuple[int, bool, bool]:
    try:
        again = msgspec.json.decode(write(value))
    except EncodeError:
        again = None
    kept = len(plain.keys() & again.keys()) if isinstance(plain, dict) and isinstance(again, dict) else 0
    return kept, again == plain, type(value) is type(plain) and not isinstance(plain, dict)


def _container_reader(bare: Any, metadata: tuple[Any, ...]) -> Read:
    kind, arguments = class_of(bare), arguments_of(bare) or [Any, Any]
    if kind in DICTS:
        key = arguments[0]
        split = msgspec.json.Decoder(annotated(dict[key, Raw], metadata)).decode  # type: ignore[valid-type]
        return lambda data: {
            key: _read_at("[...]", reader_for(arguments[1]), item) for key, item in split(data).items()
        }
    is_fixed = kind is tuple and ... not in get_args(bare)
    layout = tuple[(Raw,) * len(arguments)] if is_fixed else annotated(list[Raw], metadata)  # type: ignore[misc]
    split = msgspec.json.Decoder(layout).decode

    def read(data: Json) -> Any:
        readers = map(reader_for, arguments) if is_fixed else repeat(reader_for(arguments[0]))
        pairs = enumerate(zip(readers, split(data), strict=False))
        return LISTS[kind](_read_at(f"[{index}]", *pair) for index, pair in pairs)

    return read


def _record_reader(annotation: Any) -> Read:
    kind, types = class_of(annotation), field_types(annotation)
    fields, tag = fields_of(kind) or (), tag_of(kind)
    by_pydantic = is_pydantic_dataclass(kind)
    not_in_init = {each.name for each in getattr(kind, "__dataclass_fields__", {}).values() if not each.init}

    @cache  # On first use, since a record may hold itself.
    def reader_of(name: str) -> Read:
        return partial(_for_pydantic, types[name]) if by_pydantic else reader_for(types[name])

    def read(data: Json) -> Any:
        if is_array(kind):
            members = dict(zip([*tag, *(field.key for field in fields)], reader_for(list[Raw])(data), strict=False))
        else:
            members = reader_for(dict[str, Raw])(data)
        for tag_key in tag.keys() & members.keys():
            _read_at(f".{tag_key}", reader_for(Literal[tag[tag_key]]), members.pop(tag_key))
        given: dict[str, Any] = {}
        later = {}
        for field in fields:
            key = next((key for key in field.keys if key in members), None)
            if key is not None:
                item = _read_at(f".{key}", reader_of(field.name), members.pop(key))
                if field.name in not_in_init:
                    later[field.name] = item
                else:
                    models.put(given, field.paths[0] if by_pydantic else (field.name,), item)
            elif field.required and not by_pydantic:
                raise DecodeError(f"Object missing required field `{field.key}`")
        if by_pydantic:
            others = {key: msgspec.json.decode(item) for key, item in members.items()}
            record = models.validated(annotation, kind, **(others | given))
        elif members and extra_fields(kind) == "forbid":
            raise DecodeError("Object contains an unknown field", step_to(min(members)))
        else:
            record = kind(**given)
        for name, item in later.items():
            object.__setattr__(record, name, item)
        return record

    return read
