"""`orbit-backlog`: what a large backlog, blocked tasks and limits that do not bind cost other work."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.memory import MemorySampler
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale.handlers import APP
from orbit_bench.scale.timing import CAPACITY, seconds, submit, succeeded, task, throughput
from orbit_sdk import Client
from orbit_sdk.wire.tasks import Policy

DAY_MS = 86_400_000
USUAL_ROUNDS = 20
FILTERS: list[dict[str, str]] = [
    {},
    {"state": "QUEUED"},
    {"state": "FAILED"},
    {"state": "SUCCEEDED", "queue_id": "default"},
    {"handler": "echo"},
    {"handler": "nobody"},
    {"business_key": "order-7"},
    {"created_before": "2020-01-01T00:00:00Z"},
]

Figures = Iterator[tuple[str, object]]


def rate(client: Client, count: int, options: Callable[[int], dict[str, Any]] = lambda number: {}) -> int:
    tasks = [task(number, **options(number)) for number in range(count)]
    return round(statistics.median(throughput(client, tasks) for _ in range(3)))


def limits(deployment: Deployment, size: int) -> Figures:
    """Each limit is on, but never makes a task wait."""
    count, client = size // 25, deployment.client
    deployment.start_worker(APP, CAPACITY)
    yield "plain_per_s", rate(client, count)
    yield "mutex_keys_per_s", rate(client, count, lambda number: {"mutex_key": f"account-{number}"})
    yield "fairness_keys_per_s", rate(client, count, lambda number: {"fairness_key": f"tenant-{number % 100}"})
    client.update_queue("default", max_starts_per_second=1_000_000)
    yield "rate_limit_per_s", rate(client, count)


def blocked(deployment: Deployment, size: int) -> Figures:
    """Tasks that cannot start: behind a mutex key that a RECONCILING task holds, and with no worker."""
    count, client = size // 25, deployment.client
    deployment.start_worker(APP, CAPACITY)
    yield "unblocked_per_s", rate(client, count)
    submit(client, [task(0, "unsure", mutex_key="hot", policy=Policy())])
    eventually(lambda: client.get_queue().counts.reconciling)
    submit(client, (task(number, mutex_key="hot") for number in range(size // 10)))
    yield "beside_mutex_waiters_per_s", rate(client, count)
    submit(client, (task(number, "unserved") for number in range(size // 10)))
    yield "and_unserved_tasks_per_s", rate(client, count)


def order(deployment: Deployment, size: int) -> Figures:
    """How many tasks of a backlog start before one that should overtake them. Fencing numbers give the order."""

    def starts_before(task_id: str) -> int:
        client.task(task_id).result(timeout=600)
        client.update_queue("default", paused=True)
        [mine] = client.list_attempts(task_id)
        others = (other for each in client.list_tasks(state="SUCCEEDED") for other in client.list_attempts(each.id))
        return sum(other.fencing_number < mine.fencing_number for other in others)

    client = deployment.client
    submit(client, (task(number, priority="LOW", fairness_key="bulk") for number in range(size // 10)))
    urgent = submit(client, [task(0, priority="CRITICAL")])
    tenth = submit(client, (task(number, priority="LOW", fairness_key="small") for number in range(10)))
    deployment.start_worker(APP, capacity=1)
    yield "starts_before_tenth_of_another_key", starts_before(tenth)
    yield "starts_before_critical", starts_before(urgent)


def backlog(deployment: Deployment, size: int) -> Figures:
    """A database with `size` finished tasks, and as many that wait."""
    client, node, count = deployment.client, deployment.node, size // 25
    memory = deployment.enter_context(MemorySampler(node.memory_mib))
    worker = deployment.start_worker(APP, CAPACITY)
    yield "empty_per_s", rate(client, count)
    last = submit(client, (task(number, business_key=f"order-{number}") for number in range(size)))
    client.task(last).result(timeout=3600)
    worker.kill()
    eventually(lambda: not deployment.workers_of("default"), what="the worker to leave")
    submit(client, (task(number, "unserved", delay_ms=number % 2 * DAY_MS) for number in range(size)))
    yield "finished", succeeded(client)
    yield "restart_s", round(seconds(node.restart), 2)
    counts = client.get_queue().counts
    yield "ready", counts.ready
    yield "delayed", counts.delayed
    pages = (partial(node.api.get, "/v1/tasks", limit=100, **chosen) for chosen in FILTERS)
    yield "slowest_list_page_ms", round(1000 * max(seconds(page, 5) for page in pages), 1)
    deployment.start_worker(APP, CAPACITY)
    yield "with_backlog_per_s", rate(client, count)
    yield "peak_node_mb", round(memory.peak())


def purge(deployment: Deployment, size: int) -> Figures:
    """Purges `size` finished tasks while new ones come in as fast as they can."""

    def any_left() -> bool:
        return bool(deployment.api.get("/v1/tasks", business_key=f"order-{size - 1}")["items"])

    def drain(count: int) -> None:
        eventually(lambda: succeeded(client) >= count, 3600)

    client, tasks = deployment.client, [task(number) for number in range(size // 100)]
    deployment.start_worker(APP, CAPACITY)
    submit(client, (task(number, business_key=f"order-{number}") for number in range(size)))
    drain(size)
    # Each round looks too, as it must during the purge, since a list costs a checkpoint.
    usual = [seconds(lambda: (any_left(), submit(client, tasks))) for _ in range(USUAL_ROUNDS)]
    before = len(tasks) / statistics.mean(usual)
    drain(size + USUAL_ROUNDS * len(tasks))
    taken, started = 0, time.perf_counter()
    client.update_namespace(retention_ms=1000)
    while not taken or any_left():
        if time.perf_counter() > started + 1800:
            raise click.ClickException("retention had not caught up after 30 minutes")
        submit(client, tasks)
        taken += len(tasks)
    elapsed = time.perf_counter() - started
    yield "purged_per_s", round(size / elapsed)
    yield "intake_before_per_s", round(before)
    yield "intake_meanwhile_per_s", round(taken / elapsed)
    yield "share_of_intake_lost", round(1 - taken / elapsed / before, 2)


PARTS = {part.__name__: part for part in (limits, blocked, order, backlog, purge)}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--size", type=click.IntRange(1000, 1_500_000), default=1_000_000, help="Tasks waiting, and finished.")
def main(parts: tuple[str, ...], size: int) -> None:
    """Measure a node under a backlog, on a private MySQL. Prints one line of JSON for each part; by default, all."""
    with Deployment() as shared:
        for name in parts or PARTS:
            with Deployment(mysql_of=shared) as deployment:
                deployment.dev(deployment.new_database())
                click.echo(json.dumps({"part": name, "size": size, **dict(PARTS[name](deployment, size))}))
