"""Errors that clients raise. What a handler raises on purpose (`Retry`, `Permanent`) is elsewhere."""

from collections.abc import Sequence
from typing import Any

from orbit_sdk.wire.common import ApiError, Failure


class OrbitError(Exception):
    """The base of every error below.

    A failed submit, start, signal or retry carries its `idempotency_key`: repeat the call with that key and the work
    is done once, whatever became of the first try. `retry_after` is the node's advice, in seconds.
    When `submit_many` or `start_many` fails, `batch` has a handle or an error for each input.
    """

    code: str = "UNKNOWN"
    batch: Sequence[Any] = ()

    def __init__(
        self,
        message: str,
        *,
        request_id: str | None = None,
        idempotency_key: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.request_id = request_id
        self.idempotency_key = idempotency_key
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses differ in their arguments, so copies and pickles go around __init__.
        return type(self).__new__, (type(self),), {**self.__dict__, "args": self.args}


class InvalidArgument(OrbitError, ValueError):
    code = "INVALID_ARGUMENT"


class Unauthenticated(OrbitError):
    code = "UNAUTHENTICATED"


class PermissionDenied(OrbitError):
    code = "PERMISSION_DENIED"


class NotFound(OrbitError):
    code = "NOT_FOUND"


class Conflict(OrbitError):
    code = "CONFLICT"


class TooLarge(OrbitError):
    code = "TOO_LARGE"


class ResourceExhausted(OrbitError):
    code = "RESOURCE_EXHAUSTED"


class Unavailable(OrbitError):
    """No answer, or the node could not give one. A write may or may not have been made."""

    code = "UNAVAILABLE"


class Unreachable(Unavailable):
    """No connection could be made, so this try sent nothing."""


class RequestTimeout(Unavailable):
    """One HTTP exchange took longer than the client's `timeout`."""


class CredentialsError(OrbitError):
    """The address, token or certificate file is missing or unusable."""

    code = "CREDENTIALS"


class ClientClosed(OrbitError, RuntimeError):
    code = "CLIENT_CLOSED"


class WaitTimeout(OrbitError, TimeoutError):
    """The wait ran out. The task or workflow carries on."""

    code = "WAIT_TIMEOUT"


class RequestRefused(OrbitError):
    """A workflow refused a request, or will never read it."""

    code = "REQUEST_REFUSED"


class OutcomeError(OrbitError):
    """A task or workflow came to rest without a result. `failure` is what the node recorded."""

    _headline = ""
    _advice = ""

    def __init__(self, id: str, failure: Failure | None = None, effect_uncertain: bool = False) -> None:
        message = self._headline.format(id=id)
        if failure:
            message += f": {failure.type or failure.code}: {failure.message}"
        super().__init__(message)
        self.id = id
        self.failure = failure
        self.effect_uncertain = effect_uncertain
        self.traceback = failure.traceback if failure else None
        self.advice = self._advice.format(id=id) or (
            "An attempt may have had its effect all the same." if effect_uncertain else ""
        )

    def __str__(self) -> str:
        remote = self.traceback and f"Remote traceback:\n{self.traceback.rstrip()}"
        return "\n\n".join(filter(None, (self.message, remote, self.advice)))


class TaskFailed(OutcomeError):
    code = "TASK_FAILED"
    _headline = "Task {id} failed"


class TaskCancelled(OutcomeError):
    code = "TASK_CANCELLED"
    _headline = "Task {id} was cancelled"


class TaskReconciling(OutcomeError):
    """Nobody knows whether the task had its effect. It is no failure, so `except TaskFailed` lets it through."""

    code = "TASK_RECONCILING"
    _headline = "Task {id} is RECONCILING, since its outcome is unknown"
    _advice = (
        "It will not run again by itself. Find out what happened, then call handle.resolve(...) or run\n"
        "  orbit tasks resolve {id} --outcome SUCCEEDED|FAILED|RETRY\n"
        'For next time: give the task a reconcile handler, declare safety="IDEMPOTENT" if it is safe to repeat,\n'
        "or raise Retry or Permanent where the outcome is known."
    )


class WorkflowFailed(OutcomeError):
    code = "WORKFLOW_FAILED"
    _headline = "Workflow {id} failed"


class WorkflowCancelled(OutcomeError):
    code = "WORKFLOW_CANCELLED"
    _headline = "Workflow {id} was cancelled"


_BY_CODE = {
    kind.code: kind
    for kind in (
        InvalidArgument,
        Unauthenticated,
        PermissionDenied,
        NotFound,
        Conflict,
        TooLarge,
        ResourceExhausted,
        Unavailable,
    )
}


def from_api_error(error: ApiError) -> OrbitError:
    """The exception for an error that a node sent."""
    return _BY_CODE[error.code](error.message, request_id=error.request_id)


def explain_foreign_reply(status: int) -> str:
    """For an HTTP error whose body is not a node's."""
    if status == 413:
        fix = "A proxy's limit on bodies refused the request: raise it to 16 MiB (client_max_body_size in nginx)"
    elif status in (502, 503, 504):
        fix = "A proxy got no answer from a node: check that one is running, and that the proxy allows a request 70 s"
    else:
        fix = "Check the URL, with its path, and any proxy"
    return f"HTTP {status}, but not as Orbit does. {fix}"
