"""Sends every customer a statement, a page of customers at a time, and reports those who could not be reached."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TextIO

from orbit_sdk import App, Client, Flow, ItemPage, MapCounts, PageRequest, Permanent, current_task

PAGE_SIZE = 500

app = App()


@dataclass
class Summary:
    sent: int
    unreachable: list[int]


@app.resource
def outbox() -> Iterator[TextIO]:
    """Stands in for a mail service."""
    with Path("sent.txt").open("a", buffering=1) as file:
        yield file


@app.task
def list_customers(request: PageRequest[int]) -> ItemPage[int]:
    """Stands in for SELECT id FROM customers WHERE id > cursor ORDER BY id LIMIT 500."""
    after = request.cursor or 0
    last = min(after + PAGE_SIZE, request.input)
    return ItemPage(list(range(after + 1, last + 1)), last if last < request.input else None)


@app.task
async def send_statement(customer: int) -> None:
    if customer % 400 == 0:
        raise Permanent(f"Customer {customer} has no address")
    outbox.get().write(f"{customer}\n")


@app.task(safety="IDEMPOTENT")
def summarise(counts: MapCounts) -> Summary:
    """The step gives only counts. Its items stay on the node, and can be listed."""
    with Client() as client:
        failed = client.list_items(current_task().workflow_id or "", "send", state="FAILED")
        return Summary(counts.succeeded, [int(bytes(item.input)) for item in failed])


@app.workflow(timeout=timedelta(hours=6))
def statements(w: Flow, customers: int) -> Summary:
    counts = w.map_pages("send", send_statement, list_customers, customers, concurrency=500, tolerated_failures=1000)
    return w.task("summary", summarise, counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("customers", type=int)
    parser.add_argument("--night", type=date.fromisoformat, default=date.today())
    given = parser.parse_args()
    with Client() as client:
        summary = client.start(statements, given.customers, idempotency_key=f"statements-{given.night}").result()
    print(f"Sent {summary.sent}. Unreachable: {summary.unreachable}")


if __name__ == "__main__":
    main()
