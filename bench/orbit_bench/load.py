"""The `orbit-load` command."""

import click
import trio

from orbit_bench.measuring.flags import CONTEXT_SETTINGS, checked_concurrency, submit_flags
from orbit_bench.measuring.plan import Plan
from orbit_bench.measuring.run import Run, plain_client


@click.command(context_settings=CONTEXT_SETTINGS)
@submit_flags
def main(
    requests: int, concurrency: int, timeout_ms: int, run_timeout_ms: int, url: str | None, queue: str | None
) -> None:
    """Measure admission alone: submit tasks, one HTTP request each, and print one line of JSON.

    No worker serves these tasks, so they fail unrun after -run-timeout. The exit status is 0 if all were accepted.
    """
    concurrency = checked_concurrency(concurrency, requests)
    client = plain_client(url, queue, timeout_ms)
    run = Run(Plan("admit", client.queue_id, requests, concurrency, timeout_ms, run_timeout_ms), client)
    trio.run(_admit, run)
    run.finish(len(run.receipts), {}, {})


async def _admit(run: Run) -> None:
    async with run.supervised():
        await run.bounded(run.submit_all)
