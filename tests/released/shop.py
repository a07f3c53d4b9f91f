"""An app that runs on the released SDK and on today's. As a script it is a worker, or a client that prints JSON."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import orbit_sdk
from orbit_sdk import App, Applied, Client, Flow, Permanent, TaskFailed, Uncertain, Verdict, current_task

app = App()


@dataclass
class Order:
    id: str
    cents: int


@app.task(safety="IDEMPOTENT")
def where() -> str:
    return orbit_sdk.__file__


@app.task
async def price(order: Order) -> int:
    if order.cents < 0:
        raise Permanent("nothing to charge")
    return order.cents


@app.task
def charge(cents: int) -> str:
    raise Uncertain("the bank did not answer")


@charge.reconciler(after=0.01)
def find_charge(cents: int) -> Verdict[str]:
    return Applied(f"charged {cents}")


@app.task(safety="IDEMPOTENT")
def export(gate: str) -> str:
    task = current_task()
    task.report_progress({"done": 1})
    while not Path(gate).exists():
        task.sleep(0.01)
    return "exported"


@app.workflow
def checkout(w: Flow, order: Order) -> str:
    cents = w.task("price", price, order)
    w.signal("review", bool, key=order.id)
    return w.task("charge", charge, cents)


def buy(client):
    task = client.submit(price, Order("a", 500))
    try:
        failure = client.submit(price, Order("b", -1)).result(timeout=60)
    except TaskFailed as error:
        failure = str(error)
    instance = client.start(checkout, Order("c", 700))
    instance.signal("review", True, correlation_key="c")
    return {
        "price": task.result(timeout=60),
        "attempts": [attempt.state for attempt in task.attempts()],
        "declined": "nothing to charge" in failure,
        "batch": client.results(client.submit_many(price, [Order("d", 1), Order("e", 2)]), 60),
        "checkout": instance.result(timeout=60),
        "steps": [step.name for step in instance.steps()],
    }


def work():
    """What the released `orbit worker` does."""
    import trio
    from orbit_sdk.worker.process import Settings
    from orbit_sdk.worker.supervisor import Supervisor

    trio.run(Supervisor(Settings("shop:app", 16, (), 1, False), 1, None).run)


def report():
    with Client() as client:
        seen = {
            "sdk": orbit_sdk.__file__,
            "bought": buy(client),
            "handlers": sorted({offer.name for worker in client.list_workers() for offer in worker.handlers}),
            "schedules": [(each.name, each.handler) for each in client.list_schedules()],
        }
    print(json.dumps(seen))


if __name__ == "__main__":
    {"work": work, "report": report}[sys.argv[1]]()
