"""The JSON Schema of a type. The libraries' own say too little: msgspec's lets any text pass for a datetime."""

from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from enum import Flag
from functools import cache, reduce
from operator import or_
from typing import Any, Literal, get_args
from urllib.parse import quote

import msgspec
from msgspec import inspect as types

from orbit_sdk.codec import models
from orbit_sdk.codec.annotations import (
    Field,
    annotated,
    arguments_of,
    choices_of,
    class_of,
    computed_fields,
    extra_fields,
    field_types,
    fields_of,
    has_pydantic_rules,
    is_alias,
    is_array,
    is_model,
    is_pydantic_dataclass,
    is_union,
    parts_of,
    tag_of,
    unwrap,
)
from orbit_sdk.codec.errors import EncodeError
from orbit_sdk.codec.reading import DICTS, LISTS, obstacle
from orbit_sdk.codec.writing import with_sets_sorted, write

Schema = dict[str, Any]

_OFFSET = r"([Zz]|[+-]\d\d:?\d\d)$"
_SCALARS: dict[Any, Schema] = {
    datetime: {"format": "date-time"},
    time: {"format": "time"},
    timedelta: {"pattern": r"^[-+]?[Pp]([\d.]+[Dd])?([Tt].*)?$"},  # msgspec reads no years, months or weeks.
    Decimal: {"type": ["string", "number"]},
}
_DECIMAL_RULES = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")


def schema_for(annotation: Any) -> Schema:
    if reason := obstacle(annotation):
        raise TypeError(reason)
    builder = _Builder()
    schema = builder.schema(annotation)
    return schema | {"$defs": builder.definitions} if builder.definitions else schema


class _Builder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._named: list[Any] = []

    def schema(self, annotation: Any, by_pydantic: bool = False) -> Schema:
        """`by_pydantic` is for a field of a pydantic dataclass, which msgspec writes and pydantic validates."""
        bare, metadata = unwrap(annotation)
        kind = class_of(bare)
        if models.owns(annotation):
            return self._pydantic(annotation)
        if (by_pydantic or has_pydantic_rules(metadata)) and not _is_written_otherwise(bare):
            return self._pydantic(annotation)
        if obstacle(bare):
            return {"not": {}}
        if is_alias(annotation) or fields_of(kind) is not None:
            return self._reference(annotation if is_alias(annotation) else bare)
        if is_union(bare):
            return {"anyOf": [self.schema(each) for each in get_args(bare) if each is not msgspec.UnsetType]}
        metadata = tuple(item for item in metadata if isinstance(item, msgspec.Meta))
        arguments = arguments_of(bare) or [Any, Any]
        if kind in DICTS:
            key, item = map(self.schema, arguments)
            members = {"propertyNames": _as_key(key), "additionalProperties": item}
            return msgspec.json.schema(annotated(dict, metadata)) | {name: it for name, it in members.items() if it}
        if kind is tuple and get_args(bare) and ... not in get_args(bare):
            size = len(arguments)
            return {"type": "array", "prefixItems": list(map(self.schema, arguments)), "minItems": size, "items": False}
        if kind in LISTS:
            items = self.schema(arguments[0])
            return msgspec.json.schema(annotated(list, metadata)) | ({"items": items} if items else {})
        return _scalar(bare, metadata)

    def _reference(self, annotation: Any) -> Schema:
        is_new = annotation not in self._named
        if is_new:
            self._named.append(annotation)
        title = class_of(annotation).__name__
        name = f"{quote(title).replace('%', '_')}.{self._named.index(annotation)}"  # It becomes part of a URI.
        if is_new:
            schema = self.schema(annotated(*unwrap(annotation))) if is_alias(annotation) else self._record(annotation)
            self.definitions[name] = {"title": title} | schema
        return {"$ref": f"#/$defs/{name}"}

    def _record(self, annotation: Any) -> Schema:
        kind, hints = class_of(annotation), field_types(annotation)
        fields, tag = fields_of(kind) or (), tag_of(kind)
        properties = {key: _scalar_choices([value]) for key, value in tag.items()}
        for field in fields:
            properties[field.key] = self.schema(hints[field.name], is_pydantic_dataclass(kind)) | _default(field)
        required = [*tag, *(field.key for field in fields if field.required)]
        is_closed = extra_fields(kind) == "forbid"
        if is_array(kind):
            schema = {"type": "array", "prefixItems": list(properties.values()), "minItems": len(required)}
            return schema | {"items": False} if is_closed or issubclass(kind, tuple) else schema
        schema = {"type": "object", "properties": properties, "required": required}
        return _with_every_key(kind, schema | {"additionalProperties": False} if is_closed else schema)

    def _pydantic(self, annotation: Any) -> Schema:
        self._named.append(None)
        suffix = f".{len(self._named) - 1}"  # Two classes may share a name.
        schema: Schema = models.adapter_for(annotation).json_schema(
            ref_template="#/$defs/{model}" + suffix, schema_generator=_pydantic_generator()
        )
        self.definitions |= {name + suffix: each for name, each in schema.pop("$defs", {}).items()}
        return schema


