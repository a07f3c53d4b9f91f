"""An app that does each kind of thing for which a worker needs its token."""

import time
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from orbit_sdk import App, Flow, Permanent, Run, Tick, current_task

app = App()


@dataclass
class Order:
    customer: str
    total: Decimal


@app.task
def charge(order: Order) -> Decimal:
    current_task().emit(order.customer)
    return order.total


@app.task
def charge_later(order: Order) -> Decimal:
    return charge.submit(order).result(30) + payment.start(order).result(30)


@app.task
def charge_slowly(started: str) -> str:
    Path(started).touch()
    time.sleep(0.5)
    return "charged"


@app.task
def lose_answer() -> str:
    raise TimeoutError("the bank did not answer")


@app.task
def refuse() -> str:
    raise Permanent("declined")


@app.workflow
def payment(w: Flow, order: Order) -> Decimal:
    return w.task("charge", charge, order)


@app.workflow
def refused(w: Flow) -> str:
    return w.task("refuse", refuse)


@app.workflow
async def checkout(run: Run, order: Order) -> Decimal:
    run.emit("waiting")
    run.set_state("waiting")
    tip = await run.signal("tip", Decimal)
    question = await run.request("total", str)
    question.reply("soon")
    return await run.step(charge, order) + await run.child(payment, order) + tip


@app.schedule(every=timedelta(days=1))
@app.task
def tidy() -> str:
    return "tidy"


@app.schedule("@yearly", input="all")
@app.workflow
async def closing(run: Run, tick: Tick[str]) -> str:
    return tick.input
