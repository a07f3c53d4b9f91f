"""What a worker must not forget: running attempts, and the reports, notes and chunks that the node has not answered."""

from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Generic, Protocol, TypeVar

from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk.wire.worker import Emit, Grant, Note, Noted, Progress, Report, Reports, Wait
from orbit_sdk.worker.protocol.chunks import UnacknowledgedChunks

# Far under the limit, so that one more report always fits, a renewal never waits behind much, and memory is reused.
_FRAME_BUDGET = 256 << 10
_REPORT_OVERHEAD = 200
_PROGRESS_PER_FRAME = 250


class RunningAttempt(Protocol):
    """A driver's record of an attempt. The state machine sets `cancelled`, and the handler sets its progress."""

    grant: Grant
    cancelled: bool
    progress_json: bytes | None
    progress_is_unsent: bool
    waits: tuple[Wait, ...]


A = TypeVar("A", bound=RunningAttempt)


class OutstandingAttempts(Generic[A]):
    """From its grant to its acknowledgement, an attempt's token is in either `running` or `unacknowledged`."""

    def __init__(self) -> None:
        self.running: dict[str, A] = {}
        self.unacknowledged: dict[str, Report] = {}
        self.notes: dict[tuple[str, int], Note] = {}  # Unanswered, by token and sequence
        self.chunks = UnacknowledgedChunks()
        self.cancelled_at: dict[str, float] = {}
        self._after_chunks: set[str] = set()  # Tokens whose reports wait, so that a stream which ends has all
        self._unsent_reports: deque[Report] = deque()
        self._unsent_notes: list[Note] = []
        self._unsent_progress: dict[str, bytes] = {}

    def held(self) -> tuple[str, ...]:
        return (*self.running, *self.unacknowledged)

    def finish(self, reports: Iterable[Report]) -> None:
        """Running attempts have ended. The last progress of each goes with its report."""
        running, unacknowledged, unsent = self.running, self.unacknowledged, self._unsent_reports
        emitting = self.chunks.by_token
        for report in reports:
            progress = running.pop(report.token).progress_json
            full = report if progress is None else replace(report, progress=Raw(progress))
            unacknowledged[report.token] = full
            if report.token in emitting:
                self._after_chunks.add(report.token)
            else:
                unsent.append(full)

    def keep(self, report: Report) -> None:
        """For an attempt that never ran in this process."""
        self.unacknowledged[report.token] = report
        self._unsent_reports.append(report)

    def acknowledge(self, tokens: list[str]) -> None:
        for token in tokens:
            self.unacknowledged.pop(token, None)

    def acknowledge_chunks(self) -> None:
        for token in self.chunks.acknowledge():
            if token in self._after_chunks and (report := self.unacknowledged.get(token)):
                self._unsent_reports.append(report)
            self._after_chunks.discard(token)

    def add_note(self, note: Note) -> None:
        self.notes[note.token, note.sequence] = note
        self._unsent_notes.append(note)

    def fail_notes(self) -> list[Noted]:
        notes, self.notes = self.notes, {}
        return [Noted(token, sequence, kept=False) for token, sequence in notes]

    def cancel(self, tokens: Iterable[str], now: float) -> list[A]:
        """Returns the attempts that were running and not cancelled already."""
        attempts = []
        for token in tokens:
            attempt = self.running.get(token)
            if attempt is not None and not attempt.cancelled:
                attempt.cancelled, self.cancelled_at[token] = True, now
                attempts.append(attempt)
        return attempts

    def cancelled_by(self, moment: float) -> list[A]:
        """The attempts that are still running although they were cancelled by then."""
        self.cancelled_at = {token: at for token, at in self.cancelled_at.items() if token in self.running}
        return [self.running[token] for token, at in self.cancelled_at.items() if at <= moment]

    def waits(self) -> tuple[Wait, ...]:
        """One for each handler is enough to find a deadlock."""
        return tuple(wait for attempt in self.running.values() for wait in attempt.waits[:1])

    def collect_progress(self) -> None:
        for token, attempt in self.running.items():
            if attempt.progress_is_unsent and attempt.progress_json is not None:
                attempt.progress_is_unsent = False
                self._unsent_progress[token] = attempt.progress_json

    def send_all_again(self) -> None:
        """For a new connection, since whatever was sent on the last one may have been lost."""
        self.chunks.send_again()
        self._after_chunks = self.unacknowledged.keys() & self.chunks.by_token.keys()
        self._unsent_reports = deque(
            each for each in self.unacknowledged.values() if each.token not in self._after_chunks
        )
        self._unsent_notes = list(self.notes.values())
        for attempt in self.running.values():
            attempt.progress_is_unsent = True

    def has_unsent(self) -> bool:
        return bool(self._unsent_reports or self._unsent_notes or self._unsent_progress) or self.chunks.has_unsent()

    def take_progress(self) -> tuple[Progress, ...]:
        if not (unsent := self._unsent_progress):
            return ()
        return tuple(Progress(token, Raw(unsent.pop(token))) for token in list(islice(unsent, _PROGRESS_PER_FRAME)))

    def take_frames(self, accepts: bool) -> list[Note | Emit | Reports]:
        """Every unsent note, one frame of chunks, and one of reports."""
        frames: list[Note | Emit | Reports] = [*self._unsent_notes]
        self._unsent_notes = []
        if self.chunks.has_unsent():
            frames.append(self.chunks.take_frame())
        unsent, reports, size = self._unsent_reports, [], 0
        while unsent and size < _FRAME_BUDGET:
            report = unsent.popleft()
            error = report.error
            body = len(report.result) if error is None else len(error.message) + len(error.traceback or "")
            size += _REPORT_OVERHEAD + len(report.progress) + len(report.turn) + body
            reports.append(report)
        return [*frames, Reports(reports, accepts)] if reports else frames
