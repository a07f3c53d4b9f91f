"""What a running handler can know and say about its own task."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any

import sniffio
from msgspec import Raw

from orbit_sdk.codec import EncodeError, decode, encode_storable
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.handlers.endings import Interrupted
from orbit_sdk.wire.common import MAX_VALUE_BYTES
from orbit_sdk.wire.streams import is_over_limit
from orbit_sdk.wire.worker import MAX_NOTE_BYTES, MAX_NOTES, MAX_PROGRESS_BYTES, Emitted, Grant, Note, Wait

log = logging.getLogger("orbit.worker")


class Committed:
    """What `note` returns. Awaiting it does nothing, so that a note is committed with or without `await`."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()


class TaskContext:
    """One attempt at one task. `granted_at` is on the clock of `time.monotonic`."""

    __slots__ = (
        "_emitted",
        "_sleepers",
        "_warned",
        "cancelled",
        "grant",
        "granted_at",
        "own_notes",
        "progress_is_unsent",
        "progress_json",
        "waits",
    )

    def __init__(self, grant: Grant, granted_at: float) -> None:
        self.grant = grant
        self.granted_at = granted_at
        self.cancelled = False
        self.progress_json: bytes | None = None
        self.progress_is_unsent = self._warned = False
        self.own_notes: tuple[bytes, ...] = ()
        self.waits: tuple[Wait, ...] = ()
        self._emitted = (0, 0)  # Chunks and bytes
        self._sleepers: list[threading.Event] = []

    @property
    def id(self) -> str:
        return self.grant.task_id

    @property
    def handler_name(self) -> str:
        return self.grant.handler

    @property
    def is_reconciling(self) -> bool:
        """Whether it is the reconciler that runs."""
        return self.grant.reconcile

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

    @property
    def notes(self) -> list[Any]:
        """What this task's attempts have noted so far, oldest first."""
        return [decode(note) for note in (*self.grant.notes, *self.own_notes)]

    @property
    def progress(self) -> Any:
        """The last progress that this attempt or an earlier one reported, or None."""
        return decode(self.progress_json or self.grant.progress)

    def report_progress(self, value: object) -> None:
        """Shows a small JSON value as the task's `progress`. It never blocks or raises. The newest value is sent."""
        try:
            self.progress_json = encode_storable(value, MAX_PROGRESS_BYTES)
            self.progress_is_unsent = True
        except EncodeError as error:
            if not self._warned:
                self._warned = True
                log.warning("Task %s: its progress is not shown. %s", self.id, error, extra={"task_id": self.id})

    def emit(self, value: object) -> None:
        """Appends a JSON value to the task's stream, and to its workflow's if it is a step. It waits for nothing."""
        if self.grant.reconcile:
            raise RuntimeError("A reconciler emits nothing: give what it found in its verdict")
        self.send_chunk(encode_storable(value, MAX_VALUE_BYTES))

    def send_chunk(self, value: bytes) -> None:
        """Whatever runs the handler overrides this, and passes on what `add_chunk` gives."""
        raise RuntimeError("emit() works only in a handler that a worker or orbit.testing runs")

    def add_chunk(self, value: bytes) -> Emitted | None:
        """The first value over the stream's limit is still sent, so that the node marks the stream as truncated."""
        count, size = self._emitted
        if is_over_limit(count, size):
            return None
        self._emitted = count + 1, size + len(value)
        return Emitted(self.id, self.grant.token, count, [Raw(value)])

    def note(self, value: object) -> Committed:
        """Blocks until a small JSON value is committed, for reconcilers and people to see.

        Raises `Interrupted` if the attempt has been given up for lost, and the note cannot be committed.
        """
        if not self._start_note(value).result():
            raise Interrupted
        return Committed()

    async def note_async(self, value: object) -> None:
        """`note` for `async def` handlers, which lets the other handlers run meanwhile."""
        answer = self._start_note(value)
        if sniffio.current_async_library() == "asyncio":
            import asyncio

            kept = await asyncio.shield(asyncio.wrap_future(answer))
        else:
            import trio

            kept = await trio.to_thread.run_sync(answer.result, abandon_on_cancel=True)
        if not kept:
            raise Interrupted

    def send_note(self, value: bytes) -> "Future[bool]":
        """Whatever runs the handler overrides this. It calls `add_note`, and tells whether the note was committed."""
        raise RuntimeError("note() works only in a handler that a worker or orbit.testing runs")

    def add_note(self, value: bytes) -> Note:
        if len(self.own_notes) >= MAX_NOTES:
            raise ValueError(f"An attempt may make {MAX_NOTES} notes: use report_progress, or a task for each effect")
        self.own_notes += (value,)
        return Note(self.id, self.grant.token, len(self.own_notes), Raw(value))

    def _start_note(self, value: object) -> "Future[bool]":
        if self.grant.reconcile:
            raise RuntimeError("A reconciler reads `notes` and adds none: give what it found in its verdict")
        return self.send_note(encode_storable(value, MAX_NOTE_BYTES))

    @contextmanager
    def waiting_for(self, id: str, is_workflow: bool) -> Iterator[None]:
        """For a client's wait. The node hears of it with the next renewal, and can then name a deadlock."""
        wait = Wait(self.grant.token, id, is_workflow)
        self.waits += (wait,)
        try:
            yield
        finally:
            self.waits = tuple(each for each in self.waits if each is not wait)

    def cancel(self) -> None:
        """For whatever runs the handler: sets `cancelled` and wakes the handler's waits."""
        self.cancelled = True
        for woken in self._sleepers.copy():
            woken.set()


Middleware = Callable[[TaskContext], Generator[Any, Any, Any]]

CURRENT_TASK: ContextVar[TaskContext] = ContextVar("orbit_task")


def current_task() -> TaskContext:
    """The attempt that the calling handler is running."""
    try:
        return CURRENT_TASK.get()
    except LookupError:
        raise RuntimeError(
            "current_task() works only in a handler that a worker runs; pass its value to threads that you start"
        ) from None
