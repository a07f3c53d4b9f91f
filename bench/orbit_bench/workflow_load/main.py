"""The modes' flags, and the report."""

import json
import sys
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from orbit_bench.measuring.flags import CONTEXT_SETTINGS, Milliseconds, flag
from orbit_bench.workflow_load import modes
from orbit_bench.workflow_load.modes import Figures
from orbit_bench.workflow_load.trial import Trial
from orbit_sdk import Client, CredentialsError, OrbitError
from orbit_sdk.wire.tasks import Safety

INSTANCES = click.IntRange(1, 1_000_000)


class GraphFile(msgspec.Struct):
    tasks: dict[str, list[str]]


@click.group(context_settings=CONTEXT_SETTINGS)
def main() -> None:
    """Run one shape of workflow, check what happened, and print one line of JSON.

    The exit status is 0 only if the run is complete.
    """


def mode(measure: Callable[..., Figures]) -> click.Command:
    @main.command()
    @flag("capacity", click.IntRange(1, 5000), 500, "Handlers at a time in the run's worker.")
    @flag("safety", click.Choice(get_args(Safety)), "RECONCILE_ONLY", "Of the tasks.")
    @flag("run-timeout", Milliseconds("1s", "1h"), "10m", "For the whole run, and for each instance: 1s to 1h.")
    @flag("node-pid", click.IntRange(1), None, "A node on this Linux machine, whose memory is to be reported.")
    @flag("url", click.STRING, None, "The node.", show_default="ORBIT_URL, or the credentials file")
    @flag("queue", click.STRING, None, "The queue.", show_default="ORBIT_QUEUE_ID, or the credentials file")
    @wraps(measure)
    def command(
        capacity: int,
        safety: Safety,
        run_timeout_ms: int,
        node_pid: int | None,
        url: str | None,
        queue: str | None,
        **own: Any,
    ) -> None:
        if node_pid is not None and not Path(f"/proc/{node_pid}").exists():
            raise click.UsageError(f"-node-pid {node_pid} is not in /proc: give the node's process id.")
        try:
            client = Client(url, queue_id=queue)
        except CredentialsError as error:
            raise click.UsageError(str(error)) from None
        trial, figures = Trial(client, capacity, safety, run_timeout_ms, node_pid), {}
        with client, closing(trial.crew):
            try:
                figures = measure(trial, **own)
            except OrbitError as error:
                click.echo(f"{error.code}: {json.dumps(error.message, ensure_ascii=False)[1:-1]}", err=True)
                trial.errors[error.code] += 1
        report = {
            "complete": not trial.errors,
            "mode": command.name,
            "definition": trial.name,
            "settings": {"capacity": capacity, "safety": safety, **own},
            "errors": trial.errors,
        }
        click.echo(msgspec.json.encode(report | figures))
        sys.exit(1 if trial.errors else 0)

    return command


@mode
@flag("instances", INSTANCES, 1000, "Instances, started together.")
@flag("steps", click.IntRange(1, 10_000), 3, "Tasks in each.")
def chain(trial: Trial, instances: int, steps: int) -> Figures:
    """Tasks, one after another."""
    return modes.graph(trial, {str(step): [str(step - 1)] if step else [] for step in range(steps)}, instances)


@mode
@flag("file", click.Path(exists=True, dir_okay=False), None, 'JSON like {"tasks": {NAME: [PARENTS]}}.', required=True)
@flag("instances", INSTANCES, 1, "Instances, started together.")
def graph(trial: Trial, file: str, instances: int) -> Figures:
    """A graph of tasks from a file."""
    try:
        parents = msgspec.json.decode(Path(file).read_bytes(), type=GraphFile).tasks
    except msgspec.DecodeError as error:
        raise click.UsageError(f'-file must be JSON like {{"tasks": {{NAME: [PARENTS]}}}}: {error}') from None
    return modes.graph(trial, parents, instances)


@mode
@flag("instances", INSTANCES, 100_000, "Instances. They end by themselves after -run-timeout.")
@flag("settle", Milliseconds("0ms", "10m"), "15s", "How long to watch the node after the last start.")
def sleepers(trial: Trial, instances: int, settle_ms: int) -> Figures:
    """The node's memory with many sleeping instances."""
    return modes.sleepers(trial, instances, settle_ms)


@mode
@flag("instances", INSTANCES, 10_000, "Instances, each with one timer.")
@flag(
    "delay", Milliseconds("1ms", "30m"), "20s", "Until they are due. An instance leaves memory after 10 idle seconds."
)
def timers(trial: Trial, instances: int, delay_ms: int) -> Figures:
    """The lateness of timers that are due together."""
    return modes.timers(trial, instances, delay_ms)


@mode
@flag("items", INSTANCES, 10_000, "Items in the map, and then tasks in the plain batch.")
def fan_out(trial: Trial, items: int) -> Figures:
    """A map over a paged source, beside a plain batch of as many tasks."""
    return modes.fan_out(trial, items)


@mode
@flag("iterations", click.IntRange(20, 1_000_000), 1000, "Steps of the loop.")
@flag("body", click.Choice(["task", "child"]), "task", "What each step runs.")
def loop(trial: Trial, iterations: int, body: str) -> Figures:
    """The cost of a loop's last steps against its early ones."""
    return modes.loop(trial, iterations, body)
