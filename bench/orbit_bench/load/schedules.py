"""`orbit-schedule-load`: many schedules that come due together."""

import json
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

from orbit_bench.load.distribution import distribution
from orbit_bench.load.flags import CONTEXT_SETTINGS, Milliseconds, flag, queue_flag
from orbit_sdk import Client, NotFound, OrbitError, Tick, codec
from orbit_sdk.wire.tasks import Policy

THREADS = 16
MILLISECOND = timedelta(milliseconds=1)


@click.command(context_settings=CONTEXT_SETTINGS)
@flag("schedules", click.IntRange(1, 100_000), 10_000, "Schedules that come due together.")
@flag("lead", Milliseconds("1s", "1h"), "30s", "From now to the tick, which must leave time to create them all.")
@flag("run-timeout", Milliseconds("1s", "1h"), "2m", "From the tick to giving up.")
@flag("url", click.STRING, None, "The nodes.", show_default="ORBIT_URL, or the credentials file")
@queue_flag
def main(schedules: int, lead_ms: int, run_timeout_ms: int, url: str | None, queue: str | None) -> None:
    """Make many schedules come due at one instant, check that each starts once, and print one line of JSON.

    It deletes its schedules. No worker serves their tasks, so those fail unrun after -run-timeout.
    """
    try:
        with Client(url, queue_id=queue, retry_for=run_timeout_ms / 1000) as client:
            report = _run(client, schedules, lead_ms * MILLISECOND, run_timeout_ms * MILLISECOND)
    except OrbitError as error:
        raise click.ClickException(error.message) from None
    click.echo(json.dumps(report))
    sys.exit(0 if report["complete"] else 1)


def _run(client: Client, count: int, lead: timedelta, timeout: timedelta) -> dict[str, object]:
    handler = f"load.schedule.{secrets.token_hex(8)}"
    names = [f"{handler}.{number:06d}" for number in range(count)]
    due = datetime.now(UTC).replace(microsecond=0) + lead
    # Ticks fall on multiples of the interval since 1970, so the first is at `due` and the next is decades away.
    every, policy = due.timestamp(), Policy(total_timeout_ms=timeout // MILLISECOND)

    def create(name: str) -> None:
        if client.create_schedule(name, handler, every=every, policy=policy, overlap="ALLOW").next_tick_at != due:
            raise click.ClickException("The tick came before every schedule was created: raise -lead.")

    def delete(name: str) -> None:
        with suppress(NotFound):
            client.delete_schedule(name)

    try:
        _for_each(create, names)
        click.echo(f"Due at {due.isoformat()}", err=True)
        time.sleep(max(0.0, (due - datetime.now(UTC)).total_seconds()))
        # Schedules that are due together start in order of name, and a reply shows only what is committed.
        while not client.get_schedule(names[-1]).started and datetime.now(UTC) < due + timeout:
            time.sleep(0.02)
        seen_after = datetime.now(UTC) - due
        tasks = list(client.list_tasks(handler=handler))
    finally:
        _for_each(delete, names)
    starts = Counter(tick.schedule for task in tasks if (tick := codec.decode(task.input, Tick)).scheduled_at == due)
    return {
        "complete": len(tasks) == len(starts) == count,
        "schedules": count,
        "started": len(starts),
        "duplicates": len(tasks) - len(starts),
        "all_committed_ms": round(seen_after / MILLISECOND),
        "start_delay": distribution((task.created_at - due) / MILLISECOND for task in tasks),
    }


def _for_each(act: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(act, names))
