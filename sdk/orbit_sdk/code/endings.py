"""Which exceptions end a workflow. Any other is a bug, and only blocks it."""

import asyncio

from orbit_sdk.code import lines
from orbit_sdk.code.lines import storable_text
from orbit_sdk.errors import Conflict, NotFound, OutcomeError
from orbit_sdk.handlers.endings import Permanent
from orbit_sdk.wire.code import Began, Raised, Returned
from orbit_sdk.wire.common import Failure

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
    trace = storable_text("".join(lines.traceback_of(error)))
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, OutcomeError):
        cause = error.failure or Failure(error.code, "")
        return Raised(Failure(cause.code, storable_text(error.message), cause.type, trace))
    if isinstance(error, _REFUSALS):
        return Raised(Failure(error.code, storable_text(error.message), type(error).__name__, trace))
    code, default = ("PERMANENT", "it gave up") if isinstance(error, Permanent) else ("TIMED_OUT", "a wait timed out")
    return Raised(Failure(code, storable_text(str(error) or default), type(error).__name__, trace))
