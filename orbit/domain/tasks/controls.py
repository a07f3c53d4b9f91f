"""What a person can do to a task. Each control acts on what the person saw, and at most once."""

from msgspec import Struct
from msgspec.structs import replace

from orbit.domain.access import Operator
from orbit.domain.base import Act, Origin, time_of, to_text, with_key
from orbit.domain.failures import was_resolved_as_failed
from orbit.domain.tasks import transitions
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.policies import freeze
from orbit.domain.tasks.records import FINISHED, RESOLVED_FAILED, Decision, Task, dismissal_of, is_delivery
from orbit_sdk.wire.common import Failure, Intervention
from orbit_sdk.wire.tasks import Policy, Resolution

MOST_ACTS = 20
CHANGED = "it has changed since it was looked at"


class Verdict(Struct, frozen=True):
    """A request to resolve. It says what was seen by `generation` for one task, or by `as_of` for many."""

    outcome: Resolution
    result: bytes
    by: Operator
    key: str | None
    generation: int | None = None
    as_of: str | None = None
    finished_too: bool = True


def signed(task: Task, action: Intervention, by: Operator, now: int, outcome: str | None = None) -> Task:
    return replace(task, acts=(*task.acts, Act(action, by.token_name, by.reason, now, outcome=outcome))[-MOST_ACTS:])


def cancel(task: Task, by: Operator, now: int) -> Task:
    return signed(transitions.cancel(task, now, True), "CANCEL", by, now)


def resolve(task: Task, verdict: Verdict, decision_id: str, now: int) -> Task:
    """Call it only if `why_not_resolve` gives no reason, and it is no repeat."""
    outcome, by = verdict.outcome, verdict.by
    keys = with_key(task.decision.keys if task.decision else (), verdict.key)
    decision = Decision(decision_id, task.attempt_count, outcome, by.token_name, by.reason, keys)
    task = signed(replace(task, uncertain=False, decision=decision), "RESOLVE", by, now, outcome)
    if outcome == "SUCCEEDED":
        return transitions.succeed(task, verdict.result, now)
    if outcome == "RETRY":
        task = replace(task, cancel_requested=False, interrupt=False)
        return replace(task, state="QUEUED", due_at=now, extra_attempts=task.extra_attempts + 1)
    if task.state in FINISHED:  # It keeps its ending, and its retention starts now.
        return replace(task, completed_at=now)
    error = Failure(RESOLVED_FAILED, by.reason or "an operator resolved it as failed")
    return replace(task, state="FAILED", error=error, completed_at=now)


def is_repeat(task: Task, verdict: Verdict) -> bool:
    last = task.decision
    if last is None or verdict.key not in last.keys:
        return False
    return verdict.key != last.keys[-1] or verdict.outcome == last.outcome


def why_not_resolve(task: Task, verdict: Verdict, now: int) -> str | None:
    generation, as_of, last = verdict.generation, verdict.as_of, task.decision
    if is_repeat(task, verdict):
        return None
    if task.state != "RECONCILING" and not (task.state in FINISHED and task.uncertain):
        return f"{_history(task)}, and only an unknown outcome can be resolved"
    if task.state in FINISHED and not verdict.finished_too:
        return f"it is already {task.state}: resolve it by its id, or filter by that `state`"
    if generation is not None and generation != task.attempt_count:
        return (
            f"{_history(task)}. Check that attempt, and then give `generation` {task.attempt_count}, not {generation}"
        )
    if as_of is not None and (_rested_at(task) > time_of(as_of) or (last is not None and last.id > as_of)):
        return f"{CHANGED}: {_history(task)}"
    if verdict.outcome != "RETRY":
        return None
    if task.superseded:
        return f"workflow {task.spec.origin.id} was recovered and has gone on without it: resolve it as it happened"
    if task.state in FINISHED:
        return f"it is already {task.state}: retry it instead, which makes a new task"
    if task.spec.deadline is not None and task.spec.deadline <= now:
        return "it is past `total_timeout_ms`: resolve it as FAILED, then retry it"
    if generation is None and as_of is None and task.extra_attempts:
        return f"{_history(task)}. This may be a repeat: give the `generation` that you checked, or a dry run's `as_of`"
    return None


