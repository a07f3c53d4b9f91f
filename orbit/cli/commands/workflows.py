"""`orbit workflows`."""

from datetime import timedelta
from typing import Any

import click
from msgspec import Raw

from orbit.cli.commands import workflow_code, workflow_definitions
from orbit.cli.commands.streams import stream_workflow
from orbit.cli.common.options import (
    JSON,
    TIME,
    OneOf,
    arguments_option,
    created_options,
    key_option,
    paging,
    print_id_or_result,
    print_result,
    reason_option,
    scan_options,
    timeout_option,
    wait_options,
    with_client,
)
from orbit.cli.common.output import Columns, Output, dismissed
from orbit_sdk import Client
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire.common import InterventionView
from orbit_sdk.wire.workflows import (
    EventSummary,
    ItemView,
    RecoveryAction,
    StepState,
    StepView,
    WorkflowState,
    WorkflowView,
)


def _state(work: StepView | ItemView) -> str:
    return f"{work.state} (uncertain)" if work.effect_uncertain else work.state


def _signed(act: InterventionView | EventSummary) -> str | None:
    return f"{act.by}: {act.reason}" if act.reason else act.by


INSTANCE_COLUMNS: Columns = {
    "ID": "id",
    "DEFINITION": "definition",
    "VERSION": "version",
    "STATE": "state",
    "ATTENTION": "needs_attention",
    "BUSINESS KEY": "business_key",
    "CREATED": "created_at",
}
STEP_COLUMNS: Columns = {
    "STEP": lambda step: f"{step.name} (compensation)" if step.compensation else step.name,
    "KIND": "kind",
    "STATE": lambda step: "SKIPPED" if step.skipped else _state(step),
    "ACTIVATION": "activation",
    "TASK OR CHILD": lambda step: step.task_id or step.child_id,
    "STARTED": "started_at",
    "ERROR": lambda step: step.error or step.trouble,
    "BY": lambda step: step.intervention and _signed(step.intervention),
}
ITEM_COLUMNS: Columns = {
    "INDEX": "index",
    "STATE": _state,
    "TASK OR CHILD": lambda item: item.task_id or item.child_id,
    "INPUT": "input",
    "OUTPUT OR ERROR": lambda item: item.error or item.trouble or item.output,
}
SIGNAL_COLUMNS: Columns = {
    "ID": "id",
    "NAME": "name",
    "STATE": "state",
    "CORRELATION KEY": "correlation_key",
    "CREATED": "created_at",
    "SENT BY": "sent_by",
    "REASON": "reason",
}
EVENT_COLUMNS: Columns = {
    "ID": "id",
    "AT": "at",
    "AGGREGATE": "aggregate",
    "TYPE": "type",
    "NAME": "name",
    "BY": lambda event: event.by and _signed(event),
}

id_argument = click.argument("workflow_id")


@click.group(commands=[*workflow_definitions.COMMANDS, *workflow_code.COMMANDS])
def workflows() -> None:
    """Publish, start, inspect and control workflows.

    \b
    orbit workflows publish shop:app
    orbit workflows start fulfil '{"id": "o1"}' --business-key o1
    orbit workflows signal ID review '{"approved": true}'
    orbit workflows list --needs-attention
    """


workflows.add_command(stream_workflow)


@workflows.command()
@click.argument("name")
@click.argument("input", type=JSON, required=False)
@arguments_option
@click.option("--version", type=click.IntRange(1), help="By default, the newest.")
@click.option("--business-key")
@key_option
@wait_options
@with_client
def start(
    client: Client, output: Output, name: str, input: Raw | None, wait: bool, timeout: timedelta | None, **options: Any
) -> None:
    """Start a published workflow, and print its id."""
    print_id_or_result(output, client.start(name, OMITTED if input is None else input, **options), wait, timeout)


