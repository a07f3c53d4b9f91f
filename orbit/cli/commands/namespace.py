"""`orbit namespace`."""

from typing import Any

import click

from orbit.cli.common.options import DURATION, concurrency_option, typed_only, with_client
from orbit.cli.common.output import Output
from orbit_sdk import Client


@click.group()
def namespace() -> None:
    """Show or change the namespace's settings."""


@namespace.command("show")
@with_client
def show_namespace(client: Client, output: Output) -> None:
    """Show the settings."""
    output.record(client.get_namespace())


@namespace.command("set")
@concurrency_option
@click.option("--retention", type=DURATION, help="How long finished work is kept, such as 30d.")
@with_client
def set_namespace(client: Client, output: Output, **settings: Any) -> None:
    """Change the settings that you name."""
    output.record(client.update_namespace(**typed_only(settings)))
