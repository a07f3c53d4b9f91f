"""`orbit-subscription-load`: what a stalled consumer costs producers."""

import json
import secrets
import time
from statistics import median

import click

from orbit_bench.load.flags import CONTEXT_SETTINGS, flag
from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.mysql import scratch_database
from orbit_bench.rig.node import Node
from orbit_bench.scale.handlers import APP, produce
from orbit_bench.scale.timing import CAPACITY
from orbit_sdk import Client

CHUNK = 2000


@click.command(context_settings=CONTEXT_SETTINGS)
@flag("tasks", click.IntRange(1, 1_000_000), 40_000, "Tasks in each round.")
@flag("rounds", click.IntRange(1, 100), 7, "Pairs of rounds, one with the subscription and one without.")
@flag("max-backlog", click.IntRange(1, 1_000_000), 10_000, "Of the subscription.")
@flag("mysql", click.STRING, None, "A server's URL, on which it makes a scratch database.", show_default="SQLite")
def main(tasks: int, rounds: int, max_backlog: int, mysql: str | None) -> None:
    """Measure what a stalled consumer costs producers, on a node and worker of its own. Prints one line of JSON."""
    with Deployment() as deployment:
        node = deployment.dev(deployment.enter_context(scratch_database(mysql)) if mysql else None)
        deployment.start_worker(APP, CAPACITY)
        click.echo(json.dumps(_compare(deployment.client, node, tasks, rounds, max_backlog)))


def _compare(client: Client, node: Node, tasks: int, rounds: int, max_backlog: int) -> dict[str, object]:
    """The subscription matches every state of every task, and no worker has its handler."""
    consumer = f"stalled.{secrets.token_hex(4)}"
    alone, stalled, full, resident = list[float](), list[float](), list[float](), list[int]()
    _rate(client, tasks)
    for _ in range(rounds):
        alone.append(_rate(client, tasks))
        client.put_subscription("stalled", consumer, max_backlog=max_backlog)
        stalled.append(_rate(client, tasks))
        full.append(_rate(client, tasks))  # The first round with it has filled its backlog.
        last = client.delete_subscription("stalled")
    client.put_subscription("stalled", consumer, max_backlog=max_backlog)
    for _ in range(rounds):
        _rate(client, tasks)
        resident.append(int(node.memory_mib()))
    return {
        "tasks_per_second_alone": round(median(alone)),
        "tasks_per_second_stalled": round(median(stalled)),
        "change_percent": round(100 * (median(stalled) / median(alone) - 1), 1),
        "tasks_per_second_once_full": round(median(full)),
        "change_percent_once_full": round(100 * (median(full) / median(alone) - 1), 1),
        "backlog": last.backlog,
        "dropped_by_each_subscription": last.dropped,
        "resident_mib_while_stalled": resident,
    }


def _rate(client: Client, tasks: int) -> float:
    started = time.perf_counter()
    for first in range(0, tasks, CHUNK):
        client.results(client.submit_many(produce, range(first, min(first + CHUNK, tasks))), timeout=120)
    return tasks / (time.perf_counter() - started)
