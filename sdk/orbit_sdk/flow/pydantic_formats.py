"""Finds the fields that a pydantic model writes differently from msgspec, by having it write sample values."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
from msgspec import inspect as types

Write = Callable[[Any], Any]

_SAMPLES = {
    types.BytesType: b"sample>>>?",
    types.StrType: "sample",
    types.IntType: 1200,
    types.FloatType: 1.5,
    types.DecimalType: Decimal("1.5"),
    types.DateTimeType: datetime(2030, 1, 2, 3, 4, tzinfo=UTC),
    types.DateType: date(2030, 1, 2),
    types.TimeDeltaType: timedelta(seconds=90),
    types.UUIDType: UUID(int=1),
}


def format_of(shape: types.Type) -> bytes | None:
    """The JSON of this type's sample value, or None if the type is written as msgspec writes it."""
    return getattr(shape, "sample_json", None)


def of_field(model: Any, name: str, shape: types.Type) -> tuple[types.Type, Write | None]:
    """The field's shape with its formats marked, and its writer if it has any."""

    def write(value: object) -> Any:
        instance = object.__new__(model)
        state = {"__dict__": {name: value}, "__pydantic_fields_set__": {name}}
        instance.__setstate__(state | {"__pydantic_extra__": None, "__pydantic_private__": None})
        if model.__pydantic_root_model__:
            return instance.model_dump(mode="json", warnings=False)
        return instance.model_dump(mode="json", include={name}, by_alias=False, warnings=False)[name]

    marker = Marker(model)
    return marker.mark(shape, write), write if marker.found_one else None


class Marker:
    """Gives `sample_json` to each type in a shape that the model writes in a way of its own."""

    def __init__(self, model: Any) -> None:
        from pydantic_core import to_jsonable_python

        modes = {f"{kind}_mode": model.model_config.get(f"ser_json_{kind}") for kind in ("bytes", "timedelta")}
        self.write_by_config: Write = partial(to_jsonable_python, **{key: mode for key, mode in modes.items() if mode})
        self.found_one = False
        self._seen: set[int] = set()

    def mark(self, shape: Any, own_writer: Write | None = None) -> Any:
        """Changes containers in place, since a type may hold itself."""
        write = own_writer or self.write_by_config
        if type(shape) in _SAMPLES:
            return self._mark_scalar(shape, write)
        if id(shape) in self._seen:
            return shape
        self._seen.add(id(shape))
        if isinstance(shape, types.Metadata):
            shape.type = self.mark(shape.type, write)
        elif isinstance(shape, types.UnionType):
            shape.types = tuple(self.mark(each, write) for each in shape.types)
        elif isinstance(shape, types.TupleType):
            shape.item_types = tuple(self.mark(each) for each in shape.item_types)
        elif isinstance(shape, types.CollectionType):
            shape.item_type = self.mark(shape.item_type, lambda item: write([item])[0])
        elif isinstance(shape, types.DictType):
            shape.value_type = self.mark(shape.value_type, lambda item: write({"key": item})["key"])
        for field in getattr(shape, "fields", ()):
            field.type = self.mark(field.type)
        return shape

    def _mark_scalar(self, shape: types.Type, write: Write) -> Any:
        sample = _SAMPLES[type(shape)]
        try:
            json = msgspec.json.encode(write(sample))
        except Exception:  # The user's serializer does not take the sample.
            json = msgspec.json.encode(self.write_by_config(sample))
        with suppress(msgspec.DecodeError):
            if msgspec.json.decode(json, type=type(sample)) == sample:
                return shape
        self.found_one = True
        return type(type(shape).__name__, (type(shape),), {"sample_json": json})()
