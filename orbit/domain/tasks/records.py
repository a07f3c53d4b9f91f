"""What is stored about a task."""

from functools import lru_cache
from sys import intern

from msgspec import Struct
from msgspec.structs import replace

from orbit.domain.base import MILLISECOND, Act, Ended, Origin, Record, Stored
from orbit.domain.values import NULL
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import AttemptState, Policy, Resolution, TaskState

INPUT_DOES_NOT_FIT = "INPUT_DOES_NOT_FIT"
RESOLVED_FAILED = "RESOLVED_FAILED"
DRIVE = "drive"  # The `step` of the origin of a task that runs a workflow's code
FINISHED: tuple[TaskState, ...] = ("SUCCEEDED", "FAILED", "CANCELLED")


class FrozenPolicy(Stored, frozen=True):
    idempotent: bool
    max_attempts: int
    attempt_timeout_ms: int
    total_timeout_ms: int | None
    initial_ms: int
    factor: float
    max_ms: int
    reconcile_after_ms: int


class Spec(Stored, frozen=True):
    """Fixed at admission, except as `policies` and `debouncing` say. An integer `input` is the size of a `Blob`.

    `asked` is the part of the policy that the caller gave. Format 1 did not store it. The policy is `provisional` until
    a worker has declared the handler's own. `presumed_safe` marks work that is IDEMPOTENT unless its handler objects.
    With `has_arguments`, the input is packed with those.
    """

    queue: str
    handler: str
    version: int
    input: bytes | int
    policy: FrozenPolicy
    origin: Origin
    priority: int
    created_at: int
    available_at: int
    idempotency_key: str | None = None
    business_key: str | None = None
    mutex_key: str | None = None
    fairness_key: str | None = None
    start_by: int | None = None
    traceparent: str | None = None
    asked: Policy | None = None
    provisional: bool = False
    presumed_safe: bool = False
    has_arguments: bool = False
    debounce_key: str | None = None

    @property
    def deadline(self) -> int | None:
        total = self.policy.total_timeout_ms
        return None if total is None else self.created_at + total * MILLISECOND


class Holder(Stored, frozen=True):
    """One connection of one worker process, made with the API token `token_id`. Format 1 did not store that."""

    id: str
    name: str
    connection: int
    lease_ms: int
    token_id: str | None = None


class Attempt(Stored, frozen=True):
    generation: int
    token: str
    holder: Holder
    fencing_number: int
    claimed_at: int
    authorized_at: int
    state: AttemptState = "RUNNING"
    ended_at: int | None = None
    error: Failure | None = None
    progress: bytes = NULL


class Note(Stored, frozen=True):
    generation: int
    at: int
    value: bytes


class Decision(Stored, frozen=True):
    """A person's answer about one attempt. `id` begins with its time, and `keys` tell a repeat of a request."""

    id: str
    generation: int
    outcome: Resolution
    by: str
    reason: str | None
    keys: tuple[str, ...]


class Task(Record, frozen=True):
    """`attempt` is the latest one. `due_at` is when the next may start."""

    spec: Spec
    state: TaskState
    due_at: int
    attempt_count: int = 0
    attempt: Attempt | None = None
    completed_at: int | None = None
    result: bytes = NULL
    error: Failure | None = None
    uncertain: bool = False
    cancel_requested: bool = False
    interrupt: bool = False
    extra_attempts: int = 0
    progress: bytes = NULL
    notes: tuple[Note, ...] = ()
    decision: Decision | None = None
    retried_as: str | None = None
    superseded: bool = False  # Its workflow has gone on without it
    acts: tuple[Act, ...] = ()
    shared_with: tuple[str, ...] = ()  # Later tasks whose input is its result, and is stored only here


class PastAttempt(Record, frozen=True):
    """An attempt that a later one has replaced in its task."""

    attempt: Attempt


def attempt_id(task_id: str, generation: int) -> str:
    return f"{task_id}{generation:08x}"


class Key(Record, frozen=True):
    """An idempotency key, and the id of what it made. A submit with a `debounce_key` has a `digest` of its content."""

    target: str
    digest: str | None = None


