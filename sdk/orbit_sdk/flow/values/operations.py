"""A `Value` is an expression with its type. These functions compare values, read their fields and pick one."""

import difflib
from dataclasses import dataclass, replace
from typing import Any

from msgspec import inspect as types

from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import MISSING, Operator, Tree, alternatives, encode, first_present, is_constant, select
from orbit_sdk.flow.graph import AddedStep, Need
from orbit_sdk.flow.pydantic_formats import format_of
from orbit_sdk.flow.shapes import Field, Shape

# These travel as text whose order and spelling say nothing reliable about the value.
_INCOMPARABLE = (types.DecimalType, types.DateTimeType, types.TimeType, types.TimeDeltaType)
_SETS = (types.SetType, types.FrozenSetType)
_PLAIN = (types.StrType, types.IntType, types.FloatType)
_ORDERED = (types.IntType, types.FloatType, types.StrType, types.DateType, types.EnumType, types.LiteralType)


@dataclass(frozen=True, eq=False)
class Value:
    """`label` names it in errors. `step` is set on a step's whole result.

    With `omits_defaults`, the JSON may leave out fields that have defaults. If it is `overlapping`, several of its
    alternatives may be present at once. `holds` has the objects that it was made from, each with its JSON at the
    time. A record `skips_code` if it was made without running its validators.
    """

    tree: Tree
    shape: Shape
    label: str
    needs: frozenset[Need] = frozenset()
    omits_defaults: bool = False
    overlapping: bool = False
    step: AddedStep | None = None
    holds: tuple[tuple[object, bytes], ...] = ()
    skips_code: bool = False

    @property
    def typed_label(self) -> str:
        return f"{self.label} is {shapes.describe(self.shape)}"


def derive(tree: Tree, shape: Shape, label: str, parts: list[Value]) -> Value:
    needs = frozenset[Need]().union(*(part.needs for part in parts))
    omits_defaults = any(part.omits_defaults for part in parts)
    # A comparison or a text is complete at once, and shares nothing with its operands.
    shares = shape is not shapes.BOOLEAN and shape is not shapes.TEXT
    holds = tuple({id(held): held for part in parts for held in part.holds}.values()) if shares else ()
    return Value(tree, shape, label, needs, omits_defaults, any(part.overlapping for part in parts), holds=holds)


def apply(operator: str, shape: Shape, label: str, operands: list[Value]) -> Value:
    return derive(Operator(operator, [operand.tree for operand in operands]), shape, label, operands)


def compare(operator: str, left: Value, right: Value) -> Value:
    check_comparable(left, right, ordered=operator not in ("$eq", "$ne"))
    return apply(operator, shapes.BOOLEAN, f"a comparison of {left.label}", [left, right])


def check_comparable(left: Value, right: Value, *, ordered: bool = False) -> None:
    """The server compares JSON, which must give the answer that Python would."""
    for side, other in ((left, right), (right, left)):
        mine, theirs = (shapes.variants(shapes.without_none(each.shape)) for each in (side, other))
        unordered = ordered and not shapes.must_be(shapes.union(mine), *_ORDERED)
        unreliable = shapes.can_be(side.shape, *_INCOMPARABLE, *_SETS) or (
            not set(map(format_of, mine)) <= {None, *map(format_of, theirs)}
        )
        if unordered or (unreliable and other.tree not in (None, [])):
            raise BuildError(
                f"{side.typed_label}, which the server cannot compare: "
                "compare numbers or text, or let a task return the answer"
            )
        if all(map(_differs_from_its_json, mine)) and all(isinstance(each, _PLAIN) for each in theirs):
            raise BuildError(
                f"{side.typed_label} and {other.typed_label}, "
                "which the server would not compare as Python does: compare values of one type"
            )


def _differs_from_its_json(shape: Shape) -> bool:
    if isinstance(shape, types.EnumType):
        return not issubclass(shape.cls, str | int)
    return isinstance(shape, types.BoolType | types.UUIDType | types.DateType | types.BytesType)


def find_attribute(value: Value, name: str) -> Field:
    found = []
    for variant in shapes.variants(shapes.without_none(value.shape)):
        if isinstance(variant, types.AnyType):
            found.append(Field(name, shapes.ANY))
        elif isinstance(variant, types.DictType | types.TypedDictType):
            raise BuildError(
                f"{value.label} is a dict, and has no .{name} here: write {value.label}[key], "
                f"or w.first({value.label}[key], fallback) for a key that may be missing"
            )
        else:
            found.append(_named_field(value, variant, name))
    return _merge(value, found)


def find_item(value: Value, key: object) -> Field:
    if isinstance(key, bool) or not isinstance(key, str | int):
        raise BuildError(f"{value.label}[...] takes a fixed key or position, not {key!r}: do the look-up in a task")
    variants = shapes.variants(shapes.without_none(value.shape))
    return _merge(value, [_indexed_field(value, variant, key) for variant in variants])


