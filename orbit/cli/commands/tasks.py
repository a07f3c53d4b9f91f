"""`orbit tasks`."""

import sys
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import click
from msgspec import Raw

from orbit.cli.commands.streams import stream_task
from orbit.cli.commands.task_submit import submit
from orbit.cli.common.options import (
    JSON,
    OneOf,
    created_options,
    key_option,
    options,
    paging,
    print_result,
    reason_option,
    scan_options,
    timeout_option,
    with_client,
)
from orbit.cli.common.output import Columns, Output, dismissed, note, progress
from orbit.domain.tasks.labels import listed
from orbit_sdk import Client, Unavailable
from orbit_sdk.wire.tasks import BulkItem, BulkResult, Resolution, TaskState

TASK_COLUMNS: Columns = {
    "ID": "id",
    "QUEUE": "queue_id",
    "HANDLER": lambda task: listed(task.handler),
    "STATE": "state",
    "ATTEMPTS": "attempt_count",
    "CREATED": "created_at",
    "ERROR": "error",
}
SKIPS_SHOWN = 20
SAMPLE = 5
DONE = {"resolve": "Resolved", "retry": "Retried", "dismiss": "Dismissed"}
AFTER_CANCEL = {
    "CANCELLED": "",
    "RUNNING": " until its handler has stopped, and may still succeed",
    "RECONCILING": ". It may have had its effect: check that, and resolve it",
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
    click.option("--needs-attention", is_flag=True, default=None, help="Only failures that are still open."),
    scan_options,
    created_options,
)
one_or_many = options(
    click.argument("task_id", required=False),
    filter_options,
    click.option("--dry-run", is_flag=True, help="With filters: count what would change, and change nothing."),
    click.option("--yes", is_flag=True, help="With filters: do not ask first."),
    click.option(
        "--as-of", metavar="MARK", help="With filters: skip what has changed since the dry run that gave MARK."
    ),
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
tasks.add_command(stream_task)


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
    if _is_single_task(task_id, selection):
        task = client.task(task_id or "").cancel(reason=reason)
        rest = AFTER_CANCEL.get(task.state, ". The cancel came too late to change how it ends")
        output.say(task, f"Task {task.id} is {task.state}{rest}.")
    else:
        _in_bulk(output, "cancel", partial(client.cancel_tasks, reason=reason), **selection)


@tasks.command()
@click.option("--outcome", type=OneOf(Resolution), required=True, help="RETRY adds one attempt.")
@click.option("--result", "value", type=JSON, help="The result to record with SUCCEEDED.")
@click.option("--generation", type=click.IntRange(0), help="The attempt that you checked. A second RETRY needs it.")
@one_or_many
@key_option
@with_client
def resolve(
    client: Client,
    output: Output,
    task_id: str | None,
    outcome: Resolution,
    value: Raw | None,
    generation: int | None,
    idempotency_key: str | None,
    reason: str | None,
    **selection: Any,
) -> None:
    """Say what became of tasks whose outcome is unknown.

    \b
    orbit tasks resolve ID --outcome SUCCEEDED --result '{"charge": "ch_1"}'
    orbit tasks resolve --handler capture --outcome RETRY --reason "None got through"
    """
    if _is_single_task(task_id, selection):
        task = client.task(task_id or "").resolve(
            outcome, value, generation=generation, reason=reason, idempotency_key=idempotency_key
        )
        output.say(task, f"Task {task.id} is {task.state}.")
    elif generation is not None:
        raise click.UsageError("--generation goes with one TASK_ID. With filters, give the --as-of of a dry run.")
    else:
        action = partial(client.resolve_tasks, outcome, value, reason=reason, idempotency_key=idempotency_key)
        _in_bulk(output, "resolve", action, **selection)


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

    A task is retried once. With filters, tasks that are uncertain or were resolved by a person are left alone.
    """
    if _is_single_task(task_id, selection):
        task = client.task(task_id or "").retry(reason=reason, idempotency_key=idempotency_key)
        output.say(task, task.id)
    else:
        _in_bulk(
            output, "retry", partial(client.retry_tasks, reason=reason, idempotency_key=idempotency_key), **selection
        )


@tasks.command()
@one_or_many
@with_client
def dismiss(client: Client, output: Output, task_id: str | None, reason: str | None, **selection: Any) -> None:
    """Close failed tasks without retrying them, so that they no longer need attention."""
    if _is_single_task(task_id, selection):
        task = client.task(task_id or "").dismiss(reason=reason)
        output.say(task, f"Task {task.id} is {dismissed(task.dismissal)}.")
    else:
        _in_bulk(output, "dismiss", partial(client.dismiss_tasks, reason=reason), **selection)


def _is_single_task(task_id: str | None, selection: dict[str, Any]) -> bool:
    has_filter = any(value is not None for name, value in selection.items() if name not in ("dry_run", "yes", "as_of"))
    if task_id is None and not has_filter:
        raise click.UsageError("Give a TASK_ID, or a filter such as --queue or --state.")
    if task_id is not None and (has_filter or selection["dry_run"] or selection["as_of"]):
        raise click.UsageError("Filters, --dry-run and --as-of do not go with a TASK_ID.")
    return task_id is not None


def _in_bulk(
    output: Output, verb: str, action: Callable[..., BulkResult], dry_run: bool, yes: bool, **filters: Any
) -> None:
    def run(dry_run: bool) -> BulkResult:
        answered: list[BulkItem] = []

        def take(part: BulkResult) -> None:
            answered.extend(part.items)
            advance(len(part.task_ids))

        try:
            with progress("Counting" if dry_run else "Changing") as advance:
                return action(dry_run=dry_run, on_progress=take, **filters)
        except (KeyboardInterrupt, Unavailable):
            if not dry_run:
                note(f"Stopped. {_changes(verb, answered)}, and perhaps up to 1,000 more in a request with no answer.")
            raise

    if not (dry_run or yes):
        if not sys.stdin.isatty():
            raise click.UsageError(f"Pass --yes to {verb} every task that matches, or --dry-run to count them.")
        counted = run(dry_run=True)
        for item in [item for item in counted.items if item.changed][:SAMPLE]:
            note(f"{item.task_id}  {item.state}  {item.handler}  {item.business_key or ''}")
        click.confirm(f"{verb.title()} {len(counted.task_ids):,} task(s)?", abort=True, err=True)
        filters["as_of"] = counted.as_of
    done = run(dry_run)
    changes = f"Would {verb} {len(done.task_ids):,} task(s)" if dry_run else _changes(verb, done.items)
    output.say(done, f"{changes}; skipped {done.skipped:,}.")
    if not output.as_json:
        for item in [item for item in done.items if not item.changed][:SKIPS_SHOWN]:
            note(f"Skipped {item.task_id}: {item.reason}.")
        if done.skipped > SKIPS_SHOWN:
            note("--json gives the reason for each of the others.")
        if dry_run and done.task_ids:
            note(f"To act on these and no others, pass --as-of {done.as_of}")


def _changes(verb: str, items: list[BulkItem]) -> str:
    states = Counter(item.state for item in items if item.changed)
    if verb != "cancel":
        return f"{DONE[verb]} {states.total():,} task(s)"
    parts = [f"Cancelled {states['CANCELLED']:,} task(s)"]
    if states["RUNNING"]:
        parts.append(f"asked {states['RUNNING']:,} to stop, which may still succeed")
    if states["RECONCILING"]:
        parts.append(f"{states['RECONCILING']:,} stay RECONCILING until they are resolved")
    return "; ".join(parts)
