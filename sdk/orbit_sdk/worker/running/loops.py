"""The long-lived event loop, on a thread of its own, that holds resources and runs `async def` handlers."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import trio

from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.protocol.machine import not_started
from orbit_sdk.worker.running.attempt import Attempt, Outgoing
from orbit_sdk.worker.running.calls import Calls

MayStart = Callable[[Attempt, float], bool]


class HandlerLoop(ABC):
    """Public methods are called from the connection's thread, and the others run on the loop.

    `opened` is set once the resources are, and `ended` once the loop is gone, with the reason if it failed.
    """

    def __init__(self, calls: Calls, may_start: MayStart, outgoing: Outgoing) -> None:
        self.opened = False
        self.ended: Future[None] = Future()
        self._calls = calls
        self._may_start = may_start
        self._outgoing = outgoing
        self._closing = False
        self._wake_is_due = False

    def open(self) -> None:
        threading.Thread(target=self._thread, name="orbit-handler-loop", daemon=True).start()

    def start(self, attempts: list[Attempt]) -> None:
        self._from_thread(self._spawn, attempts)

    def interrupt(self, attempts: list[Attempt]) -> None:
        self._from_thread(self._interrupt, attempts)

    def close(self) -> None:
        self._closing = True
        if self.opened:
            self._from_thread(self._wake_to_close)

    def _from_thread(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop is gone, which the worker learns from `ended`.
            self._call_threadsafe(function, *arguments)

    def _thread(self) -> None:
        try:
            self._calls.run_loop(self._run_loop)
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    async def _run(self, attempt: Attempt) -> None:
        attempt.started = True
        report: Report | None
        if self._may_start(attempt, time.monotonic()):
            report = await self._calls.call(attempt.handler, attempt, self._report_from_thread)
        else:
            report = not_started(attempt.grant)
        attempt.interrupt = None
        if report is None:
            return
        self._outgoing.reports.append(report)
        if not self._wake_is_due:
            self._wake_is_due = True
            self._call_soon(self._wake_sender)

    def _report_from_thread(self, report: Report) -> None:
        self._outgoing.reports.append(report)
        self._outgoing.wake_from_thread()

    def _wake_sender(self) -> None:
        """Runs after the handlers that were ready, so that their reports share one wake-up and one frame."""
        self._wake_is_due = False
        if self._outgoing.reports:
            self._outgoing.wake_from_thread()

    def _interrupt(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.interrupt is not None:
                attempt.interrupt()

    @abstractmethod
    def _run_loop(self) -> None: ...
    @abstractmethod
    def _call_threadsafe(self, function: Callable[..., object], *arguments: object) -> None: ...
    @abstractmethod
    def _call_soon(self, function: Callable[[], object]) -> None: ...
    @abstractmethod
    def _spawn(self, attempts: list[Attempt]) -> None: ...
    @abstractmethod
    def _wake_to_close(self) -> None: ...


class AsyncioLoop(HandlerLoop):
    def _run_loop(self) -> None:
        with asyncio.Runner() as runner:
            self._loop = runner.get_loop()
            self._closed = asyncio.Event()
            main = self._loop.create_task(self._main())
            main.add_done_callback(lambda _: self._loop.stop())
            while not main.done():
                # asyncio lets these two out of the loop itself when a handler's subtask raises them.
                with suppress(SystemExit, KeyboardInterrupt):
                    self._loop.run_forever()
            main.result()

    async def _main(self) -> None:
        async with self._calls.resources_open():
            self.opened = True
            if not self._closing:
                await self._closed.wait()

    def _call_threadsafe(self, function: Callable[..., object], *arguments: object) -> None:
        self._loop.call_soon_threadsafe(function, *arguments, context=self._calls.context)

    def _call_soon(self, function: Callable[[], object]) -> None:
        self._loop.call_soon(function)

    def _spawn(self, attempts: list[Attempt]) -> None:
        create_task, run = self._loop.create_task, self._run
        for attempt in attempts:
            attempt.interrupt = create_task(run(attempt)).cancel
        self._wake_is_due = True
        self._loop.call_soon(self._after_first_steps, attempts)

    def _after_first_steps(self, attempts: list[Attempt]) -> None:
        """A task that is cancelled before its first step runs none of its code, so it cannot report for itself."""
        self._outgoing.reports.extend([not_started(attempt.grant) for attempt in attempts if not attempt.started])
        self._wake_sender()

    def _wake_to_close(self) -> None:
        self._closed.set()


class TrioLoop(HandlerLoop):
    def _run_loop(self) -> None:
        trio.run(self._main)

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._closed = trio.Event()
        async with self._calls.resources_open(), trio.open_nursery() as self._nursery:
            self.opened = True
            if not self._closing:
                await self._closed.wait()
            self._nursery.cancel_scope.cancel()

    def _call_threadsafe(self, function: Callable[..., object], *arguments: object) -> None:
        self._token.run_sync_soon(self._calls.context.copy().run, function, *arguments)

    def _call_soon(self, function: Callable[[], object]) -> None:
        self._token.run_sync_soon(function)

    def _spawn(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            self._nursery.start_soon(self._run_in_scope, attempt)

    async def _run_in_scope(self, attempt: Attempt) -> None:
        with trio.CancelScope() as scope:
            attempt.interrupt = scope.cancel
            await self._run(attempt)

    def _wake_to_close(self) -> None:
        self._closed.set()


def handler_loop(backend: str, calls: Calls, may_start: MayStart, outgoing: Outgoing) -> HandlerLoop:
    return (TrioLoop if backend == "trio" else AsyncioLoop)(calls, may_start, outgoing)
