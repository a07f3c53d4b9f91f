"""What users' Python types look like as JSON: their shapes, with fields, keys, defaults and schemas."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import inspect as types

from orbit_sdk.codec import annotations, codec_for
from orbit_sdk.flow import pydantic_formats
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import MISSING

Shape = types.Type
ANY = types.AnyType()
BOOLEAN = types.BoolType()
TEXT = types.StrType()
INTEGER = types.IntType()
MILLISECONDS = types.IntType()  # Told from other integers by identity.


@dataclasses.dataclass(frozen=True)
class Field:
    """`key` is its name or position in JSON. `default` is MISSING unless there is one that never varies.

    `other_keys` are names that its type also reads it by, and that JSON which was written by hand may use.
    `nested_keys` are such places inside other objects. `write` gives a value's JSON, if that is not the usual JSON.
    """

    key: str | int
    shape: Shape
    required: bool = False
    default: Any = MISSING
    other_keys: tuple[str, ...] = ()
    nested_keys: tuple[annotations.Path, ...] = ()
    factory: Callable[[], Any] | None = None
    write: Callable[[Any], Any] | None = None

    @property
    def paths(self) -> list[annotations.Path]:
        """Where to look for it, in the order that a handler's input is read in."""
        return [*((key,) for key in (*self.other_keys, self.key)), *self.nested_keys]


class DictType(types.DictType):
    """A dict that is written out in a workflow function, so that each member's type is known."""

    members: dict[str, Shape] = {}  # noqa: RUF012 - msgspec copies it


def shape_of(annotation: Any) -> Shape:
    try:
        return types.type_info(annotation)
    except (TypeError, NameError, RecursionError):
        # msgspec cannot describe some types, such as a union of dataclasses. The server still checks each field read.
        return ANY


def variants(shape: Shape) -> list[Shape]:
    """The members of a union, or else the shape itself."""
    if isinstance(shape, types.Metadata):
        return variants(shape.type)
    if isinstance(shape, types.UnionType):
        return [variant for member in shape.types for variant in variants(member)]
    if isinstance(shape, types.RawType) or (isinstance(shape, types.CustomType) and shape.cls is object):
        return [ANY]
    if isinstance(shape, types.CustomType) and getattr(shape.cls, "__pydantic_root_model__", False):
        return variants(_model_fields(shape.cls)["root"].shape)
    return [shape]


def union(shapes: list[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else types.UnionType(tuple(shapes))


def without_none(shape: Shape) -> Shape:
    others = [variant for variant in variants(shape) if not isinstance(variant, types.NoneType)]
    return union(others) if others else shape


def can_be(shape: Shape, *kinds: type[Shape]) -> bool:
    return any(isinstance(variant, kinds) for variant in variants(shape))


def must_be(shape: Shape, *kinds: type[Shape]) -> bool:
    """An unknown type counts as any of the kinds."""
    return all(isinstance(variant, (types.AnyType, *kinds)) for variant in variants(shape))


def describe(shape: Shape) -> str:
    names = [
        getattr(getattr(variant, "cls", None), "__name__", None) or type(variant).__name__.removesuffix("Type").lower()
        for variant in variants(shape)
    ]
    return " | ".join(dict.fromkeys(names))


def element_of(shape: Shape) -> Shape | None:
    """The type of a list's items, or None if this is no list."""
    elements: list[Shape] = []
    for variant in variants(shape):
        if isinstance(variant, types.CollectionType):
            elements.append(variant.item_type)
        elif isinstance(variant, types.TupleType):
            elements.extend(variant.item_types)
        elif isinstance(variant, types.AnyType):
            elements.append(ANY)
        else:
            return None
    return union(elements or [ANY])


def fields_of(shape: Shape) -> dict[str, Field] | None:
    """The fields by their Python names, or None if the type has no named fields."""
    if isinstance(shape, types.CustomType):
        return _model_fields(shape.cls) if hasattr(shape.cls, "model_fields") else None
    if not isinstance(shape, types.StructType | types.DataclassType | types.TypedDictType | types.NamedTupleType):
        return None
    if annotations.is_pydantic_dataclass(annotations.class_of(shape.cls)):
        fields = _model_fields(shape.cls)
        return {each.name: dataclasses.replace(fields[each.name], shape=each.type) for each in shape.fields}
    is_array = isinstance(shape, types.NamedTupleType) or getattr(shape, "array_like", False)
    start = int(getattr(shape, "tag", None) is not None)
    return {
        field.name: Field(
            position if is_array else field.encode_name,
            field.type,
            field.required,
            _constant_default(field.default, factory),
            factory=factory,
        )
        for position, field in enumerate(shape.fields, start)
        for factory in [None if field.default_factory is msgspec.NODEFAULT else field.default_factory]
    }


@lru_cache(maxsize=1024)
def _model_fields(model: Any) -> dict[str, Field]:
    fields = {}
    kind = annotations.class_of(model)
    is_model = annotations.is_model(kind)  # msgspec writes a pydantic dataclass, with each field and nothing else.
    for each in annotations.fields_of(kind) or ():
        field = kind.__pydantic_fields__[each.name]
        if not (field.exclude and is_model):
            factory = None if field.default_factory_takes_validated_data else field.default_factory
            default = _constant_default(each.default, factory)
            nested = tuple(path for path in each.paths if len(path) > 1)
            shape, write = shape_of(field.annotation), None
            if is_model:
                shape, write = pydantic_formats.of_field(kind, each.name, shape)
            fields[each.name] = Field(each.key, shape, each.required, default, each.keys[1:], nested, factory, write)
    for name, field in model.model_computed_fields.items() if is_model else ():
        fields[name] = Field(field.alias or name, pydantic_formats.Marker(kind).mark(shape_of(field.return_type)))
    return fields


def _constant_default(default: Any, factory: Callable[[], Any] | None) -> Any:
    if factory is None:
        return MISSING if default is msgspec.NODEFAULT or default is msgspec.UNSET else default
    # A fresh id or the time of day must not be frozen into a definition.
    made = factory()
    is_record = dataclasses.is_dataclass(type(made)) or hasattr(type(made), "model_fields")
    has_members = is_record or isinstance(made, list | dict | set | frozenset | tuple | msgspec.Struct)
    return made if has_members and made == factory() else MISSING


def leaves_out_defaults(shape: Shape) -> bool:
    return any(
        isinstance(variant, types.StructType)
        and getattr(variant.cls, "__origin__", variant.cls).__struct_config__.omit_defaults
        for variant in variants(shape)
    )


def schema_of(annotation: Any) -> dict[str, Any]:
    """The JSON Schema that a payload of this type must fit."""
    try:
        return codec_for(annotation).schema()
    except (TypeError, NameError, RuntimeError) as error:  # Pydantic's errors are of these kinds.
        raise BuildError(
            f"{annotation!r} has no JSON Schema ({error}): use a struct, dataclass, pydantic model or plain JSON type"
        ) from None
