"""Many embedded workers in one process, each on a connection of its own: `python -m ...crowd QUEUE COUNT`."""

import sys

import trio

from orbit_bench.faults.workload import app
from orbit_sdk.credentials import load_credentials
from orbit_sdk.worker import Worker


async def serve(queue: str, count: int) -> None:
    credentials = load_credentials()
    async with trio.open_nursery() as nursery:
        for number in range(count):
            worker = Worker(app, capacity=1, queues=[queue], name=f"crowd-{number}", credentials=credentials)
            nursery.start_soon(worker.run)


if __name__ == "__main__":
    trio.run(serve, sys.argv[1], int(sys.argv[2]))
