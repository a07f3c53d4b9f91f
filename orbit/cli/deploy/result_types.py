"""What the declared result types of an app's handlers say about values that do not exist yet."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import msgspec
from msgspec import inspect as types

from orbit.domain.tasks.labels import workflow_of
from orbit_sdk.code.workflow import CodeWorkflow
from orbit_sdk.flow import shapes
from orbit_sdk.flow.shapes import ANY, Shape
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.forecasts import Array, FirstOf, Known, ListOf, Object, OneOf, Part, Result, Unknown

Function = Handler[Any, Any] | CodeWorkflow[Any, Any]

TEXT_TYPES = (
    types.StrType,
    types.BytesType,
    types.DateTimeType,
    types.DateType,
    types.TimeType,
    types.UUIDType,
)
JSON_TYPES: dict[str, tuple[type[Shape], ...]] = {
    "string": TEXT_TYPES,
    "integer": (types.IntType,),
    "number": (types.FloatType,),
    "boolean": (types.BoolType,),
    "null": (types.NoneType,),
}
SHAPES: dict[str, Shape] = {name: kinds[0]() for name, kinds in JSON_TYPES.items()} | {
    "object": types.DictType(ANY, ANY)
}


class Placeholder:
    """An unknown value that has one of these shapes. `source` names the handler that will give it."""

    def __init__(self, shapes: tuple[Shape, ...] = (ANY,), source: str | None = None) -> None:
        self.shapes, self.source = shapes, source


class ResultTypes:
    def __init__(self, find: Callable[[str, int, str], Function | None]) -> None:
        """`find` gives the handler or code workflow that will serve a name, version and queue, if it is the app's."""
        self._find = find
        self._placeholders: dict[Result | Unknown, Placeholder] = {}

    def lacks(self, result: Result) -> bool:
        return not self._placeholder(result).shapes

    def possible_values(self, part: Part) -> list[Any]:
        """Values, with a `Placeholder` for each unknown part, in which every option appears at least once."""
        match part:
            case Known():
                return [msgspec.json.decode(part.value)]
            case Object():
                return [dict(zip(part.members, row, strict=True)) for row in self._combine(part.members.values())]
            case Array():
                return self._combine(part.items)
            case ListOf():
                return [list(self.possible_values(part.item))]
            case OneOf():
                return list(chain.from_iterable(map(self.possible_values, part.options)))
            case FirstOf():
                present = (each for each in part.options if not (isinstance(each, Result) and self.lacks(each)))
                return self.possible_values(next(present, Unknown()))
        placeholder = self._placeholder(part)
        return [placeholder if placeholder.shapes else self._placeholder(Unknown())]

    def _combine(self, parts: Iterable[Part]) -> list[Any]:
        """Rows with a value for each part. Each value appears in some row, but not every combination does."""
        columns = list(map(self.possible_values, parts))
        return [[each[min(row, len(each) - 1)] for each in columns] for row in range(max(map(len, columns), default=1))]

    def _placeholder(self, part: Result | Unknown) -> Placeholder:
        if part not in self._placeholders:
            self._placeholders[part] = self._new_placeholder(part)
        return self._placeholders[part]

    def _new_placeholder(self, part: Result | Unknown) -> Placeholder:
        if isinstance(part, Unknown):
            return Placeholder(tuple(SHAPES[name] for name in part.types) or (ANY,))
        handler = self._find(part.handler, part.handler_version, part.queue_id)
        if handler is None:
            return Placeholder()
        found = shapes.variants(shapes.shape_of(handler.result_type))
        for key in part.path:
            found = [variant for shape in found if (inner := _at(shape, key)) for variant in shapes.variants(inner)]
        return Placeholder(tuple(found), workflow_of(part.handler) or part.handler)


def members_of(shape: Shape) -> dict[str | int, Shape] | None:
    """All that a record has in JSON, by name or position, or None if the type is no record or may have more."""
    fields = shapes.fields_of(shape)
    if fields is None or getattr(getattr(shape, "cls", None), "model_config", {}).get("extra") == "allow":
        return None
    members = {field.key: field.shape for field in fields.values()}
    if isinstance(shape, types.StructType) and shape.tag_field and shape.tag is not None:
        members[0 if shape.array_like else shape.tag_field] = types.LiteralType((shape.tag,))
    return members


def json_type(shape: Shape) -> str | None:
    """Only of a type that holds no other values."""
    return next((name for name, kinds in JSON_TYPES.items() if isinstance(shape, kinds)), None)


def _at(shape: Shape, key: str | int | None) -> Shape | None:
    """The shape at `key`, or None if the type is sure to have nothing there."""
    if (members := members_of(shape)) is not None:
        is_array = all(isinstance(name, int) for name in members)
        return ANY if is_array and not isinstance(key, str) and key not in members else members.get(key or 0)
    if isinstance(shape, types.DictType):
        return shape.value_type if isinstance(key, str) else None
    if isinstance(shape, types.CollectionType | types.TupleType):
        return None if isinstance(key, str) else shapes.element_of(shape)
    return None if json_type(shape) else ANY
