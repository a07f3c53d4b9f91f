"""The commands of the REPL."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from math import ceil
from typing import NamedTuple

import click
from msgspec import Struct, structs

from orbit.cli.common.options import DURATION, reason_option
from orbit.cli.common.output import Columns, Output, note
from orbit_sdk import Client
from orbit_sdk.client import path
from orbit_sdk.wire.node import (
    MAX_TRACE_MESSAGES,
    MAX_TRACE_MS,
    ActorDetail,
    ActorView,
    Commits,
    Crashes,
    NodeView,
    RestartActor,
    Trace,
)

MILLISECOND = timedelta(milliseconds=1)
TREE_COLUMNS: Columns = {
    "ACTOR": "label",
    "KIND": lambda row: row.actor.kind or None,
    "STATE": "actor.state",
    "MAILBOX": "actor.mailbox",
    "HANDLED": "actor.handled",
    "RESTARTS": "actor.restarts",
    "UPTIME": lambda row: _age(row.actor.uptime_ms),
}
TOP_COLUMNS: Columns = {"ACTOR": "path", "KIND": "kind", "MAILBOX": "mailbox", "MESSAGES/S": "per_second"}
TRACE_COLUMNS: Columns = {
    "AT": lambda message: f"{message.at:%H:%M:%S.%f}",
    "TO": "to",
    "MESSAGE": "type",
    "SIZE": "size",
}
CRASH_COLUMNS: Columns = {"AT": "at", "ACTOR": "actor", "ERROR": "error", "PLACE": "place"}
COMMIT_COLUMNS: Columns = {
    "BATCH": "batch",
    "BYTES": "bytes",
    "MS": lambda commit: f"{commit.duration_ms:.1f}",
    "CHECKPOINT ROWS": "checkpoint_rows",
}


class ExitRepl(Exception):
    pass


@dataclass(frozen=True)
class ReplContext:
    client: Client
    output: Output

    def tree(self) -> ActorView:
        return self.client.request("GET", "/v1/node/actors", ActorView)

    def actor(self, actor: str) -> ActorDetail:
        return self.client.request("GET", path("/v1/node/actors/{}", actor), ActorDetail)


class Row(NamedTuple):
    label: str
    actor: ActorView


class Load(Struct):
    path: str
    kind: str
    mailbox: int
    per_second: int


def rows(actor: ActorView, lead: str = "", indent: str = "") -> Iterator[Row]:
    yield Row(lead + actor.name + (f" (+{actor.omitted:,} more)" if actor.omitted else ""), actor)
    for child in actor.children:
        last = child is actor.children[-1]
        yield from rows(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))


@click.group()
def commands() -> None:
    """ACTOR is a path: `namespace`, one inside it such as `queues/default`, or the node's, such as `persistence`."""


@commands.command()
@click.argument("actor", required=False)
@click.pass_obj
def tree(node: ReplContext, actor: str | None) -> None:
    """Show the supervision tree, or one branch of it."""
    top = node.actor(actor).actor if actor else node.tree()
    if node.output.as_json:
        node.output.record(top)
    else:
        node.output.table(rows(top), TREE_COLUMNS)


@commands.command()
@click.option("--over", type=DURATION, default="1s", show_default=True, help="How long to count for.")
@click.option("--limit", type=click.IntRange(1), default=12, show_default=True, help="How many actors to show.")
@click.pass_obj
def top(node: ReplContext, over: timedelta, limit: int) -> None:
    """Show the busiest actors."""
    before, began = {row.actor.path: row.actor for row in rows(node.tree())}, time.monotonic()
    time.sleep(over.total_seconds())
    after, seconds = [row.actor for row in rows(node.tree())], time.monotonic() - began

    def load(actor: ActorView) -> Load:
        earlier = before.get(actor.path)
        if earlier is not None and earlier.uptime_ms <= actor.uptime_ms and earlier.handled <= actor.handled:
            rate = (actor.handled - earlier.handled) / seconds
        else:  # It is new, has restarted, or was not among the children shown.
            rate = actor.handled / max(seconds, actor.uptime_ms / 1000)
        return Load(actor.path, actor.kind, actor.mailbox, round(rate))

    busiest = sorted(map(load, after), key=lambda each: (each.per_second, each.mailbox), reverse=True)
    node.output.table(busiest[:limit], TOP_COLUMNS)


