"""`orbit tasks stream` and `orbit workflows stream`."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import click
import msgspec

from orbit.cli.common.options import DURATION, options, with_client
from orbit.cli.common.output import Output, as_text, escape, escape_lines, note, print_json
from orbit_sdk import Chunk, Client

stream_options = options(
    click.argument("id"),
    click.option("--after", type=click.IntRange(0), default=0, metavar="OFFSET", help="Begin after this chunk."),
    click.option("--text", is_flag=True, help="Print only the values that are strings, joined as running text."),
    click.option("--timeout", type=DURATION, help="Exit 4 if no chunk comes for this long."),
)


@click.command("stream")
@stream_options
@with_client
def stream_task(client: Client, output: Output, id: str, after: int, text: bool, timeout: timedelta | None) -> None:
    """Print a task's chunks as they come, until it ends. With --json, each is one line."""
    _print(output, client.task(id).stream(after, type=msgspec.Raw, timeout=timeout), text)


@click.command("stream")
@stream_options
@with_client
def stream_workflow(client: Client, output: Output, id: str, after: int, text: bool, timeout: timedelta | None) -> None:
    """Print the chunks of a workflow and its steps as they come, until it ends. With --json, each is one line."""
    _print(output, client.workflow(id).stream(after, type=msgspec.Raw, timeout=timeout), text)


def _print(output: Output, chunks: Iterator[Chunk[Any]], as_running_text: bool) -> None:
    if as_running_text and output.as_json:
        raise click.UsageError("Give --text or --json, not both.")
    generations: dict[str | None, int | None] = {}
    for chunk in chunks:
        if output.as_json:
            print_json(chunk, indent=0)
        elif chunk.truncated:
            note("The stream reached its limit here, so later chunks were not kept.")
        elif not as_running_text:
            attempt = f"attempt {chunk.generation}" if chunk.generation else ""
            click.echo(
                "  ".join(filter(None, (str(chunk.offset), escape(chunk.step or ""), attempt, as_text(chunk.value))))
            )
        elif isinstance(value := msgspec.json.decode(chunk.value), str):
            if generations.setdefault(chunk.task_id, chunk.generation) != chunk.generation:
                generations[chunk.task_id] = chunk.generation
                note(f"\nAttempt {chunk.generation} begins here.")
            click.echo(escape_lines(value), nl=False)
