"""Stored workflow records, as the API shows them."""

from msgspec import Raw, structs

from orbit.domain import arguments
from orbit.domain.base import time_of
from orbit.domain.code.calls import decode_call, shown_name
from orbit.domain.definitions.plan import Node
from orbit.domain.failures import is_open_instance
from orbit.domain.values import NULL
from orbit.domain.workflows.controls import allowed
from orbit.domain.workflows.records import ID_LENGTH, Activation, Event, Instance, Item, Signal, own_id
from orbit.net.api.views import intervention, maybe_time, source, time
from orbit_sdk.wire.common import NO_ARGUMENTS
from orbit_sdk.wire.workflows import EventSummary, EventView, ItemCounts, ItemView, SignalView, StepView, WorkflowView


def workflow(instance: Instance, value: bytes, now: int) -> WorkflowView:
    input, named = arguments.unpack(value, instance.has_arguments)
    return WorkflowView(
        id=instance.id,
        definition=instance.definition,
        version=instance.version,
        state=instance.state,
        input=input or Raw(NULL),
        arguments=named or NO_ARGUMENTS,
        output=Raw(instance.output),
        error=instance.error,
        needs_attention=instance.attention,
        idempotency_key=instance.idempotency_key,
        business_key=instance.business_key,
        source=source(instance.origin),
        revision=instance.revision,
        created_at=time(instance.created_at),
        deadline=maybe_time(instance.deadline),
        completed_at=maybe_time(instance.completed_at),
        effect_uncertain=instance.uncertain,
        open_failure=is_open_instance(instance),
        dismissal=intervention(instance.dismissal) if instance.dismissal else None,
        is_code=instance.code is not None,
        blocked=instance.code.problem.error
        if instance.code and instance.code.problem and instance.is_blocked
        else None,
        paused=instance.paused,
        ending=instance.ending,
        compensation_started=instance.undo_deadline is not None,
        trouble=instance.trouble,
        interventions=tuple(map(intervention, instance.acts)),
        actions=allowed(instance, now),
    )


def step(activation: Activation, runs_children: bool, workflow_revision: int, schema: bytes) -> StepView:
    map_progress = activation.map_progress
    is_child = runs_children and not activation.undo and map_progress is None
    counts, is_done = _counts(activation), activation.state == "SUCCEEDED"
    # Format 1 did not record a skip, but only a skip lets these succeed without a task or child.
    skipped = activation.skipped or (is_done and activation.kind in ("TASK", "CALL") and activation.job is None)
    takes_output = not activation.undo and (skipped or activation.state in ("ACTIVE", "FAILED", "TIMED_OUT"))
    return StepView(
        id=own_id(activation),
        name=activation.name,
        kind=activation.kind,
        state=activation.state,
        activation=activation.number,
        compensation=activation.undo,
        output=Raw(activation.output or NULL),
        error=None if activation.state == "ACTIVE" else activation.error,
        effect_uncertain=activation.uncertain or activation.held or bool(map_progress and map_progress.held),
        task_id=None if is_child else activation.job,
        child_id=activation.job if is_child else None,
        rounds=activation.rounds,
        items=counts,
        correlation_key=activation.correlation_key,
        started_at=time(activation.started_at),
        wake_at=maybe_time(activation.wake_at),
        deadline=maybe_time(activation.deadline),
        ended_at=maybe_time(activation.ended_at),
        workflow_revision=workflow_revision,
        skipped=skipped,
        intervention=intervention(activation.act) if activation.act else None,
        needs_attention=bool(
            activation.held or activation.unfit or activation.trouble or (counts and counts.needs_attention)
        ),
        trouble=activation.trouble,
        output_schema=Raw(schema if takes_output and schema else NULL),
    )


def _counts(activation: Activation) -> ItemCounts | None:
    if (done := activation.map_progress) is None:
        return None
    started = done.succeeded + done.failed if activation.undo else done.next
    return ItemCounts(started, done.succeeded, done.failed, done.held + done.ended_uncertain, done.stuck)


def open_call(activation: Activation, workflow_revision: int) -> StepView:
    issued = decode_call(activation.call)
    return call(activation, workflow_revision, issued.line, schema=bytes(issued.schema))


def call(
    activation: Activation, workflow_revision: int, line: str, output: Raw | None = None, schema: bytes = b""
) -> StepView:
    """A step of a code workflow."""
    view = step(activation, activation.kind == "CALL", workflow_revision, schema)
    return structs.replace(view, name=shown_name(view.name), line=line, output=output or view.output)


def item(stored: Item, is_child: bool) -> ItemView:
    return ItemView(
        index=stored.index,
        state=stored.state,
        input=Raw(stored.value),
        output=Raw(stored.output if stored.state == "SUCCEEDED" else NULL),
        error=stored.error,
        effect_uncertain=stored.uncertain or stored.held,
        task_id=None if is_child else stored.job,
        child_id=stored.job if is_child else None,
        intervention=intervention(stored.act) if stored.act else None,
        needs_attention=stored.is_stuck,
        trouble=stored.trouble,
    )


def signal(stored: Signal) -> SignalView:
    return SignalView(
        own_id(stored),
        stored.id[:ID_LENGTH],
        stored.name,
        stored.state,
        Raw(stored.payload),
        stored.correlation_key,
        stored.idempotency_key,
        stored.consumed_by,
        stored.reason,
        time(stored.created_at),
        maybe_time(stored.settled_at),
        stored.wants_reply and stored.state == "CONSUMED" and not stored.awaits_reply,
        Raw(stored.reply or NULL),
        stored.sender,
    )


def event(instance_id: str, stored: Event) -> EventSummary:
    at, aggregate_id = time(time_of(stored.id)), stored.aggregate_id or instance_id
    signed = stored.detail if stored.detail and "by" in stored.detail else {}
    return EventSummary(
        stored.id,
        instance_id,
        at,
        stored.aggregate,
        aggregate_id,
        stored.revision,
        stored.type,
        stored.name,
        signed.get("by"),
        signed.get("reason"),
    )


def event_detail(instance_id: str, stored: Event) -> EventView:
    return EventView(**structs.asdict(event(instance_id, stored)), detail=stored.detail or {})


def runs_children(node: Node) -> bool:
    return node.job is not None and node.job.child is not None
