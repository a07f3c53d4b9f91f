"""When to try again, and how long to wait first."""

import math
import random
from time import monotonic

from orbit_sdk.client.transport.pool import Pool
from orbit_sdk.errors import (
    Conflict,
    InvalidArgument,
    OrbitError,
    ResourceExhausted,
    TooLarge,
    Unavailable,
    Unreachable,
)

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0
# How long to retry `ResourceExhausted`. Overload passes quickly, but a full queue may not, and its caller should know.
EXHAUSTED_SECONDS = 5.0

_jitter = random.SystemRandom()


class Retries:
    """The budget of one call, counted from its first failure. `repeatable` says that doing it twice is harmless."""

    def __init__(self, pool: Pool, *, repeatable: bool = True, deadline: float = math.inf) -> None:
        self._pool = pool
        self._repeatable = repeatable
        self._deadline = deadline
        self.reset()

    def reset(self) -> None:
        self._count = 0
        self._since: dict[bool, float] = {}

    async def pause(self, error: OrbitError) -> bool:
        """Waits before the next try, or returns False at once if there should be none."""
        state, now = self._pool.state, monotonic()
        exhausted = isinstance(error, ResourceExhausted)
        did_nothing = exhausted or isinstance(error, Unreachable)
        if not (did_nothing or (self._repeatable and isinstance(error, Unavailable))):
            return False
        if not state.has_connected or (state.retries is not None and self._count >= state.retries):
            return False
        budget = min(state.retry_for, EXHAUSTED_SECONDS) if exhausted else state.retry_for
        backoff = min(FIRST_PAUSE_SECONDS * 2 ** min(self._count, 10), LONGEST_PAUSE_SECONDS)
        seconds = (error.retry_after or 0) + backoff * _jitter.uniform(0.5, 1)
        if now + seconds > self._since.setdefault(exhausted, now) + budget:
            return False
        self._count += 1
        await self._pool.runtime.promise().wait(max(0, min(seconds, self._deadline - now)))
        return True


def error_to_report(earlier: OrbitError | None, error: OrbitError) -> OrbitError:
    """The error to raise for a write, given this try's `error` and the one for the tries before it.

    A refusal shows only that its own try did nothing: an earlier try that got no answer may have been committed.
    The exception is a refusal of the request's content, which was the same each time.
    """
    if not _is_unknown(earlier) or _is_unknown(error) or isinstance(error, InvalidArgument | TooLarge | Conflict):
        return error
    message = f"An earlier try may have been committed, and the last one failed: {error.message.rstrip('.')}."
    return Unavailable(message, request_id=error.request_id, retry_after=error.retry_after)


def _is_unknown(error: OrbitError | None) -> bool:
    return isinstance(error, Unavailable) and not isinstance(error, Unreachable)