def _indexed_field(value: Value, shape: Shape, key: str | int) -> Field:
    if isinstance(shape, types.DictType):
        return Field(key if isinstance(key, str) else str(int(key)), shape.value_type)
    if isinstance(key, str):
        if isinstance(shape, types.AnyType):
            return Field(key, shapes.ANY)
        if isinstance(shape, types.TypedDictType):
            return _named_field(value, shape, key)
    elif key < 0:
        raise BuildError(f"{value.label}[{key}]: positions count from 0, so let a task pick from the end")
    elif isinstance(shape, types.NamedTupleType | types.TupleType):
        members = shape.item_types if isinstance(shape, types.TupleType) else [field.type for field in shape.fields]
        if key < len(members):
            return Field(key, members[key])
    elif (element := shapes.element_of(shape)) is not None:
        return Field(key, element)
    fix = f"write {value.label}.{key}" if key in (shapes.fields_of(shape) or {}) else "pass it whole to a task"
    raise BuildError(f"{value.label} is {shapes.describe(shape)}, which has no [{key!r}]: {fix}")


def _named_field(value: Value, shape: Shape, name: str) -> Field:
    fields = shapes.fields_of(shape)
    if fields is None or (name not in fields and hasattr(getattr(shape, "cls", None), name)):
        raise BuildError(
            f"{value.label}.{name} is not a stored field of {shapes.describe(shape)}, and a workflow can read "
            f"nothing else: pass {value.label} to a task"
        )
    if name not in fields:
        raise BuildError(f"{value.label} is {shapes.describe(shape)}, which {no_such_field(name, fields)}")
    return fields[name]


def no_such_field(name: str, fields: dict[str, Any]) -> str:
    close = difflib.get_close_matches(name, fields, n=1)
    return f"has no field {name!r}: " + (f"did you mean {close[0]!r}?" if close else f"it has {', '.join(fields)}")


def _merge(value: Value, fields: list[Field]) -> Field:
    first = fields[0]
    if any((field.paths, field.default) != (first.paths, first.default) for field in fields[1:]):
        raise BuildError(f"The types of {value.label} store that field differently: pass it whole to a task")
    return replace(first, shape=shapes.union([field.shape for field in fields]))


def read(value: Value, field: Field, default: Tree, label: str) -> Value:
    """The field of `value`, or its default if the JSON leaves it out."""
    tree = select(value.tree, field.paths)
    omits_defaults = value.omits_defaults or shapes.leaves_out_defaults(value.shape)
    if default is not MISSING:
        if omits_defaults:
            _refuse_ambiguity(label, default, alternatives(select(value.tree, [[field.key]]))[1:], value.overlapping)
        tree = first_present([tree, default])
    if tree is MISSING:
        raise BuildError(f"{label} is never there: give it a value where {value.label} is made")
    return replace(value, tree=tree, shape=field.shape, label=label, omits_defaults=omits_defaults, step=None)


def first_of(values: list[Value]) -> Value:
    """The first that is present. A field's default must not be used for a step that never ran."""
    options = [alternatives(value.tree) for value in values]
    overlapping = _overlap(values)
    defaults = []
    for position, value in enumerate(values[:-1]):
        if is_constant(value.tree):
            raise BuildError(f"{value.label} is always present, so w.first would stop there: put it last")
        if is_constant(options[position][-1]):
            default = options[position].pop()
            if value.omits_defaults:
                later = [option for rest in options[position + 1 :] for option in rest]
                _refuse_ambiguity(value.label, default, later, overlapping)
                defaults.append(default)
    tree = first_present([*(option for some in options for option in some), *defaults])
    known = [value.shape for value in values if not is_constant(value.tree)]
    merged = derive(tree, shapes.union(known), f"w.first({values[0].label}, ...)", values)
    return replace(merged, needs=frozenset(need for need in merged.needs if not need.step), overlapping=overlapping)


def _overlap(values: list[Value]) -> bool:
    """Whether two of the references can be present together."""
    ruled_out: list[set[bytes]] = []
    for value in values:
        if not is_constant(value.tree):
            guards = [guard for need in value.needs if need.step for guard in need.step.guards]
            if value.overlapping or any(
                conditions.isdisjoint(guard.key for guard in guards) for conditions in ruled_out
            ):
                return True
            ruled_out.append({guard.opposite.key for guard in guards})
    return False


def _refuse_ambiguity(label: str, default: Tree, later: list[Tree], overlapping: bool) -> None:
    if any(encode(option) != encode(default) if is_constant(option) else overlapping for option in later):
        raise BuildError(
            f"{label} may be left out of the JSON to mean its default, {encode(default).decode()}, and the server "
            "could not tell that from falling back to another value: make the field required, fall back to the same "
            "default, or pass the whole object to a task"
        )
