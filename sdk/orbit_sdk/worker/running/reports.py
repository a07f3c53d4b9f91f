"""The report for each way in which a handler can end, and the one log line of a failure."""

import asyncio
import logging
import traceback
from collections.abc import Iterator
from functools import partial
from types import TracebackType
from typing import Any

import sniffio
import trio
from msgspec import Raw

from orbit_sdk.codec import DecodeError, EncodeError, storable
from orbit_sdk.codec.errors import summary
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.endings import Applied, Interrupted, NotApplied, Permanent, Retry, StillUnknown, Uncertain
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.common import MAX_ERROR_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES, Failure
from orbit_sdk.wire.worker import INVALID_INPUT, Ending, Grant, Report

log = logging.getLogger("orbit.worker")

Errors = tuple[type[BaseException], ...]

_CANCELLATIONS = (asyncio.CancelledError, trio.Cancelled, Interrupted)
_TIMED_OUT_WITHIN = 1.0  # The node counts a time-out from before the grant arrived.
_CUT_MARK = "… [cut]"


def interrupted(grant: Grant, message: str) -> Report:
    log.error("Task %s (%r) was interrupted: %s", grant.task_id, grant.handler, message, extra=_about(grant))
    return _failed(grant, "INTERRUPTED", "INTERRUPTED", message)


def not_called(handler: Handler[Any, Any], task: TaskContext, error: BaseException) -> Report:
    """For middleware that raises before its yield. The handler has had no effect, so it may run again."""
    if task.grant.reconcile or isinstance(error, Permanent | Retry | Uncertain):
        return raised(handler, task, error)
    return _failed(task.grant, "RETRY", "MIDDLEWARE_ERROR", _text(error), error)


def failed_afterwards(grant: Grant, error: BaseException) -> Report:
    """For middleware that raises after the handler has returned. It may have undone the effect, as by a rollback."""
    return _failed(grant, "RAISED", "MIDDLEWARE_ERROR", _text(error), error)


def integration_failed(grant: Grant, error: BaseException) -> Report:
    """For an error in what wraps an attempt for tracing, Sentry or Django, before the handler's call or after it."""
    return _failed(grant, "RAISED", "INTEGRATION_ERROR", _text(error), error)


def unreadable(handler: Handler[Any, Any], task: TaskContext, error: BaseException) -> Report:
    label = handler.callee_for(task.grant.reconcile).label
    reason = error if isinstance(error, DecodeError) else summary(error)
    return _failed(task.grant, "PERMANENT", INVALID_INPUT, f"The input does not fit {label}: {reason}")


def returned(handler: Handler[Any, Any], grant: Grant, value: object) -> Report:
    try:
        data = storable(handler.callee.encode_result(value), MAX_VALUE_BYTES)
        return Report(grant.task_id, grant.token, "SUCCEEDED", Raw(data))
    except BaseException as error:  # Encoding runs users' code too: serializers and properties.
        reason = str(error) if isinstance(error, EncodeError) else summary(error)
        return _failed(grant, "UNSTORABLE", "UNSTORABLE_RESULT", f"The result cannot be stored. {reason}")


def judged(handler: Handler[Any, Any], grant: Grant, verdict: object) -> Report:
    match verdict:
        case Applied(result):
            return returned(handler, grant, result)
        case NotApplied(reason):
            return _failed(grant, "RETRY", "NOT_APPLIED", _text(reason))
        case StillUnknown(reason):
            return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", _text(reason))
    fix = f"A reconciler must return Applied(result), NotApplied() or StillUnknown(), not {type(verdict).__name__}"
    return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", fix)


def raised(handler: Handler[Any, Any], task: TaskContext, error: BaseException) -> Report:
    grant = task.grant
    errors = list(_errors_in(error))
    causes = [each for each in errors if not isinstance(each, _CANCELLATIONS)]
    if task.cancelled and not causes:
        return _failed(grant, "INTERRUPTED", "INTERRUPTED", "The handler was cancelled before it finished", error)
    causes = causes or errors
    # A group counts as listed in `fails_on` only if its own class is, and not for being an `Exception`.
    listed = isinstance(error, tuple(kind for kind in handler.fails_on if issubclass(kind, BaseExceptionGroup)))
    endings = {
        _ending_for(each, (BaseException,) if listed else handler.fails_on, handler.retry_on): each
        for each in errors[::-1]
    }
    cause = endings.get("PERMANENT", endings.get("UNCERTAIN", causes[0]))
    message = _wrong_backend(cause) or _text(cause)
    if others := [each for each in causes if each is not cause]:
        message += f" (raised together with {', '.join(dict.fromkeys(type(each).__name__ for each in others))})"
    fail = partial(_failed, grant, message=message, error=error, cause=cause)
    # On the wire RETRY means "not applied". Only a returned verdict may say that, never a reconciler's own trouble.
    if grant.reconcile:
        return fail("RAISED", "HANDLER_ERROR")
    # Nor may a group: it does not show the siblings that were cancelled half-way, or those that finished.
    if isinstance(error, Retry):
        return fail("RETRY", "RETRY", retry_after_ms=error.after_ms)
    if endings.keys() == {"RETRY"} and cause is error:
        return fail("RETRY", "RETRY")
    if "PERMANENT" in endings:
        if endings.keys() <= {"PERMANENT", "RETRY"}:
            return fail("PERMANENT", "PERMANENT")
        # A sibling's effect is unknown. This is the ending that says so, and yet is never retried.
        return fail("UNSTORABLE", "PERMANENT")
    return fail("UNCERTAIN", "UNCERTAIN") if "UNCERTAIN" in endings else fail("RAISED", "HANDLER_ERROR")


