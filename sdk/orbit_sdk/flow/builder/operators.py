"""The methods that compute values from other values, without adding a step."""

from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import timedelta
from typing import ParamSpec, TypeVar
from uuid import UUID

from msgspec import inspect as types

from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder.arguments import boolean, text
from orbit_sdk.flow.builder.base import Base
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import combine, negate, reference
from orbit_sdk.flow.graph import IN_REPEAT
from orbit_sdk.flow.values import operations
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import made_from, record, reference_to, value_of

T = TypeVar("T")
Fields = ParamSpec("Fields")


class Operators(Base):
    @property
    def instance_id(self) -> str:
        """The id of the running instance."""
        return reference_to(Value(reference("instance_id"), shapes.TEXT, "w.instance_id"))

    @property
    def index(self) -> int:
        """In the options of a map or loop, the position of the item or iteration, from 0."""
        return reference_to(Value(reference("index"), shapes.INTEGER, "w.index", IN_REPEAT))

    def make(self, kind: Callable[Fields, T], /, *args: Fields.args, **kwargs: Fields.kwargs) -> T:
        """A struct, dataclass, pydantic model or TypedDict whose fields may be references. Its code is not run."""
        given: dict[str, object] = dict(kwargs)
        positional = getattr(kind, "__match_args__", ())
        if len(args) > len(positional) or not given.keys().isdisjoint(positional[: len(args)]):
            raise BuildError(f"w.make got too many values for {getattr(kind, '__name__', kind)}: name each field once")
        given |= zip(positional, args, strict=False)
        return reference_to(replace(made_from(record(kind, given), given.values()), skips_code=_has_code(kind)))

    def first(self, value: T, fallback: T, /, *more: T) -> T:
        """The first value that is present: its step ran and succeeded, and the field is there. None is a value."""
        options = (value, fallback, *more)
        self._checker.check_first(options)
        return reference_to(made_from(operations.first_of([value_of(option) for option in options]), options))

    def choose(self, condition: bool, if_true: T, if_false: T, /) -> T:
        """`if_true if condition else if_false`."""
        test, sides = boolean(condition, "w.choose"), [value_of(if_true), value_of(if_false)]
        shape = shapes.union([variant for side in sides for variant in shapes.variants(side.shape)])
        return reference_to(
            made_from(operations.apply("$if", shape, "w.choose(...)", [test, *sides]), (if_true, if_false))
        )

    def text(self, *parts: str | float | UUID) -> str:
        """Joins text and numbers, as an f-string would."""
        return reference_to(
            operations.apply("$join", shapes.TEXT, "w.text(...)", [text(part, "w.text") for part in parts])
        )

    def milliseconds(self, count: int) -> timedelta:
        """A duration that is known only when the workflow runs."""
        value = value_of(count)
        if not shapes.must_be(value.shape, types.IntType):
            raise BuildError(f"w.milliseconds takes an integer, but {value.typed_label}")
        return reference_to(replace(value, shape=shapes.MILLISECONDS, step=None))

    def all(self, condition: bool, /, *more: bool) -> bool:
        """`and`: stops at the first that is false."""
        return _connect("$and", "w.all", (condition, *more))

    def any(self, condition: bool, /, *more: bool) -> bool:
        """`or`: stops at the first that is true."""
        return _connect("$or", "w.any", (condition, *more))

    def not_(self, condition: bool, /) -> bool:
        value = boolean(condition, "w.not_")
        return reference_to(operations.derive(negate(value.tree), shapes.BOOLEAN, f"w.not_({value.label})", [value]))

    def is_none(self, value: object, /) -> bool:
        return reference_to(operations.compare("$eq", value_of(value), value_of(None)))

    def is_in(self, item: T, collection: Collection[T], /) -> bool:
        """Whether a list holds the item."""
        operands = [value_of(item), value_of(collection)]
        if (element := shapes.element_of(operands[1].shape)) is None:
            raise BuildError(f"w.is_in searches a list, but {operands[1].typed_label}")
        operations.check_comparable(operands[0], replace(operands[1], shape=element, label="an item of the list"))
        return reference_to(operations.apply("$in", shapes.BOOLEAN, "w.is_in(...)", operands))


def _has_code(kind: object) -> bool:
    decorators = getattr(kind, "__pydantic_decorators__", None)
    validates = decorators is not None and bool(decorators.field_validators or decorators.model_validators)
    return validates or hasattr(kind, "__post_init__")


def _connect(operator: str, user: str, conditions: tuple[bool, ...]) -> bool:
    operands = [boolean(condition, user) for condition in conditions]
    tree = combine(operator, [operand.tree for operand in operands])
    return reference_to(operations.derive(tree, shapes.BOOLEAN, f"{user}(...)", operands))
