"""`orbit worker`."""

import os
from collections.abc import AsyncIterator

import click
import trio

from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.common import MAX_KEY_BYTES
from orbit_sdk.wire.worker import MAX_CAPACITY
from orbit_sdk.worker.supervision.messages import Settings, log_to_stderr
from orbit_sdk.worker.supervision.supervisor import Supervisor
from orbit_sdk.worker.worker import DEFAULT_CAPACITY, WorkerError


def _queue_name(text: str) -> str:
    if not 0 < len(text.encode()) <= MAX_KEY_BYTES:
        raise ValueError(f"a queue's name is 1 to {MAX_KEY_BYTES} bytes")
    return text


def _code_changes() -> AsyncIterator[object]:
    import watchfiles  # Only --reload pays for this import.

    return watchfiles.awatch(os.getcwd(), watch_filter=watchfiles.PythonFilter(), ignore_permission_denied=True)


@click.command()
@click.argument("target", metavar="MODULE:APP")
@click.option(
    "--capacity",
    type=click.IntRange(1, MAX_CAPACITY),
    default=DEFAULT_CAPACITY,
    show_default=True,
    help="Tasks that each process runs at once.",
)
@click.option("--processes", type=click.IntRange(1, 256), default=1, show_default=True, help="Worker processes.")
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
def worker(target: str, capacity: int, processes: int, grace_ms: int, queues: tuple[str, ...], reload: bool) -> None:
    """Run an app's handlers in supervised processes.

    MODULE is looked for in the working directory first. Credentials come from ORBIT_URL and ORBIT_TOKEN, or from
    ORBIT_CREDENTIALS_FILE (default .orbit/credentials.json).
    """
    log_to_stderr()
    settings = Settings(target, capacity, queues, grace_ms / 1000, reload)
    try:
        trio.run(Supervisor(settings, processes, _code_changes() if reload else None).run)
    except WorkerError as error:
        raise click.ClickException(str(error)) from None
