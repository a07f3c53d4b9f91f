"""`orbit audit`."""

from typing import Any

import click

from orbit.cli.common.options import created_options, paging, with_client
from orbit.cli.common.output import Columns, Output
from orbit_sdk import Client

AUDIT_COLUMNS: Columns = {
    "AT": "at",
    "TOKEN": "token_name",
    "ACTION": "action",
    "TARGET": "target",
    "COUNT": "count",
    "REASON": "reason",
    "DETAIL": "detail",
}


@click.command()
@click.option("--action", help="Such as task.retry, or task for all of those.")
@click.option("--target", help="The id or name of what was changed.")
@click.option("--token-name")
@created_options
@paging()
@with_client
def audit(client: Client, output: Output, limit: int | None, **filters: Any) -> None:
    """List who did what."""
    output.table(client.list_audit(limit=limit, **filters), AUDIT_COLUMNS, limit)
