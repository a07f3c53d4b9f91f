"""A run's worker. It has a process of its own, so that the client's work is no part of a handler's time."""

import multiprocessing
import signal
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import trio

from orbit_sdk import App, ItemPage, OrbitError, PageRequest, current_task
from orbit_sdk.credentials import Credentials
from orbit_sdk.wire.tasks import Safety
from orbit_sdk.worker import Worker, WorkerError

PAGE_ITEMS = 1000
ANSWER_SECONDS = 30


class Call(NamedTuple):
    workflow_id: str | None
    input: int
    at: float


class Crew:
    """Serves `{prefix}.step`, which gives its input plus one, and `{prefix}.page`, which lists numbers from 0."""

    def __init__(self, prefix: str, credentials: Credentials, capacity: int, safety: Safety) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(prefix, credentials, capacity, safety, theirs), daemon=True)

    def connect(self) -> None:
        self._process.start()
        self._answer()

    def calls(self) -> list[Call]:
        """The calls of `step` since this was last asked, in order."""
        self._pipe.send(None)
        return list(map(Call._make, self._answer()))

    def close(self) -> None:
        self._pipe.close()
        if self._process.pid is not None:
            self._process.join(ANSWER_SECONDS)

    def _answer(self) -> Any:
        answer = self._pipe.recv() if self._pipe.poll(ANSWER_SECONDS) else "it did not answer"
        if isinstance(answer, str):
            raise WorkerFailed(f"The worker failed: {answer}")
        return answer


class WorkerFailed(OrbitError):
    code = "WORKER_FAILED"


def _work(prefix: str, credentials: Credentials, capacity: int, safety: Safety, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It stops when its pipe closes.
    app = App(backend="trio")
    calls: list[tuple[str | None, int, float]] = []

    @app.task(name=f"{prefix}.step", safety=safety)
    async def step(number: int) -> int:
        calls.append((current_task().workflow_id, number, time.perf_counter()))
        return number + 1

    @app.task(name=f"{prefix}.page", safety=safety)
    async def page(request: PageRequest[int]) -> ItemPage[int]:
        first = request.cursor or 0
        end = min(first + PAGE_ITEMS, request.input)
        return ItemPage(list(range(first, end)), end if end < request.input else None)

    worker = Worker(app, capacity=capacity, grace=1, name=prefix, credentials=credentials)

    async def report() -> None:
        while not worker.stats.started:
            await trio.sleep(0.01)
        try:
            while True:
                told = calls[:]
                del calls[: len(told)]
                await trio.to_thread.run_sync(pipe.send, told)
                await trio.to_thread.run_sync(pipe.recv, abandon_on_cancel=True)
        except (EOFError, OSError):
            worker.drain()

    async def serve() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(report)
            try:
                await worker.run()
            except WorkerError as error:
                pipe.send(str(error))
            nursery.cancel_scope.cancel()

    trio.run(serve)
