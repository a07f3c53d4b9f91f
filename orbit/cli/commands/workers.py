"""`orbit workers`, which lists them. `orbit worker`, which runs one, is in worker.py."""

import click

from orbit.cli.common.options import paging, with_client
from orbit.cli.common.output import Columns, Output
from orbit.domain.tasks.labels import listed
from orbit_sdk import Client

WORKER_COLUMNS: Columns = {
    "ID": "id",
    "NAME": "name",
    "RUNNING": "running",
    "CAPACITY": "capacity",
    "DRAINING": "draining",
    "QUEUES": "queues",
    "HANDLERS": lambda worker: list(dict.fromkeys(f"{listed(each.name)} v{each.version}" for each in worker.handlers)),
}


@click.command()
@paging(100)
@with_client
def workers(client: Client, output: Output, limit: int | None) -> None:
    """List connected workers."""
    output.table(client.list_workers(limit=limit), WORKER_COLUMNS, limit)
