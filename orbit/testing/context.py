"""What `current_task()` gives a handler under the harness."""

from concurrent.futures import Future
from contextlib import AbstractContextManager
from time import monotonic

from orbit.testing.scripted import Attempt
from orbit_sdk import TaskContext


class Context(TaskContext):
    def __init__(self, attempt: Attempt, engine_lock: AbstractContextManager[object]) -> None:
        super().__init__(attempt.grant, monotonic())
        self._attempt, self._engine_lock = attempt, engine_lock

    def send_note(self, value: bytes) -> "Future[bool]":
        kept: Future[bool] = Future()
        with self._engine_lock:
            kept.set_result(self._attempt.deliver_note(self.add_note(value)))
        return kept

    def send_chunk(self, value: bytes) -> None:
        with self._engine_lock:
            if emitted := self.add_chunk(value):
                self._attempt.worker.protocol.outstanding.chunks.add(emitted)  # Sent once the handler has ended
