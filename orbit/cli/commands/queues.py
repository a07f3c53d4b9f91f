"""`orbit queues`."""

from typing import Any, get_args

import click
from msgspec import structs

from orbit.cli.common.options import concurrency_option, limit_of, paging, typed_only, with_client
from orbit.cli.common.output import Columns, Output, as_text, note, print_json
from orbit_sdk import Client
from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.queues import QueueView
from orbit_sdk.wire.tallies import Span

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
TALLY_COLUMNS: Columns = {
    "QUEUE": lambda tally: tally.queue_id or "(others)",
    "HANDLER": lambda tally: tally.handler or "(others)",
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "RETRIED": "retried",
    "MEAN WAIT": lambda tally: f"{tally.wait_total_ms / tally.attempts / 1000:.3f}s" if tally.attempts else None,
    "MEAN RUN": lambda tally: f"{tally.run_total_ms / tally.attempts / 1000:.3f}s" if tally.attempts else None,
}
HOLDUP_COLUMNS: Columns = {
    "QUEUE": "queue_id",
    "CAUSES": lambda holdup: list(dict.fromkeys(cause.code for cause in holdup.causes)),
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


@queues.command()
@paging(100)
@with_client
def holdups(client: Client, output: Output, limit: int | None) -> None:
    """List the queues that are held up, failing, full or without a worker."""
    output.table(client.list_holdups(limit=limit), HOLDUP_COLUMNS, limit)


@queues.command()
@queue_argument
@click.option("--span", type=click.Choice(get_args(Span)), default="day", show_default=True, help="How far back.")
@click.option("--handler", help="Only this handler.")
@with_client
def tallies(client: Client, output: Output, queue: str | None, span: Span, handler: str | None) -> None:
    """Count what became of tasks, by handler. Without QUEUE, in every queue."""
    found = client.get_tallies(span, queue_id=queue, handler=handler)
    if output.as_json:
        print_json(found)
        return
    output.table(found.handlers, TALLY_COLUMNS)
    missing = " Some work was past the limit on names, and may be missing here." if found.partial else ""
    note(f"Since {as_text(max(found.start, found.counted_from))}.{missing}")


def _set_paused(client: Client, output: Output, queue: str | None, paused: bool) -> None:
    # Read first: an update alone would create a misspelt queue, and report it as paused.
    view = client.update_queue(client.get_queue(queue).queue_id, paused=paused)
    output.say(view, f"Queue {view.queue_id} is {'paused' if paused else 'running'}.")


def _print_queue(output: Output, view: QueueView) -> None:
    fields = structs.asdict(view)
    if not output.as_json:
        fields |= fields.pop("priorities")
    output.record(fields)
