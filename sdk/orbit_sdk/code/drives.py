"""Runs a worker's drives, and keeps executions between them, so that a busy instance is not replayed at each wait."""

import logging
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk.client import Client, path
from orbit_sdk.client.runtimes.on_threads import run_blocking
from orbit_sdk.code import guards, history
from orbit_sdk.code.execution import Execution
from orbit_sdk.code.surroundings import REAL, Surroundings
from orbit_sdk.code.turns import NextTurn
from orbit_sdk.code.workflow import CodeWorkflow, DriveHandler
from orbit_sdk.errors import OrbitError, ResourceExhausted, Unavailable
from orbit_sdk.flow import BuildError, Workflow
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.code import MAX_TURN_BYTES, Delivered, Drive, History, Mark, Problem, Turn, drive_handler
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.worker import Report

log = logging.getLogger("orbit.worker")

MOST_KEPT = 10_000
MOST_KEPT_BYTES = 256 << 20
EXECUTION_BYTES = 16 << 10  # About what one takes, beside the values that it has been given
KEPT_SECONDS = 60
ALWAYS_REPLAYED_CALLS = 100

Handlers = dict[tuple[str, int], Handler[Any, Any]]

_encode = msgspec.json.Encoder().encode
_decode_drive = msgspec.json.Decoder(Drive).decode


@dataclass(slots=True)
class Kept:
    """`mark` is that of its last turn, which the node may not have accepted. It is not in a page before `page`."""

    execution: Execution
    mark: str
    page: int = 0
    may_run_ahead: bool = False
    used_at: float = 0.0
    size: int = 0
    replayed_calls: int = 0


class NotPublished(Exception):
    pass


