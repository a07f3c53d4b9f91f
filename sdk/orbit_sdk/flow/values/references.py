"""The references that a workflow function uses in place of real values, and turning arguments into expressions."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import msgspec
from msgspec import inspect as types

from orbit_sdk import codec
from orbit_sdk.building import current_checker
from orbit_sdk.codec.writing import members_of
from orbit_sdk.flow import shapes
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import MISSING, PartialRecord, Tree, encode
from orbit_sdk.flow.values import compatibility, operations
from orbit_sdk.flow.values.operations import Value

T = TypeVar("T")
_MAY_LACK_FIELDS = (types.AnyType, types.NoneType)
_REFUSALS = {
    "bool": "Python cannot test it. Instead of `if`, write `with w.when(...):` and `with w.otherwise():`. "
    "To pick a value, write w.choose(...). "
    "Instead of `and`, `or`, `not` and `a < b < c`, write w.all(...), w.any(...) and w.not_(...)",
    "iter reversed": "Python cannot loop over it or unpack it. Write w.map(name, handler, {label}), or {label}[0]",
    "str format": 'Python cannot put it in a string. Write w.text("Some words ", {label})',
    "len": "it has no length yet. Let a task return the count, or test {label} == []",
    "contains": "Python cannot search it. Write w.is_in(item, {label})",
    "hash": "it cannot be a dict's key or be in a set. Write w.is_in({label}, [...]), or do the look-up in a task",
    "call": "it cannot be called. Pass the value to a task, and call the method there",
    "and rand or ror xor rxor invert": "`&`, `|` and `~` do not apply. Write w.all(...), w.any(...) or w.not_(...)",
    "add radd mod rmod": "the server does no arithmetic. Compute it in a task, or join text with w.text(...)",
    "sub rsub mul rmul truediv rtruediv floordiv rfloordiv pow rpow divmod rdivmod lshift rlshift rshift rrshift "
    "neg pos abs round trunc": "the server does no arithmetic. Compute it in a task",
    "int float index": "Python cannot use it as a number. Compute it in a task, or write w.milliseconds({label}) "
    "for a duration",
    "setattr delattr setitem delitem": "it cannot be changed. Build a new value with w.make(...)",
}


class Reference:
    """Type checkers take it for the real type. It has no public attributes, which are left to users' fields."""

    __slots__ = ("_value",)
    _value: Value

    def __init__(self, value: Value) -> None:
        object.__setattr__(self, "_value", value)

    def __repr__(self) -> str:
        # It differs in the second build, so that a graph which holds this text, or a hash of it, is refused.
        checker = current_checker.get()
        return f"<{'reference' if checker is None or checker.is_on else 'Reference'} to {self._value.label}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` and `match` ask for this once the real class has not fitted."""
        if checker := current_checker.get():
            checker.check_type_test(self, sys._getframe(1))
        return Reference

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        field, is_open = (
            operations.find_attribute(self._value, name),
            shapes.can_be(self._value.shape, *_MAY_LACK_FIELDS),
        )
        return _read(value_of(self), field, f"{self._value.label}.{name}", may_be_missing=is_open)

    def __getitem__(self, key: object) -> Any:
        key = key.value if isinstance(key, Enum) else key
        field = operations.find_item(self._value, key)
        return _read(value_of(self), field, f"{self._value.label}[{key!r}]", may_be_missing=not field.required)


class NonValue:
    """Something that the builder returns and that is no value. `misuse` says how to get at one."""

    misuse: str

    def __bool__(self) -> NoReturn:
        raise BuildError(self.misuse)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(name) if name.startswith("_") else BuildError(self.misuse)


def _read(value: Value, field: shapes.Field, label: str, *, may_be_missing: bool) -> Any:
    if value.skips_code:
        raise BuildError(
            f"w.make does not run the validators or __post_init__ of {value.label}, which may change {label}: "
            "use the value that you gave to w.make, or read the field in a task"
        )
    default = MISSING if field.default is MISSING else _field_value(field, field.default).tree
    return reference_to(operations.read(value, field, default, label), may_be_missing=may_be_missing)


def _comparison(operator: str) -> Callable[[Reference, object], Reference]:
    return lambda self, other: reference_to(operations.compare(operator, value_of(self), value_of(other)))


def _refusal(advice: str) -> Callable[..., NoReturn]:
    def refuse(self: Reference, /, *_: object, **__: object) -> NoReturn:
        label = self._value.label
        message = f"The value of {label} is known only when the workflow runs, so {advice.format(label=label)}"
        if checker := current_checker.get():
            checker.refuse_use(message)
        raise BuildError(message)

    return refuse


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Reference, f"__{_name}__", _comparison(f"${_name}"))
for _names, _advice in _REFUSALS.items():
    for _name in _names.split():
        setattr(Reference, f"__{_name}__", _refusal(_advice))


def reference_to(value: Value, *, may_be_missing: bool = False) -> T:  # type: ignore[type-var]
    """A reference, which type checkers take for whichever type the caller needs."""
    reference = Reference(value)
    if checker := current_checker.get():
        checker.record_read(reference, may_be_missing=may_be_missing)
    return cast(T, reference)


