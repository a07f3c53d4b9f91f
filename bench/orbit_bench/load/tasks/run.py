"""One run of a load tool: its deadline, its submits, its errors and its report."""

import json
import signal
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import click
import msgspec
import trio

from orbit_bench.load.distribution import distribution
from orbit_bench.load.tasks.plan import Plan
from orbit_sdk import AsyncClient, OrbitError, RequestTimeout
from orbit_sdk.wire.queues import QueueView


def class_of(error: OrbitError) -> str:
    return "REQUEST_TIMEOUT" if isinstance(error, RequestTimeout) else error.code


class Run:
    def __init__(self, plan: Plan, client: AsyncClient) -> None:
        self.plan = plan
        self.client = client
        self.receipts: dict[int, str] = {}
        self.errors: Counter[str] = Counter()
        self._task_ids: set[str] = set()
        self._admission_ms: list[float] = []
        self._queue: QueueView | None = None
        self._scope = trio.CancelScope()

    def fail(self, error_class: str, message: str, count: int = 1) -> None:
        if error_class not in self.errors:
            click.echo(f"{error_class}: {json.dumps(message, ensure_ascii=False)[1:-1]}", err=True)
        self.errors[error_class] += count

    def abort(self, error_class: str, message: str) -> None:
        """Ends `run_phases` early. Only the first reason counts."""
        if not self._scope.cancel_called:
            self.fail(error_class, message)
            self._scope.cancel()

    @asynccontextmanager
    async def catching_signals(self) -> AsyncIterator[trio.Nursery]:
        """Turns a signal into an abort, for as long as the body and whatever it starts in the nursery run."""

        async def watch(signals: AsyncIterator[int]) -> None:
            async for number in signals:
                self.abort("INTERRUPTED", f"Stopped by {signal.Signals(number).name}.")

        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with self.client, trio.open_nursery() as watcher:
                watcher.start_soon(watch, signals)
                async with trio.open_nursery() as nursery:
                    yield nursery
                watcher.cancel_scope.cancel()

    async def run_phases(self, *phases: Callable[[], Awaitable[None]]) -> None:
        """Reads the queue's settings and then runs the phases, until the deadline or an abort."""
        with self._scope, trio.move_on_after(self.plan.run_timeout_ms / 1000) as deadline:
            try:
                self._queue = await self.client.get_queue()
            except OrbitError as error:
                self.abort(class_of(error), f"Cannot read the queue's settings: {error.message}")
                return
            for phase in phases:
                await phase()
        if deadline.cancelled_caught:
            self.abort("RUN_TIMEOUT", "The run did not finish within -run-timeout.")

    async def for_each(self, sequences: Iterable[int], action: Callable[[int], Awaitable[None]]) -> None:
        """Calls `action` for each sequence number, `plan.concurrency` at a time."""
        remaining = iter(sequences)

        async def take_and_act() -> None:
            for sequence in remaining:
                await trio.lowlevel.checkpoint_if_cancelled()
                await action(sequence)

        async with trio.open_nursery() as nursery:
            for _ in range(self.plan.concurrency):
                nursery.start_soon(take_and_act)

    async def submit_all(self) -> None:
        await self.for_each(range(self.plan.requests), self._submit)

    async def _submit(self, sequence: int) -> None:
        plan, began = self.plan, time.perf_counter()
        try:
            handle = await self.client.submit(
                plan.handler,
                plan.payload(sequence),
                idempotency_key=plan.idempotency_key(sequence),
                business_key=plan.business_key,
                policy=plan.policy,
            )
        except OrbitError as error:
            self.fail(class_of(error), error.message)
            return
        finally:
            self._admission_ms.append((time.perf_counter() - began) * 1000)
        if handle.id in self._task_ids:
            self.fail("DUPLICATE_RECEIPT", f"Two submits were both given the task {handle.id}.")
        else:
            self._task_ids.add(handle.id)
            self.receipts[sequence] = handle.id

    def finish(self, succeeded: int, settings: dict[str, object], fields: dict[str, Any]) -> NoReturn:
        """Prints the report, with a tool's own `settings` and `fields`, and exits."""
        plan, attempted, queue = self.plan, len(self._admission_ms), self._queue
        complete = succeeded == plan.requests and not self.errors
        flags = {name: getattr(plan, name) for name in ("requests", "concurrency", "timeout_ms", "run_timeout_ms")}
        limits = ("queue_id", "max_concurrency", "max_starts_per_second", "max_backlog", "paused", "ageing_ms")
        report = {
            "complete": complete,
            "run_id": plan.run_id,
            "handler": plan.handler,
            "business_key": plan.business_key,
            "settings": flags | settings,
            "queue": queue and {name: getattr(queue, name) for name in limits},
            "attempted": attempted,
            "not_submitted": plan.requests - attempted,
            "accepted": len(self.receipts),
            "admission_errors": attempted - len(self.receipts),
            "errors": dict(self.errors),
            "admission": distribution(self._admission_ms),
            **fields,
        }
        click.echo(msgspec.json.encode(report))
        sys.exit(0 if complete else 1)
