"""`orbit quarantine`."""

import click

from orbit.cli.common.options import paging, reason_option, with_client
from orbit.cli.common.output import Columns, Output
from orbit_sdk import Client

QUARANTINE_COLUMNS: Columns = {"ID": "id", "KIND": "kind", "AT": "at", "REASON": "reason"}


@click.group()
def quarantine() -> None:
    """List and release work that was set aside as corrupt."""


@quarantine.command("list")
@paging(100)
@with_client
def list_quarantine(client: Client, output: Output, limit: int | None) -> None:
    """List quarantined tasks and workflows."""
    output.table(client.list_quarantine(limit=limit), QUARANTINE_COLUMNS, limit)


@quarantine.command()
@click.argument("id")
@reason_option
@with_client
def release(client: Client, output: Output, id: str, reason: str | None) -> None:
    """Let a task or workflow carry on, once its fault is mended."""
    released = client.release_quarantined(id, reason=reason)
    output.say(released, f"Released {released.kind} {released.id}.")
