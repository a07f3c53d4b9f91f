"""`orbit repl`. Every command is a request to one of the node's routes, so no code is sent."""

import shlex
import sys
from collections.abc import Iterable

import click

from orbit.cli.common.options import with_client
from orbit.cli.common.output import Output, escape, note
from orbit.cli.repl.commands import ExitRepl, ReplContext, commands
from orbit_sdk import Client, OrbitError
from orbit_sdk.wire.node import NodeView


@click.command()
@with_client
def repl(client: Client, output: Output) -> None:
    """Inspect the actors of a live node.

    It needs the scope node:read, and node:write to restart. Type `help` for the commands. Piped commands are run
    until one fails.

    \b
    echo tree | orbit repl
    """
    context = ReplContext(client, output)
    node = client.request("GET", "/v1/node", NodeView)
    try:
        if sys.stdin.isatty():
            from orbit.cli.repl.prompt import read_lines  # Only a terminal pays for this import.

            note(f"Attached to {node.address}, where {node.namespace!r} is {node.state}. Type help, or press Tab.")
            _run_interactively(context, read_lines(context, escape(node.namespace)))
        else:
            for line in sys.stdin:
                _run(context, line)
    except ExitRepl:
        pass


def _run_interactively(context: ReplContext, lines: Iterable[str]) -> None:
    for line in lines:
        try:
            _run(context, line)
        except click.ClickException as error:
            error.show()
        except OrbitError as error:
            note(f"Error: {error.message}")
        except click.Abort:
            note("Interrupted.")


def _run(context: ReplContext, line: str) -> None:
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise click.ClickException(f"{error}: quote as in a shell.") from None
    if words:
        try:
            commands.main(words, prog_name="", standalone_mode=False, obj=context)
        except click.UsageError as error:
            raise click.UsageError(f"{escape(error.format_message())} Type help for the commands.") from None
