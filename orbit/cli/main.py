"""The `orbit` command. Each subcommand is imported only when it runs, so that help and completion are quick."""

from importlib import import_module

import click
from click.shell_completion import CompletionItem

# By heading, each command's module and summary.
SECTIONS = {
    "Run": {
        "demo": ("demo.command", "See tasks and a workflow run, with nothing to set up."),
        "dev": ("server.serve", "Run a node on loopback, for development."),
        "serve": ("server.serve", "Run a production node."),
        "worker": ("commands.worker", "Run an app's handlers."),
        "relay": ("commands.outbox", "Hand your application's outbox rows to Orbit."),
        "deploy": ("deploy.command", "Check new code before it replaces your workers."),
    },
    "Work": {
        "find": ("commands.find", "Find tasks and workflows by an id or any of their keys."),
        "tasks": ("commands.tasks", "Submit, inspect and control tasks."),
        "workflows": ("commands.workflows", "Publish, start, inspect and control workflows."),
        "schedules": ("commands.schedules", "Start tasks and workflows by the clock."),
        "subscriptions": ("commands.subscriptions", "Run a handler when tasks or workflows change state."),
        "outbox": ("commands.outbox", "Create and inspect your application's outbox table."),
    },
    "Operate": {
        "failures": ("commands.find", "List the failures that are still open, in groups."),
        "queues": ("commands.queues", "Create, limit and pause queues, and see why one is stuck."),
        "workers": ("commands.workers", "List connected workers."),
        "repl": ("repl", "Inspect and restart the actors of a live node."),
        "quarantine": ("commands.quarantine", "List and release work that was set aside as corrupt."),
        "namespace": ("commands.namespace", "Show or change the namespace's settings."),
        "tokens": ("commands.tokens", "Create, list and revoke tokens."),
        "audit": ("commands.audit", "List who did what."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}

EPILOG = """\b
Credentials come from .orbit/credentials.json, which `orbit dev` writes,
or from ORBIT_CREDENTIALS_FILE, or from ORBIT_URL and ORBIT_TOKEN.
Tab completion in bash: eval "$(_ORBIT_COMPLETE=bash_source orbit)"
"""


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = getattr(import_module(f"orbit.cli.{COMMANDS[cmd_name][0]}"), cmd_name)
            return command
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        raise click.NoSuchCommand(cmd_name, possibilities=COMMANDS, ctx=ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(name, help=COMMANDS[name][1]) for name in COMMANDS if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=LazyGroup, epilog=EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="orbit")
def main() -> None:
    """Orbit: durable tasks and workflows. Try `orbit demo`."""
