"""Every transition of a task. Each takes a task and gives the next; giving the same one back means no change.

Two tables sum them up: `TRANSITIONS` has every change of state, and `ENDINGS` has what each report of a worker does.
"""

from collections.abc import Callable
from math import log
from typing import Literal

from msgspec import Raw
from msgspec.structs import replace

from orbit.domain import arguments, values
from orbit.domain.base import MILLISECOND, SECOND, Refused, bounded
from orbit.domain.tasks.records import (
    FINISHED,
    INPUT_DOES_NOT_FIT,
    Attempt,
    FrozenPolicy,
    Hold,
    Holder,
    Note,
    Task,
    Ticket,
    has_invalid_input,
    is_for_reconciler,
    ticket_of,
)
from orbit.domain.workflows.records import Force
from orbit_sdk.wire.common import NULL, Failure
from orbit_sdk.wire.tasks import AttemptState, TaskState
from orbit_sdk.wire.worker import INVALID_INPUT, Ending, Grant, Report

Jitter = Callable[[], float]

LONGEST_UNFIT_WAIT = 60 * SECOND

WORKER_LOST = Failure("WORKER_LOST", "the worker's lease ran out before it reported")
SET_ASIDE = Failure("QUARANTINED", "the attempt ended unrecorded while the task was in quarantine")
ATTEMPT_TIMEOUT = Failure("ATTEMPT_TIMEOUT", "the attempt ran past its deadline")
DEADLINE_EXCEEDED = Failure("DEADLINE_EXCEEDED", "`total_timeout_ms` passed before the task could finish")
START_BY_PASSED = Failure("START_BY_PASSED", "the task had not started by `start_by`")
CANCELLED = Failure("CANCELLED", "the task was cancelled")
NOT_APPLIED = Failure("NOT_APPLIED", "the reconcile handler found that the effect was not applied")


TRANSITIONS: dict[tuple[TaskState, TaskState], str] = {
    ("QUEUED", "RUNNING"): "authorized",
    ("QUEUED", "CANCELLED"): "cancel",
    ("QUEUED", "FAILED"): "start_by or deadline",
    ("QUEUED", "RECONCILING"): "would be repeated, and its handler is no longer IDEMPOTENT",
    ("QUEUED", "SUCCEEDED"): "the last attempt reports success late",
    ("RUNNING", "SUCCEEDED"): "result",
    ("RUNNING", "FAILED"): "Permanent, or no attempt left",
    ("RUNNING", "QUEUED"): "Retry, never started, or IDEMPOTENT and not succeeded",
    ("RUNNING", "CANCELLED"): "cancelled, and would be retried",
    ("RUNNING", "RECONCILING"): "outcome unknown, RECONCILE_ONLY",
    ("RECONCILING", "SUCCEEDED"): "evidence",
    ("RECONCILING", "FAILED"): "evidence",
    ("RECONCILING", "QUEUED"): "evidence that nothing happened",
    ("RECONCILING", "CANCELLED"): "the same, after a cancel",
    ("FAILED", "SUCCEEDED"): "was uncertain, and resolved",
    ("CANCELLED", "SUCCEEDED"): "was uncertain, and resolved",
}

Action = Literal["succeed", "give back", "fail", "retry", "fail uncertain", "cancel if asked", "unknown", "ignore"]

# By the ending that a worker reports, what happens to a task that is:
#                   RUNNING, IDEMPOTENT | RUNNING, RECONCILE_ONLY | RECONCILING
# fmt: off
ENDINGS: dict[Ending, tuple[Action, Action, Action]] = {
    "SUCCEEDED":    ("succeed",           "succeed",                "succeed"),
    "NOT_STARTED":  ("give back",         "give back",              "give back"),
    "PERMANENT":    ("fail",              "fail",                   "fail"),
    "RETRY":        ("retry",             "retry",                  "retry"),
    "RAISED":       ("retry",             "unknown",                "ignore"),
    "UNSTORABLE":   ("fail uncertain",    "unknown",                "ignore"),
    "INTERRUPTED":  ("cancel if asked",   "unknown",                "ignore"),
    "UNCERTAIN":    ("unknown",           "unknown",                "ignore"),
}
# fmt: on


def check(before: Task, after: Task) -> None:
    if before.state != after.state and (before.state, after.state) not in TRANSITIONS:
        raise AssertionError(f"a task cannot go from {before.state} to {after.state}")


def authorize(task: Task, token: str, holder: Holder, fencing_number: int, claimed_at: int, now: int) -> Task:
    generation = task.attempt_count + 1
    attempt = Attempt(generation, token, holder, fencing_number, claimed_at, now)
    return replace(task, state="RUNNING", attempt_count=generation, attempt=attempt)


def attempt_deadline(task: Task, authorized_at: int) -> int:
    deadline = authorized_at + task.spec.policy.attempt_timeout_ms * MILLISECOND
    total = None if task.state == "RECONCILING" else task.spec.deadline  # Reconciling outlasts the total deadline.
    return deadline if total is None or deadline < total else total


