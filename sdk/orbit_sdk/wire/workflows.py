"""Workflow instances, their steps, signals and timeline."""

from typing import Literal

from msgspec import Raw

from orbit_sdk.wire.common import (
    ABSENT,
    NO_ARGUMENTS,
    NULL,
    Control,
    Count,
    Failure,
    GroupId,
    InterventionView,
    Name,
    PageQuery,
    Request,
    Source,
    Text,
    Time,
    Version,
    View,
)

MAX_SIGNALS = 1024

WorkflowState = Literal["RUNNING", "PAUSED", "SETTLING", "SUCCEEDED", "FAILED", "CANCELLED"]
StepState = Literal["ACTIVE", "SUCCEEDED", "FAILED", "TIMED_OUT", "SKIPPED", "CANCELLED"]
SignalState = Literal["PENDING", "CONSUMED", "REJECTED", "EXPIRED"]
RecoveryAction = Literal["RETRY", "SKIP", "RESTART"]
WorkflowAction = Literal["signal", "pause", "resume", "cancel", "recover", "resolve", "dismiss"]
Aggregate = Literal["workflow", "workflow_step", "workflow_signal"]


class StartWorkflow(Request, frozen=True):
    definition: Name
    input: Raw = NULL
    idempotency_key: Name | None = None
    version: Version | None = None
    business_key: Name | None = None
    traceparent: Name | None = None
    arguments: Raw = ABSENT


class StartWorkflows(Request, frozen=True):
    """Each item is a `StartWorkflow`, kept raw so that a bad one fails alone."""

    workflows: list[Raw]


class WorkflowView(View, frozen=True):
    """`ending` is how it ends once it has settled, and it may be `paused` meanwhile. `trouble` is why it, or a child,
    waits for a person. `interventions` has the last of each kind, oldest first. `actions` are what its state allows.
    """

    id: str
    definition: str
    version: int
    state: WorkflowState
    input: Raw
    output: Raw
    error: Failure | None
    needs_attention: bool
    idempotency_key: str | None
    business_key: str | None
    source: Source
    revision: int
    created_at: Time
    deadline: Time | None
    completed_at: Time | None
    effect_uncertain: bool = False
    arguments: Raw = NO_ARGUMENTS
    is_code: bool = False
    blocked: Failure | None = None
    open_failure: bool = False
    dismissal: InterventionView | None = None
    paused: bool = False
    ending: Literal["FAILED", "CANCELLED"] | None = None
    compensation_started: bool = False
    trouble: Failure | None = None
    interventions: tuple[InterventionView, ...] = ()
    actions: tuple[WorkflowAction, ...] = ()


class WorkflowQuery(PageQuery, frozen=True):
    """Newest first."""

    definition: Name | None = None
    state: WorkflowState | None = None
    business_key: Name | None = None
    needs_attention: bool | None = None
    created_after: Time | None = None
    created_before: Time | None = None
    open_failure: bool | None = None
    failure_group: GroupId | None = None
    text: Text | None = None


class ItemCounts(View, frozen=True, omit_defaults=True):
    """An `uncertain` item may have had its effect. It waits for a person, or it is also counted as `failed`."""

    started: int
    succeeded: int
    failed: int
    uncertain: int = 0
    needs_attention: int = 0


class StepView(View, frozen=True):
    """One activation of a step, or of its compensation. Listed oldest first; a step not yet reached has none.

    One that a person `skipped` is SUCCEEDED, with the output that they gave. `intervention` says who began, skipped or
    resolved it. `trouble` is why its child waits for a person. While a skip or a signal can give it an output,
    `output_schema` is the JSON Schema of that, if one is known.
    """

    id: str
    name: str
    kind: str
    state: StepState
    activation: int
    compensation: bool
    output: Raw
    error: Failure | None
    effect_uncertain: bool
    task_id: str | None
    child_id: str | None
    rounds: int
    items: ItemCounts | None
    correlation_key: str | None
    started_at: Time
    wake_at: Time | None
    deadline: Time | None
    ended_at: Time | None
    workflow_revision: int = 0
    line: str | None = None
    skipped: bool = False
    intervention: InterventionView | None = None
    needs_attention: bool = False
    trouble: Failure | None = None
    output_schema: Raw = NULL


class ItemView(View, frozen=True):
    """One item of a map, listed in order."""

    index: int
    state: StepState
    input: Raw
    output: Raw
    error: Failure | None
    effect_uncertain: bool
    task_id: str | None
    child_id: str | None
    intervention: InterventionView | None = None
    needs_attention: bool = False
    trouble: Failure | None = None


class ItemQuery(PageQuery, frozen=True, kw_only=True):
    """With `compensation`, the items of the step's undo."""

    step: Name
    state: StepState | None = None
    compensation: bool = False
    effect_uncertain: bool | None = None
    needs_attention: bool | None = None


class SendSignal(Request, frozen=True):
    """`expires_at` limits how long an early signal is kept. With `wants_reply`, it is a request."""

    name: Name
    payload: Raw = NULL
    correlation_key: Name | None = None
    idempotency_key: Name | None = None
    expires_at: Time | None = None
    wants_reply: bool = False


class StartWithSignal(Request, frozen=True):
    start: StartWorkflow
    signal: SendSignal


class AddressedSignal(SendSignal, frozen=True, kw_only=True):
    """Goes to the newest instance of `definition` with this business key."""

    definition: Name
    business_key: Name


class SignalView(View, frozen=True):
    """A request is `answered` once it has its `reply`, or a `reason` why it was refused."""

    id: str
    workflow_id: str
    name: str
    state: SignalState
    payload: Raw
    correlation_key: str | None
    idempotency_key: str | None
    consumed_by: str | None
    reason: str | None
    created_at: Time
    settled_at: Time | None
    answered: bool = False
    reply: Raw = NULL
    sent_by: str | None = None


class CancelWorkflow(Control, frozen=True):
    """`force` also interrupts running RECONCILE_ONLY tasks, which makes them uncertain."""

    force: bool = False


class DismissWorkflow(Control, frozen=True):
    """With the `revision` that was seen, it is a conflict if someone has recovered the workflow since."""

    revision: Count | None = None


class Recover(Control, frozen=True):
    """Runs a failed or stuck step or compensation again, or skips it with `output`. No `step` means all failed.

    RETRY goes on with a step's child workflow, and RESTART starts a new one. Retrying a step whose RECONCILE_ONLY task
    or child is still in flight needs `force`, since both may have an effect. So does recovering a child that its
    parent has replaced, and replacing a child that someone has recovered.

    An `output` that does not fit the step is refused without `force`. To correct one, skip the step again.

    `activation` and `compensation` are the step's, and `revision` is the workflow's, as they were seen. It is a
    conflict if someone has recovered it since. A repeat with the same `idempotency_key` changes nothing.
    """

    step: Name | None = None
    action: RecoveryAction = "RETRY"
    output: Raw = NULL
    force: bool = False
    activation: Version | None = None
    compensation: bool | None = None
    revision: Count | None = None
    idempotency_key: Name | None = None


class EventSummary(View, frozen=True):
    """`by` and `reason` are given if someone asked for what happened."""

    id: str
    workflow_id: str
    at: Time
    aggregate: Aggregate
    aggregate_id: str
    revision: int
    type: str
    name: str | None
    by: str | None = None
    reason: str | None = None


class EventView(EventSummary, frozen=True, kw_only=True):
    detail: dict[str, str]
