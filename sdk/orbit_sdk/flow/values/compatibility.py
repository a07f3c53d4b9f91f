"""Refuses a value that one type writes as JSON and another would read as something else."""

from msgspec import inspect as types

from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.pydantic_formats import format_of
from orbit_sdk.flow.shapes import Shape


def check(written: Shape, read: Shape, label: str, reader: str) -> None:
    fix = "Pass the whole object to a task that takes the same type, and convert it there"
    if problem := _problem(written, read, label, set()):
        raise BuildError(f"{reader} would misread {problem}. {fix}")


def _problem(written: Shape, read: Shape, label: str, seen: set[tuple[int, int]]) -> str | None:
    for source in shapes.variants(written):
        targets = [each for each in shapes.variants(read) if _kind(each) == _kind(source)]
        problems = [_problem_of_variant(source, target, label, seen) for target in targets]
        if problems and all(problems):
            return problems[0]
    return None


def _kind(shape: Shape) -> str:
    if isinstance(shape, types.DictType) or shapes.fields_of(shape) is not None:
        return "object"
    return "list" if isinstance(shape, types.CollectionType | types.TupleType) else type(shape).__name__


def _problem_of_variant(source: Shape, target: Shape, label: str, seen: set[tuple[int, int]]) -> str | None:
    if _kind(source) not in ("object", "list"):
        # A model's field also reads the usual JSON of its type, unless that is bytes.
        if format_of(source) != format_of(target) and (format_of(source) or isinstance(source, types.BytesType)):
            return f"{label}, since the two sides write {shapes.describe(source)} differently in JSON"
        return None
    if (id(source), id(target)) in seen:
        return None
    seen.add((id(source), id(target)))
    if isinstance(source, types.TupleType) and isinstance(target, types.TupleType):
        pairs = [("[...]", *pair) for pair in zip(source.item_types, target.item_types, strict=False)]
    elif _kind(source) == "list":
        pairs = [("[...]", shapes.element_of(source) or shapes.ANY, shapes.element_of(target) or shapes.ANY)]
    else:
        fields = shapes.fields_of(source) or {}
        members = {field.key: field.shape for field in fields.values()} | getattr(source, "members", {})
        others = getattr(source, "value_type", shapes.ANY)
        pairs = [("[...]", each, getattr(target, "value_type", shapes.ANY)) for each in (*members.values(), others)]
        for name, field in (shapes.fields_of(target) or {}).items():
            keys = [path[0] for path in field.paths if path[0] in members]
            if name in fields and not keys and not any(key in field.other_keys for key in fields[name].other_keys):
                return f"{label}.{name}, which is written as {fields[name].key!r} and read as {field.key!r}"
            pairs.append((f".{name}", members[keys[0]] if keys else others, field.shape))
    return next(filter(None, (_problem(a, b, label + step, seen) for step, a, b in pairs)), None)
