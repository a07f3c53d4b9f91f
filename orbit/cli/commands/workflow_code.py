"""The parts of `orbit workflows` that concern `async def` workflows."""

import shlex
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import click
from msgspec import Raw

from orbit.cli.common.options import JSON, arguments_option, key_option, timeout_option, with_client
from orbit.cli.common.output import Columns, Output, as_text, escape, escape_lines, note, print_json
from orbit_sdk import Client, WaitTimeout
from orbit_sdk.client import path
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire.common import Page
from orbit_sdk.wire.workflows import SignalView, StepView, WorkflowView

CALLS_SHOWN = 30
AXIS_WIDTH = 30
UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


@click.command()
@click.argument("workflow_id")
@with_client
def state(client: Client, output: Output, workflow_id: str) -> None:
    """Print what an instance last gave to `run.set_state`, or null. It needs no worker."""
    print_json(client.get_state(workflow_id, Raw))


@click.command()
@click.argument("workflow_id")
@click.argument("name")
@click.argument("payload", type=JSON, required=False)
@click.option("--correlation-key")
@timeout_option
@key_option
@with_client
def request(client: Client, output: Output, workflow_id: str, name: str, payload: Raw | None, **options: Any) -> None:
    """Send a request, and print its reply.

    Exits 1 if it is refused, and 4 if the wait timed out.
    """
    try:
        print_json(client.request_workflow(workflow_id, name, payload, type=Raw, **options))
    except WaitTimeout as error:
        note(f"To go on waiting for the same request, add --idempotency-key {shlex.quote(error.idempotency_key or '')}")
        raise


@click.command("signal-or-start")
@click.argument("definition")
@click.argument("business_key")
@click.argument("signal")
@click.argument("payload", type=JSON, required=False)
@click.option("--input", type=JSON, help="The input of the instance, if one is started.")
@arguments_option
@click.option("--correlation-key")
@key_option
@with_client
def signal_or_start(client: Client, output: Output, definition: str, input: Raw | None, **options: Any) -> None:
    """Signal the unfinished instance that has this business key, or start one. Prints the instance's id.

    \b
    orbit workflows signal-or-start cart c7 add '{"sku": "A1"}' --input '"c7"'
    """
    sent = client.signal_or_start(definition, OMITTED if input is None else input, **options)
    report_signal(output, sent, sent.workflow_id)


COMMANDS = state, request, signal_or_start


def report_signal(output: Output, sent: SignalView, line: str) -> None:
    output.say(sent, line)
    if sent.state in ("REJECTED", "EXPIRED"):
        raise click.ClickException(escape(f"The signal was not taken: {sent.reason or sent.state}"))


def print_progress(client: Client, output: Output, instance: WorkflowView) -> None:
    if (published := client.get_state(instance.id, Raw)) is not None:
        click.echo(f"\nPublished state: {as_text(published)}")
    route = path("/v1/workflows/{}/calls", instance.id)
    calls = client.request("GET", route, Page[StepView], query={"limit": CALLS_SHOWN})
    if calls.items:
        click.echo()
        output.table(sorted(calls.items, key=lambda step: (step.started_at, step.id)), _columns(calls.items))
    if calls.next_cursor is not None:
        note(f"Those are the latest. For all, run `orbit workflows steps {instance.id} --all`.")
    if instance.completed_at is None:
        click.echo()
        output.explanation(client.explain_workflow(instance.id))
    if instance.blocked and instance.blocked.traceback:
        click.echo("\n" + escape_lines(instance.blocked.traceback.rstrip()))


def _columns(steps: Sequence[StepView]) -> Columns:
    """The axis runs from the first start to the last end, or to now if a step is open."""
    now = max(datetime.now(UTC), *(step.started_at for step in steps))
    first, last = min(step.started_at for step in steps), max(step.ended_at or now for step in steps)
    cell = max(last - first, timedelta(milliseconds=1)) / AXIS_WIDTH

    def bar(step: StepView) -> str:
        start = min(int((step.started_at - first) / cell), AXIS_WIDTH - 1)
        end = min(max(round(((step.ended_at or now) - first) / cell), start + 1), AXIS_WIDTH)
        return ("=" * (end - start - 1) + ("=" if step.ended_at else ">")).rjust(end, ".").ljust(AXIS_WIDTH, ".")

    return {
        "STEP": lambda step: f"{step.name} (compensation)" if step.compensation else step.name,
        "KIND": "kind",
        "STATE": lambda step: "UNCERTAIN" if step.state == "ACTIVE" and step.effect_uncertain else step.state,
        "LINE": "line",
        f"{as_text(first)} + {_length(last - first)}": bar,
        "TOOK": lambda step: _length((step.ended_at or now) - step.started_at),
    }


def _length(time: timedelta) -> str:
    seconds = time.total_seconds()
    lengths = (f"{seconds / size:.1f} {unit}" for unit, size in UNITS.items() if seconds >= size)
    return next(lengths, f"{seconds * 1000:.0f} ms")
