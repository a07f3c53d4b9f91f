"""Workers that are embedded in this process. As a program, it takes `MODULE:APP COUNT CAPACITY QUEUE...`."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pkgutil import resolve_name

import trio

from orbit_sdk.worker import HandlerStuck, Worker, WorkerError

_NUMBER = ContextVar[int]("number")
_DIAL = re.compile(r"^worker (\d+) dials at ([\d.]+)$", re.MULTILINE)


def last_dials(log: str) -> list[float]:
    """From the log of the program: when each worker last began to connect."""
    return [float(at) for at in dict(_DIAL.findall(log)).values()]


def _log_dial(event: str, arguments: object) -> None:
    if event == "socket.connect" and (number := _NUMBER.get(None)) is not None:
        print(f"worker {number} dials at {time.time()}", flush=True)


async def start_workers(
    nursery: trio.Nursery, workers: Sequence[Worker], on_failure: Callable[[Exception], object]
) -> None:
    """Returns once the node has welcomed them all, so that their start-up is no part of what is timed."""

    async def serve(worker: Worker) -> None:
        _NUMBER.set(workers.index(worker))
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
    sys.addaudithook(_log_dial)
    trio.run(_main)
