"""What became of tasks over the last hour, day or week."""

from typing import Literal

from orbit_sdk.wire.common import Name, Request, Time, View

Span = Literal["hour", "day", "week"]


class TalliesQuery(Request, frozen=True):
    span: Span = "day"
    queue_id: Name | None = None
    handler: Name | None = None


class Tally(View, frozen=True):
    """`retried` counts each time that a task was put back to try again. The totals are of the `attempts` that ended."""

    succeeded: int
    failed: int
    cancelled: int
    retried: int
    attempts: int
    wait_total_ms: float
    run_total_ms: float


class BucketTally(Tally, frozen=True):
    start: Time


class HandlerTally(Tally, frozen=True):
    """A null name stands for all those that were past the limit on names."""

    queue_id: str | None
    handler: str | None


class Tallies(View, frozen=True):
    """The same work from `start` to `end`, three ways. `buckets` is oldest first, and its last is still filling.

    Nothing was counted before `counted_from`. With `partial`, some work was counted under no name, and may be missing
    from what was asked for.
    """

    start: Time
    end: Time
    counted_from: Time
    bucket_ms: int
    partial: bool
    total: Tally
    buckets: list[BucketTally]
    handlers: list[HandlerTally]
