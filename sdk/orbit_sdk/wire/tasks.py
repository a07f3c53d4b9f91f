"""Tasks and their attempts."""

from typing import Annotated, Literal

from msgspec import Meta, Raw

from orbit_sdk.wire.common import (
    NULL,
    Control,
    Failure,
    Milliseconds,
    Name,
    PageQuery,
    PositiveMilliseconds,
    Reason,
    Request,
    Source,
    Time,
    Version,
    View,
)

Safety = Literal["RECONCILE_ONLY", "IDEMPOTENT"]
TaskState = Literal["QUEUED", "RUNNING", "RECONCILING", "SUCCEEDED", "FAILED", "CANCELLED"]
AttemptState = Literal["RUNNING", "SUCCEEDED", "FAILED", "CANCELLED", "UNKNOWN"]
Level = Literal["LOW", "NORMAL", "HIGH", "CRITICAL"]
Priority = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | Level
Resolution = Literal["SUCCEEDED", "FAILED", "RETRY"]

LEVELS: tuple[Level, ...] = ("LOW", "NORMAL", "HIGH", "CRITICAL")


class Backoff(Request, frozen=True):
    initial_ms: Milliseconds = 1000
    factor: Annotated[float, Meta(ge=1, le=100)] = 2.0
    max_ms: Milliseconds = 300_000


class Policy(Request, frozen=True):
    """`safety` left out means RECONCILE_ONLY, except for a poll's query and a map's source."""

    safety: Safety | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] = 5
    attempt_timeout_ms: PositiveMilliseconds = 3_600_000
    total_timeout_ms: PositiveMilliseconds | None = None
    backoff: Backoff = Backoff()
    reconcile_after_ms: PositiveMilliseconds = 30_000


class SubmitTask(Request, frozen=True):
    handler: Name
    input: Raw = NULL
    idempotency_key: Name | None = None
    queue_id: Name = "default"
    handler_version: Version = 1
    policy: Policy = Policy()
    priority: Priority = 1
    business_key: Name | None = None
    mutex_key: Name | None = None
    fairness_key: Name | None = None
    delay_ms: Milliseconds | None = None
    available_at: Time | None = None
    start_by: Time | None = None
    traceparent: Annotated[str, Meta(max_length=255)] | None = None


class SubmitTasks(Request, frozen=True):
    """Each item is a `SubmitTask`, kept raw so that a bad one fails alone."""

    tasks: list[Raw]


class BackoffView(View, frozen=True):
    initial_ms: int
    factor: float
    max_ms: int


class PolicyView(View, frozen=True):
    safety: Safety
    max_attempts: int
    attempt_timeout_ms: int
    total_timeout_ms: int | None
    backoff: BackoffView
    reconcile_after_ms: int


class TaskView(View, frozen=True):
    id: str
    queue_id: str
    handler: str
    handler_version: int
    state: TaskState
    input: Raw
    result: Raw
    error: Failure | None
    effect_uncertain: bool
    attempt_count: int
    progress: Raw
    idempotency_key: str | None
    business_key: str | None
    mutex_key: str | None
    fairness_key: str | None
    priority: int
    priority_level: Level
    policy: PolicyView
    cancel_requested: bool
    source: Source
    created_at: Time
    available_at: Time
    start_by: Time | None
    completed_at: Time | None
    next_attempt_at: Time | None = None


class AttemptView(View, frozen=True):
    task_id: str
    generation: int
    state: AttemptState
    worker_id: str
    worker: str
    fencing_number: int
    claimed_at: Time
    authorized_at: Time
    ended_at: Time | None
    error: Failure | None


class TaskQuery(PageQuery, frozen=True):
    """Newest first."""

    queue_id: Name | None = None
    state: TaskState | None = None
    handler: Name | None = None
    business_key: Name | None = None
    created_after: Time | None = None
    created_before: Time | None = None


class Resolve(Request, frozen=True):
    outcome: Resolution
    result: Raw = NULL
    reason: Reason | None = None


class RetryTask(Control, frozen=True):
    """Without `idempotency_key`, each call makes another task."""

    idempotency_key: Name | None = None


class TaskFilter(Request, frozen=True):
    queue_id: Name | None = None
    state: TaskState | None = None
    handler: Name | None = None
    business_key: Name | None = None
    created_after: Time | None = None
    created_before: Time | None = None


class Bulk(Request, frozen=True):
    """Cancels, resolves or retries up to 1,000 matching tasks. Repeat with `next_cursor` for more."""

    filter: TaskFilter
    dry_run: bool = False
    cursor: str | None = None
    reason: Reason | None = None
    outcome: Resolution | None = None
    result: Raw = NULL


class BulkResult(View, frozen=True):
    """`task_ids` were changed, or would be in a dry run. `skipped` matched, but the action does not apply."""

    dry_run: bool
    task_ids: list[str]
    skipped: int
    next_cursor: str | None