class Ticket(Struct, frozen=True, order=True, array_like=True, omit_defaults=True, gc=False):
    """All that memory keeps of a waiting task. Tickets sort first in, first out."""

    due_at: int
    id: str
    queue: str
    handler_key: str
    level: int
    fairness_key: str | None = None
    mutex_key: str | None = None
    expires_at: int | None = None
    tie: int = 0  # Equal tickets are ordered by their last field, and None has no order.
    is_retry: bool = False  # Its last attempt went wrong. Format 1 did not store that.


class Hold(Record, frozen=True):
    """The permits that one grant holds, under the grant's token. Stored only if no RUNNING task shows it."""

    ticket: Ticket
    holder: Holder
    deadline: int


RECONCILE = "?"
WITH_ARGUMENTS = "+"


@lru_cache(maxsize=4096)
def handler_key(handler: str, version: int, reconcile: bool = False, arguments: bool = False) -> str:
    """What a worker must have to take a ticket."""
    return f"{RECONCILE if reconcile else ''}{WITH_ARGUMENTS if arguments else ''}{version}:{handler}"


def handler_of(handler_key: str) -> tuple[str, int]:
    version, _, handler = handler_key.lstrip(RECONCILE + WITH_ARGUMENTS).partition(":")
    return handler, int(version)


def level_of(priority: int) -> int:
    return 0 if priority < 0 else 3 if priority > 3 else priority


def expiry_of(task: Task) -> int | None:
    """When a waiting task fails without starting."""
    spec = task.spec
    deadline = spec.deadline
    if spec.start_by is None or task.attempt_count:
        return deadline
    return spec.start_by if deadline is None else min(spec.start_by, deadline)


def ticket_of(task: Task) -> Ticket:
    spec = task.spec
    return Ticket(
        task.due_at,
        task.id,
        intern(spec.queue),
        handler_key(spec.handler, spec.version, False, spec.has_arguments),
        level_of(spec.priority),
        spec.fairness_key,
        spec.mutex_key,
        expiry_of(task),
        0,
        task.error is not None,
    )


def reconcile_ticket_of(task: Task, after: int) -> Ticket:
    """A ticket for the task's reconcile handler. It needs no mutex: the task holds that already."""
    spec = task.spec
    due_at = after + spec.policy.reconcile_after_ms * MILLISECOND
    needed = handler_key(spec.handler, spec.version, True, spec.has_arguments)
    return Ticket(due_at, task.id, spec.queue, needed, level_of(spec.priority))


def is_for_reconciler(ticket: Ticket) -> bool:
    return ticket.handler_key[0] == RECONCILE


def is_drive(task: Task) -> bool:
    return task.spec.origin.step == DRIVE


def is_delivery(origin: Origin) -> bool:
    """Made by a subscription, or a retry of such a task. These cause no further deliveries."""
    return origin.kind == "subscription" or (origin.kind == "retry" and origin.step == "subscription")


def has_invalid_input(task: Task) -> bool:
    """Whether it is a workflow's step that waits because its handler cannot read its input."""
    return task.state == "QUEUED" and task.error is not None and task.error.code == INPUT_DOES_NOT_FIT


def dismissal_of(task: Task) -> Act | None:
    return next((act for act in task.acts if act.action == "DISMISS"), None)


def purgeable_from(task: Task) -> int | None:
    """When retention starts to count. An uncertain task is kept until a person has resolved it."""
    return None if task.uncertain else task.completed_at


def ending_of(task: Task, now: int) -> Ended:
    state = "UNFIT" if has_invalid_input(task) else task.state
    ended, last = Ended(task.id, task.spec.origin, state, task.result, task.error, task.uncertain, now), task.decision
    return replace(ended, resolved=(last.by, last.reason)) if last and last.generation == task.attempt_count else ended


def without_outcome(task: Task) -> Task:
    """Leaves out what can be large, for a reader that needs none of it."""
    return replace(task, result=NULL, error=None, notes=())
