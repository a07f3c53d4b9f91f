"""`orbit audit`."""

import click

from orbit.cli.common.options import paging, with_client
from orbit.cli.common.output import Columns, Output
from orbit_sdk import Client

AUDIT_COLUMNS: Columns = {
    "AT": "at",
    "TOKEN": "token_name",
    "ACTION": "action",
    "TARGET": "target",
    "REASON": "reason",
    "DETAIL": "detail",
}


@click.command()
@paging()
@with_client
def audit(client: Client, output: Output, limit: int | None) -> None:
    """List who did what."""
    output.table(client.list_audit(limit=limit), AUDIT_COLUMNS, limit)