def hold_of(task: Task) -> Hold:
    """The permits of a RUNNING task."""
    attempt = task.attempt
    assert attempt is not None
    return Hold(attempt.token, ticket_of(task), attempt.holder, attempt_deadline(task, attempt.authorized_at))


def is_current(ticket: Ticket, task: Task) -> bool:
    """Whether the task still waits for what the ticket stands for."""
    if not is_for_reconciler(ticket):
        return task.state == "QUEUED" and task.due_at == ticket.due_at
    attempt = task.attempt
    return task.state == "RECONCILING" and attempt is not None and (attempt.ended_at or 0) < ticket.due_at


def runs_under(task: Task, token: str) -> bool:
    return task.state == "RUNNING" and task.attempt is not None and task.attempt.token == token


def grant(task: Task, value: bytes, hold: Hold, fencing_number: int, now: int) -> Grant:
    spec = task.spec
    input, named = arguments.unpack(value, spec.has_arguments)
    return Grant(
        task.id,
        hold.id,
        spec.handler,
        input or NULL,
        fencing_number,
        (hold.deadline - now) // MILLISECOND,
        task.attempt_count,
        spec.version,
        spec.queue,
        task.state == "RECONCILING",
        spec.idempotency_key,
        spec.business_key,
        spec.origin.id if spec.origin.kind == "workflow" else None,
        spec.traceparent,
        tuple(Raw(note.value) for note in task.notes) if task.notes else (),
        NULL if task.progress == values.NULL else Raw(task.progress),
        named,
        bool(input),
        _has_no_attempt_left(task),
        (spec.origin.call, now) if spec.origin.call else None,
    )


def report(task: Task, reported: Report, now: int, jitter: Jitter) -> Task:
    """Applies a worker's report. It counts while its attempt runs, or is what a RECONCILING task waits to hear of."""
    attempt = task.attempt
    if attempt is None or attempt.token != reported.token or task.state not in ("RUNNING", "RECONCILING"):
        return task
    ending, error, result = reported.ending, reported.error, values.NULL
    if ending == "SUCCEEDED":
        try:
            result = values.checked(reported.result, "result")
        except Refused as refusal:
            ending, error = "UNSTORABLE", Failure("UNSTORABLE", refusal.message)
    action = ENDINGS[ending][2 if task.state == "RECONCILING" else 0 if task.spec.policy.idempotent else 1]
    if action == "succeed":
        attempt = replace(attempt, state="SUCCEEDED", ended_at=now, error=None)
        return replace(
            task, state="SUCCEEDED", attempt=attempt, completed_at=now, result=result, error=None, uncertain=False
        )
    if action == "ignore":
        return task
    if task.state == "RECONCILING":  # The report is the evidence that it waited for.
        task = replace(task, uncertain=False, error=None)
    error = bounded(error) if error else Failure(ending, f"the worker reported {ending}")
    match action:
        case "give back":
            return _undo_attempt(task, now)
        case "fail" if error.code == INVALID_INPUT and task.spec.origin.kind == "workflow":
            return _requeue_invalid_input(task, error, now)
        case "fail":
            return _finish(_end_attempt(task, "FAILED", error, now), "FAILED", error, now)
        case "retry":
            asked = reported.retry_after_ms if ending == "RETRY" else None
            delay = _delay(task, jitter) if asked is None else asked
            return _retry(_end_attempt(task, "FAILED", error, now), error, now, delay)
        case "fail uncertain":
            return _finish(replace(_end_attempt(task, "UNKNOWN", error, now), uncertain=True), "FAILED", error, now)
        case "cancel if asked" if task.cancel_requested:
            task = replace(_end_attempt(task, "CANCELLED", error, now), uncertain=True)
            return _finish(task, "CANCELLED", CANCELLED, now)
    return lose(task, error, now, jitter)


def lose(task: Task, error: Failure, now: int, jitter: Jitter) -> Task:
    """Ends the running attempt with its outcome unknown."""
    task = replace(_end_attempt(task, "UNKNOWN", error, now), uncertain=True)
    if task.spec.policy.idempotent:
        return _retry(task, error, now, _delay(task, jitter))
    # The effect may have happened, so only evidence may settle it.
    return replace(task, state="RECONCILING", error=error)


def expire(task: Task, now: int) -> Task:
    """Fails a waiting task whose `start_by` or total deadline has passed."""
    spec = task.spec
    if task.state == "QUEUED":
        if spec.deadline is not None and spec.deadline <= now:
            unfit = f", since {task.error.message}" if task.error and has_invalid_input(task) else ""
            return _finish(task, "FAILED", replace(DEADLINE_EXCEEDED, message=DEADLINE_EXCEEDED.message + unfit), now)
        if spec.start_by is not None and spec.start_by <= now and not task.attempt_count:
            return _finish(task, "FAILED", START_BY_PASSED, now)
    return task


