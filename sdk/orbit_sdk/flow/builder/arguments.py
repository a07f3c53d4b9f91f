"""A step's arguments, checked and turned into the fields of its wire form."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Generic, TypedDict, TypeVar
from uuid import UUID

from msgspec import Raw
from msgspec import inspect as types

from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder import inputs
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import encode, is_constant, partial_records
from orbit_sdk.flow.graph import Graph
from orbit_sdk.flow.messages import Compensation
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import Reference, value_of
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.handlers.policies import POLICY_OPTIONS, amend_policy
from orbit_sdk.wire.common import ABSENT
from orbit_sdk.wire.definitions import TaskCall
from orbit_sdk.wire.tasks import Backoff, Level, Policy, Safety

Item = TypeVar("Item")
Result = TypeVar("Result")
Key = str | int | UUID


class FixedOptions(TypedDict, total=False):
    """Known while building. Each replaces what the handler was registered with."""

    version: int
    queue: str
    priority: int | Level
    safety: Safety
    max_attempts: int
    attempt_timeout: Duration
    total_timeout: Duration
    backoff: Duration | Backoff


class StepOptions(FixedOptions, total=False):
    arguments: Mapping[str, object]
    idempotency_key: Key
    business_key: Key
    mutex_key: Key
    fairness_key: Key
    delay: Duration
    available_at: datetime
    start_by: datetime


class RepeatOptions(FixedOptions, Generic[Item], total=False):
    """In a map or loop, an option may be a function of each task's input."""

    arguments: Mapping[str, object] | Callable[[Item], Mapping[str, object]]
    idempotency_key: Key | Callable[[Item], Key]
    business_key: Key | Callable[[Item], Key]
    mutex_key: Key | Callable[[Item], Key]
    fairness_key: Key | Callable[[Item], Key]
    delay: Duration | Callable[[Item], Duration]
    available_at: datetime | Callable[[Item], datetime]
    start_by: datetime | Callable[[Item], datetime]


class MapOptions(RepeatOptions[Item], Generic[Item, Result], total=False):
    concurrency: int
    compensate: Handler[Compensation[Item, Result], Any] | str


_NOT_TEXT = (types.NoneType, types.BoolType, types.CollectionType, types.TupleType, types.DictType)
_KEYS = ("idempotency_key", "business_key", "mutex_key", "fairness_key")


class Arguments:
    """Converts the arguments of the step about to be added, and checks that their values exist at that point."""

    def __init__(self, graph: Graph, *, repeating: bool = False) -> None:
        self.graph = graph
        self.repeating = repeating

    def expression(self, thing: object) -> Raw:
        value = value_of(thing)
        self.graph.require(value.needs, repeating=self.repeating)
        guards = self.graph.block.guards
        for record in partial_records(value.tree):
            if any(use.isdisjoint(guard.opposite.key for guard in guards) for use in record.uses):
                raise BuildError(
                    f"Each use of this w.make(...) would get its own default for {record.field}: give that field a "
                    "value, such as one that a task returned"
                )
            record.uses.append({guard.key for guard in guards})
        return Raw(encode(value.tree))

    def input(self, thing: object) -> Raw:
        return ABSENT if thing is None else self.expression(thing)

    def text(self, thing: object, option: str) -> Raw:
        if thing is not None:
            text(thing, option)
        return self.input(thing)

    def duration(self, thing: Duration | None, option: str) -> Raw:
        if isinstance(thing, Reference):
            value = value_of(thing)
            if value.shape is not shapes.MILLISECONDS:
                raise BuildError(
                    f"{option} got {value.label}. A duration that is known only when the workflow runs must be "
                    "an integer of milliseconds: write w.milliseconds(value)"
                )
            return self.expression(thing)
        return ABSENT if thing is None else self.expression(to_ms(thing, option))

    def instant(self, thing: object, option: str) -> Raw:
        if thing is None:
            return ABSENT
        value = value_of(thing)
        if is_constant(value.tree):
            if not isinstance(thing, datetime) or thing.utcoffset() is None:
                raise BuildError(f"{option} takes a datetime with a time zone, not {value.label}")
        elif not shapes.must_be(shapes.without_none(value.shape), types.DateTimeType, types.StrType, types.CustomType):
            raise BuildError(f"{option} takes a datetime, but {value.typed_label}")
        return self.expression(thing)

    def work(
        self, work: object, input: object, compensate: object, options: Mapping[str, Any], is_child: bool = False
    ) -> dict[str, Any]:
        """The fields that every step which runs a handler or a child has, apart from those that name it."""
        known = StepOptions.__annotations__
        if unknown := options.keys() - known:
            raise BuildError(f"This step has no option {min(unknown)!r}; a task's options are {', '.join(known)}")
        given, result = (shapes.shape_of(getattr(work, name, Any)) for name in ("input_type", "result_type"))
        inputs.check_members(compensate, "the step", input=given, output=result)
        arguments = inputs.checked_arguments(work, input is not OMITTED or self.repeating, options.get("arguments"))
        # Only where null and no input differ is a null written.
        is_absent = input is OMITTED or (input is None and not arguments and not is_child)
        return {
            "input": ABSENT if is_absent else self.expression(input),
            "arguments": {name: self.expression(thing) for name, thing in arguments.items()},
            "compensate": None if compensate is None else extra_task(compensate, options),
            **{key: self.text(options.get(key), key) for key in _KEYS},
            **{key: self.instant(options.get(key), key) for key in ("available_at", "start_by")},
            "delay_ms": self.duration(options.get("delay"), "delay"),
        }


