"""Hands pydantic's types to pydantic. It is imported only once one of them has been met."""

import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Integral
from types import NoneType
from typing import Any, get_args

import msgspec

from orbit_sdk.codec import django
from orbit_sdk.codec.annotations import (
    Path,
    arguments_of,
    by_annotation,
    class_of,
    computed_fields,
    extra_fields,
    field_types,
    fields_of,
    is_model,
    is_pydantic_type,
    is_union,
    parts_of,
    unwrap,
)
from orbit_sdk.codec.errors import DecodeError, EncodeError, step_to, summary

# A message that is made only of these quotes the type's rules, and nothing of the value.
_RULES = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "actual_length", "field_type", "pattern"}
_RULES |= {"expected", "class_name", "discriminator", "max_digits", "decimal_places", "whole_digits"}

# Keeps the digits of each number as they were written.
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def owns(annotation: Any) -> bool:
    """Whether the JSON of this type is pydantic's: it is one of its classes, or a union of them."""
    bare, _ = unwrap(annotation)
    if is_union(bare):
        return all(member is NoneType or owns(member) for member in get_args(bare))
    return is_pydantic_type(class_of(bare))


@by_annotation
def adapter_for(annotation: Any) -> Any:
    from pydantic import PydanticSchemaGenerationError, TypeAdapter

    try:
        return TypeAdapter(annotation)
    except (
        PydanticSchemaGenerationError
    ):  # It holds a struct, which msgspec has read by the time that pydantic sees it.
        return TypeAdapter(annotation, config={"arbitrary_types_allowed": True})


def is_secret(value: object) -> bool:
    return hasattr(value, "get_secret_value")


def dump(value: Any) -> Any:
    """The plain JSON of a value that msgspec cannot write."""
    kind = type(value)
    if not is_pydantic_type(kind):
        # Such as Django's `SafeString` and NumPy's numbers, which equal the plain value.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, float | Integral):
            return float(value) if isinstance(value, float) else operator.index(value)
        if (text := django.lazy_text(value)) is not None:
            return text
        reason = django.obstacle(value.__class__)  # It is `__class__` that shows what `request.user` stands for.
        reason = reason or f"{kind.__qualname__} is not a struct, dataclass, pydantic model or plain JSON"
        raise EncodeError(f"Not JSON: {reason}")
    write = value.model_dump if is_model(kind) else partial(adapter_for(kind).dump_python, value)
    write = partial(write, mode="json", by_alias=True, warnings=False)  # A warning would quote the value.
    try:
        # Round-trip mode leaves out computed fields and turns `Json[...]` into text, and workflows read both.
        plain = write()
        return write(round_trip=True) if _holds_json_text(kind) and not _reads_back(plain, value) else plain
    except Exception as error:
        reason = f"Not JSON: writing {kind.__qualname__} raised {summary(error.__cause__ or error)}"
    # Pydantic does not say where it stopped, so the field at fault is found by writing each alone.
    for field in fields_of(kind) or ():
        try:
            write(include={field.name})
        except Exception:
            raise EncodeError(reason, f".{field.name}") from None
    raise EncodeError(reason)


def _reads_back(plain: Any, value: Any) -> bool:
    with suppress(DecodeError):
        return bool(reader_for(type(value))(msgspec.json.encode(plain)) == value)
    return False


@by_annotation
def reader_for(annotation: Any) -> Callable[[Any], Any]:
    """Strict models take dates and the like only from JSON text, so it is text that is validated."""
    kinds = [class_of(bare) for bare, _ in parts_of(annotation)]
    needs_fitting = _holds_json_text(annotation) or any(map(_reads_other_than_it_writes, kinds))
    validate = annotation.model_validate_json if is_model(annotation) else adapter_for(annotation).validate_json

    def read(data: Any) -> Any:
        text = msgspec.json.encode(_fitted(annotation, decode_exactly(data))) if needs_fitting else bytes(data)
        return validated(annotation, validate, text)

    return read


