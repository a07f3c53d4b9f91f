"""Workers that are embedded in this process. As a program, it takes `MODULE:APP COUNT CAPACITY QUEUE...`."""

import sys
from collections.abc import Callable, Sequence
from pkgutil import resolve_name

import trio

from orbit_sdk.worker import HandlerStuck, Worker, WorkerError


async def start_workers(
    nursery: trio.Nursery, workers: Sequence[Worker], on_failure: Callable[[Exception], object]
) -> None:
    """Returns once the node has welcomed them all, so that their start-up is no part of what is timed."""

    async def serve(worker: Worker) -> None:
        try:
            await worker.run()
        except (WorkerError, HandlerStuck) as error:
            on_failure(error)

    for worker in workers:
        nursery.start_soon(serve, worker)
    while not all(worker.stats.started for worker in workers):
        await trio.sleep(0.01)


async def _main() -> None:
    app, count, capacity, *queues = sys.argv[1:]
    workers = [Worker(resolve_name(app), capacity=int(capacity), queues=queues) for _ in range(int(count))]
    async with trio.open_nursery() as nursery:
        await start_workers(nursery, workers, lambda error: sys.exit(str(error)))


if __name__ == "__main__":
    trio.run(_main)