def _is_written_otherwise(annotation: Any) -> bool:
    """Whether msgspec writes this type differently from pydantic."""
    kinds = [class_of(bare) for bare, _ in parts_of(annotation, into_models=False)]
    return any(kind is bytes or (fields_of(kind) is not None and not is_model(kind)) for kind in kinds)


def _scalar(bare: Any, metadata: tuple[Any, ...]) -> Schema:
    if class_of(bare) is Literal:
        return _scalar_choices(list(choices_of(bare)))
    info = types.type_info(annotated(bare, metadata))
    info = info.type if isinstance(info, types.Metadata) else info
    if isinstance(info, types.EnumType) and issubclass(bare, Flag):
        return {"type": "integer", "minimum": 0, "maximum": reduce(or_, bare).value}
    if isinstance(info, types.EnumType):
        return _scalar_choices([member.value for member in bare])
    zone = getattr(info, "tz", None)
    return msgspec.json.schema(annotated(bare, metadata)) | _SCALARS.get(bare, {}) | _zone_rule(zone)


def _scalar_choices(choices: list[Any]) -> Schema:
    # Without the type, 1.0 would pass for 1.
    return {"enum": choices} | ({"type": "integer"} if all(type(each) is int for each in choices) else {})


def _zone_rule(needs_zone: bool | None) -> Schema:
    return {} if needs_zone is None else {"pattern": _OFFSET} if needs_zone else {"not": {"pattern": _OFFSET}}


def _as_key(schema: Schema) -> Schema:
    """A key is always text, also where its type is a number."""
    if "enum" in schema:
        return {"enum": list(map(str, schema["enum"]))}
    if schema == {"type": "string"}:
        return {}
    if schema.get("type") == "integer":
        return {"pattern": r"^-?(0|[1-9]\d*)$"}
    return {"format": "decimal"} if schema.get("type") == "number" else schema


def _default(field: Field) -> Schema:
    with suppress(EncodeError):  # It has none, or one that is made anew each time.
        return {"default": msgspec.json.decode(with_sets_sorted(field.default, write(field.default)))}
    return {}


def _with_every_key(kind: Any, schema: Schema) -> Schema:
    """Adds the keys that `models.reader_for` takes beside pydantic's own: other aliases, and computed fields."""
    properties, required = schema.get("properties", {}), schema.get("required", [])
    listed = set(properties)
    for field in fields_of(kind) or ():
        known = next((key for key in (*field.keys[1:], field.key, field.name) if key in listed), None)
        others = [key for key in field.keys if key not in listed]
        if known is not None and others:
            properties |= dict.fromkeys(others, properties[known])
            if known in required:
                required.remove(known)
                schema.setdefault("allOf", []).append({"anyOf": [{"required": [key]} for key in field.keys]})
    if schema.get("additionalProperties") is False:
        properties |= {key: {} for key in computed_fields(kind).values() if key not in listed}
    return schema


@cache
def _pydantic_generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> Schema:
            return _with_every_key(schema["cls"], super().model_schema(schema))

        def dataclass_schema(self, schema: Any) -> Schema:
            return _with_every_key(schema["cls"], super().dataclass_schema(schema))

        def decimal_schema(self, schema: Any) -> Schema:
            # JSON Schema's bounds pass over text, which is how a Decimal is written.
            rules = {rule: str(schema[rule]) for rule in _DECIMAL_RULES if schema.get(rule) is not None}
            return {"type": ["string", "number"], "format": "decimal"} | ({"x-decimal": rules} if rules else {})

        def datetime_schema(self, schema: Any) -> Schema:
            zone = schema.get("tz_constraint")
            return super().datetime_schema(schema) | _zone_rule(None if zone is None else zone != "naive")

        def dict_schema(self, schema: Any) -> Schema:
            key = self.resolve_ref_schema(self.generate_inner(schema.get("keys_schema", {"type": "any"})))
            keys = {"propertyNames": _as_key(key)} if key.get("type") in ("integer", "number") else {}
            return super().dict_schema(schema) | keys

        def json_schema(self, schema: Any) -> Schema:
            text = super().json_schema(schema)
            return {"anyOf": [text["contentSchema"], {"type": "string", "format": "json-string"}]}

    return Generator
