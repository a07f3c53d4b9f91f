"""A run's worker. It has a process of its own, so that the client's work is no part of a handler's time."""

import multiprocessing
import signal
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import trio

from orbit_bench.rig.workers import start_workers
from orbit_sdk import App, ItemPage, OrbitError, PageRequest, current_task
from orbit_sdk.credentials import Credentials
from orbit_sdk.wire.tasks import Safety
from orbit_sdk.worker import Worker

PAGE_ITEMS = 1000
ANSWER_SECONDS = 30


class Call(NamedTuple):
    workflow_id: str | None
    input: int
    at: float


class RecordingWorker:
    """Serves `{prefix}.step`, which gives its input plus one, and `{prefix}.page`, which lists numbers from 0."""

    def __init__(self, prefix: str, credentials: Credentials, capacity: int, safety: Safety) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, child_end = context.Pipe()
        self._process = context.Process(
            target=_work, args=(prefix, credentials, capacity, safety, child_end), daemon=True
        )

    def connect(self) -> None:
        self._process.start()
        self._receive()

    def calls(self) -> list[Call]:
        """The calls of `step` since this was last asked, in order."""
        self._pipe.send(None)
        return list(map(Call._make, self._receive()))

    def close(self) -> None:
        self._pipe.close()
        if self._process.pid is not None:
            self._process.join(ANSWER_SECONDS)

    def _receive(self) -> Any:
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

    async def serve() -> None:
        def fail(error: Exception) -> None:
            pipe.send(str(error))
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            await start_workers(nursery, [worker], fail)
            try:
                while True:  # The first answer, which is empty, says that the worker has connected.
                    unsent = calls[:]
                    del calls[: len(unsent)]
                    await trio.to_thread.run_sync(pipe.send, unsent)
                    await trio.to_thread.run_sync(pipe.recv, abandon_on_cancel=True)
            except (EOFError, OSError):
                worker.drain()

    trio.run(serve)
