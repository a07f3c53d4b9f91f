"""What a running handler can know and say about its own task."""

import threading
import time
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta

from orbit_sdk.codec import encode_storable
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.endings import Interrupted
from orbit_sdk.wire.worker import MAX_PROGRESS_BYTES, Grant


class TaskContext:
    """One attempt at one task. `granted_at` is on the clock of `time.monotonic`."""

    __slots__ = ("_sleepers", "cancelled", "grant", "granted_at", "unsent_progress")

    def __init__(self, grant: Grant, granted_at: float) -> None:
        self.grant = grant
        self.granted_at = granted_at
        self.cancelled = False
        self.unsent_progress: list[bytes] = []
        self._sleepers: list[threading.Event] = []

    @property
    def id(self) -> str:
        return self.grant.task_id

    @property
    def generation(self) -> int:
        """Which attempt this is, from 1."""
        return self.grant.generation

    @property
    def fencing_number(self) -> int:
        """Rises with every attempt in the namespace. A store that refuses lower numbers shuts out stale workers."""
        return self.grant.fencing_number

    @property
    def queue_id(self) -> str:
        return self.grant.queue_id

    @property
    def idempotency_key(self) -> str | None:
        return self.grant.idempotency_key

    @property
    def business_key(self) -> str | None:
        return self.grant.business_key

    @property
    def workflow_id(self) -> str | None:
        return self.grant.workflow_id

    @property
    def traceparent(self) -> str | None:
        """The W3C trace context that the task was submitted with."""
        return self.grant.traceparent

    @property
    def remaining(self) -> float:
        """Seconds until the attempt times out."""
        return max(0.0, self.granted_at + self.grant.timeout_ms / 1000 - time.monotonic())

    @property
    def deadline(self) -> datetime:
        """When the attempt times out, by this machine's clock."""
        since_grant = timedelta(seconds=time.monotonic() - self.granted_at)
        return datetime.now(UTC) - since_grant + timedelta(milliseconds=self.grant.timeout_ms)

    def raise_if_cancelled(self) -> None:
        """Stops a `def` handler that has been asked to. An `async def` handler is stopped at any `await`."""
        if self.cancelled:
            raise Interrupted

    def wait_cancelled(self, timeout: Duration | None = None) -> bool:
        """Blocks this thread until the attempt is cancelled or `timeout` passes. Returns `cancelled`."""
        seconds = None if timeout is None else to_ms(timeout, "timeout") / 1000
        woken = threading.Event()
        self._sleepers.append(woken)
        try:
            return self.cancelled or woken.wait(seconds)
        finally:
            self._sleepers.remove(woken)

    def sleep(self, duration: Duration) -> None:
        """Like `time.sleep`, but cancellation ends it by raising `Interrupted`."""
        self.wait_cancelled(duration)
        self.raise_if_cancelled()

    def report_progress(self, value: object) -> None:
        """Shows a small JSON value as the task's `progress`. It never blocks, and only the newest value is sent."""
        self.unsent_progress[:] = [encode_storable(value, MAX_PROGRESS_BYTES)]

    def cancel(self) -> None:
        """For whatever runs the handler: sets `cancelled` and wakes the handler's waits."""
        self.cancelled = True
        for woken in self._sleepers.copy():
            woken.set()


CURRENT_TASK: ContextVar[TaskContext] = ContextVar("orbit_task")


def current_task() -> TaskContext:
    """The attempt that the calling handler is running."""
    try:
        return CURRENT_TASK.get()
    except LookupError:
        raise RuntimeError(
            "current_task() works only in a handler that a worker runs; pass its value to threads that you start"
        ) from None
