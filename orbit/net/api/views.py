"""Stored records, as the API shows them."""

from datetime import datetime
from functools import lru_cache
from typing import cast

from msgspec import Raw

from orbit.domain import arguments
from orbit.domain.access import Token
from orbit.domain.base import Act, Origin, time_of, to_text
from orbit.domain.failures import is_open_task
from orbit.domain.tasks.records import Attempt, Decision, FrozenPolicy, Note, Task, dismissal_of, level_of
from orbit_sdk.wire.access import TokenView, role_of
from orbit_sdk.wire.common import NO_ARGUMENTS, NULL, InterventionView, Source
from orbit_sdk.wire.tasks import LEVELS, AttemptView, BackoffView, NoteView, PolicyView, ResolutionView, TaskView


def time(micros: int) -> datetime:
    """Really the text: msgspec would leave the microseconds off a whole second."""
    return cast(datetime, to_text(micros))


def maybe_time(micros: int | None) -> datetime | None:
    return None if micros is None else time(micros)


def source(origin: Origin) -> Source:
    return Source(origin.kind, origin.id)


@lru_cache(maxsize=1024)
def policy(frozen: FrozenPolicy) -> PolicyView:
    return PolicyView(
        "IDEMPOTENT" if frozen.idempotent else "RECONCILE_ONLY",
        frozen.max_attempts,
        frozen.attempt_timeout_ms,
        frozen.total_timeout_ms,
        BackoffView(frozen.initial_ms, frozen.factor, frozen.max_ms),
        frozen.reconcile_after_ms,
    )


def task(stored: Task, value: bytes, progress: bytes | None = None) -> TaskView:
    spec = stored.spec
    input, named = arguments.unpack(value, spec.has_arguments)
    return TaskView(
        id=stored.id,
        queue_id=spec.queue,
        handler=spec.handler,
        handler_version=spec.version,
        state=stored.state,
        input=input or NULL,
        arguments=named or NO_ARGUMENTS,
        debounce_key=spec.debounce_key,
        result=Raw(stored.result),
        error=stored.error,
        effect_uncertain=stored.uncertain,
        attempt_count=stored.attempt_count,
        progress=Raw(progress or stored.progress),
        idempotency_key=spec.idempotency_key,
        business_key=spec.business_key,
        mutex_key=spec.mutex_key,
        fairness_key=spec.fairness_key,
        priority=spec.priority,
        priority_level=LEVELS[level_of(spec.priority)],
        policy=policy(spec.policy),
        cancel_requested=stored.cancel_requested,
        source=source(spec.origin),
        created_at=time(spec.created_at),
        available_at=time(spec.available_at),
        start_by=maybe_time(spec.start_by),
        completed_at=maybe_time(stored.completed_at),
        next_attempt_at=time(stored.due_at) if stored.state == "QUEUED" else None,
        notes=tuple(map(note, stored.notes)),
        resolution=resolution(stored.decision) if stored.decision else None,
        retried_as=stored.retried_as,
        needs_attention=is_open_task(stored),
        dismissal=intervention(dismissal) if stored.acts and (dismissal := dismissal_of(stored)) else None,
        interventions=tuple(map(intervention, stored.acts)),
    )


def intervention(act: Act) -> InterventionView:
    return InterventionView(act.action, act.by, act.reason, time(act.at), act.step, act.undo, act.outcome)


def note(stored: Note) -> NoteView:
    return NoteView(stored.generation, time(stored.at), Raw(stored.value))


def resolution(stored: Decision) -> ResolutionView:
    return ResolutionView(stored.generation, stored.outcome, stored.by, stored.reason, time(time_of(stored.id)))


def attempt(of: Task, stored: Attempt) -> AttemptView:
    return AttemptView(
        of.id,
        stored.generation,
        stored.state,
        stored.holder.id,
        stored.holder.name,
        stored.fencing_number,
        time(stored.claimed_at),
        time(stored.authorized_at),
        maybe_time(stored.ended_at),
        stored.error,
        Raw(stored.progress),
        tuple(note(each) for each in of.notes if each.generation == stored.generation),
    )


def token(stored: Token, secret: str | None = None) -> TokenView:
    return TokenView(
        stored.id,
        stored.name,
        stored.scopes,
        stored.queues,
        time(stored.created_at),
        maybe_time(stored.expires_at),
        maybe_time(stored.revoked_at),
        secret,
        role_of(stored.scopes),
    )