@workflows.command("list")
@click.option("--definition")
@click.option("--state", type=OneOf(WorkflowState))
@click.option("--business-key")
@click.option("--needs-attention", is_flag=True, default=None, help="Only those that wait for an operator.")
@click.option(
    "--open-failure", is_flag=True, default=None, help="Only failures that nobody has recovered or dismissed."
)
@scan_options
@created_options
@paging()
@with_client
def list_workflows(client: Client, output: Output, limit: int | None, **filters: Any) -> None:
    """List instances, newest first."""
    output.table(client.list_workflows(limit=limit, **filters), INSTANCE_COLUMNS, limit)


@workflows.command()
@id_argument
@with_client
def show(client: Client, output: Output, workflow_id: str) -> None:
    """Show an instance, and what started it.

    For an `async def` workflow, also its state, its latest steps on a time axis, and what it waits for.
    """
    instance = client.workflow(workflow_id).get()
    output.record(instance)
    if instance.is_code and not output.as_json:
        workflow_code.print_progress(client, output, instance)


@workflows.command()
@id_argument
@timeout_option
@with_client
def result(client: Client, output: Output, workflow_id: str, timeout: timedelta | None) -> None:
    """Wait for an instance, and print its output.

    Exits 1 if it failed or was cancelled, and 4 if the wait timed out.
    """
    print_result(client.workflow(workflow_id), timeout)


@workflows.command()
@id_argument
@paging(100)
@with_client
def steps(client: Client, output: Output, workflow_id: str, limit: int | None) -> None:
    """List an instance's steps, oldest first."""
    found = list(client.workflow(workflow_id).steps(limit=limit))
    output.table(found, {**STEP_COLUMNS, "LINE": "line"} if any(step.line for step in found) else STEP_COLUMNS, limit)


@workflows.command()
@id_argument
@click.argument("step")
@click.option("--state", type=OneOf(StepState))
@click.option(
    "--uncertain", "effect_uncertain", is_flag=True, default=None, help="Only those that may have had their effect."
)
@click.option("--needs-attention", is_flag=True, default=None, help="Only those that wait for an operator.")
@click.option("--compensation", is_flag=True, help="The items of the step's undo.")
@paging()
@with_client
def items(client: Client, output: Output, workflow_id: str, step: str, limit: int | None, **filters: Any) -> None:
    """List the items of a map step."""
    output.table(client.workflow(workflow_id).items(step, limit=limit, **filters), ITEM_COLUMNS, limit)


@workflows.command()
@id_argument
@paging(100)
@with_client
def signals(client: Client, output: Output, workflow_id: str, limit: int | None) -> None:
    """List the signals that an instance was sent."""
    output.table(client.workflow(workflow_id).signals(limit=limit), SIGNAL_COLUMNS, limit)


@workflows.command()
@id_argument
@click.argument("event_id", required=False)
@paging(100)
@with_client
def events(client: Client, output: Output, workflow_id: str, event_id: str | None, limit: int | None) -> None:
    """List an instance's timeline, or show one event."""
    handle = client.workflow(workflow_id)
    if event_id is None:
        output.table(handle.events(limit=limit), EVENT_COLUMNS, limit)
    else:
        output.record(handle.event(event_id))


@workflows.command()
@id_argument
@with_client
def explain(client: Client, output: Output, workflow_id: str) -> None:
    """Say what an instance is waiting for."""
    output.explanation(client.workflow(workflow_id).explain())


@workflows.command()
@click.argument("instance")
@click.argument("name")
@click.argument("payload", type=JSON, required=False)
@click.option("--definition", help="Take INSTANCE as a business key of this definition.")
@click.option("--correlation-key")
@click.option("--expires-at", type=TIME, help="Drop the signal if nothing has waited for it by then.")
@key_option
@with_client
def signal(
    client: Client,
    output: Output,
    instance: str,
    name: str,
    payload: Raw | None,
    definition: str | None,
    **options: Any,
) -> None:
    """Send a signal. Exits 1 if it is rejected.

    \b
    orbit workflows signal ID review '{"approved": true}' --correlation-key o1
    orbit workflows signal --definition fulfil o1 review '{"approved": true}'
    """
    if definition is None:
        sent = client.workflow(instance).signal(name, payload, **options)
    else:
        sent = client.signal_by_key(definition, instance, name, payload, **options)
    workflow_code.report_signal(output, sent, f"Signal {sent.id} is {sent.state}.")


