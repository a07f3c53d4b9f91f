"""A running attempt, and the queue by which its report, notes and chunks reach the connection's thread."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import trio

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Emitted, Note, Report


class Attempt(TaskContext):
    """`interrupt` cancels an `async def` handler, and may be called only on that handler's loop."""

    __slots__ = ("handler", "interrupt", "outgoing", "started")

    handler: Handler[Any, Any]
    interrupt: Callable[[], object] | None
    outgoing: "Outgoing"
    started: bool

    def send_note(self, value: bytes) -> "Future[bool]":
        kept: Future[bool] = Future()
        with self.outgoing.order_lock:
            self.outgoing.notes.append((self.add_note(value), kept))
        self.outgoing.wake_from_thread()
        return kept

    def send_chunk(self, value: bytes) -> None:
        with self.outgoing.order_lock:
            if (emitted := self.add_chunk(value)) is None:
                return
            self.outgoing.chunks.append(emitted)
        self.outgoing.wake_from_thread()


class Outgoing:
    """Any thread appends reports, notes and chunks, and then wakes the thread that sends. A batch costs one wake-up."""

    def __init__(self) -> None:
        self.reports: deque[Report] = deque()
        self.notes: deque[tuple[Note, Future[bool]]] = deque()
        self.chunks: deque[Emitted] = deque()
        self.order_lock = threading.Lock()  # An attempt's threads must append notes and chunks in their numbers' order.
        self._token: trio.lowlevel.TrioToken | None = None
        self._wake_is_scheduled = False
        self.send: Callable[[], None] | None = None  # While there is a connection

    def bind_to_this_thread(self) -> None:
        self._token = trio.lowlevel.current_trio_token()

    def wake_from_thread(self) -> None:
        if not self._wake_is_scheduled and self._token is not None:
            self._wake_is_scheduled = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self.wake)

    def wake(self) -> None:
        self._wake_is_scheduled = False
        if self.send is not None:
            self.send()
