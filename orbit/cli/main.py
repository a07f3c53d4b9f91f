"""The `orbit` command. Each subcommand is imported only when used, to keep start-up short."""

from importlib import import_module

import click

COMMANDS = {
    "demo": "demo",
    "dev": "node",
    "serve": "node",
    "worker": "worker",
    "tasks": "tasks",
    "workflows": "workflows",
    "queues": "queues",
    "workers": "queues",
    "namespace": "queues",
    "tokens": "access",
    "audit": "access",
    "quarantine": "access",
    "deploy": "deploy",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"orbit.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="orbit")
def main() -> None:
    """Orbit: durable tasks and workflows. Try `orbit demo`."""
