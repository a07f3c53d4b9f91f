"""`orbit schedules`."""

from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import click

from orbit.cli.common.options import (
    DURATION,
    JSON,
    PRIORITY,
    TIME,
    OneOf,
    arguments_option,
    key_option,
    options,
    paging,
    reason_option,
    with_client,
)
from orbit.cli.common.output import Columns, Output, as_text, escape
from orbit.domain.triggers.calendars import zone_named
from orbit_sdk import Client, NotFound
from orbit_sdk.loading import LoadError, canonical, load_app
from orbit_sdk.wire.schedules import MAX_TICKS, Missed, Overlap
from orbit_sdk.wire.tasks import Policy, Safety

SCHEDULE_COLUMNS: Columns = {
    "NAME": "name",
    "WHEN": lambda view: f"{view.cron} {view.timezone}" if view.cron else f"every {view.interval_ms / 1000:.15g}s",
    "STARTS": lambda view: view.handler or f"workflow {view.definition}",
    "NEXT": lambda view: "paused" if view.paused else view.next_tick_at,
    "LAST": "last_tick_at",
    "STARTED": "started",
    "SKIPPED": "skipped",
    "ERROR": "error",
}
TICK_COLUMNS: Columns = {
    "SCHEDULED": "scheduled_at",
    "STATE": "state",
    "CAUSE": "cause",
    "TICKS": lambda tick: tick.count or f"over {MAX_TICKS}",
    "MADE": lambda tick: tick.task_id or tick.workflow_id,
    "OUTCOME": "outcome",
    "REASON": lambda tick: tick.message or tick.reason,
}

name_argument = click.argument("name")
timing_options = options(
    click.option("--cron", help='Five fields such as "30 3 * * MON-FRI", or @daily and its kin.'),
    click.option("--timezone", default="UTC", show_default=True, help="The zone of --cron, such as Europe/Helsinki."),
    click.option("--every", type=DURATION, help="An interval such as 90s, in place of --cron."),
)


@click.group()
def schedules() -> None:
    """Start tasks and workflows by the clock.

    \b
    orbit schedules set nightly --handler report --cron "30 3 * * *" --timezone Europe/Helsinki
    orbit schedules apply tasks:app
    """


@schedules.command("list")
@paging(100)
@with_client
def list_schedules(client: Client, output: Output, limit: int | None) -> None:
    """List schedules, with their next ticks."""
    output.table(client.list_schedules(limit=limit), SCHEDULE_COLUMNS, limit)


@schedules.command()
@name_argument
@with_client
def show(client: Client, output: Output, name: str) -> None:
    """Show a schedule's settings and counts."""
    output.record(client.get_schedule(name))


@schedules.command("set")
@name_argument
@click.option("--handler", help="Start a task of this handler.")
@click.option("--workflow", help="Start this published workflow.")
@click.option("--version", type=int, help="Of the handler or workflow.")
@timing_options
@click.option("--input", type=JSON, help="Passed on beside the scheduled time.")
@arguments_option
@click.option("--overlap", type=OneOf(Overlap), help="While the last start is unfinished.  [default: SKIP]")
@click.option("--missed", type=OneOf(Missed), help="Which missed ticks run.  [default: LATEST]")
@click.option("--missed-limit", type=int, help="With --missed ALL.  [default: 100]")
@click.option("--grace", type=DURATION, help="How late a tick may be before it is missed.  [default: 10s]")
@click.option("--paused", is_flag=True, default=None, help="Save it paused.")
@click.option("--queue")
@click.option("--priority", type=PRIORITY)
@click.option("--safety", type=OneOf(Safety))
@click.option("--business-key")
@click.option("--mutex-key")
@with_client
def set_schedule(
    client: Client, output: Output, name: str, handler: str | None, workflow: str | None, safety: Any, **settings: Any
) -> None:
    """Create a schedule, or replace all of its settings."""
    if bool(handler) == bool(workflow):
        raise click.UsageError("Give --handler or --workflow, and not both.")
    if (settings["cron"] is None) == (settings["every"] is None):
        raise click.UsageError("Give --cron or --every, and not both.")
    try:
        output.record(client.put_schedule(name, handler, definition=workflow, policy=Policy(safety), **settings))
    except ValueError as error:
        raise click.ClickException(escape(str(error))) from None


