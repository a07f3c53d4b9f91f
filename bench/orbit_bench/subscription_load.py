"""The `orbit-subscription-load` command."""

import json
import secrets
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
import psutil

from orbit_bench.measuring.flags import CONTEXT_SETTINGS, flag
from orbit_bench.rig.mysql import scratch_database
from orbit_bench.rig.node import Node, WorkerProcess
from orbit_sdk import App, Client

CHUNK = 2000

app = App()


@app.task(safety="IDEMPOTENT")
async def produce(number: int) -> int:
    return number


@click.command(context_settings=CONTEXT_SETTINGS)
@flag("tasks", click.IntRange(1, 1_000_000), 40_000, "Tasks in each round.")
@flag("rounds", click.IntRange(1, 100), 7, "Pairs of rounds, one with the subscription and one without.")
@flag("max-backlog", click.IntRange(1, 1_000_000), 10_000, "Of the subscription.")
@flag("mysql", click.STRING, None, "A server's URL, on which it makes a scratch database.", show_default="SQLite")
def main(tasks: int, rounds: int, max_backlog: int, mysql: str | None) -> None:
    """Measure what a stalled consumer costs producers, on a node and worker of its own. Prints one line of JSON."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="orbit-subscription-load-")))
        node = stack.enter_context(Node.dev(folder, stack.enter_context(scratch_database(mysql)) if mysql else None))
        stack.enter_context(WorkerProcess(folder, node, "orbit_bench.subscription_load:app", "--capacity", 1000))
        client = stack.enter_context(Client(node.url, node.token, queue_id="default"))
        click.echo(json.dumps(_compare(client, node, tasks, rounds, max_backlog)))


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
        resident.append(psutil.Process(node.pid).memory_info().rss >> 20)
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
