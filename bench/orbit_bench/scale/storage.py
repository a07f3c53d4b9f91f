"""`orbit-storage-load`: what finished tasks take in MySQL, and what a long history does to speed."""

import json
import os
import time
from collections.abc import Iterator
from itertools import count, islice

import click
from msgspec import Raw

from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.mysql import connect, query
from orbit_bench.rig.waiting import eventually
from orbit_bench.scale import history
from orbit_bench.scale.handlers import APP
from orbit_bench.scale.timing import BATCH, CAPACITY, submit, succeeded, wait_until_stored
from orbit_sdk import Client
from orbit_sdk.wire.tasks import SubmitTask

MEGABYTE = 1e6
INPUT_BYTES = 70
MOST_UNFINISHED = 4 * CAPACITY

keyed_option = click.option(
    "--keyed", type=click.IntRange(0, 100), default=0, help="The percentage of tasks that have a business key."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
def main() -> None:
    """Measures storage on a private node and MySQL, and prints lines of JSON."""


@main.command()
@click.option("--tasks", type=click.IntRange(1), default=200_000)
@keyed_option
def footprint(tasks: int, keyed: int) -> None:
    """Bytes of tables, with their indexes, and of binary log for each finished task with a 70-byte input."""
    with Deployment() as deployment:
        database, client = _start(deployment), deployment.client
        empty, logged = _table_bytes(database), _binary_log_bytes(database)
        _drain(client, max(_feed(client, keyed, tasks)))
        grown = {name: size - empty.get(name, 0) for name, size in _table_bytes(database).items()}
        _print(
            tasks=tasks,
            keyed=keyed,
            table_bytes=round(sum(grown.values()) / tasks),
            binary_log_bytes=round((_binary_log_bytes(database) - logged) / tasks),
            by_table={name: round(size / tasks) for name, size in grown.items() if size >= tasks},
        )


@main.command()
@click.option("--minutes", type=click.IntRange(1), default=10)
@click.option("--pool", type=click.IntRange(16), default=64, help="MySQL's buffer pool, in MiB.")
@click.option("--minute", type=click.FloatRange(0.1), default=60, hidden=True, help="Seconds, to try the tool.")
@keyed_option
def sustained(minutes: int, pool: int, minute: float, keyed: int) -> None:
    """The rate in each minute, while the tables outgrow the buffer pool."""
    with Deployment(mysql_options=[f"--innodb-buffer-pool-size={pool}M"]) as deployment:
        database, client = _start(deployment), deployment.client
        [(pool_bytes,)] = query(database, "SELECT @@innodb_buffer_pool_size")  # MySQL may round it up.
        feed, before, began = _feed(client, keyed), 0, time.perf_counter()
        for number in range(1, minutes + 1):
            submitted = next(each for each in feed if time.perf_counter() >= began + minute)
            finished, ended = succeeded(client), time.perf_counter()
            _print(
                minute=number,
                per_s=round((finished - before) / (ended - began)),
                finished=finished,
                tables_mb=round(sum(_table_bytes(database).values()) / MEGABYTE),
                pool_mb=round(pool_bytes / MEGABYTE),
                node_mb=round(deployment.node.memory_mib() * (1 << 20) / MEGABYTE),
            )
            before, began = succeeded(client), time.perf_counter()
        _drain(client, submitted)


@main.command()
@click.option("--tasks", type=click.IntRange(100), default=1_000_000)
def incident(tasks: int) -> None:
    """Milliseconds for each kind of search, and for the open failures, when 5% of the tasks have failed."""
    with Deployment() as deployment:
        _start(deployment)
        client, middle = deployment.client, tasks // 2 + 1
        history.run_orders(client, tasks)
        client.publish(
            {
                "name": "wait",
                "steps": {"go": {"kind": "SIGNAL", "signal": "go", "correlation_key": {"$ref": ["input"]}}},
            }
        )
        client.start_many("wait", [f"parcel-{number}" for number in range(tasks // 100)])
        eventually(lambda: client.search(f"parcel-{tasks // 100 - 1}").workflows)
        [order] = client.search(f"order-{middle}").tasks
        figures = {
            "by_id_ms": history.search_ms(deployment, order.id),
            "by_idempotency_key_ms": history.search_ms(deployment, f"charge-{middle}"),
            "by_business_key_ms": history.search_ms(deployment, f"order-{middle}"),
            "by_correlation_key_ms": history.search_ms(deployment, "parcel-0"),
            "no_match_ms": history.search_ms(deployment, "nothing", 0),
            "failure_groups_ms": history.failure_groups_ms(deployment, tasks),
            "needs_attention_ms": history.needs_attention_ms(deployment, tasks),
        }
        rounded = {name: round(value, 1) for name, value in figures.items()}
        _print(tasks=tasks, open_failures=history.failures_among(tasks), **rounded)


def _start(deployment: Deployment) -> str:
    """Starts a node and a worker, and gives the database's URL."""
    deployment.dev(database := deployment.new_database())
    deployment.start_worker(APP, CAPACITY)
    return database


def _feed(client: Client, keyed: int, total: int | None = None) -> Iterator[int]:
    """Submits as fast as tasks finish, with the SDK's own idempotency keys. It gives the count after each batch."""
    numbers, submitted = islice(count(), total), 0
    while batch := list(islice(numbers, BATCH)):
        # Random inputs cannot be compressed, and random keys are spread over the whole of their index.
        tasks = [
            SubmitTask(
                "echo",
                Raw(b'"%s"' % os.urandom(INPUT_BYTES // 2 - 1).hex().encode()),
                business_key=os.urandom(8).hex() if number % 100 < keyed else None,
            )
            for number in batch
        ]
        submit(client, tasks)
        submitted += len(batch)
        if submitted % (MOST_UNFINISHED // 2) == 0:
            _wait_for(client, submitted - MOST_UNFINISHED)
        yield submitted


def _wait_for(client: Client, tasks: int) -> None:
    eventually(lambda: succeeded(client) >= tasks, 600, what=f"{tasks:,} tasks to succeed")


def _drain(client: Client, submitted: int) -> None:
    _wait_for(client, submitted)
    wait_until_stored(client)


def _table_bytes(database: str) -> dict[str, int]:
    with connect(database) as connection, connection.cursor() as cursor:
        cursor.execute("SHOW TABLES")
        cursor.execute(f"ANALYZE LOCAL TABLE {', '.join(name for (name,) in cursor.fetchall())}")
        cursor.execute(
            "SELECT table_name, data_length + index_length FROM information_schema.tables"
            " WHERE table_schema = DATABASE()"
        )
        return {name: int(size) for name, size in cursor.fetchall()}


def _binary_log_bytes(database: str) -> int:
    return sum(size for _, size, *_ in query(database, "SHOW BINARY LOGS"))


def _print(**figures: object) -> None:
    click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
