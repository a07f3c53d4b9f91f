"""`orbit tasks`."""

import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import click
from msgspec import Raw

from orbit.cli.operating import (
    JSON,
    OneOf,
    created_options,
    key_option,
    options,
    paging,
    print_result,
    reason_option,
    timeout_option,
    with_client,
)
from orbit.cli.output import Columns, Output, progress
from orbit.cli.task_submit import submit
from orbit_sdk import Client
from orbit_sdk.wire.tasks import BulkResult, Resolution, TaskState

TASK_COLUMNS: Columns = {
    "ID": "id",
    "QUEUE": "queue_id",
    "HANDLER": "handler",
    "STATE": "state",
    "ATTEMPTS": "attempt_count",
    "CREATED": "created_at",
    "ERROR": "error",
}
ATTEMPT_COLUMNS: Columns = {
    "ATTEMPT": "generation",
    "STATE": "state",
    "WORKER": "worker",
    "STARTED": "authorized_at",
    "ENDED": "ended_at",
    "ERROR": "error",
}

filter_options = options(
    click.option("--queue", "queue_id", help="Only this queue's."),
    click.option("--state", type=OneOf(TaskState)),
    click.option("--handler"),
    click.option("--business-key"),
    created_options,
)
one_or_many = options(
    click.argument("task_id", required=False),
    filter_options,
    click.option("--dry-run", is_flag=True, help="With filters: count what would change, and change nothing."),
    click.option("--yes", is_flag=True, help="With filters: do not ask first."),
    reason_option,
)


@click.group()
def tasks() -> None:
    """Submit, inspect and control tasks.

    \b
    orbit tasks submit thumbnail '{"path": "a.png"}' --wait
    orbit tasks list --state RECONCILING
    orbit tasks retry --state FAILED --handler thumbnail --dry-run
    """


tasks.add_command(submit)


@tasks.command("list")
@filter_options
@paging()
@with_client
def list_tasks(client: Client, output: Output, limit: int | None, **filters: Any) -> None:
    """List tasks, newest first."""
    output.table(client.list_tasks(limit=limit, **filters), TASK_COLUMNS, limit)


@tasks.command()
@click.argument("task_id")
@with_client
def show(client: Client, output: Output, task_id: str) -> None:
    """Show everything about a task."""
    output.record(client.task(task_id).get())


@tasks.command()
@click.argument("task_id")
@timeout_option
@with_client
def result(client: Client, output: Output, task_id: str, timeout: timedelta | None) -> None:
    """Wait for a task, and print its result.

    Exits 1 if it failed or was cancelled, 3 if it is RECONCILING, and 4 if the wait timed out.
    """
    print_result(client.task(task_id), timeout)


@tasks.command()
@click.argument("task_id")
@paging(100)
@with_client
def attempts(client: Client, output: Output, task_id: str, limit: int | None) -> None:
    """List a task's attempts, oldest first."""
    output.table(client.task(task_id).attempts(limit=limit), ATTEMPT_COLUMNS, limit)


@tasks.command()
@click.argument("task_id")
@with_client
def explain(client: Client, output: Output, task_id: str) -> None:
    """Say why a task is not running."""
    output.explanation(client.task(task_id).explain())


@tasks.command()
@one_or_many
@with_client
def cancel(client: Client, output: Output, task_id: str | None, reason: str | None, **selection: Any) -> None:
    """Cancel one task, or all that match the filters."""
    if _names_one(task_id, selection):
        task = client.task(task_id or "").cancel(reason=reason)
        stopping = " until its handler has stopped" if task.state == "RUNNING" else ""
        output.say(task, f"Task {task.id} is {task.state}{stopping}.")
    else:
        _in_bulk(output, "cancel", partial(client.cancel_tasks, reason=reason), **selection)


@tasks.command()
@click.option("--outcome", type=OneOf(Resolution), required=True, help="RETRY adds one attempt.")
@click.option("--result", "value", type=JSON, help="The result to record with SUCCEEDED.")
@one_or_many
@with_client
def resolve(
    client: Client,
    output: Output,
    task_id: str | None,
    outcome: Resolution,
    value: Raw | None,
    reason: str | None,
    **selection: Any,
) -> None:
    """Say what became of RECONCILING tasks.

    \b
    orbit tasks resolve ID --outcome SUCCEEDED --result '{"charge": "ch_1"}'
    orbit tasks resolve --handler capture --outcome RETRY --reason "None got through"
    """
    if _names_one(task_id, selection):
        task = client.task(task_id or "").resolve(outcome, value, reason=reason)
        output.say(task, f"Task {task.id} is {task.state}.")
    else:
        _in_bulk(output, "resolve", partial(client.resolve_tasks, outcome, value, reason=reason), **selection)


@tasks.command()
@one_or_many
@key_option
@with_client
def retry(
    client: Client,
    output: Output,
    task_id: str | None,
    reason: str | None,
    idempotency_key: str | None,
    **selection: Any,
) -> None:
    """Run finished tasks again, as new tasks.

    With filters, tasks whose effect is uncertain are left alone.
    """
    if _names_one(task_id, selection):
        task = client.task(task_id or "").retry(reason=reason, idempotency_key=idempotency_key)
        output.say(task, task.id)
    elif idempotency_key is not None:
        raise click.UsageError("--idempotency-key goes with one TASK_ID, not with filters.")
    else:
        _in_bulk(output, "retry", partial(client.retry_tasks, reason=reason), **selection)


def _names_one(task_id: str | None, selection: dict[str, Any]) -> bool:
    has_filter = any(value is not None for name, value in selection.items() if name not in ("dry_run", "yes"))
    if task_id is None and not has_filter:
        raise click.UsageError("Give a TASK_ID, or a filter such as --queue or --state.")
    if task_id is not None and (has_filter or selection["dry_run"]):
        raise click.UsageError("Filters and --dry-run do not go with a TASK_ID.")
    return task_id is not None


def _in_bulk(
    output: Output, verb: str, action: Callable[..., BulkResult], dry_run: bool, yes: bool, **filters: Any
) -> None:
    def run(dry_run: bool) -> BulkResult:
        with progress("Counting" if dry_run else "Changing") as advance:
            return action(dry_run=dry_run, on_progress=lambda part: advance(len(part.task_ids)), **filters)

    if not (dry_run or yes):
        if not sys.stdin.isatty():
            raise click.UsageError(f"Pass --yes to {verb} every task that matches, or --dry-run to count them.")
        click.confirm(f"{verb.title()} {len(run(dry_run=True).task_ids):,} task(s)?", abort=True, err=True)
    done = run(dry_run)
    past = {"cancel": "Cancelled", "resolve": "Resolved", "retry": "Retried"}[verb]
    headline = f"Would {verb}" if dry_run else past
    output.say(done, f"{headline} {len(done.task_ids):,} task(s); skipped {done.skipped:,}.")
