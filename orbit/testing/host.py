"""Calls an app's handlers one at a time, as a worker would: with its resources open, and on its kind of loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any

import trio

from orbit_sdk import App, Handler, TaskContext
from orbit_sdk.code.drives import Drives
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running.calls import Calls

Call = tuple[Handler[Any, Any], TaskContext]


class Host:
    """`def` handlers run on the caller's thread. The loop has its own, since the test may have a loop too."""

    def __init__(self, app: App, drives: Drives) -> None:
        self._calls = Calls(app, drives)
        self.resources = self._calls.values  # One that is here before the first call is not opened.
        self._backend = app.backend
        self._requests: SimpleQueue[Call | None] = SimpleQueue()
        self._answers: SimpleQueue[Any] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def call(self, handler: Handler[Any, Any], task: TaskContext) -> Report:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_thread, name="orbit-handler-loop", daemon=True)
            self._thread.start()
            self._answer()
        if handler.callee_for(task.grant.reconcile).is_async:
            self._requests.put((handler, task))
            report: Report = self._answer()
            return report
        return self._calls.call_blocking(handler, task)

    def close(self) -> None:
        if self._thread is not None:
            self._requests.put(None)
            self._answer()
            self._thread = None

    def _answer(self) -> Any:
        answer = self._answers.get()
        if isinstance(answer, BaseException):
            self._thread = None
            raise answer
        return answer

    def _run_thread(self) -> None:
        try:
            self._calls.run_loop(self._run_loop)
        except BaseException as error:
            self._answers.put(error)
        else:
            self._answers.put(None)

    def _run_loop(self) -> None:
        if self._backend == "trio":
            trio.run(self._serve, trio.to_thread.run_sync, self._in_trio_task)
        else:
            asyncio.run(self._serve(asyncio.to_thread, lambda call: asyncio.create_task(self._invoke(call))))

    async def _serve(self, on_thread: Callable[..., Awaitable[Any]], in_task: Callable[[Call], Awaitable[Any]]) -> None:
        async with self._calls.resources_open():
            self._answers.put(None)
            while call := await on_thread(self._requests.get):
                await in_task(call)

    async def _in_trio_task(self, call: Call) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._invoke, call)

    async def _invoke(self, call: Call) -> None:
        if report := await self._calls.call(*call, self._answers.put):
            self._answers.put(report)
