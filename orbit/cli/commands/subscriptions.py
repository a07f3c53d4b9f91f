"""`orbit subscriptions`."""

from typing import Any, get_args

import click

from orbit.cli.common.options import PRIORITY, OneOf, paging, with_client
from orbit.cli.common.output import Columns, Output
from orbit_sdk import Client
from orbit_sdk.wire.subscriptions import EventKind, EventState

SUBSCRIPTION_COLUMNS: Columns = {
    "NAME": "name",
    "HANDLER": "handler",
    "QUEUE": "queue_id",
    "MATCHED": "matched",
    "BACKLOG": "backlog",
    "FAILED": "failed",
    "DROPPED": "dropped",
}
GAP_COLUMNS: Columns = {
    "FROM": "first_at",
    "TO": "last_at",
    "EVENTS": "count",
    "FIRST": "first_sequence",
    "LAST": "last_sequence",
}

name_argument = click.argument("name")


@click.group()
def subscriptions() -> None:
    """Run a handler when tasks or workflows change state.

    \b
    orbit subscriptions set alerts --handler page_someone --state FAILED --state RECONCILING
    """


@subscriptions.command("list")
@paging(100)
@with_client
def list_subscriptions(client: Client, output: Output, limit: int | None) -> None:
    """List subscriptions, with their backlogs and how many events they dropped."""
    output.table(client.list_subscriptions(limit=limit), SUBSCRIPTION_COLUMNS, limit)


@subscriptions.command()
@name_argument
@with_client
def show(client: Client, output: Output, name: str) -> None:
    """Show a subscription's settings and counts."""
    output.record(client.get_subscription(name))


@subscriptions.command("set")
@name_argument
@click.option("--handler", required=True, help="The handler that gets the events.")
@click.option("--kind", type=click.Choice(get_args(EventKind)), help="Only tasks, or only workflows.")
@click.option("--state", "states", type=OneOf(EventState), multiple=True, help="Only this state. Repeatable.")
@click.option("--of-handler", help="Only tasks of this handler.")
@click.option("--of-queue", help="Only tasks of this queue.")
@click.option("--of-workflow", help="Only instances of this definition.")
@click.option("--business-key", help="Only work with this business key.")
@click.option("--queue", help="Where deliveries go.")
@click.option("--version", type=int, help="Of the handler.")
@click.option("--priority", type=PRIORITY)
@click.option("--max-backlog", type=int, help="Drop events beyond this many unfinished deliveries.  [default: 10000]")
@with_client
def set_subscription(client: Client, output: Output, name: str, handler: str, states: Any, **settings: Any) -> None:
    """Create a subscription, or replace all of its settings."""
    output.record(client.put_subscription(name, handler, states=states or None, **settings))


@subscriptions.command()
@name_argument
@with_client
def delete(client: Client, output: Output, name: str) -> None:
    """Delete a subscription. Deliveries that it has made still run."""
    output.say(client.delete_subscription(name), f"Subscription {name} is deleted.")


@subscriptions.command()
@name_argument
@paging()
@with_client
def gaps(client: Client, output: Output, name: str, limit: int | None) -> None:
    """List the runs of events that were dropped because the backlog was full, newest first."""
    output.table(client.list_gaps(name, limit=limit), GAP_COLUMNS, limit)
