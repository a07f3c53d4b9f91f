"""Starts an export elsewhere and polls until it is ready. No worker is held between rounds.

With `orbit dev` running:  orbit worker slow_export:app  and  python slow_export.py
"""

import time
from dataclasses import dataclass
from datetime import timedelta

from orbit_sdk import App, Client, Done, Flow, Pending

app = App()


@dataclass
class Export:
    table: str
    takes_seconds: float
    patience_ms: int = 3_600_000


@dataclass
class Job:
    table: str
    ready_at: float


@dataclass
class File:
    path: str


@app.task
def start_export(export: Export) -> Job:
    return Job(export.table, ready_at=time.time() + export.takes_seconds)


@app.task
def export_status(job: Job) -> Pending | Done[File]:
    return Done(File(f"exports/{job.table}.csv")) if time.time() >= job.ready_at else Pending()


@app.task(safety="IDEMPOTENT")
def abandon(job: Job) -> str:
    return f"gave up on {job.table}"


@app.workflow
def export_table(w: Flow, export: Export) -> str:
    job = w.task("start", start_export, export)
    file = w.poll(
        "wait",
        export_status,
        job,
        every=timedelta(milliseconds=100),
        timeout=w.milliseconds(export.patience_ms),
        signal="exported",
        key=export.table,
    )
    with w.timed_out(file):
        excuse = w.task("abandon", abandon, job)
    return w.first(file.path, excuse)


def main() -> None:
    with Client() as client:
        polled = client.start(export_table, Export("orders", takes_seconds=0.3))
        too_slow = client.start(export_table, Export("events", takes_seconds=3600, patience_ms=300))
        called_back = client.start(export_table, Export("users", takes_seconds=3600))

        # What a webhook from the exporting service would do.
        called_back.signal("exported", File("webhook/users.csv"), correlation_key="users")

        for handle in (polled, too_slow, called_back):
            print(handle.result(timeout=60))


if __name__ == "__main__":
    main()