def _errors_in(error: BaseException) -> Iterator[BaseException]:
    """The members of an exception group at any depth, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _errors_in(member)
    else:
        yield error


def _ending_for(error: BaseException, fails_on: Errors, retry_on: Errors) -> Ending:
    """Where both list a class of the error, the closer one counts."""
    if isinstance(error, Retry):
        return "RETRY"
    if isinstance(error, Uncertain):
        return "UNCERTAIN"
    if isinstance(error, Permanent):
        return "PERMANENT"
    closest = next((kind for kind in type(error).__mro__ if kind in fails_on or kind in retry_on), None)
    return "RETRY" if closest in retry_on else "PERMANENT" if isinstance(error, fails_on) else "RAISED"


def _wrong_backend(error: BaseException) -> str | None:
    """Recognises one async library failing because the other one is running."""
    if not isinstance(error, RuntimeError | AttributeError | TypeError):
        return None
    try:
        running = sniffio.current_async_library()
    except sniffio.AsyncLibraryNotFoundError:
        return None
    if error.__traceback__ is None:  # It was put in a group without being raised.
        return None
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    called = innermost.f_globals.get("__name__", "").partition(".")[0]
    if {called, running} != {"asyncio", "trio"}:
        return None
    return f'The handler called {called}, but runs on {running}: create the app with App(backend="{called}")'


def _failed(
    grant: Grant,
    ending: Ending,
    code: str,
    message: str,
    error: BaseException | None = None,
    retry_after_ms: int | None = None,
    cause: BaseException | None = None,
) -> Report:
    """`cause` is the member of the group `error` that decided the ending."""
    kind = trace = None
    if error is not None:
        kind = _cut(type(error if cause is None else cause).__name__, MAX_KEY_BYTES)
        trace = _cut("".join(traceback.format_exception(type(error), error, _frames_of(error), limit=-40)))
    failure = Failure(code, _cut(message), kind, trace)
    return Report(grant.task_id, grant.token, ending, error=failure, retry_after_ms=retry_after_ms)


def log_failure(task: TaskContext, report: Report, error: BaseException | None) -> None:
    """Error trackers report what is logged as ERROR, so an ending that was asked for is logged lower."""
    grant, failure, level = task.grant, report.error, logging.ERROR
    assert failure is not None
    if failure.code == "STILL_UNKNOWN":
        level = logging.WARNING
    elif failure.code == "NOT_APPLIED" or (failure.code == "INTERRUPTED" and task.remaining > _TIMED_OUT_WITHIN):
        level = logging.INFO
    elif failure.code == "RETRY" and not grant.last_attempt:
        level = logging.INFO if isinstance(error, Retry) else logging.WARNING
    details = (type(error), error, _frames_of(error)) if error is not None and level > logging.INFO else None
    about = (grant.task_id, grant.handler, failure.type or failure.code, failure.message[:300])
    if log.isEnabledFor(level):
        text = "Task %s (%r) ended with %s: %r"
        record = log.makeRecord(log.name, level, __file__, 0, text, about, details, extra=_about(grant))
        # Formatters then use this text, which is bounded and can be encoded.
        record.exc_text = failure.traceback.rstrip() if details and failure.traceback else None
        log.handle(record)


def log_second_error(grant: Grant, error: BaseException) -> None:
    log.error(
        "Task %s (%r): its middleware failed too", grant.task_id, grant.handler, exc_info=error, extra=_about(grant)
    )


def _about(grant: Grant) -> dict[str, str]:
    return {"task_id": grant.task_id}


def _frames_of(error: BaseException) -> TracebackType | None:
    """The first frame is the one that called the user's code."""
    return error.__traceback__ and error.__traceback__.tb_next


def _text(value: object) -> str:
    try:
        return str(value) or type(value).__name__
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def _cut(text: str, limit: int = MAX_ERROR_BYTES) -> str:
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    return data[: limit - len(_CUT_MARK.encode())].decode(errors="ignore") + _CUT_MARK
