"""Turns a submit into a task, and recognises the same submit when it comes again."""

from functools import lru_cache

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import MILLISECOND, Origin, Refused, to_micros
from orbit.domain.tasks import FINISHED, FrozenPolicy, Spec, Task, is_delivery
from orbit_sdk.wire.tasks import LEVELS, Policy, SubmitTask

# A new task, and its input.
Admitted = tuple[Task, bytes]


@lru_cache(maxsize=1024)
def freeze(policy: Policy) -> FrozenPolicy:
    return FrozenPolicy(
        policy.safety == "IDEMPOTENT",
        policy.max_attempts,
        policy.attempt_timeout_ms,
        policy.total_timeout_ms,
        policy.backoff.initial_ms,
        policy.backoff.factor,
        policy.backoff.max_ms,
        policy.reconcile_after_ms,
    )


def admit(request: SubmitTask, origin: Origin, task_id: str, now: int) -> Admitted:
    value = values.checked(request.input, "input", origin.kind == "workflow")
    values.check_key(request.handler, "handler")
    values.check_key(request.idempotency_key, "idempotency_key")
    if request.business_key or request.fairness_key or request.mutex_key:
        _check_keys(request)
    available_at = now
    if request.available_at is not None:
        if request.delay_ms is not None:
            raise Refused("INVALID_ARGUMENT", "give `delay_ms` or `available_at`, not both")
        available_at = max(now, to_micros(request.available_at, "available_at"))
    elif request.delay_ms:
        available_at += request.delay_ms * MILLISECOND
    priority = request.priority
    spec = Spec(
        request.queue_id,
        request.handler,
        request.handler_version,
        values.inline(value),
        freeze(request.policy),
        origin,
        priority if isinstance(priority, int) else LEVELS.index(priority),
        now,
        available_at,
        request.idempotency_key,
        request.business_key,
        request.mutex_key,
        request.fairness_key,
        None if request.start_by is None else to_micros(request.start_by, "start_by"),
        request.traceparent,
    )
    return Task(task_id, spec, "QUEUED", available_at), value


def _check_keys(request: SubmitTask) -> None:
    values.check_key(request.business_key, "business_key")
    values.check_key(request.fairness_key, "fairness_key")
    values.check_key(request.mutex_key, "mutex_key")
    if request.mutex_key is not None and request.mutex_key != request.mutex_key.strip():
        raise Refused("INVALID_ARGUMENT", "`mutex_key` begins or ends with a space, so it would lock nothing: strip it")


def check_repeat(request: SubmitTask, original: Task, original_input: bytes) -> None:
    """Refuses a submit that reuses a key for other content."""
    first = original.spec
    again, value = admit(request, first.origin, original.id, first.created_at)
    if replace(again.spec, input=first.input, traceparent=first.traceparent) != first or not values.same(
        value, original_input
    ):
        raise key_conflict(f"task {original.id}")


def key_conflict(made: str) -> Refused:
    return Refused("CONFLICT", f"`idempotency_key` already made {made} with other content: send the same, or a new key")


def retry_of(task: Task, value: bytes, task_id: str, key: str | None, now: int) -> Admitted:
    """A new task with the same content and fresh budgets."""
    if task.state not in FINISHED:
        way_out = "resolve it" if task.state == "RECONCILING" else "wait for it or cancel it"
        raise Refused("CONFLICT", f"task {task.id} is {task.state}, and only a finished task is retried: {way_out}")
    if task.spec.origin.kind == "workflow":
        raise Refused("CONFLICT", f"task {task.id} is a step of workflow {task.spec.origin.id}: recover that instead")
    origin = retry_origin(task)
    spec = replace(task.spec, origin=origin, created_at=now, available_at=now, idempotency_key=key, start_by=None)
    return Task(task_id, spec, "QUEUED", now), value


def retry_origin(task: Task) -> Origin:
    return Origin("retry", task.id, "subscription" if is_delivery(task.spec.origin) else "")


def retried_in_bulk(task: Task) -> bool:
    return task.state in ("FAILED", "CANCELLED") and not task.uncertain and task.spec.origin.kind != "workflow"
