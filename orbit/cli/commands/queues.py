"""`orbit queues`."""

from typing import Any

import click
from msgspec import structs

from orbit.cli.common.options import concurrency_option, limit_of, paging, typed_only, with_client
from orbit.cli.common.output import Columns, Output
from orbit_sdk import Client
from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.queues import QueueView

QUEUE_COLUMNS: Columns = {
    "QUEUE": "queue_id",
    "PAUSED": "paused",
    "READY": "counts.ready",
    "DELAYED": "counts.delayed",
    "RUNNING": "counts.running",
    "RECONCILING": "counts.reconciling",
    "CONCURRENCY": "max_concurrency",
    "STARTS/S": "max_starts_per_second",
}

queue_argument = click.argument("queue", required=False)


@click.group()
def queues() -> None:
    """Create, limit, pause and inspect queues.

    QUEUE defaults to the one in your credentials.

    \b
    orbit queues set mail --max-concurrency 10 --max-starts-per-second 50
    orbit queues explain mail
    """


@queues.command("list")
@paging(100)
@with_client
def list_queues(client: Client, output: Output, limit: int | None) -> None:
    """List queues, with their counts and limits."""
    output.table(client.list_queues(limit=limit), QUEUE_COLUMNS, limit)


@queues.command()
@queue_argument
@with_client
def show(client: Client, output: Output, queue: str | None) -> None:
    """Show a queue's settings, and its waits by priority."""
    _print_queue(output, client.get_queue(queue))


@queues.command("set")
@queue_argument
@concurrency_option
@click.option("--max-starts-per-second", type=limit_of(float), help='A number such as 0.5, or "none".')
@click.option("--max-backlog", type=click.IntRange(0), help="Refuse submits beyond this many waiting tasks.")
@click.option(
    "--ageing", "ageing_ms", type=limit_of(parse_ms), help='Raise a waiting task a level after, say, 5m; or "none".'
)
@with_client
def set_queue(client: Client, output: Output, queue: str | None, **settings: Any) -> None:
    """Create a queue, or change the settings that you name."""
    _print_queue(output, client.update_queue(queue, **typed_only(settings)))


@queues.command()
@queue_argument
@with_client
def pause(client: Client, output: Output, queue: str | None) -> None:
    """Start no more tasks. Submits are still accepted."""
    _set_paused(client, output, queue, True)


@queues.command()
@queue_argument
@with_client
def resume(client: Client, output: Output, queue: str | None) -> None:
    """Start tasks again after a pause."""
    _set_paused(client, output, queue, False)


@queues.command()
@queue_argument
@with_client
def explain(client: Client, output: Output, queue: str | None) -> None:
    """Say why a queue's tasks wait, and what holds its permits."""
    output.explanation(client.explain_queue(queue))


def _set_paused(client: Client, output: Output, queue: str | None, paused: bool) -> None:
    # Read first: an update alone would create a misspelt queue, and report it as paused.
    view = client.update_queue(client.get_queue(queue).queue_id, paused=paused)
    output.say(view, f"Queue {view.queue_id} is {'paused' if paused else 'running'}.")


def _print_queue(output: Output, view: QueueView) -> None:
    fields = structs.asdict(view)
    if not output.as_json:
        fields |= fields.pop("priorities")
    output.record(fields)
