"""One view of the annotations and record classes of the standard library, msgspec, attrs and pydantic."""

import dataclasses
import sys
import types
import typing
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache, wraps
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec
import typing_extensions
from msgspec import NODEFAULT

from orbit_sdk.codec.names import evaluate, with_missing_names

T = TypeVar("T")
Path = tuple[str | int, ...]

_QUALIFIERS = (typing.Final, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


class Field(NamedTuple):
    """`key` is its name in the JSON that is written, and `paths` are where its own library looks for it."""

    name: str
    key: str
    paths: tuple[Path, ...]
    required: bool
    default: Any = NODEFAULT

    @property
    def keys(self) -> tuple[str, ...]:
        """Every name under which it is read."""
        return tuple(dict.fromkeys([self.key, *(str(path[0]) for path in self.paths if len(path) == 1)]))


def by_annotation(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Caches the function. `Annotated` can hold what has no hash, and such an annotation is worked out each time."""
    cached = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def look_up(annotation: Any) -> T:
        try:
            return cached(annotation)
        except TypeError:
            return function(annotation)

    return look_up


def unwrap(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type that an annotation stands for, and the metadata that `Annotated` gave it."""
    metadata: tuple[Any, ...] = ()
    while True:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            annotation, metadata = arguments[0], (*arguments[1:], *metadata)
        elif origin in _QUALIFIERS:
            annotation = arguments[0]
        elif isinstance(annotation, typing.NewType):
            annotation = annotation.__supertype__
        elif isinstance(annotation, TypeVar):
            annotation = annotation.__bound__ or Any
        elif is_alias(annotation):
            variables = getattr(origin, "__type_params__", ())
            annotation = _substitute(annotation.__value__, dict(zip(variables, arguments, strict=False)))
        elif annotation is typing.LiteralString:
            annotation = str
        elif annotation in (object, typing.NoReturn, typing.Never, typing.Final):
            return Any, metadata
        else:
            return types.NoneType if annotation is None else annotation, metadata


def is_alias(annotation: Any) -> bool:
    return type(class_of(annotation)).__name__ == "TypeAliasType"


def class_of(annotation: Any) -> Any:
    return get_origin(annotation) or annotation


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (typing.Union, types.UnionType)


def is_enum_literal(annotation: Any) -> bool:
    """Such as `Literal[Kind.CARD]`, which msgspec does not take."""
    return get_origin(annotation) is Literal and any(isinstance(each, Enum) for each in get_args(annotation))


def choices_of(literal: Any) -> dict[Any, Any]:
    """The choices of a `Literal`, by their JSON."""
    return {each.value if isinstance(each, Enum) else each: each for each in get_args(literal)}


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate_json")


def is_pydantic_dataclass(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) and "__pydantic_validator__" in vars(kind)


def is_pydantic_type(kind: Any) -> bool:
    """A model, or a class such as `SecretStr` or `HttpUrl`."""
    return is_model(kind) or (hasattr(kind, "__get_pydantic_core_schema__") and fields_of(kind) is None)


def has_pydantic_rules(metadata: tuple[Any, ...]) -> bool:
    return any(
        hasattr(item, "__get_pydantic_core_schema__") or type(item).__module__.startswith(("pydantic", "annotated_t"))
        for item in metadata
    )


def is_array(kind: Any) -> bool:
    """Whether a record's JSON lists its fields by position."""
    return issubclass(kind, tuple) or (issubclass(kind, msgspec.Struct) and kind.__struct_config__.array_like)


def tag_of(kind: Any) -> dict[str, Any]:
    """The field that names a tagged struct in its JSON."""
    config = getattr(kind, "__struct_config__", None)
    return {config.tag_field: config.tag} if config and config.tag_field else {}


def extra_fields(kind: Any) -> str:
    """What a record does with fields that it does not know: "ignore", "allow" or "forbid"."""
    if issubclass(kind, msgspec.Struct):
        return "forbid" if kind.__struct_config__.forbid_unknown_fields else "ignore"
    return _pydantic_config(kind).get("extra") or "ignore"


@by_annotation
def fields_of(kind: Any) -> tuple[Field, ...] | None:
    """The fields of a record class, or None for any other class."""
    if not isinstance(kind, type) or get_origin(kind):
        return None
    record: Any = kind
    if is_model(kind) or is_pydantic_dataclass(kind):
        return tuple(_pydantic_field(kind, name, info) for name, info in _pydantic_fields(kind).items())
    if issubclass(kind, msgspec.Struct):
        names, keys, defaults = kind.__struct_fields__, kind.__struct_encode_fields__, kind.__struct_defaults__
        defaults = (NODEFAULT,) * (len(names) - len(defaults)) + defaults
        return tuple(map(_field, names, keys, defaults))
    if dataclasses.is_dataclass(kind):
        return tuple(map(_dataclass_field, dataclasses.fields(kind)))
    if hasattr(kind, "__attrs_attrs__"):
        optional = {each.name: type(each.default).__name__ != "_Nothing" for each in record.__attrs_attrs__}
        return tuple(Field(name, name, ((name,),), not optional[name]) for name in optional)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple(_field(name, name, record._field_defaults.get(name, NODEFAULT)) for name in record._fields)
    if typing_extensions.is_typeddict(kind):
        hints = _hints(kind, True)
        return tuple(Field(name, name, ((name,),), _is_required(kind, name, hints[name])) for name in hints)
    return None


def field_types(annotation: Any, search: bool = True) -> dict[str, Any]:
    """The annotation of each field of a record. With `search`, names that are for type checkers are looked for."""
    kind = class_of(annotation)
    if is_model(kind) or is_pydantic_dataclass(kind):
        hints = {name: annotated(info.annotation, info.metadata) for name, info in _pydantic_fields(kind).items()}
    else:
        hints = _hints(kind, search)
    given = _type_arguments(annotation)
    return {field.name: _substitute(hints.get(field.name, Any), given) for field in fields_of(kind) or ()}


def parts_of(annotation: Any, into_models: bool = True) -> list[tuple[Any, tuple[Any, ...]]]:
    """Every type that an annotation holds at any depth, itself included, as `unwrap` gives it."""
    parts: list[tuple[Any, tuple[Any, ...]]] = []
    pending = [annotation]
    while pending:
        bare, _ = part = unwrap(pending.pop())
        if part in parts:
            continue
        parts.append(part)
        if fields_of(class_of(bare)) is None:
            pending += arguments_of(bare)
        elif into_models or not is_model(bare):
            pending += field_types(bare).values()
    return parts


def arguments_of(annotation: Any) -> list[Any]:
    """The types in a union or a container."""
    return [] if get_origin(annotation) is Literal else [each for each in get_args(annotation) if each is not ...]


def computed_fields(kind: Any) -> dict[str, str]:
    """The key in JSON of each property that pydantic writes and does not read."""
    computed = kind.__pydantic_decorators__.computed_fields if hasattr(kind, "__pydantic_decorators__") else {}
    return {name: decorator.info.alias or name for name, decorator in computed.items()}


def _field(name: str, key: str, default: Any) -> Field:
    return Field(name, key, ((key,),), default is NODEFAULT, default)


def _dataclass_field(field: dataclasses.Field[Any]) -> Field:
    default = NODEFAULT if field.default is dataclasses.MISSING else field.default
    required = default is NODEFAULT and field.default_factory is dataclasses.MISSING
    return Field(field.name, field.name, ((field.name,),), required, default)


def _is_required(kind: Any, name: str, hint: Any) -> bool:
    # `__required_keys__` misses a qualifier that is written as a string.
    origin = get_origin(hint)
    return origin is typing.Required or (origin is not typing.NotRequired and name in kind.__required_keys__)


def _pydantic_config(kind: Any) -> dict[str, Any]:
    return getattr(kind, "model_config" if is_model(kind) else "__pydantic_config__", {})


def _pydantic_fields(kind: Any) -> dict[str, Any]:
    if not kind.__pydantic_complete__:  # It names a class that was defined after it.
        from pydantic.dataclasses import rebuild_dataclass

        rebuild = kind.model_rebuild if is_model(kind) else lambda **options: rebuild_dataclass(kind, **options)
        with_missing_names(lambda found: rebuild(_types_namespace=found), kind.__module__, {})
    return dict(kind.__pydantic_fields__)


def _pydantic_field(kind: Any, name: str, info: Any) -> Field:
    config = _pydantic_config(kind)
    alias = info.validation_alias if config.get("validate_by_alias", True) else None
    choices = getattr(alias, "choices", [alias or name])
    if config.get("populate_by_name") or config.get("validate_by_name"):
        choices = [*choices, name]
    paths = tuple(tuple(getattr(choice, "path", [choice])) for choice in choices)
    default = NODEFAULT if info.is_required() or info.default_factory else info.default
    if is_model(kind):
        return Field(name, info.serialization_alias or name, paths, info.is_required(), default)
    # msgspec writes a dataclass, by its fields' names. One that was inside a model has its aliases.
    return Field(name, name, (*paths, (info.serialization_alias or name,)), info.is_required(), default)


def _hints(kind: type, search: bool) -> dict[str, Any]:
    try:
        return typing.get_type_hints(kind, include_extras=True)
    except NameError:
        if not search:
            raise
    hints = {}
    for base in reversed(kind.__mro__):
        written = typing_extensions.get_annotations(base, format=typing_extensions.Format.FORWARDREF)
        for name, annotation in written.items():
            hints[name] = evaluate(annotation, vars(sys.modules[base.__module__]), {base.__name__: base})
    return hints


def _type_arguments(annotation: Any) -> dict[Any, Any]:
    """What each type variable of a generic record, and of its bases, stands for."""
    kind = class_of(annotation)
    given = dict(zip(getattr(kind, "__parameters__", ()), get_args(annotation), strict=False))
    for base in getattr(kind, "__orig_bases__", ()):
        given = {name: _substitute(each, given) for name, each in _type_arguments(base).items()} | given
    return given


def _substitute(annotation: Any, given: dict[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return given.get(annotation, annotation)
    variables = getattr(annotation, "__parameters__", ()) if given and get_origin(annotation) else ()
    return annotation[tuple(given.get(each, each) for each in variables)] if variables else annotation


def annotated(annotation: Any, metadata: Sequence[Any]) -> Any:
    return Annotated[annotation, *metadata] if metadata else annotation