@workflows.command()
@id_argument
@reason_option
@with_client
def pause(client: Client, output: Output, workflow_id: str, reason: str | None) -> None:
    """Start no new step. Timers and deadlines keep running."""
    _report(output, client.workflow(workflow_id).pause(reason=reason))


@workflows.command()
@id_argument
@reason_option
@with_client
def resume(client: Client, output: Output, workflow_id: str, reason: str | None) -> None:
    """Carry on after a pause."""
    _report(output, client.workflow(workflow_id).resume(reason=reason))


@workflows.command()
@id_argument
@click.option("--force", is_flag=True, help="Also interrupt running RECONCILE_ONLY tasks, which makes them uncertain.")
@reason_option
@with_client
def cancel(client: Client, output: Output, workflow_id: str, force: bool, reason: str | None) -> None:
    """Cancel an instance, which then settles and compensates."""
    instance = client.workflow(workflow_id).cancel(force=force, reason=reason)
    late = (
        ""
        if instance.ending != "FAILED" and instance.state != "SUCCEEDED"
        else " The cancel came too late to change how it ends."
    )
    output.say(instance, f"Workflow {instance.id} is {instance.state}.{late}")


@workflows.command()
@id_argument
@click.argument("step", required=False)
@click.option(
    "--skip", "skip_with", type=JSON, help="Skip STEP, and take this JSON as its output. Skip it again to correct that."
)
@click.option(
    "--restart", is_flag=True, help="Start a new child workflow, instead of going on with the one that failed."
)
@click.option(
    "--force",
    is_flag=True,
    help="Retry STEP though its task may still have its effect, or skip it with an output that does not fit. "
    "With no STEP, accept the difference that blocks an `async def` workflow: its code gets the recorded call's "
    "outcome, and the call is not made again.",
)
@click.option("--activation", type=click.IntRange(1), help="The activation of STEP that you checked.")
@click.option("--revision", type=click.IntRange(0), help="The revision of the workflow that you checked.")
@reason_option
@key_option
@with_client
def recover(
    client: Client,
    output: Output,
    workflow_id: str,
    step: str | None,
    skip_with: Raw | None,
    restart: bool,
    **given: Any,
) -> None:
    """Run a failed or stuck step again, or skip it.

    With no STEP, every failed step runs again, or a blocked workflow's code is tried again. A second recovery needs
    --activation or --revision, so that repeating this command cannot repeat an effect.
    """
    if restart and skip_with is not None:
        raise click.UsageError("Give --skip or --restart, not both.")
    action: RecoveryAction = "RESTART" if restart else "RETRY" if skip_with is None else "SKIP"
    _report(output, client.workflow(workflow_id).recover(step, action=action, output=skip_with, **given))


@workflows.command()
@id_argument
@reason_option
@with_client
def resolve(client: Client, output: Output, workflow_id: str, reason: str | None) -> None:
    """Say that the uncertain steps of a finished instance have been checked, so that it may be purged."""
    _report(output, client.workflow(workflow_id).resolve(reason=reason))


@workflows.command()
@id_argument
@reason_option
@with_client
def dismiss(client: Client, output: Output, workflow_id: str, reason: str | None) -> None:
    """Close a failed instance without recovering it."""
    instance = client.workflow(workflow_id).dismiss(reason=reason)
    output.say(instance, f"Workflow {instance.id} is {dismissed(instance.dismissal)}.")


def _report(output: Output, instance: WorkflowView) -> None:
    output.say(instance, f"Workflow {instance.id} is {instance.state}.")
