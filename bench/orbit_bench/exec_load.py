"""The `orbit-exec-load` command."""

import click
import trio

from orbit_bench.measuring.crew import Crew
from orbit_bench.measuring.flags import (
    CONTEXT_SETTINGS,
    Milliseconds,
    MillisecondsList,
    checked_concurrency,
    flag,
    submit_flags,
)
from orbit_bench.measuring.plan import Plan
from orbit_bench.measuring.run import Run, plain_client
from orbit_bench.measuring.verifier import Verifier

MAX_SLOTS = 1024
HEADROOM_MS = 1000
DURATIONS = MillisecondsList(Milliseconds("0ms", "60s"), most=16)


@click.command(context_settings=CONTEXT_SETTINGS)
@submit_flags
@flag("workers", click.IntRange(1, 32), 2, "Workers, each with its own connection.")
@flag("capacity", click.IntRange(1, 256), 4, "Handlers at a time in each worker; at most 1,024 in all.")
@flag("durations", DURATIONS, "0ms", "How long handlers wait, in turn: 1 to 16 values like 0ms,100ms,1s, up to 60s.")
@flag("poll-interval", Milliseconds("100ms", "10s"), "250ms", "Between reads of an unfinished task: 100ms to 10s.")
def main(
    requests: int,
    concurrency: int,
    timeout_ms: int,
    run_timeout_ms: int,
    url: str | None,
    queue: str | None,
    workers: int,
    capacity: int,
    durations_ms: tuple[int, ...],
    poll_interval_ms: int,
) -> None:
    """Submit tasks, run them on workers of its own, verify each from what the node reads back, and print one JSON line.

    The exit status is 0 only if the run is complete.
    """
    concurrency = checked_concurrency(concurrency, requests)
    if workers * capacity > MAX_SLOTS:
        raise click.UsageError(f"-workers times -capacity must be at most {MAX_SLOTS:,}, not {workers * capacity:,}.")
    if run_timeout_ms < max(durations_ms) + HEADROOM_MS:
        raise click.UsageError("-run-timeout must be at least 1s above the longest of -durations.")
    client = plain_client(url, queue, timeout_ms)
    run = Run(Plan("exec", client.queue_id, requests, concurrency, timeout_ms, run_timeout_ms, durations_ms), client)
    verifier = Verifier(run, poll_interval_ms)
    crew = Crew(run, verifier, workers, capacity)
    trio.run(_execute, run, crew, verifier)
    fields = verifier.conclude() | crew.totals()
    settings = {
        "workers": workers,
        "capacity": capacity,
        "durations_ms": durations_ms,
        "poll_interval_ms": poll_interval_ms,
    }
    run.finish(fields["verified_success"], settings, fields)


async def _execute(run: Run, crew: Crew, verifier: Verifier) -> None:
    async with run.supervised() as nursery:
        await run.bounded(lambda: crew.connect(nursery), run.submit_all, verifier.verify_all)
        crew.dismiss()
