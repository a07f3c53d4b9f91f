"""Subscriptions, the events that they deliver, and their gaps."""

from typing import Annotated, Literal

from msgspec import Meta

from orbit_sdk.wire.common import Failure, Name, Request, Source, Time, Version, View
from orbit_sdk.wire.tasks import Policy, Priority

EventKind = Literal["task", "workflow"]
EventState = Literal["QUEUED", "RUNNING", "RECONCILING", "PAUSED", "SETTLING", "SUCCEEDED", "FAILED", "CANCELLED"]


class EventFilter(Request, frozen=True):
    """An event must match every field that is given. `handler` and `queue_id` match tasks; `definition`, workflows."""

    kind: EventKind | None = None
    states: Annotated[tuple[EventState, ...], Meta(min_length=1, max_length=8)] | None = None
    handler: Name | None = None
    queue_id: Name | None = None
    definition: Name | None = None
    business_key: Name | None = None


class SubscriptionSettings(Request, frozen=True):
    """Each match becomes a task of `handler`, while fewer than `max_backlog` of those are unfinished."""

    handler: Name
    name: Name | None = None
    filter: EventFilter = EventFilter()
    handler_version: Version = 1
    queue_id: Name = "default"
    policy: Policy = Policy()
    priority: Priority = 1
    max_backlog: Annotated[int, Meta(ge=1, le=2_000_000)] = 10_000


class StateEvent(View, frozen=True):
    """The input of a delivery: the task or workflow `id` entered `state`.

    `sequence` counts the subscription's matches from 1, so a gap shows as missing numbers.
    """

    subscription: str
    sequence: int
    at: Time
    kind: EventKind
    id: str
    state: EventState
    source: Source
    business_key: str | None
    error: Failure | None
    effect_uncertain: bool
    handler: str | None = None
    queue_id: str | None = None
    definition: str | None = None


class GapView(View, frozen=True):
    """Consecutive matches that were not delivered, because the backlog was full. Listed newest first."""

    id: str
    first_sequence: int
    last_sequence: int
    count: int
    first_at: Time
    last_at: Time


class SubscriptionView(View, frozen=True):
    """`backlog` counts unfinished deliveries, `failed` those that failed or were cancelled, `dropped` those in gaps."""

    name: str
    filter: EventFilter
    handler: str
    handler_version: int
    queue_id: str
    policy: Policy
    priority: Priority
    max_backlog: int
    matched: int
    backlog: int
    failed: int
    dropped: int
    last_gap: GapView | None
    created_at: Time
    updated_at: Time
