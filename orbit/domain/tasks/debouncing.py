"""A submit with a `debounce_key` replaces the input and time of the task with that key, until that task starts."""

from hashlib import sha256

import msgspec
from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import MILLISECOND, Record
from orbit.domain.tasks.records import Spec, Task
from orbit_sdk.wire.tasks import SubmitTask


class DebouncedSubmit(Record, frozen=True):
    """A submit that replaced a task's input. `id` begins with its time, so that retention can purge its `key`."""

    key: str
    task_id: str


def key_id(work: SubmitTask | Spec) -> str:
    """Work that differs in one of these could not run the other's input as its caller asked."""
    place = (work.queue, work.version) if isinstance(work, Spec) else (work.queue_id, work.handler_version)
    return sha256(msgspec.json.encode((*place, work.handler, work.mutex_key, work.debounce_key))).hexdigest()[:32]


def digest_of(request: SubmitTask) -> str:
    """Tells a repeat of a submit from other content, since the task keeps only the last input."""
    return sha256(values.canonical(msgspec.json.encode(replace(request, traceparent=None)))).hexdigest()[:32]


def can_be_replaced(task: Task) -> bool:
    return task.state == "QUEUED" and not task.attempt_count


def limited(task: Task, longest_wait_ms: int | None) -> Task:
    """The wait is counted from the first submit."""
    if longest_wait_ms is None:
        return task
    due_at = min(task.due_at, task.spec.created_at + longest_wait_ms * MILLISECOND)
    return replace(task, due_at=due_at, spec=replace(task.spec, available_at=due_at))


def replaced(task: Task, newer: Spec, longest_wait_ms: int | None) -> Task:
    spec = replace(
        task.spec,
        input=newer.input,
        has_arguments=newer.has_arguments,
        available_at=newer.available_at,
        start_by=newer.start_by,
        traceparent=newer.traceparent,
    )
    after = limited(replace(task, spec=spec, due_at=newer.available_at), longest_wait_ms)
    # A ticket is known by its time, and one that has been picked for the old input must not start the new.
    return replace(after, due_at=after.due_at - 1) if after.due_at == task.due_at else after
