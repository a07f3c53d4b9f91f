"""`orbit worker`, which is also `orbit-worker` and `python -m orbit_sdk worker`."""

from typing import Any

import click
from click.core import ParameterSource

from orbit_sdk.cli.options import log_options
from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.common import MAX_KEY_BYTES
from orbit_sdk.wire.worker import MAX_CAPACITY
from orbit_sdk.worker.running.limits import parse_size
from orbit_sdk.worker.supervision.run import MAX_PROCESSES, run_worker
from orbit_sdk.worker.worker import DEFAULT_CAPACITY, WorkerError


def _queue_name(text: str) -> str:
    if not 0 < len(text.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"a queue's name is 1 to {MAX_KEY_BYTES} bytes")
    return text


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("target", metavar="MODULE:APP")
@click.option(
    "--capacity",
    type=click.IntRange(1, MAX_CAPACITY),
    default=DEFAULT_CAPACITY,
    show_default=True,
    help="Tasks that each process runs at once.",
)
@click.option(
    "--processes", type=click.IntRange(1, MAX_PROCESSES), default=1, show_default=True, help="Worker processes."
)
@click.option(
    "--grace",
    "grace_ms",
    type=parse_ms,
    metavar="DURATION",
    default="30s",
    show_default=True,
    help="How long running tasks may take to finish after SIGTERM.",
)
@click.option(
    "--queue",
    "queues",
    type=_queue_name,
    metavar="NAME",
    multiple=True,
    help="Serve this queue; may be repeated.  [default: the credentials' queue and those that handlers name]",
)
@click.option("--reload", is_flag=True, help="Restart when a Python file under the working directory changes.")
@click.option("--max-tasks", type=click.IntRange(1), metavar="N", help="Replace a process after this many tasks.")
@click.option(
    "--max-memory",
    type=parse_size,
    metavar="SIZE",
    help="Replace a process that holds more than this after a task, such as 500MB.",
)
@log_options
def worker(target: str, grace_ms: int, **options: Any) -> None:
    """Run an app's handlers in supervised processes.

    MODULE is looked for in the working directory first. Credentials come from ORBIT_URL and ORBIT_TOKEN, or from
    ORBIT_CREDENTIALS_FILE (default .orbit/credentials.json).
    """
    if click.get_current_context().get_parameter_source("log_level") is ParameterSource.DEFAULT:
        options["log_level"] = None  # The application's own level counts then.
    try:
        run_worker(target, grace=grace_ms / 1000, **options)
    except WorkerError as error:
        raise click.ClickException(str(error)) from None