def value_of(thing: object) -> Value:
    """What an argument stands for: a reference, a constant, or a container or record holding both."""
    if isinstance(thing, Reference):
        for held, json in thing._value.holds:
            if encode(value_of(held).tree) != json:
                raise BuildError(
                    f"A {type(held).__name__} was changed after it went into {thing._value.label}, which keeps it as "
                    "it was then: finish it first, or give a copy"
                )
        return thing._value
    if isinstance(thing, NonValue):
        raise BuildError(thing.misuse)
    if isinstance(thing, Mapping):
        items = {_json_key(key): value_of(item) for key, item in thing.items()}
        tree = {key: item.tree for key, item in items.items()}
        members = {key: item.shape for key, item in items.items()}
        shape_of_dict = shapes.DictType(shapes.TEXT, shapes.ANY, members=members)
        return operations.derive(tree, shape_of_dict, "a dict", list(items.values()))
    if isinstance(thing, list | tuple | range | set | frozenset):
        parts = [value_of(item) for item in thing]
        if isinstance(thing, set | frozenset):
            # A set's order differs from one process to the next, and would change the definition's version.
            parts.sort(key=lambda part: encode(part.tree))
        alike = len({shapes.describe(part.shape) for part in parts}) == 1
        kinds = list({_format_key(part.shape): part.shape for part in parts}.values())
        shape = types.ListType(shapes.union(kinds) if alike else shapes.ANY)
        return operations.derive([part.tree for part in parts], shape, "a list", parts)
    shape_of_thing = shapes.shape_of(type(thing))
    if isinstance(shape_of_thing, types.StructType | types.DataclassType):
        given = {field.name: getattr(thing, field.name) for field in shape_of_thing.fields}
        return record(type(thing), given)
    return Value(_constant(thing), shape_of_thing, repr(thing))


def _format_key(shape: shapes.Shape) -> object:
    """The items of a list that have equal keys are written in the same way."""
    return id(shape) if isinstance(shape, shapes.DictType | types.ListType) else type(shape)


def _field_value(field: shapes.Field, thing: object) -> Value:
    """A constant is written as the field's own class would write it."""
    value = value_of(thing)
    if field.write and is_sendable(thing):
        with suppress(Exception):  # It may be plain JSON already, which the user's serializer does not take.
            return Value(field.write(thing), field.shape, value.label)
    return value


def is_sendable(thing: object) -> bool:
    """Whether it is a constant that a client could send. A workflow also takes ranges and any mapping."""
    if isinstance(thing, Reference | NonValue | range) or (isinstance(thing, Mapping) and not isinstance(thing, dict)):
        return False
    return all(is_sendable(member) for _, member in members_of(thing))


def made_from(value: Value, things: Iterable[object]) -> Value:
    """In Python the value would share these objects, and so show any later change to them."""
    shared = [(thing, value_of(thing).tree) for thing in things if not isinstance(thing, Reference)]
    held = tuple((thing, encode(tree)) for thing, tree in shared if isinstance(tree, list | dict))
    return replace(value, holds=value.holds + held)


def _constant(thing: object) -> Tree:
    try:
        return msgspec.json.decode(codec.encode(thing))
    except codec.EncodeError as error:
        raise BuildError(f"{thing!r} cannot be part of a workflow. {error}") from None


def _json_key(key: object) -> str:
    if isinstance(key, str):
        return str(_constant(key))
    return str(next(iter(_constant({key: None}))))


def record(kind: Any, given: dict[str, object]) -> Value:
    """The JSON of a struct, dataclass, model, TypedDict or named tuple with these fields."""
    shape = shapes.shape_of(kind)
    fields = shapes.fields_of(shape)
    if fields is None:
        raise BuildError(f"w.make takes a struct, dataclass, pydantic model or TypedDict, not {kind!r}")
    title = shapes.describe(shape)
    aliases: dict[object, str] = {key: name for name, field in fields.items() for key in field.other_keys}
    aliases |= {field.key: name for name, field in fields.items() if isinstance(shape, types.CustomType)}
    given = {name if name in fields else aliases.get(name, name): item for name, item in given.items()}
    if unknown := given.keys() - fields.keys():
        raise BuildError(f"{title} {operations.no_such_field(min(unknown), fields)}")
    parts: dict[str | int, Value] = {}
    is_array = any(isinstance(field.key, int) for field in fields.values())
    if isinstance(shape, types.StructType) and shape.tag_field is not None:
        parts[0 if is_array else shape.tag_field] = value_of(shape.tag)
    for name, field in fields.items():
        item = given.get(name, field.default)
        if item is not MISSING and item is not msgspec.UNSET:
            part = parts[field.key] = _field_value(field, item)
            compatibility.check(part.shape, field.shape, part.label, f"{title}.{name}")
        elif field.required or is_array:
            raise BuildError(f"{title} needs a value for {name!r}")
    tree = {key: part.tree for key, part in parts.items()}
    for name, field in fields.items():
        if field.key not in parts and field.factory and field.factory() != field.factory():
            tree = PartialRecord(tree)
            tree.field, tree.uses = f"{title}.{name}", []
    return operations.derive(list(tree.values()) if is_array else tree, shape, title, list(parts.values()))