@commands.command()
@click.argument("actor")
@click.pass_obj
def inspect(node: ReplContext, actor: str) -> None:
    """Show an actor, and how much it holds."""
    detail = node.actor(actor)
    fields = structs.asdict(detail.actor)
    fields["children"] = len(detail.actor.children) + fields.pop("omitted")
    fields["uptime"] = _age(fields.pop("uptime_ms"))
    sizes = {f"size of {name}": size for name, size in detail.holds.items()}
    node.output.record(detail if node.output.as_json else fields | sizes)


@commands.command()
@click.argument("actor")
@click.option("--count", type=click.IntRange(1, MAX_TRACE_MESSAGES), default=20, show_default=True)
@click.option("--for", "duration", type=DURATION, default="5s", show_default=True, help="At most 30s.")
@click.pass_obj
def trace(node: ReplContext, actor: str, count: int, duration: timedelta) -> None:
    """Show the next messages to an actor: their types and sizes."""
    if duration > MAX_TRACE_MS * MILLISECOND:
        raise click.BadParameter(f"give at most {MAX_TRACE_MS // 1000}s", param_hint="--for")
    query = {"count": count, "wait_ms": duration // MILLISECOND}
    traced = node.client.request("GET", path("/v1/node/actors/{}/trace", actor), Trace, query=query)
    node.output.table(traced.items, TRACE_COLUMNS)


@commands.command()
@click.pass_obj
def crashes(node: ReplContext) -> None:
    """List recent crashes, newest first."""
    node.output.table(node.client.request("GET", "/v1/node/crashes", Crashes).items, CRASH_COLUMNS)


@commands.command()
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, help="How many to list.")
@click.pass_obj
def commits(node: ReplContext, limit: int) -> None:
    """Show the sizes and times of recent commits."""
    recent = node.client.request("GET", "/v1/node/commits", Commits).items
    node.output.table(recent[:limit], COMMIT_COLUMNS)
    if recent and not node.output.as_json:
        times, sizes = [commit.duration_ms for commit in recent], [commit.bytes for commit in recent]
        click.echo(f"Of the last {len(recent):,}, ms: {_percentiles(times, '.1f')}; bytes: {_percentiles(sizes, ',')}.")


@commands.command()
@click.pass_obj
def status(node: ReplContext) -> None:
    """Show the node, and the state of the namespace."""
    node.output.record(node.client.request("GET", "/v1/node", NodeView))


@commands.command()
@click.argument("actor")
@click.option("--kill", is_flag=True, help="Stop as in a crash, without committing what is open.")
@reason_option
@click.pass_obj
def restart(node: ReplContext, actor: str, kill: bool, reason: str | None) -> None:
    """Restart an actor, with the rest of its namespace. Audited."""
    body = RestartActor(kill, reason)
    view = node.client.request("POST", path("/v1/node/actors/{}/restart", actor), ActorView, body)
    done = "Killed" if kill else "Stopped"
    node.output.say(view, f"{done} the actors of {view.name!r}. Now {view.state}, after {view.restarts} restart(s).")
    if view.state == "parked":
        note("It crashed again: see `crashes`, and the node's log.")


@commands.command("help")
@click.argument("command", required=False)
@click.pass_context
def show_help(context: click.Context, command: str | None) -> None:
    """List the commands, or explain one."""
    if command is not None:
        commands.main([command, "--help"], prog_name="", standalone_mode=False)
        return
    formatter = context.make_formatter()
    formatter.write_dl([(name, each.get_short_help_str(80)) for name, each in LISTED.items()])
    formatter.write_paragraph()
    formatter.write_text(commands.help or "")
    click.echo(formatter.getvalue(), nl=False)


@commands.command("exit")
def exit_repl() -> None:
    """Leave. So do `quit` and Ctrl-D."""
    raise ExitRepl


LISTED = dict(commands.commands)
commands.add_command(exit_repl, "quit")


def _age(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.1f}s" if milliseconds < 60_000 else str(timedelta(seconds=milliseconds // 1000))


def _percentiles(values: list[float] | list[int], style: str) -> str:
    ordered = sorted(values)
    ranks = {"p50": 0.5, "p99": 0.99, "max": 1}
    return ", ".join(f"{name} {ordered[ceil(rank * len(ordered)) - 1]:{style}}" for name, rank in ranks.items())
