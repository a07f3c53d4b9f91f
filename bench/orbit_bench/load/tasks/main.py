"""The two commands: `admit` is `orbit-load`, and `execute` is `orbit-exec-load`."""

from collections.abc import Callable
from typing import Any

import click
import trio
from click.core import ParameterSource

from orbit_bench.load.flags import CONTEXT_SETTINGS, Milliseconds, MillisecondsList, flag, queue_flag, url_flag
from orbit_bench.load.tasks.plan import Plan
from orbit_bench.load.tasks.run import Run
from orbit_bench.load.tasks.verifier import Verifier
from orbit_bench.load.tasks.workers import EchoWorkers
from orbit_sdk import AsyncClient, CredentialsError

MAX_SLOTS = 1024
HEADROOM_MS = 1000
DURATIONS = MillisecondsList(Milliseconds("0ms", "60s"), most=16)


def submit_flags(command: Callable[..., None]) -> Callable[..., None]:
    flags = [
        flag("requests", click.IntRange(1, 10_000), 100, "Tasks to submit."),
        flag("concurrency", click.IntRange(1, 128), 8, "HTTP requests at a time; at most -requests."),
        flag("timeout", Milliseconds("1ms", "1m"), "5s", "For one HTTP request: 1ms to 1m."),
        flag("run-timeout", Milliseconds("1s", "1h"), "2m", "For the whole run, and for each task: 1s to 1h."),
        url_flag,
        queue_flag,
    ]
    for add in reversed(flags):
        command = add(command)
    return command


def new_run(kind: str, url: str | None, queue: str | None, concurrency: int, requests: int, **flags: Any) -> Run:
    # The default shrinks to fit a small run. A value that was asked for must fit as it is.
    asked = click.get_current_context().get_parameter_source("concurrency") is not ParameterSource.DEFAULT
    if asked and concurrency > requests:
        raise click.UsageError(f"-concurrency ({concurrency}) must be at most -requests ({requests}).")
    try:  # With these settings, every call is one HTTP exchange.
        client = AsyncClient(url, queue_id=queue, timeout=flags["timeout_ms"] / 1000, retries=0, merge=False)
    except CredentialsError as error:
        raise click.UsageError(str(error)) from None
    return Run(Plan(kind, client.queue_id, requests, min(concurrency, requests), **flags), client)


@click.command(context_settings=CONTEXT_SETTINGS)
@submit_flags
def admit(**flags: Any) -> None:
    """Measure admission alone: submit tasks, one HTTP request each, and print one line of JSON.

    No worker serves these tasks, so they fail unrun after -run-timeout. The exit status is 0 if all were accepted.
    """

    async def phases() -> None:
        async with run.catching_signals():
            await run.run_phases(run.submit_all)

    run = new_run("admit", **flags)
    trio.run(phases)
    run.finish(len(run.receipts), {}, {})


@click.command(context_settings=CONTEXT_SETTINGS)
@submit_flags
@flag("workers", click.IntRange(1, 32), 2, "Workers, each with its own connection.")
@flag("capacity", click.IntRange(1, 256), 4, "Handlers at a time in each worker; at most 1,024 in all.")
@flag("durations", DURATIONS, "0ms", "How long handlers wait, in turn: 1 to 16 values like 0ms,100ms,1s, up to 60s.")
@flag("poll-interval", Milliseconds("100ms", "10s"), "250ms", "Between reads of an unfinished task: 100ms to 10s.")
def execute(workers: int, capacity: int, durations_ms: tuple[int, ...], poll_interval_ms: int, **flags: Any) -> None:
    """Submit tasks, run them on workers of its own, verify each from what the node reads back, and print one JSON line.

    The exit status is 0 only if the run is complete.
    """

    async def phases() -> None:
        async with run.catching_signals() as nursery:
            await run.run_phases(lambda: echo_workers.connect(nursery), run.submit_all, verifier.verify_all)
            echo_workers.drain()

    if workers * capacity > MAX_SLOTS:
        raise click.UsageError(f"-workers times -capacity must be at most {MAX_SLOTS:,}, not {workers * capacity:,}.")
    if flags["run_timeout_ms"] < max(durations_ms) + HEADROOM_MS:
        raise click.UsageError("-run-timeout must be at least 1s above the longest of -durations.")
    run = new_run("exec", durations_ms=durations_ms, **flags)
    verifier = Verifier(run, poll_interval_ms)
    echo_workers = EchoWorkers(run, verifier, workers, capacity)
    trio.run(phases)
    fields = verifier.report_fields() | echo_workers.totals()
    settings = {"workers": workers, "capacity": capacity, "durations_ms": durations_ms}
    run.finish(fields["verified_success"], {**settings, "poll_interval_ms": poll_interval_ms}, fields)
