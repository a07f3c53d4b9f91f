"""Schedules, and the history of their ticks."""

from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Raw, Struct

from orbit_sdk.wire.common import (
    ABSENT,
    MAX_DURATION_MS,
    NULL,
    Control,
    Name,
    PositiveMilliseconds,
    Request,
    Time,
    Version,
    View,
)
from orbit_sdk.wire.tasks import Policy, Priority, TaskState
from orbit_sdk.wire.workflows import WorkflowState

T = TypeVar("T")

MAX_TICKS = 1000
MAX_SCHEDULE_INPUT_BYTES = 64 << 10

Overlap = Literal["SKIP", "QUEUE", "ALLOW"]
Missed = Literal["LATEST", "ALL", "NONE"]
TickCause = Literal["CALENDAR", "TRIGGER", "BACKFILL"]
SkipReason = Literal["OVERLAP", "MISSED", "PAUSED", "REFUSED"]
TickCount = Annotated[int, Meta(ge=1, le=MAX_TICKS)]


class Tick(Struct, Generic[T], frozen=True):
    """The input of a scheduled task or workflow. `input` is the schedule's own."""

    schedule: str
    scheduled_at: Time
    input: T


class Timing(Request, frozen=True):
    """`cron` in `timezone`, or every multiple of `interval_ms` since the Unix epoch."""

    cron: Annotated[str, Meta(max_length=512)] | None = None
    timezone: Annotated[str, Meta(max_length=64)] = "UTC"
    interval_ms: Annotated[int, Meta(ge=100, le=MAX_DURATION_MS)] | None = None


class ScheduleSettings(Timing, frozen=True):
    """Starts a task of `handler`, or an instance of `definition`. An omitted `paused` stays as it is.

    A tick is missed once the next is due, or `grace_ms` after its time. With `arguments`, the work gets those
    and no tick.
    """

    name: Name | None = None
    handler: Name | None = None
    handler_version: Version = 1
    queue_id: Name = "default"
    policy: Policy = Policy()
    priority: Priority = 1
    mutex_key: Name | None = None
    fairness_key: Name | None = None
    definition: Name | None = None
    version: Version | None = None
    input: Raw = NULL
    business_key: Name | None = None
    overlap: Overlap = "SKIP"
    missed: Missed = "LATEST"
    missed_limit: TickCount = 100
    grace_ms: PositiveMilliseconds = 10_000
    paused: bool | None = None
    declared_by: Name | None = None
    arguments: Raw = ABSENT


class ScheduleView(View, frozen=True):
    """`running` has the ids of its newest unfinished starts. `waiting` counts ticks that are due and not started."""

    name: str
    cron: str | None
    timezone: str
    interval_ms: int | None
    handler: str | None
    handler_version: int
    queue_id: str
    policy: Policy
    priority: Priority
    mutex_key: str | None
    fairness_key: str | None
    definition: str | None
    version: int | None
    input: Raw
    business_key: str | None
    overlap: Overlap
    missed: Missed
    missed_limit: int
    grace_ms: int
    paused: bool
    declared_by: str | None
    next_tick_at: Time | None
    last_tick_at: Time | None
    running: tuple[str, ...]
    waiting: int
    started: int
    skipped: int
    error: str | None
    created_at: Time
    updated_at: Time
    arguments: Raw = NULL


class TickView(View, frozen=True):
    """One tick that started, or those from `scheduled_at` through `through` that were skipped. Listed newest first.

    `count` is null for more than 1,000 cron ticks. In a list, `outcome` is the present state of its task or workflow,
    until that is purged.
    """

    id: str
    schedule: str
    state: Literal["STARTED", "SKIPPED"]
    cause: TickCause
    scheduled_at: Time
    through: Time
    count: int | None
    task_id: str | None
    workflow_id: str | None
    reason: SkipReason | None
    message: str | None
    recorded_at: Time
    outcome: TaskState | WorkflowState | None = None


class TriggerSchedule(Control, frozen=True):
    """Without `idempotency_key`, each call starts another."""

    idempotency_key: Name | None = None


class Backfill(Control, frozen=True, kw_only=True):
    """Starts the past ticks from `start` through `end` that have not started.

    Ticks whose history the retention has purged may have started. They are refused without `force`.
    """

    start: Time
    end: Time
    force: bool = False


class PreviewSchedule(Timing, frozen=True):
    """`after` is the present by default."""

    after: Time | None = None
    count: TickCount = 10


class Times(View, frozen=True):
    items: list[Time]
