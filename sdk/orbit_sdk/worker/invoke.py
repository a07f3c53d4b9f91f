"""Calls a handler once, and turns whatever happens into a report."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

import sniffio
import trio
from msgspec import Raw

from orbit_sdk.codec import EncodeError, decode, encode_storable
from orbit_sdk.context import CURRENT_TASK, TaskContext
from orbit_sdk.endings import Applied, Interrupted, NotApplied, Permanent, Retry, StillUnknown, Uncertain
from orbit_sdk.handlers import Handler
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
        arguments = (decode(grant.input, callee.input_type),) if callee.parameter else ()
    except BaseException as error:
        return _failed(grant, "PERMANENT", "INVALID_INPUT", f"The input does not fit {callee.label}: {_text(error)}")
    try:
        value = callee.function(*arguments)
        if callee.is_async:
            value = await value
    except BaseException as error:
        return _raised(handler, task, error)
    return _judged(grant, value) if grant.reconcile else _returned(grant, value)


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


def not_started(grant: Grant) -> Report:
    return Report(grant.task_id, grant.token, "NOT_STARTED")


def _returned(grant: Grant, value: object) -> Report:
    try:
        return Report(grant.task_id, grant.token, "SUCCEEDED", Raw(encode_storable(value, MAX_VALUE_BYTES)))
    except BaseException as error:  # Encoding runs users' code too: serializers and properties.
        reason = str(error) if isinstance(error, EncodeError) else f"{type(error).__name__}: {_text(error)}"
        return _failed(grant, "UNSTORABLE", "UNSTORABLE_RESULT", f"The result cannot be stored. {reason}")


def _judged(grant: Grant, verdict: object) -> Report:
    match verdict:
        case Applied(result):
            return _returned(grant, result)
        case NotApplied(reason):
            return _failed(grant, "RETRY", "NOT_APPLIED", _text(reason))
        case StillUnknown(reason):
            return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", _text(reason))
    fix = f"A reconciler must return Applied(result), NotApplied() or StillUnknown(), not {type(verdict).__name__}"
    return _failed(grant, "UNCERTAIN", "STILL_UNKNOWN", fix)


def _raised(handler: Handler[Any, Any], task: TaskContext, error: BaseException) -> Report:
    grant = task.grant
    if task.cancelled and _is_cancellation(error):
        return _failed(grant, "INTERRUPTED", "INTERRUPTED", "The handler was cancelled before it finished", error)
    message = _wrong_backend(error) or _text(error)
    # On the wire RETRY means "not applied". Only a returned verdict may say that, never a reconciler's own trouble.
    if not grant.reconcile:
        if isinstance(error, Retry):
            return _failed(grant, "RETRY", "RETRY", message, error, error.after_ms)
        if isinstance(error, Uncertain):
            return _failed(grant, "UNCERTAIN", "UNCERTAIN", message, error)
        if isinstance(error, (Permanent, *handler.fails_on)):
            return _failed(grant, "PERMANENT", "PERMANENT", message, error)
    return _failed(grant, "RAISED", "HANDLER_ERROR", message, error)


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return isinstance(error, _CANCELLATIONS)


def _wrong_backend(error: BaseException) -> str | None:
    """Recognises one async library failing because the other one is running."""
    if not isinstance(error, RuntimeError | AttributeError | TypeError):
        return None
    try:
        running = sniffio.current_async_library()
    except sniffio.AsyncLibraryNotFoundError:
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
) -> Report:
    kind = trace = None
    if error is not None:
        kind = _cut(type(error).__name__, MAX_KEY_BYTES)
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
