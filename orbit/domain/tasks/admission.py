"""Turns a submit into a task, and recognises the same submit when it comes again."""

from msgspec.structs import replace

from orbit.domain import arguments, values
from orbit.domain.base import MILLISECOND, Origin, Refused, to_micros
from orbit.domain.tasks.policies import freeze
from orbit.domain.tasks.records import Spec, Task
from orbit_sdk.wire.tasks import LEVELS, Policy, SubmitTask

# A new task, and its input.
Admitted = tuple[Task, bytes]


def admit(
    request: SubmitTask,
    origin: Origin,
    task_id: str,
    now: int,
    declared: Policy | None = None,
    presumed_safe: bool = False,
) -> Admitted:
    """`declared` is the handler's own policy, if that is at hand."""
    value, has_arguments = arguments.pack(request.input, request.arguments, origin.kind == "workflow")
    values.check_key(request.handler, "handler")
    values.check_key(request.idempotency_key, "idempotency_key")
    if request.business_key or request.fairness_key or request.mutex_key or request.debounce_key:
        _check_keys(request)
    if request.debounce_max_wait_ms is not None and request.debounce_key is None:
        raise Refused("INVALID_ARGUMENT", "`debounce_max_wait_ms` does nothing without a `debounce_key`: give one")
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
        freeze(declared, request.policy, presumed_safe),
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
        request.policy,
        declared is None,
        presumed_safe,
        has_arguments,
        request.debounce_key,
    )
    return Task(task_id, spec, "QUEUED", available_at), value


def _check_keys(request: SubmitTask) -> None:
    values.check_key(request.business_key, "business_key")
    values.check_key(request.fairness_key, "fairness_key")
    values.check_key(request.mutex_key, "mutex_key")
    values.check_key(request.debounce_key, "debounce_key")
    if request.mutex_key is not None and request.mutex_key != request.mutex_key.strip():
        raise Refused("INVALID_ARGUMENT", "`mutex_key` begins or ends with a space, so it would lock nothing: strip it")


def check_repeat(request: SubmitTask, original: Task, original_input: bytes) -> None:
    """Refuses a submit that reuses a key for other content."""
    first = original.spec
    again, value = admit(request, first.origin, original.id, first.created_at)
    # The handler's own policy may have changed since, so only what the caller asked for is compared.
    same_policy = first.policy == again.spec.policy or freeze(None, first.asked or Policy(), False) == again.spec.policy
    ignored_fields = ("input", "traceparent", "policy", "asked", "provisional")
    same_options = replace(again.spec, **{name: getattr(first, name) for name in ignored_fields}) == first
    if not (same_policy and same_options and values.same(value, original_input)):
        raise key_conflict(f"task {original.id}")


def key_conflict(made: str) -> Refused:
    return Refused("CONFLICT", f"`idempotency_key` already made {made} with other content: send the same, or a new key")