def _history(task: Task) -> str:
    now = f"it is {task.state}" + (f" at attempt {task.attempt_count}" if task.attempt_count else "")
    if (last := task.decision) is None:
        return now
    return f"{last.by!r} resolved attempt {last.generation} as {last.outcome} at {to_text(time_of(last.id))}, and {now}"


def _rested_at(task: Task) -> int:
    return task.completed_at or (task.attempt and task.attempt.ended_at) or task.spec.created_at


def why_not_cancel(task: Task, as_of: str | None = None, seen_running: bool = False) -> str | None:
    """With `seen_running`, only running tasks were looked at, so an attempt that began later was not among them."""
    if task.state in FINISHED:
        return f"it is already {task.state}"
    if seen_running and as_of is not None and task.attempt and task.attempt.authorized_at > time_of(as_of):
        return "its attempt started after the tasks were looked at"
    if task.cancel_requested and task.interrupt:
        return f"it has already been asked to stop, and is still {task.state}"
    return "it was made after the tasks were looked at" if as_of is not None and task.id > as_of else None


def why_not_dismiss(task: Task, as_of: str | None = None) -> str | None:
    if task.state == "RECONCILING" or (task.uncertain and task.state in FINISHED):
        return "it may have had its effect: check that, and resolve it"
    if task.state != "FAILED":
        return f"it is {task.state}, and only a FAILED task is dismissed"
    if dismissal := dismissal_of(task):
        return f"{dismissal.by!r} has dismissed it already"
    if task.spec.origin.kind == "workflow":
        return f"it is a step of workflow {task.spec.origin.id}: recover or dismiss that instead"
    if task.retried_as is not None:
        return f"it was already retried as task {task.retried_as}"
    return CHANGED if as_of is not None and _rested_at(task) > time_of(as_of) else None


def why_not_retry(task: Task, in_bulk: bool, as_of: str | None) -> str | None:
    if task.state not in FINISHED:
        way_out = "resolve it" if task.state == "RECONCILING" else "wait for it or cancel it"
        return f"it is {task.state}, and only a finished task is retried: {way_out}"
    if task.spec.origin.kind == "workflow":
        return f"it is a step of workflow {task.spec.origin.id}: recover that instead"
    if task.retried_as is not None:
        return f"it was already retried as task {task.retried_as}: look at that one, and retry it if need be"
    return _why_not_retry_in_bulk(task, as_of) if in_bulk else None


def _why_not_retry_in_bulk(task: Task, as_of: str | None) -> str | None:
    """A filter cannot show that someone has weighed the risk of a second effect, so these need a retry of their own."""
    if task.state == "SUCCEEDED":
        return "it has SUCCEEDED"
    if task.uncertain:
        return "it may have had its effect: resolve it, or retry it by its id"
    if dismissal := dismissal_of(task):
        return f"{dismissal.by!r} dismissed it: retry it by its id if it should run again"
    if was_resolved_as_failed(task):
        return "a person resolved it as FAILED: retry it by its id if it should run again"
    return CHANGED if as_of is not None and (task.id > as_of or _rested_at(task) > time_of(as_of)) else None


def retry_of(task: Task, value: bytes, declared: Policy | None, task_id: str, key: str | None, now: int) -> Admitted:
    """A new task with the same content and fresh budgets."""
    spec = replace(
        task.spec,
        origin=retry_origin(task),
        created_at=now,
        available_at=now,
        idempotency_key=key,
        start_by=None,
        debounce_key=None,
    )
    if spec.asked is not None:
        spec = replace(spec, policy=freeze(declared, spec.asked, spec.presumed_safe), provisional=declared is None)
    return Task(task_id, spec, "QUEUED", now), value


def link_retry(task: Task, copy_id: str, by: Operator, now: int) -> Task:
    return signed(replace(task, retried_as=copy_id), "RETRY", by, now)


def retry_origin(task: Task) -> Origin:
    return Origin("retry", task.id, "subscription" if is_delivery(task.spec.origin) else "")
