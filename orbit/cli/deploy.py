"""`orbit deploy`."""

import click

from orbit.cli.operating import with_client
from orbit.cli.output import Columns, Output, escape, note
from orbit_sdk import Client
from orbit_sdk.loading import LoadError, load_app

MISSING_COLUMNS: Columns = {
    "HANDLER": "handler",
    "VERSION": "handler_version",
    "QUEUE": "queue_id",
    "SERVED NOW": "served",
    "NEEDED BY": "needed_by",
}


@click.group()
def deploy() -> None:
    """Check new code before it replaces your workers."""


@deploy.command()
@click.argument("target", metavar="MODULE:APP")
@click.option("--queue", "queues", multiple=True, help="Check only this queue's work. Repeatable.")
@with_client
def check(client: Client, output: Output, target: str, queues: tuple[str, ...]) -> None:
    """Fail if unfinished work needs a handler that this code lacks.

    That covers waiting and running tasks, the future steps of workflows, schedules and subscriptions.
    """
    try:
        app = load_app(target)
    except LoadError as error:
        raise click.ClickException(escape(str(error))) from None
    for queue in queues:
        client.get_queue(queue)  # A misspelt queue needs nothing, and would pass.
    needed = [need for need in client.needed_handlers() if not queues or need.queue_id in queues]
    missing = [need for need in needed if (need.handler, need.handler_version) not in app.handlers]
    if missing or output.as_json:
        output.table(missing, MISSING_COLUMNS)
    if missing:
        raise click.ClickException(
            f"{escape(target)} lacks handlers that are still needed. Keep those versions, or add their names as "
            "aliases. If another app serves their queue, check only yours with --queue."
        )
    note(f"{target} has every handler that is needed.")