@schedules.command()
@click.argument("target", metavar="MODULE:APP")
@click.option("--prune", is_flag=True, help="Delete the schedules that this app once declared and no longer does.")
@with_client
def apply(client: Client, output: Output, target: str, prune: bool) -> None:
    """Create or update the schedules that an app declares with @app.schedule."""
    label, changes = canonical(target), dict[str, str]()
    try:
        declared = load_app(target).schedules
        for name, (work, settings) in declared.items():
            before = _saved_at(client, name)
            # `paused` in code is only for a new schedule: after that, operators decide.
            settings = settings if before is None else {**settings, "paused": None}
            after = client.put_schedule(name, work, declared_by=label, **settings).updated_at
            changes[name] = "created" if before is None else "unchanged" if before == after else "updated"
    except (LoadError, ValueError) as error:
        raise click.ClickException(escape(str(error))) from None
    for name in [view.name for view in client.list_schedules() if view.declared_by == label]:
        if name not in declared:
            changes[name] = "deleted" if prune and client.delete_schedule(name) else "undeclared: --prune deletes it"
    rows = [{"name": name, "change": change} for name, change in changes.items()]
    output.table(rows, {"NAME": lambda row: row["name"], "CHANGE": lambda row: row["change"]})


def _saved_at(client: Client, name: str) -> datetime | None:
    try:
        return client.get_schedule(name).updated_at
    except NotFound:
        return None


@schedules.command()
@name_argument
@with_client
def delete(client: Client, output: Output, name: str) -> None:
    """Delete a schedule. Work that it has started goes on."""
    output.say(client.delete_schedule(name), f"Schedule {name} is deleted.")


@schedules.command()
@name_argument
@reason_option
@with_client
def pause(client: Client, output: Output, name: str, reason: str | None) -> None:
    """Skip every tick until it is resumed."""
    output.say(client.pause_schedule(name, reason=reason), f"Schedule {name} is paused.")


@schedules.command()
@name_argument
@reason_option
@with_client
def resume(client: Client, output: Output, name: str, reason: str | None) -> None:
    """Go on from the next tick."""
    view = client.resume_schedule(name, reason=reason)
    output.say(view, f"Schedule {name} is next due at {as_text(view.next_tick_at)}.")


@schedules.command()
@name_argument
@key_option
@reason_option
@with_client
def trigger(client: Client, output: Output, name: str, idempotency_key: str | None, reason: str | None) -> None:
    """Start its work now, and print the id."""
    tick = client.trigger_schedule(name, idempotency_key=idempotency_key, reason=reason)
    output.say(tick, as_text(tick.task_id or tick.workflow_id))


@schedules.command()
@name_argument
@click.option("--start", type=TIME, required=True, help="Such as 2030-01-31T09:00:00Z.")
@click.option("--end", type=TIME, required=True, help="Inclusive, like --start.")
@click.option("--force", is_flag=True, help="Also start ticks that may have run, whose history is past the retention.")
@reason_option
@with_client
def backfill(
    client: Client, output: Output, name: str, start: datetime, end: datetime, force: bool, reason: str | None
) -> None:
    """Start the past ticks that have not started."""
    times = client.backfill_schedule(name, start, end, force=force, reason=reason)
    output.say(times, f"{len(times)} ticks were put in line.")


@schedules.command()
@name_argument
@paging()
@with_client
def ticks(client: Client, output: Output, name: str, limit: int | None) -> None:
    """List what a schedule has started and skipped, newest first."""
    output.table(client.list_ticks(name, limit=limit), TICK_COLUMNS, limit)


@schedules.command()
@timing_options
@click.option("--after", type=TIME, help="[default: now]")
@click.option("--count", type=click.IntRange(1, MAX_TICKS), default=10, show_default=True)
@with_client
def preview(
    client: Client, output: Output, cron: str | None, timezone: str, every: timedelta | None, **span: Any
) -> None:
    """List the next times of a cron expression or interval."""
    times = client.preview_schedule(cron, timezone=timezone, every=every, **span)
    zone = ZoneInfo(zone_named(timezone) or "UTC")
    output.table(times, {"UTC": lambda time: time, "LOCAL": lambda time: f"{time.astimezone(zone):%a %F %T %z}"})
