"""What a handler raises, and a reconciler returns, to say how an attempt ended."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.wire.common import MAX_DURATION_MS

Result_co = TypeVar("Result_co", covariant=True)


class Permanent(Exception):
    """The task has failed, and trying again would not help."""


class Retry(Exception):
    """Nothing happened, so it is safe to try again: after `after`, or else after the task's back-off."""

    def __init__(self, message: str = "The handler asked for a retry", *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after_ms = None if after is None else min(to_ms(after, "after"), MAX_DURATION_MS)


class Uncertain(Exception):
    """The effect may or may not have happened."""


class Interrupted(BaseException):
    """Stops a `def` handler that was cancelled. Like asyncio's cancellation, it passes `except Exception`."""


@dataclass(frozen=True)
class Applied(Generic[Result_co]):
    """The effect happened: the task succeeds with this result."""

    result: Result_co


@dataclass(frozen=True)
class NotApplied:
    """The effect did not happen and no longer can: the task runs again."""

    reason: str = "The reconciler found that the effect was not applied"


@dataclass(frozen=True)
class StillUnknown:
    """There is no evidence yet: the reconciler is asked again later."""

    reason: str = "The reconciler could not tell whether the effect was applied"


Verdict = Applied[Result_co] | NotApplied | StillUnknown
