"""`orbit find` and `orbit failures`."""

import click

from orbit.cli.common.options import paging, with_client
from orbit.cli.common.output import Columns, Output, note, print_json
from orbit_sdk import Client
from orbit_sdk.wire.tasks import TaskView
from orbit_sdk.wire.workflows import WorkflowView

GROUP_COLUMNS: Columns = {
    "GROUP": "id",
    "COUNT": "count",
    "NAME": "name",
    "QUEUE": "queue_id",
    "STATE": lambda group: group.state + " (uncertain)" * (group.effect_uncertain and group.state != "RECONCILING"),
    "FIRST": "first_at",
    "LAST": "last_at",
    "ERROR": "error",
}


@click.command()
@click.argument("key")
@with_client
def find(client: Client, output: Output, key: str) -> None:
    """Find the tasks and workflows with this id, idempotency key, business key or correlation key.

    A task's retries are listed with it. Exits 1 if there is none.

    \b
    orbit find order-1042
    """
    found = client.search(key)
    columns: Columns = {
        "KIND": lambda work: "task" if isinstance(work, TaskView) else "workflow",
        "ID": "id",
        "NAME": lambda work: work.handler if isinstance(work, TaskView) else work.definition,
        "MATCHED": lambda work: found.matched_by[work.id].replace("_", " "),
        "STATE": "state",
        "CREATED": "created_at",
        "SINCE": _since,
        "ERROR": _error,
    }
    if output.as_json:
        print_json(found)
    else:
        output.table([*found.workflows, *found.tasks], columns)
    if found.truncated:
        note("More match than are shown. `orbit tasks list` and `orbit workflows list` take --business-key and --all.")
    for kind in found.not_searched:
        note(f"The token lacks scope `{kind}:read`, so {kind} were not searched.")
    if not found.matched_by:
        raise SystemExit(1)


@click.command()
@click.option("--workflows", is_flag=True, help="Those of workflows, and not of tasks.")
@paging()
@with_client
def failures(client: Client, output: Output, workflows: bool, limit: int | None) -> None:
    """List the failures that are still open, grouped by handler and error.

    \b
    orbit failures
    orbit tasks retry --failure-group GROUP
    orbit tasks dismiss --failure-group GROUP --reason "Refunded by hand"
    """
    groups = client.list_workflow_failures if workflows else client.list_task_failures
    output.table(groups(limit=limit), GROUP_COLUMNS, limit)


def _error(work: TaskView | WorkflowView) -> object:
    """What holds a workflow up, such as a refund that failed, matters more than what it first failed with."""
    return (work.trouble if isinstance(work, WorkflowView) else None) or work.error


def _since(work: TaskView | WorkflowView) -> str | None:
    if isinstance(work, TaskView) and work.retried_as:
        return f"retried as {work.retried_as}"
    if work.effect_uncertain and work.completed_at:
        return "effect uncertain"
    if isinstance(work, WorkflowView) and work.needs_attention:
        return "needs a person"
    return f"dismissed by {work.dismissal.by}" if work.dismissal else None
