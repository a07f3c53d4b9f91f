"""Matches a run's receipts against what the node reads back, and against the handler calls made in this process."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
import trio

from orbit_bench.load.distribution import distribution
from orbit_bench.load.tasks.checks import Mismatch, Timing, check_attempts, check_identity, check_outcome
from orbit_bench.load.tasks.plan import Payload
from orbit_bench.load.tasks.run import Run, class_of
from orbit_sdk import OrbitError, ResourceExhausted, Unavailable
from orbit_sdk.client import path
from orbit_sdk.wire.common import Page
from orbit_sdk.wire.tasks import AttemptView

T = TypeVar("T")


class Verifier:
    def __init__(self, run: Run, poll_interval_ms: int) -> None:
        self._run = run
        self._poll_seconds = poll_interval_ms / 1000
        self._calls: list[tuple[str, Payload | None]] = []
        self._read_back: dict[int, Timing] = {}
        self._read_retries = 0

    def record_call(self, task_id: str, value: object) -> Payload | None:
        """Safe from any thread. Returns the input, unless it is not one that this run sends."""
        try:
            payload = msgspec.convert(value, Payload)
            known = payload == self._run.plan.payload(payload.sequence)
        except msgspec.ValidationError:
            known = False
        call = payload if known else None
        self._calls.append((task_id, call))
        return call

    async def verify_all(self) -> None:
        await self._run.for_each(sorted(self._run.receipts), self._verify)

    async def _verify(self, sequence: int) -> None:
        run, client, task_id = self._run, self._run.client, self._run.receipts[sequence]
        try:
            while True:
                task = await self._read(lambda: client.get_task(task_id))
                check_identity(run.plan, sequence, task_id, task)
                if task.state not in ("QUEUED", "RUNNING"):
                    break
                await trio.sleep(self._poll_seconds)
            check_outcome(run.plan, sequence, task)
            route = path("/v1/tasks/{}/attempts", task_id)
            attempts = await self._read(lambda: client.request("GET", route, Page[AttemptView]))
            self._read_back[sequence] = check_attempts(task, attempts)
        except Mismatch as mismatch:
            run.fail(mismatch.code, f"Task {task_id}, sequence {sequence}.")
        except OrbitError as error:
            run.fail(class_of(error), error.message)

    async def _read(self, fetch: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await fetch()
            except (Unavailable, ResourceExhausted) as error:
                self._read_retries += 1
                await trio.sleep(max(self._poll_seconds, error.retry_after or 0))

    def report_fields(self) -> dict[str, Any]:
        """The report's fields. Call it once the workers have stopped, so that a late second call counts too."""
        run, calls = self._run, list(self._calls)
        by_sequence = Counter(call.sequence for _, call in calls if call)
        confirmed = [call.sequence for task_id, call in calls if call and run.receipts.get(call.sequence) == task_id]
        duplicates, unconfirmed = by_sequence.total() - len(by_sequence), len(calls) - len(confirmed)
        uncalled = self._read_back.keys() - confirmed
        for error_class, count, message in (
            ("DUPLICATE_INVOCATION", duplicates, "The handler was called more than once for one task."),
            ("UNCONFIRMED_HANDLER_CALL", unconfirmed, "The handler was called for a task that has no receipt."),
            ("MISSING_INVOCATION", len(uncalled), "A task succeeded without a call of the handler here."),
        ):
            if count:
                run.fail(error_class, message, count)
        verified = [
            self._read_back[sequence] for sequence in self._read_back.keys() - uncalled if by_sequence[sequence] == 1
        ]
        return {
            "verified_success": len(verified),
            "unverified": len(run.receipts) - len(verified),
            "handler_calls": len(calls),
            "duplicate_invocations": duplicates,
            "unconfirmed_handler_calls": unconfirmed,
            "read_retries": self._read_retries,
            **{name: distribution(getattr(timing, name) for timing in verified) for name in Timing._fields},
        }