class Drives:
    """Safe from any thread, since an execution is taken out while it is used.

    With `keeps_replaying`, for tests, a short instance is replayed at every turn, and a long one when it has doubled.
    """

    def __init__(
        self,
        handlers: Handlers,
        client: Callable[[], Client],
        keeps_replaying: bool = False,
        surroundings: Surroundings = REAL,
    ) -> None:
        self.workflows = sorted(
            (each.workflow for each in handlers.values() if isinstance(each, DriveHandler)),
            key=lambda each: each.version,
        )
        self.build = surroundings.build_of([each.function for each in self.workflows]) if self.workflows else ""
        self._client, self._keeps_replaying = client, keeps_replaying
        self._versions: dict[object, int] = {each: each.version for each in self.workflows}
        self._kept: dict[str, Kept] = {}  # Least recently used first
        self._kept_bytes = 0
        self._lock = threading.Lock()
        self._now, self._call_later = surroundings.now, surroundings.call_later
        self._cancel_tidying: Callable[[], object] | None = None
        self._marks = map(f"{surroundings.entropy(9).hex()}{{:x}}".format, count())

    def with_builds(self, handlers: Handlers) -> Handlers:
        """Adds the names by which a node asks for this very code."""
        drives = [each for each in handlers.values() if isinstance(each, DriveHandler)]
        return handlers | {(drive_handler(each.workflow.name, self.build), each.version): each for each in drives}

    def drive(self, workflow: CodeWorkflow[Any, Any], task: TaskContext) -> Report:
        """With no turn in the report, the node makes another drive."""
        grant, kept = task.grant, None
        report, drive = Report(grant.task_id, grant.token, "SUCCEEDED"), _decode_drive(grant.input)
        try:
            if (kept := self._caught_up(workflow, drive)) is None:
                return report
            turn = NextTurn(kept.execution, drive.has_signals)
            turn.give(drive.news)
            if kept.execution.has_spun:
                kept.execution.close()
                message = f"it ran for {guards.SPIN_SECONDS:g} s without waiting: move long work to a step"
                log.error("Workflow %s (%r): %s", drive.id, workflow.name, message, extra={"workflow_id": drive.id})
                return replace(report, ending="RAISED", error=Failure("SPINNING", message))
            finished, text = self._finish(kept, turn, self._version_of)
        except (OrbitError, BuildError) as error:
            if kept is not None:
                kept.execution.close()
            if isinstance(error, Unavailable | ResourceExhausted):
                return report
            failure = Failure("WORKFLOW_ERROR", f"its history cannot be read, or a child published: {error}")
            finished = Turn(drive.mark, next(self._marks), self.build, problem=Problem(failure))
            text = _encode(finished)
        if finished.problem is not None:
            found = finished.problem.error
            error_text = found.message, f"\n{found.traceback}" if found.traceback else ""
            log.error(
                "Workflow %s (%r) is blocked: %s%s",
                drive.id,
                workflow.name,
                *error_text,
                extra={"workflow_id": drive.id},
            )
        return replace(report, turn=Raw(text))

    def run_ahead(self, task: TaskContext, report: Report) -> Report:
        """Gives the code a step's result at once, if nothing else can have happened that it should see first."""
        grant = task.grant
        assert grant.call is not None and grant.workflow_id is not None
        number, granted_at = grant.call
        at = granted_at + int((self._now() - task.granted_at) * 1e6)
        if self._keeps_replaying or (kept := self._take(grant.workflow_id)) is None:
            return report
        execution = kept.execution
        if not (kept.may_run_ahead and number in execution.calls and _is_alone(execution, number, at)):
            self._put(kept)
            return report
        turn = NextTurn(execution, False)
        turn.give([Delivered(number, at, "SUCCEEDED", grant.task_id, report.result)])
        try:
            if execution.problem is None and not execution.has_spun:
                return replace(report, turn=Raw(self._finish(kept, turn, self._known_version)[1]))
        except NotPublished:
            pass
        execution.close()
        return report

    def tidy(self) -> None:
        """Closes the executions that have been idle for long, or have no room."""
        oldest = self._now() - KEPT_SECONDS
        while self._kept:
            with self._lock:
                first = next(iter(self._kept.values()), None)
            is_full = len(self._kept) > MOST_KEPT or (self._kept_bytes > MOST_KEPT_BYTES and len(self._kept) > 1)
            if first is None or not (is_full or first.used_at < oldest):
                break
            if evicted := self._take(first.execution.id):
                evicted.execution.close()
        if self._kept and self._cancel_tidying is None:
            self._cancel_tidying = self._call_later(KEPT_SECONDS, self._tidy_again)

    def close(self) -> None:
        if self._cancel_tidying is not None:
            self._cancel_tidying()
        for id in list(self._kept):
            if kept := self._take(id):
                kept.execution.close()

    def _tidy_again(self) -> None:
        self._cancel_tidying = None
        self.tidy()

    def _caught_up(self, workflow: CodeWorkflow[Any, Any], drive: Drive) -> Kept | None:
        """An execution that has had all of the history. None if the drive is out of date."""
        kept = self._take(drive.id)
        if kept is not None and kept.mark == drive.mark:
            return kept
        if kept is not None and not drive.history and not kept.execution.unsent:
            try:
                found = history.read_until(self._read, drive.id, kept.page, drive.mark)
            except OrbitError:
                self._put(kept)
                raise
            if found is None:
                self._put(kept)
                return None
            if Mark(kept.mark) in found[0]:
                kept.execution.replay(found[0][found[0].index(Mark(kept.mark)) + 1 :], not drive.partial)
                kept.mark, kept.page = drive.mark, found[1].page
                return kept
        if kept is not None:
            kept.execution.close()
        if drive.history:
            entries, page = history.decoded(drive.history), 0
        elif found := history.read_until(self._read, drive.id, 0, drive.mark):
            entries, page = found[0], found[1].page
        else:
            return None
        execution = history.replayed(workflow, drive, entries)
        return Kept(execution, drive.mark, page, replayed_calls=execution.count)

    def _finish(
        self, kept: Kept, next_turn: NextTurn, version_of: Callable[[Workflow[Any, Any]], int]
    ) -> tuple[Turn, bytes]:
        execution = kept.execution
        text = _encode(turn := next_turn.finish(kept.mark, next(self._marks), self.build, version_of))
        if len(text) > MAX_TURN_BYTES:
            failure = Failure(
                "TOO_LARGE", "it emits, replies or starts over 10 MiB at once: wait for something in between"
            )
            text = _encode(turn := Turn(turn.after, turn.mark, turn.build, problem=Problem(failure)))
        kept.mark, kept.may_run_ahead = turn.mark, not (turn.skipped or turn.partial)
        is_due = self._keeps_replaying and not ALWAYS_REPLAYED_CALLS <= execution.count < 2 * kept.replayed_calls
        if turn.problem or turn.ending or is_due or _only_sleeps(execution):
            execution.close()
        else:
            self._put(kept)
            self.tidy()
        return turn, text

    def _take(self, id: str) -> Kept | None:
        with self._lock:
            if kept := self._kept.pop(id, None):
                self._kept_bytes -= kept.size
        return kept

    def _put(self, kept: Kept) -> None:
        execution = kept.execution
        kept.used_at, kept.size = self._now(), EXECUTION_BYTES + execution.size + 1024 * len(execution.calls)
        with self._lock:
            other = self._kept.pop(execution.id, None)
            self._kept[execution.id] = kept
            self._kept_bytes += kept.size - (other.size if other else 0)
        if other is not None:
            other.execution.close()

    def _read(self, id: str, page: int) -> History:
        return self._client().request("GET", path("/v1/workers/history/{}", id), History, query={"page": page})

    def _version_of(self, child: Workflow[Any, Any]) -> int:
        if child not in self._versions:
            self._versions[child] = run_blocking(self._client()._version_of(child, current=False))
        return self._versions[child]

    def _known_version(self, child: Workflow[Any, Any]) -> int:
        """For the handlers' loop, which must not wait for a request."""
        if child not in self._versions:
            raise NotPublished
        return self._versions[child]


def _is_alone(execution: Execution, number: int, at: int) -> bool:
    """Whether the other open calls are waits that are not yet due. Two steps that both ran ahead would conflict."""
    others: Iterable[Any] = (call.issued for other, call in execution.calls.items() if other != number)
    return all(each.kind in ("TIMER", "SIGNAL") and (each.due_at is None or each.due_at > at) for each in others)


def _only_sleeps(execution: Execution) -> bool:
    later = execution.now + KEPT_SECONDS * 1_000_000
    return (
        all(call.issued.kind == "TIMER" and (call.issued.due_at or 0) > later for call in execution.calls.values())
        and not execution.unsent
    )
