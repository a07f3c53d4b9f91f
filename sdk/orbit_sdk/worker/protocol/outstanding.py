"""What a worker holds: attempts that are running, and reports that the node has not acknowledged."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import trio
from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.common import MAX_ERROR_BYTES
from orbit_sdk.wire.worker import MAX_FRAME_BYTES, Note, Noted, Report

# Well under the limit, so that one more report always fits and a renewal never waits behind much.
_FRAME_BUDGET = MAX_FRAME_BYTES // 16
_REPORT_OVERHEAD = 200
_LARGEST_FAILURE = 2 * 6 * MAX_ERROR_BYTES  # A message and a traceback, with every byte escaped.


class Attempt(TaskContext):
    """`interrupt` cancels an `async def` handler, and may be called only on that handler's loop."""

    __slots__ = ("handler", "interrupt", "outgoing", "started")

    handler: Handler[Any, Any]
    interrupt: Callable[[], object] | None
    outgoing: "Outgoing"
    started: bool

    def send_note(self, value: bytes) -> "Future[bool]":
        kept: Future[bool] = Future()
        with self.outgoing.numbering:
            self.outgoing.notes.append((self.add_note(value), kept))
        self.outgoing.wake_from_thread()
        return kept


class Outgoing:
    """Carries reports and notes from any thread to the connection's. A batch of them costs one wake-up."""

    def __init__(self) -> None:
        self.reports: deque[Report] = deque()
        self.notes: deque[tuple[Note, Future[bool]]] = deque()
        self.numbering = threading.Lock()  # One attempt's threads must post its notes in the order of their numbers.
        self._token: trio.lowlevel.TrioToken | None = None
        self._ringing = False
        self._rung = trio.Event()

    def attach(self) -> None:
        self._token = trio.lowlevel.current_trio_token()

    def wake_from_thread(self) -> None:
        if not self._ringing and self._token is not None:
            self._ringing = True
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self.wake)

    def wake(self) -> None:
        self._ringing = False
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung = trio.Event()


class Ledger:
    """Used on the connection's thread alone. A token is in `running` or `unacknowledged` from grant to ack."""

    def __init__(self) -> None:
        self.outgoing = Outgoing()
        self.running: dict[str, Attempt] = {}
        self.unacknowledged: dict[str, Report] = {}
        self.unsent: deque[Report] = deque()
        self.progress: dict[str, bytes] = {}
        self.unanswered_notes: dict[tuple[str, int], tuple[Note, Future[bool]]] = {}  # By token and sequence
        self.unsent_notes: deque[Note] = deque()

    def record(self, report: Report) -> None:
        self.unacknowledged[report.token] = report
        self.unsent.append(report)

    def collect_reports(self) -> None:
        reports = self.outgoing.reports
        while reports:
            report = reports.popleft()
            attempt = self.running.pop(report.token)
            if attempt.progress_json is not None:
                report = replace(report, progress=Raw(attempt.progress_json))
            self.record(report)

    def collect_notes(self) -> None:
        while self.outgoing.notes:
            note, kept = self.outgoing.notes.popleft()
            self.unanswered_notes[note.token, note.sequence] = note, kept
            self.unsent_notes.append(note)

    def answer_note(self, answer: Noted) -> None:
        if waiting := self.unanswered_notes.pop((answer.token, answer.sequence), None):
            waiting[1].set_result(answer.kept)

    def give_up_notes(self) -> None:
        """For handlers that must stop now, and so cannot wait for a node."""
        self.collect_notes()
        for token, sequence in list(self.unanswered_notes):
            self.answer_note(Noted(token, sequence, False))

    def collect_progress(self) -> None:
        for token, attempt in self.running.items():
            if attempt.progress_is_unsent and attempt.progress_json is not None:
                attempt.progress_is_unsent = False
                self.progress[token] = attempt.progress_json

    def next_frame_of_reports(self) -> list[Report]:
        reports = []
        size = 0
        while self.unsent and size < _FRAME_BUDGET:
            report = self.unsent.popleft()
            size += (
                _REPORT_OVERHEAD
                + len(report.progress)
                + (len(report.result) if report.error is None else _LARGEST_FAILURE)
            )
            reports.append(report)
        return reports

    def acknowledge(self, tokens: list[str]) -> None:
        for token in tokens:
            self.unacknowledged.pop(token, None)

    def start_connection(self) -> tuple[str, ...]:
        """Queues every kept report, note and progress to be sent again, and returns the tokens for `hello.held`."""
        self.unsent = deque(self.unacknowledged.values())
        self.unsent_notes = deque(note for note, _ in self.unanswered_notes.values())
        for attempt in self.running.values():
            attempt.progress_is_unsent = True
        return (*self.running, *self.unacknowledged)