def validated(annotation: Any, validate: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return validate(*arguments, **keywords)
    except sys.modules["pydantic_core"].ValidationError as error:
        problems = error.errors(include_input=False)
    names = {
        name
        for bare, _ in parts_of(annotation)
        for field in fields_of(class_of(bare)) or ()
        for name in (field.name, *field.keys, class_of(bare).__name__)
    }
    (reason, path), *others = [(_reason(problem), _path(problem, names)) for problem in problems[:4]]
    also = "; ".join(f"`${path}`: {reason}" for reason, path in others)
    raise DecodeError(f"{reason} (also {also})" if also else reason, path)


def _reason(problem: dict[str, Any]) -> str:
    context = problem.get("ctx", {})
    if isinstance(context.get("error"), BaseException):
        return f"A validator raised {summary(context['error'])}"
    is_built_in = "url" in problem
    return str(problem["msg"]) if is_built_in and context.keys() <= _RULES else f"Invalid value ({problem['type']})"


def _path(problem: dict[str, Any], names: set[str]) -> str:
    """A location also holds the keys of dicts and the tags of unions, which are data."""
    steps = [
        f"[{part}]" if isinstance(part, int) else f".{part}" if part in names else "[...]" for part in problem["loc"]
    ]
    if problem["type"] == "extra_forbidden":
        steps[-1] = step_to(problem["loc"][-1])
    return "".join(steps)


def takes_json_text(metadata: tuple[Any, ...]) -> bool:
    return any(type(item).__name__ == "Json" for item in metadata)


@by_annotation
def _holds_json_text(annotation: Any) -> bool:
    return any(_is_json_text(*part) for part in parts_of(annotation))


def _is_json_text(bare: Any, metadata: tuple[Any, ...]) -> bool:
    return takes_json_text(metadata) or (is_pydantic_type(bare) and bare.__name__ == "Json")


def _reads_other_than_it_writes(kind: Any) -> bool:
    fields = fields_of(kind) or ()
    renames = any((key,) not in field.paths[:1] for field in fields for key in field.keys)
    return renames or bool(fields and computed_fields(kind) and extra_fields(kind) != "ignore")


def _fitted(annotation: Any, plain: Any) -> Any:
    """Turns what pydantic writes into what it reads: they differ in aliases, computed fields and `Json[...]`."""
    bare, metadata = unwrap(annotation)
    kind, arguments = class_of(bare), arguments_of(bare)
    if _is_json_text(bare, metadata):
        return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    if is_union(bare):
        is_none = plain is None and NoneType in arguments
        return None if is_none else _fitted(max(arguments, key=partial(_likeness, plain)), plain)
    if getattr(kind, "__pydantic_root_model__", False):
        return _fitted(field_types(kind)["root"], plain)
    if fields_of(kind) is not None:
        if isinstance(plain, dict):
            return _fitted_record(bare, plain)
        arguments = list(field_types(bare).values())
    if isinstance(plain, dict) and arguments:
        return {key: _fitted(arguments[-1], item) for key, item in plain.items()}
    if isinstance(plain, list) and arguments:
        return [_fitted(arguments[min(index, len(arguments) - 1)], item) for index, item in enumerate(plain)]
    return plain


def _likeness(plain: Any, member: Any) -> tuple[int, int]:
    """How well a member of a union suits the JSON: by the keys that they share, then by the fields that it lacks."""
    bare, metadata = unwrap(member)
    fields = fields_of(class_of(bare))
    if fields is None or not isinstance(plain, dict):
        return 0, bool(arguments_of(bare) or fields or metadata)
    shared = sum(any(key in plain for key in field.keys) for field in fields)
    return shared, shared - len(fields)


def _fitted_record(annotation: Any, plain: dict[str, Any]) -> dict[str, Any]:
    kind, types = class_of(annotation), field_types(annotation)
    fields = fields_of(kind) or ()
    claimed = {path[0] for field in fields for path in field.paths[: 1 if not is_model(kind) else None]}
    computed = computed_fields(kind).values()
    fitted = {key: item for key, item in plain.items() if key in claimed or key not in computed}
    for field in fields:
        # The names that the class itself reads come first.
        key = next((key for key in (*field.keys[1:], field.key) if key in plain), None)
        if key is None:
            continue
        item = _fitted(types[field.name], plain[key])
        if key not in claimed:
            del fitted[key]
            put(fitted, field.paths[0], item)
        elif (key,) in field.paths:
            fitted[key] = item
    return fitted


def put(container: Any, path: Path, item: Any) -> None:
    """Sets the place that a validation alias names."""
    step, *rest = path
    if isinstance(container, list):
        container += [None] * (int(step) + 1 - len(container))
    else:
        container.setdefault(step, None)
    if not rest:
        container[step] = item
        return
    if container[step] is None:
        container[step] = [] if isinstance(rest[0], int) else {}
    put(container[step], tuple(rest), item)
