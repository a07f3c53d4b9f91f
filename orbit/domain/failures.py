"""Which failures still wait for a person, and which of them are alike."""

import re
from hashlib import blake2b

from orbit.domain.base import Record, cut
from orbit.domain.tasks.records import RESOLVED_FAILED, Task, dismissal_of, is_drive
from orbit.domain.workflows.records import Instance
from orbit_sdk.wire.common import Failure

MESSAGE_BYTES = 300
# What differs between two errors with one cause: quoted text, and words that have a digit or an @.
_PARTICULAR = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\S)\S*[\d@]\S*""")
# An HTTP status is a cause, though it is a number: a 401 is not mended by what mends a 503.
_STATUS = re.compile(
    r"(?i)(?:^|\b(?:http|status|status_code|code|error|answered|returned|responded|with)\W{1,3})([45]\d\d)\b"
)
# A workflow's error has its cause last, after the steps and children that it came through.
COMPARED_CHARACTERS = 1000
_NO_ERROR = Failure("UNCERTAIN", "a step's outcome is unknown")


class OpenFailure(Record, frozen=True):
    """It has the id of its task or instance, and lasts while that is open. Groups of uncertain work sort first."""

    group: str
    name: str
    version: int
    queue: str | None
    state: str
    uncertain: bool
    error: Failure
    at: int


class OpenTask(OpenFailure, frozen=True):
    pass


class OpenInstance(OpenFailure, frozen=True):
    """If it is `recoverable`, that lasts until its `deadline`."""

    recoverable: bool = False
    deadline: int | None = None

    def can_be_recovered(self, now: int) -> bool:
        return self.recoverable and (self.deadline is None or now < self.deadline)


def is_open_task(task: Task) -> bool:
    """A step that has failed for certain is its workflow's concern."""
    if task.state == "RECONCILING" or (task.uncertain and task.completed_at is not None):
        return not is_drive(task)
    if task.state != "FAILED" or task.spec.origin.kind == "workflow":
        return False
    return task.retried_as is None and dismissal_of(task) is None and not was_resolved_as_failed(task)


def was_resolved_as_failed(task: Task) -> bool:
    return bool(
        (task.decision and task.decision.outcome == "FAILED") or (task.error and task.error.code == RESOLVED_FAILED)
    )


def is_open_instance(instance: Instance) -> bool:
    """A child that has failed for certain is its parent's concern."""
    if instance.completed_at is None or instance.uncertain:
        return instance.completed_at is not None
    return instance.state == "FAILED" and instance.dismissal is None and instance.origin.kind != "workflow"


def open_task(task: Task) -> OpenTask:
    spec, error = task.spec, _shortened(task.error)
    at = task.completed_at or (task.attempt and task.attempt.ended_at) or spec.created_at
    group = _group(task.uncertain, task.error or error, task.state, spec.queue, spec.handler)
    return OpenTask(task.id, group, spec.handler, spec.version, spec.queue, task.state, task.uncertain, error, at)


def open_instance(instance: Instance) -> OpenInstance:
    name, version, state, error = instance.definition, instance.version, instance.state, _shortened(instance.error)
    # Tokens reach a workflow by its version. The step that failed is quoted, and is no mere detail.
    step = error.message.partition(": ")[0] if error.message.startswith("step ") else ""
    at, uncertain = instance.completed_at or instance.created_at, instance.uncertain
    recoverable = instance.can_go_on(0)
    group = _group(uncertain, instance.error or error, state, name, version, step, recoverable)
    return OpenInstance(
        instance.id, group, name, version, None, state, uncertain, error, at, recoverable, instance.deadline
    )


def _shortened(error: Failure | None) -> Failure:
    return _NO_ERROR if error is None else Failure(error.code, cut(error.message, MESSAGE_BYTES), error.type)


def _group(uncertain: bool, error: Failure, *place: object) -> str:
    message = error.message[:COMPARED_CHARACTERS]
    likeness = (*place, error.code, error.type, _STATUS.findall(message)[:1], _PARTICULAR.sub("#", message)[:200])
    return ("0" if uncertain else "1") + blake2b(repr(likeness).encode(), digest_size=8).hexdigest()[1:]
