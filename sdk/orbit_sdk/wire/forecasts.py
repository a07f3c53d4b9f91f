"""The calls that waiting work can still make, with as much of each input as is known now."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from orbit_sdk.wire.common import MAX_BATCH, Name, Request, View

JsonType = Literal["string", "integer", "boolean", "object", "null"]
WorkKind = Literal["task", "workflow", "schedule", "subscription"]


class Tagged(Struct, frozen=True, tag_field="is", omit_defaults=True):
    """A value, of which some may not exist yet."""


class Known(Tagged, frozen=True, tag="known"):
    value: Raw


class Unknown(Tagged, frozen=True, tag="unknown"):
    """A value of one of `types`, or with none of any type."""

    types: tuple[JsonType, ...] = ()


class Result(Tagged, frozen=True, tag="result"):
    """What is at `path` in a result that the handler has yet to give. Null in a path is any item of a list."""

    handler: str
    handler_version: int
    queue_id: str
    path: tuple[str | int | None, ...] = ()


class Object(Tagged, frozen=True, tag="object"):
    members: "dict[str, Part]"


class Array(Tagged, frozen=True, tag="array"):
    items: "list[Part]"


class ListOf(Tagged, frozen=True, tag="list_of"):
    """A list of unknown length."""

    item: "Part"


class OneOf(Tagged, frozen=True, tag="one_of"):
    """It may turn out to be any of the options."""

    options: "list[Part]"


class FirstOf(Tagged, frozen=True, tag="first_of"):
    """The first option that is present."""

    options: "list[Part]"


Part = Known | Unknown | Result | Object | Array | ListOf | OneOf | FirstOf


class FutureCall(View, frozen=True, omit_defaults=True):
    """`step` has the names of the steps that lead to the call, through child workflows.

    Without `has_input`, only `arguments` are given. A code workflow's function is named as `wire.code.drive_handler`
    does. With `takes_newest`, the call goes to a higher version of that workflow as soon as one is published.
    """

    handler: str
    handler_version: int
    queue_id: str
    input: Part
    step: tuple[str, ...] = ()
    reconciling: bool = False
    arguments: dict[str, Part] | None = None
    has_input: bool = True
    takes_newest: bool = False


class FutureRead(View, frozen=True):
    """An expression that fails unless one of `results` is present. With no `step`, it is the workflow's output."""

    step: tuple[str, ...]
    results: tuple[Result, ...]


class Forecast(View, frozen=True, omit_defaults=True):
    """What one task, instance, schedule or subscription can still do. A long one goes on in the next page.

    `unread` says why the inputs are left out. Work that the token may not see has no `id`.
    """

    id: str | None
    calls: list[FutureCall]
    reads: list[FutureRead]
    definition: str | None = None
    declared_by: str | None = None
    unread: Literal["DAMAGED", "FORBIDDEN"] | None = None


class ForecastQuery(Request, frozen=True):
    """A page may have fewer than `limit` items, or none, and still not be the last."""

    limit: Annotated[int, Meta(ge=1, le=MAX_BATCH)] = MAX_BATCH
    cursor: str | None = None


class TaskForecastQuery(ForecastQuery, frozen=True):
    queue_id: Name | None = None


class NeedsQuery(Request, frozen=True):
    """With `served` false, only the handlers that no connected worker has. That is quickest."""

    served: bool | None = None