def fixed(**options: Any) -> dict[str, Any]:
    """Checks options that are part of the definition itself, and drops those that were not given."""
    for option, thing in options.items():
        if isinstance(thing, Reference):
            raise BuildError(
                f"{option} is part of the definition, so it cannot be {value_of(thing).label}: give a constant"
            )
    return {option: thing for option, thing in options.items() if thing is not None}


def handler_fields(handler: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """Names the handler, and gives its version, queue and policy as the step's options amend them."""
    given = fixed(**{option: options.get(option) for option in FixedOptions.__annotations__})
    if isinstance(handler, Handler):
        name, version, queue_id, policy = handler.name, handler.version, handler.queue_id, handler.policy
    elif isinstance(handler, str):
        name, version, queue_id, policy = handler, 1, None, Policy()
    else:
        raise BuildError(
            f"{getattr(handler, '__name__', None) or repr(handler)} is not a handler: pass a function decorated with "
            "@app.task, without calling it, or a handler's name. Run a workflow with w.call"
        )
    policy = amend_policy(policy, {option: given[option] for option in given.keys() & POLICY_OPTIONS})
    return fixed(
        handler=name,
        handler_version=given.get("version", version),
        queue_id=given.get("queue", queue_id),
        priority=given.get("priority", getattr(handler, "priority", None)),
        policy=None if policy == Policy() else policy,
    )


def extra_task(handler: object, options: Mapping[str, Any], input: Raw = ABSENT) -> TaskCall:
    """A compensation or a map's source. It runs on the step's queue unless its handler has one of its own."""
    own_queue = isinstance(handler, Handler) and handler.queue_id is not None
    return TaskCall(**handler_fields(handler, {} if own_queue else {"queue": options.get("queue")}), input=input)


def boolean(thing: object, user: str) -> Value:
    value = value_of(thing)
    if is_constant(value.tree):
        raise BuildError(
            f"{user} got the constant {value.label}. If that came from `is`, `in` or isinstance, write w.is_none(...), "
            "w.is_in(...) or ==. If it is known while building, use a plain `if`"
        )
    if not shapes.must_be(value.shape, types.BoolType):
        raise BuildError(f"{user} needs true or false, but {value.typed_label}: compare it to something")
    return value


def text(thing: object, user: str) -> Value:
    """Checks that a value is text or a number, as far as its type tells."""
    value = value_of(thing)
    variants = shapes.variants(shapes.without_none(value.shape))
    if any(isinstance(variant, _NOT_TEXT) or shapes.fields_of(variant) is not None for variant in variants):
        raise BuildError(f"{user} takes text or a number, but {value.typed_label}")
    return value
