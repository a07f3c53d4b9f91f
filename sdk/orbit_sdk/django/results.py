"""Shows an Orbit task as a `TaskResult` of Django's Tasks API."""

import builtins
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone
from msgspec import Struct

from orbit_sdk import codec
from orbit_sdk.django.tasks_api import TaskError, TaskResult, TaskResultStatus
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import AttemptView, TaskView

# Django has no status for an unknown outcome. RUNNING is the one that claims neither an end nor a safe repeat.
_STATUSES = {"QUEUED": "READY", "SUCCEEDED": "SUCCESSFUL", "FAILED": "FAILED", "CANCELLED": "FAILED"}


class Enqueued(Struct, frozen=True):
    """The input of the Orbit task: the call, and what `Task.using` can change."""

    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    queue_name: str
    priority: int
    run_after: datetime | None
    enqueued_at: datetime


def new_result(task: Any, id: str, call: Enqueued, status: str = "READY", **fields: Any) -> Any:
    blank = dict[str, Any](started_at=None, finished_at=None, last_attempted_at=None, errors=[], worker_ids=[])
    return TaskResult(
        task=task.using(
            backend=call.backend, queue_name=call.queue_name, priority=call.priority, run_after=call.run_after
        ),
        id=id,
        status=TaskResultStatus(status),
        enqueued_at=call.enqueued_at,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        **{**blank, **fields},
    )


def result_of(task: Any, call: Enqueued, view: TaskView, attempts: Sequence[AttemptView]) -> Any:
    status = _STATUSES.get(view.state, "RUNNING")
    if status == "FAILED" and view.effect_uncertain:
        status = "RUNNING"
    errors = [_error(each.error) for each in attempts if each.error]
    if status == "FAILED" and not (attempts and attempts[-1].error and attempts[-1].state == view.state):
        errors.append(_error(view.error or Failure(view.state, "The task did not run to its end")))
    result = new_result(
        task,
        view.id,
        call,
        status,
        started_at=_local(attempts[0].authorized_at if attempts else None),
        last_attempted_at=_local(attempts[-1].authorized_at if attempts else None),
        finished_at=_local(None if status == "RUNNING" else view.completed_at),
        errors=errors,
        worker_ids=[each.worker_id for each in attempts],
    )
    if status == "SUCCESSFUL":
        object.__setattr__(result, "_return_value", codec.decode(view.result))
    return result


def _local(time: datetime | None) -> Any:
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)


def _error(failure: Failure) -> Any:
    return TaskError(
        exception_class_path=_class_path(failure), traceback=failure.traceback or f"{failure.code}: {failure.message}"
    )


def _class_path(failure: Failure) -> str:
    """Orbit stores the bare name. The traceback has the module too, unless that is `builtins` or the end was cut."""
    name = failure.type or "Exception"
    paths = re.findall(rf"^((?:\w+\.)*{re.escape(name)})(?::|$)", failure.traceback or "", re.MULTILINE)
    if paths and "." in paths[-1]:
        return str(paths[-1])
    return f"builtins.{name if hasattr(builtins, name) else 'Exception'}"
