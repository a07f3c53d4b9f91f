"""The workers of one run, each on a connection of its own, and the handler that they share."""

import trio

from orbit_bench.load.tasks.run import Run
from orbit_bench.load.tasks.verifier import Verifier
from orbit_bench.rig.workers import start_workers
from orbit_sdk import App, Permanent, current_task
from orbit_sdk.worker import Worker, WorkerError

GRACE_SECONDS = 5


class EchoWorkers:
    def __init__(self, run: Run, verifier: Verifier, workers: int, capacity: int) -> None:
        self._run = run
        self._started: list[str] = []
        app = App(backend="trio")

        @app.task(name=run.plan.handler)
        async def echo(value: object) -> object:
            task_id = current_task().id
            self._started.append(task_id)
            payload = verifier.record_call(task_id, value)
            if payload is None:
                raise Permanent("This run sent no such input")
            await trio.sleep(payload.duration_ms / 1000)
            return payload

        name, credentials = run.plan.business_key, run.client.credentials
        self._workers = [
            Worker(app, capacity=capacity, grace=GRACE_SECONDS, name=f"{name}-{number}", credentials=credentials)
            for number in range(workers)
        ]

    async def connect(self, nursery: trio.Nursery) -> None:
        await start_workers(nursery, self._workers, self._abort)

    def drain(self) -> None:
        for worker in self._workers:
            worker.drain()

    def totals(self) -> dict[str, int]:
        stats = [worker.stats for worker in self._workers]
        return {
            "worker_started": len(self._started),
            "worker_reconnects": sum(each.reconnects for each in stats),
            "worker_renewals_confirmed": sum(each.renewals_confirmed for each in stats),
        }

    def _abort(self, error: Exception) -> None:
        refusal = error.code if isinstance(error, WorkerError) else None
        self._run.abort(refusal or "WORKER_FAILED", str(error))