def cancel(task: Task, now: int, interrupt: bool = False) -> Task:
    """A task that has started is only marked: its real outcome still decides how it ends, but it is not run again."""
    if task.state == "QUEUED":
        return _finish(replace(task, cancel_requested=True), "CANCELLED", CANCELLED, now)
    if task.state in FINISHED or (task.cancel_requested and (task.interrupt or not interrupt)):
        return task
    return replace(task, cancel_requested=True, interrupt=interrupt)


def withdraw(task: Task, force: Force, now: int) -> Task:
    """Cancels a task for its workflow."""
    task = cancel(task, now, force == "all" or (force != "none" and task.spec.policy.idempotent))
    return replace(task, superseded=True) if force == "superseded" and task.state not in FINISHED else task


def report_late(task: Task, reported: Report, now: int) -> Task:
    """Applies the success of an attempt that a person or reconciler has taken for one without effect."""
    if not contradicts(task, reported) or not values.is_valid(reported.result):
        return task
    task, result = _end_attempt(task, "SUCCEEDED", None, now), bytes(reported.result)
    if task.state == "QUEUED":
        return succeed(task, result, now)
    # It keeps its state, since callers have seen that. Being uncertain again keeps it for a person.
    note = Note(task.attempt_count, now, b'{"late_result":%b}' % result)
    return replace(task, uncertain=True, notes=(*task.notes, note))


def contradicts(task: Task, reported: Report) -> bool:
    attempt, taken_for_nothing = task.attempt, task.state in ("QUEUED", "FAILED", "CANCELLED") and not task.uncertain
    unheard = attempt is not None and attempt.token == reported.token and attempt.state == "UNKNOWN"
    return reported.ending == "SUCCEEDED" and unheard and taken_for_nothing


def succeed(task: Task, result: bytes, now: int) -> Task:
    """On evidence from outside its attempt."""
    return replace(task, state="SUCCEEDED", completed_at=now, result=result, error=None, uncertain=False)


def reconcile(task: Task, reported: Report, now: int) -> Task:
    """Applies what the task's reconcile handler found."""
    if reported.ending == "RETRY":
        return _retry(replace(task, uncertain=False), NOT_APPLIED, now, 0)
    if reported.ending != "SUCCEEDED":
        return task
    try:
        return succeed(task, values.checked(reported.result, "result"), now)
    except Refused:
        return task


def backoff_ms(policy: FrozenPolicy, attempts: int) -> float:
    """The longest wait after this many attempts."""
    steps = min(attempts - 1, 100 / log(policy.factor)) if policy.factor > 1 else 0  # A float must not overflow.
    return float(min(policy.max_ms, policy.initial_ms * policy.factor**steps))


def without_input(task: Task) -> Task:
    """For a step of code that is safe and has succeeded. Replay makes its input again, however large."""
    spec = task.spec
    if task.state == "SUCCEEDED" and spec.origin.call and spec.policy.idempotent and type(spec.input) is int:
        return replace(task, spec=replace(spec, input=values.NULL, has_arguments=False))
    return task


def _delay(task: Task, jitter: Jitter) -> float:
    return backoff_ms(task.spec.policy, task.attempt_count) * (1 - jitter() / 4)


def _end_attempt(task: Task, state: AttemptState, error: Failure | None, now: int) -> Task:
    assert task.attempt is not None
    return replace(task, attempt=replace(task.attempt, state=state, ended_at=now, error=error))


def _finish(task: Task, state: TaskState, error: Failure | None, now: int) -> Task:
    return replace(task, state=state, error=error, completed_at=now)


def _has_no_attempt_left(task: Task) -> bool:
    return task.attempt_count >= task.spec.policy.max_attempts + task.extra_attempts


def _retry(task: Task, error: Failure, now: int, delay_ms: float) -> Task:
    if task.cancel_requested:
        return _finish(task, "CANCELLED", CANCELLED, now)
    if _has_no_attempt_left(task):
        return _finish(task, "FAILED", error, now)
    return expire(replace(task, state="QUEUED", due_at=now + int(delay_ms * MILLISECOND), error=error), now)


def _requeue_invalid_input(task: Task, error: Failure, now: int) -> Task:
    """Failing the step would undo the whole workflow over a bad deploy. It is tried again, less often as it ages."""
    wait = min(max(SECOND, (now - task.spec.available_at) // 4), LONGEST_UNFIT_WAIT)
    return _undo_attempt(replace(task, due_at=now + wait, error=replace(error, code=INPUT_DOES_NOT_FIT)), now)


def _undo_attempt(task: Task, now: int) -> Task:
    """The handler was never called, so the attempt is struck out and the task keeps its place."""
    task = replace(task, state="QUEUED", attempt=None, attempt_count=task.attempt_count - 1)
    return cancel(task, now) if task.cancel_requested else expire(task, now)
