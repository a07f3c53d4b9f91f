"""Calls a handler once, and turns whatever happens into a report."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any

import sniffio
import trio
from msgspec import Raw

from orbit_sdk.codec import DecodeError, EncodeError, storable
from orbit_sdk.codec.errors import summary
from orbit_sdk.handlers.context import CURRENT_TASK, TaskContext
from orbit_sdk.handlers.endings import Applied, Interrupted, NotApplied, Permanent, Retry, StillUnknown, Uncertain
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.loop import HANDLER_LOOP
from orbit_sdk.wire.common import MAX_ERROR_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES, Failure
from orbit_sdk.wire.worker import Ending, Grant, Report

log = logging.getLogger("orbit.worker")

Invoke = Callable[[Handler[Any, Any], TaskContext], Coroutine[Any, Any, Report]]

_CANCELLATIONS = (asyncio.CancelledError, trio.Cancelled, Interrupted)
_CUT_MARK = "… [cut]"


async def invoke(handler: Handler[Any, Any], task: TaskContext) -> Report:
    """Runs the handler, or its reconciler for a reconcile grant. Never raises, and never suspends for a `def`.

    It sets `current_task()`, so give each call a context of its own, as a new asyncio or Trio task has.
    """
    grant = task.grant
    callee = handler.callee_for(grant.reconcile)
    CURRENT_TASK.set(task)
    try:
        arguments = callee.arguments(grant.input)
    except BaseException as error:
        reason = error if isinstance(error, DecodeError) else summary(error)
        return _failed(grant, "PERMANENT", "INVALID_INPUT", f"The input does not fit {callee.label}: {reason}")
    try:
        value = callee.call(*arguments)
        # Only its result shows that a `def`, such as a lambda, calls an `async def`.
        if hasattr(type(value), "__await__"):
            value = await value if callee.is_async else HANDLER_LOOP.get().wait_for(value, task)
    except BaseException as error:
        return _raised(handler, task, error)
    return _judged(handler, grant, value) if grant.reconcile else _returned(handler, grant, value)


def invoke_blocking(handler: Handler[Any, Any], task: TaskContext, call: Invoke = invoke) -> Report:
    """`invoke` for a `def` handler, on the calling thread and with no event loop."""
    try:
        call(handler, task).send(None)
    except StopIteration as finished:
        report: Report = finished.value
        return report
    raise TypeError(f"{handler.name} is async: await invoke() instead")


def interrupted(grant: Grant, message: str) -> Report:
    return _failed(grant, "INTERRUPTED", "INTERRUPTED", message)


def _returned(handler: Handler[Any, Any], grant: Grant, value: object) -> Report:
    try:
        data = storable(handler.callee.encode_result(value), MAX_VALUE_BYTES)
        return Report(grant.task_id, grant.token, "SUCCEEDED", Raw(data))
    except BaseException as error:  # Encoding runs users' code too: serializers and properties.
        reason = str(error) if isinstance(error, EncodeError) else summary(error)
        return _failed(grant, "UNSTORABLE", "UNSTORABLE_RESULT", f"The result cannot be stored. {reason}")


def _judged(handler: Handler[Any, Any], grant: Grant, verdict: object) -> Report:
    match verdict:
        case Applied(result):
            return _returned(handler, grant, result)
        case NotApplied(reason):
            return _failed(grant, "RETRY", "NOT_APPLIED", _text(reason))
        case StillUnknown(reason):
            return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", _text(reason))
    fix = f"A reconciler must return Applied(result), NotApplied() or StillUnknown(), not {type(verdict).__name__}"
    return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", fix)


def _raised(handler: Handler[Any, Any], task: TaskContext, error: BaseException) -> Report:
    grant = task.grant
    errors = list(_errors_in(error))
    causes = [each for each in errors if not isinstance(each, _CANCELLATIONS)]
    if task.cancelled and not causes:
        return _failed(grant, "INTERRUPTED", "INTERRUPTED", "The handler was cancelled before it finished", error)
    causes = causes or errors
    # A group counts as listed in `fails_on` only if its own class is, and not for being an `Exception`.
    listed = isinstance(error, tuple(kind for kind in handler.fails_on if issubclass(kind, BaseExceptionGroup)))
    endings = {_ending_for(each, (BaseException,) if listed else handler.fails_on): each for each in errors[::-1]}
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


def _ending_for(error: BaseException, fails_on: tuple[type[BaseException], ...]) -> Ending:
    if isinstance(error, Retry):
        return "RETRY"
    if isinstance(error, Uncertain):
        return "UNCERTAIN"
    return "PERMANENT" if isinstance(error, (Permanent, *fails_on)) else "RAISED"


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
        frames = error.__traceback__ and error.__traceback__.tb_next  # The first frame is `invoke` itself.
        trace = _cut("".join(traceback.format_exception(type(error), error, frames, limit=-40)))
    failure = Failure(code, _cut(message), kind, trace)
    level = logging.INFO if ending in ("RETRY", "INTERRUPTED") else logging.WARNING
    about = (grant.task_id, grant.handler, kind or code, failure.message[:300])
    log.log(level, "Task %s (%r) ended with %s: %r", *about, extra={"task_id": grant.task_id})
    return Report(grant.task_id, grant.token, ending, error=failure, retry_after_ms=retry_after_ms)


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
