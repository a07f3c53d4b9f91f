"""Which exceptions end a workflow. Any other is a bug, and only blocks it."""

import asyncio

from orbit_sdk.code import lines
from orbit_sdk.errors import Conflict, NotFound, OutcomeError
from orbit_sdk.handlers.endings import Permanent
from orbit_sdk.wire.code import Began, Raised, Returned
from orbit_sdk.wire.common import MAX_ERROR_BYTES, Failure

Ending = Returned | Raised | Began

_REFUSALS = (NotFound, Conflict)  # The code can use no client, so these are outcomes of `run.send` or `run.start`.
_OUTCOMES = (Permanent, OutcomeError, TimeoutError, *_REFUSALS)


def is_outcome(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_outcome, error.exceptions))
    return isinstance(error, _OUTCOMES)


def ending_of(error: BaseException, was_cancelled: bool) -> Raised | None:
    if isinstance(error, asyncio.CancelledError):
        return Raised() if was_cancelled else None
    if not is_outcome(error):
        return None
    trace = _text("".join(lines.traceback_of(error)))
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OutcomeError):
        cause = error.failure or Failure(error.code, "")
        return Raised(Failure(cause.code, _text(error.message), cause.type, trace))
    if isinstance(error, _REFUSALS):
        return Raised(Failure(error.code, _text(error.message), type(error).__name__, trace))
    code, default = ("PERMANENT", "it gave up") if isinstance(error, Permanent) else ("TIMED_OUT", "a wait timed out")
    return Raised(Failure(code, _text(str(error) or default), type(error).__name__, trace))


def _text(text: str) -> str:
    return text[:MAX_ERROR_BYTES].encode(errors="backslashreplace").decode()
