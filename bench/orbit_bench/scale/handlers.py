"""The handlers that the measurements run. As a program, many workers in one process."""

import sys
from typing import Any

import trio

from orbit_sdk import App, Uncertain
from orbit_sdk.worker import Worker

app = App()


@app.task(safety="IDEMPOTENT")
async def echo(value: Any) -> Any:
    return value


@app.task
async def echo_once(value: Any) -> Any:
    """Has the default safety, RECONCILE_ONLY."""
    return value


@app.task(safety="IDEMPOTENT")
def echo_blocking(value: Any) -> Any:
    return value


@app.task(safety="IDEMPOTENT")
async def pending(value: Any) -> Any:
    return {"status": "PENDING"}


@app.task
async def unsure(value: Any) -> Any:
    raise Uncertain("on purpose, so that the task keeps its mutex key")


async def run_workers(count: int, capacity: int, queues: list[str]) -> None:
    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(Worker(app, capacity=capacity, queues=queues).run)


if __name__ == "__main__":
    trio.run(run_workers, int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] or ["default"])
