"""How the measurements make tasks, submit them and time them."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import click
import msgspec

from orbit_bench.rig.waiting import eventually
from orbit_sdk import Client, OrbitError
from orbit_sdk.wire.tasks import Policy, SubmitTask

BATCH = 500
CAPACITY = 1000
IDEMPOTENT = Policy(safety="IDEMPOTENT")


def task(number: int, handler: str = "echo", text: str = "x" * 64, **options: Any) -> SubmitTask:
    value = msgspec.Raw(msgspec.json.encode({"sequence": number, "text": text}))
    return SubmitTask(handler, value, **{"policy": IDEMPOTENT, **options})


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise click.ClickException(f"{what}: expected {wanted!r:.200}, and got {found!r:.200}")


def submit(client: Client, tasks: Iterable[SubmitTask]) -> str:
    """Submits in batches, and returns the id of the last task."""
    last, remaining = "", iter(tasks)
    while batch := list(islice(remaining, BATCH)):
        for receipt in client.submit_batch(batch):
            if isinstance(receipt, OrbitError):
                raise receipt
            last = receipt.id or ""
    return last


def succeeded(client: Client) -> int:
    return sum(queue.counts.succeeded for queue in client.list_queues())


def wait_until_stored(client: Client) -> None:
    """A list waits until the journal is written to the tables. A short run would otherwise end before that cost."""
    list(client.list_tasks(limit=1))


def throughput(client: Client, tasks: Sequence[SubmitTask], submitter: Client | None = None) -> float:
    """Tasks a second, from the first submit until all have succeeded and are in their table."""
    before, started = succeeded(client), time.perf_counter()
    client.task(submit(submitter or client, tasks)).result(timeout=600)
    eventually(lambda: succeeded(client) >= before + len(tasks), 600)
    wait_until_stored(client)
    return len(tasks) / (time.perf_counter() - started)


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median time that `action` takes."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
