"""What the workers run. Each call is noted in a file, so that the checks do not rely on Orbit's own records."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from orbit_sdk import App, Flow, Run

APP = f"{__name__}:app"

app = App()


@dataclass
class Job:
    """`ledger` is a path. A `held` job runs until the ledger is released."""

    ledger: str
    number: int
    held: bool = False


class CallLedger:
    """One line for each event of each call, appended by any number of processes."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._released = self.path.with_suffix(".released")

    def note(self, event: str, job: Job) -> None:
        with self.path.open("a") as file:
            file.write(f"{event} {job.number}\n")

    def count(self, event: str) -> Counter[int]:
        """By job number."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return Counter(int(number) for name, number in map(str.split, lines) if name == event)

    def release(self) -> None:
        self._released.touch()

    def is_released(self) -> bool:
        return self._released.exists()


async def _perform(event: str, job: Job) -> int:
    ledger = CallLedger(job.ledger)
    ledger.note(event, job)
    try:
        await asyncio.sleep(job.number % 3 * 0.005)
        while job.held and not ledger.is_released():
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        ledger.note("interrupted", job)
        raise
    ledger.note("finished", job)
    return -job.number


@app.task(safety="RECONCILE_ONLY")
async def charge(job: Job) -> int:
    return await _perform("charged", job)


@app.task(safety="IDEMPOTENT", max_attempts=100, backoff=0.05)
async def notify(job: Job) -> int:
    return await _perform("notified", job)


@app.task(safety="IDEMPOTENT")
async def discard(value: object) -> None:
    """For load that the ledger leaves out."""


@app.workflow
def order(w: Flow, job: Job) -> int:
    w.task("pay", charge, job)
    w.sleep("cool", timedelta(milliseconds=100))
    return w.task("thank", notify, job)


@app.workflow
async def approved_order(run: Run, job: Job) -> int:
    """Its result is the one signal that it is sent, and it charges again if it reads that twice."""
    await asyncio.gather(run.step(charge, job), asyncio.sleep(0.1))
    approval = await run.signal("approve", int)
    with suppress(TimeoutError):
        await run.signal("approve", timeout=0)
        await run.step(charge, job)
    await run.step(notify, job)
    return approval
