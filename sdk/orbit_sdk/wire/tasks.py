"""Tasks and their attempts."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, UnsetType
from msgspec.structs import asdict, replace

from orbit_sdk.wire.common import (
    ABSENT,
    MAX_BATCH,
    NO_ARGUMENTS,
    NULL,
    Control,
    Count,
    Failure,
    GroupId,
    Id,
    InterventionView,
    Milliseconds,
    Name,
    PageQuery,
    PositiveMilliseconds,
    Reason,
    Request,
    Source,
    Text,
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
    """A field that is left out is the handler's own, or else 1,000, 2 and 300,000."""

    initial_ms: Milliseconds | None = None
    factor: Annotated[float, Meta(ge=1, le=100)] | None = None
    max_ms: Milliseconds | None = None

    def amended(self, changes: "Backoff") -> "Backoff":
        """A longer first wait raises the longest, unless that is given too."""
        longest = self.max_ms and max(self.max_ms, changes.initial_ms or 0)
        return replace(self, **{"max_ms": longest, **_given(changes)})


class Policy(Request, frozen=True):
    """A field that is left out is the handler's own, or else the default. A null `total_timeout_ms` means none."""

    safety: Safety | None = None
    max_attempts: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    attempt_timeout_ms: PositiveMilliseconds | None = None
    total_timeout_ms: PositiveMilliseconds | UnsetType | None = UNSET
    backoff: Backoff | None = None
    reconcile_after_ms: PositiveMilliseconds | None = None

    def amended(self, changes: "Policy") -> "Policy":
        given = _given(changes)
        if self.backoff and changes.backoff:
            given["backoff"] = self.backoff.amended(changes.backoff)
        return replace(self, **given)


DEFAULT_POLICY = Policy("RECONCILE_ONLY", 5, 3_600_000, None, Backoff(1000, 2.0, 300_000), 30_000)


def _given(changes: Backoff | Policy) -> dict[str, Any]:
    fields = zip(asdict(changes).items(), changes.__struct_defaults__, strict=True)
    return {name: value for (name, value), default in fields if value is not default}


class SubmitTask(Request, frozen=True):
    """`input` is the handler's first parameter, and `arguments` is an object that gives parameters by name."""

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
    arguments: Raw = ABSENT
    debounce_key: Name | None = None
    debounce_max_wait_ms: Milliseconds | None = None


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


class NoteView(View, frozen=True):
    """A value that the handler committed with `note`, in the attempt with this `generation`."""

    generation: int
    at: Time
    value: Raw


class ResolutionView(View, frozen=True):
    """What a person last decided about a task, and about which attempt. `by` is their token's name."""

    generation: int
    outcome: Resolution
    by: str
    reason: str | None
    at: Time


class TaskView(View, frozen=True):
    """`attempt_count` is also the `generation` of the latest attempt."""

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
    notes: tuple[NoteView, ...] = ()
    resolution: ResolutionView | None = None
    retried_as: str | None = None
    arguments: Raw = NO_ARGUMENTS
    debounce_key: str | None = None
    needs_attention: bool = False
    dismissal: InterventionView | None = None
    interventions: tuple[InterventionView, ...] = ()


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
    progress: Raw = NULL
    notes: tuple[NoteView, ...] = ()


class TaskQuery(PageQuery, frozen=True):
    """Newest first."""

    queue_id: Name | None = None
    state: TaskState | None = None
    handler: Name | None = None
    business_key: Name | None = None
    created_after: Time | None = None
    created_before: Time | None = None
    needs_attention: bool | None = None
    failure_group: GroupId | None = None
    text: Text | None = None


class Resolve(Request, frozen=True):
    """`generation` is the attempt that was checked. A repeat with the same `idempotency_key` changes nothing."""

    outcome: Resolution
    result: Raw = NULL
    reason: Reason | None = None
    generation: Count | None = None
    idempotency_key: Name | None = None


class RetryTask(Control, frozen=True):
    """A task is retried once. A repeat with the same `idempotency_key` gives the same new task."""

    idempotency_key: Name | None = None


class TaskFilter(Request, frozen=True):
    """`task_ids` goes with no other field."""

    queue_id: Name | None = None
    state: TaskState | None = None
    handler: Name | None = None
    business_key: Name | None = None
    created_after: Time | None = None
    created_before: Time | None = None
    needs_attention: bool | None = None
    failure_group: GroupId | None = None
    text: Text | None = None
    task_ids: Annotated[tuple[Id, ...], Meta(max_length=MAX_BATCH)] | None = None


class Bulk(Request, frozen=True):
    """Cancels, resolves, retries or dismisses up to 1,000 matching tasks. Repeat with `next_cursor` for more.

    With the `as_of` of a dry run, a task that has changed since then is skipped. A repeat with the same
    `idempotency_key` changes nothing, and reports the tasks that the first try resolved or retried as changed.
    """

    filter: TaskFilter
    dry_run: bool = False
    cursor: str | None = None
    reason: Reason | None = None
    outcome: Resolution | None = None
    result: Raw = NULL
    as_of: Id | None = None
    idempotency_key: Name | None = None


class BulkItem(View, frozen=True):
    """What became of one task that matched. `state` is its state afterwards, and `reason` says why it was skipped.

    A running task that is cancelled is `changed` and still RUNNING: it has been asked to stop, and may yet succeed.
    """

    task_id: str
    changed: bool
    state: TaskState
    reason: str | None = None
    retried_as: str | None = None
    handler: str = ""
    business_key: str | None = None


class BulkResult(View, frozen=True):
    """`task_ids` were changed, or would be in a dry run. `skipped` counts the other `items`."""

    dry_run: bool
    task_ids: list[str]
    skipped: int
    next_cursor: str | None
    items: list[BulkItem]
    as_of: str
