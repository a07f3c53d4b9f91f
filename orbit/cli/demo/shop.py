"""The small print shop that `orbit demo` runs."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from orbit_sdk import App, Flow, Run, current_task

app = App()


@dataclass
class Order:
    id: str
    title: str
    cents: int


@dataclass
class Review:
    approved: bool


@dataclass
class Receipt:
    charge: str
    parcel: str


@app.task(safety="IDEMPOTENT")
async def count_words(text: str) -> int:
    return len(text.split())


@app.task(safety="IDEMPOTENT", backoff=0.1)
def fetch_cover(title: str) -> str:
    if current_task().generation < 3:
        raise ConnectionError("the image server is busy")
    return f"{title.lower()}.png"


@app.task
def charge_card(order: Order) -> str:
    if order.id == "A-17":
        raise TimeoutError("the bank did not answer")
    return f"charge-{order.id}"


@app.task
def ship(order: Order) -> str:
    return f"parcel-{order.id}"


@app.workflow(timeout=timedelta(days=7))
def fulfil(w: Flow, order: Order) -> Receipt:
    charge = w.task("pay", charge_card, order)
    review = w.signal("review", Review, key=order.id, timeout=timedelta(days=2))
    with review.received() as verdict, w.when(w.not_(verdict.approved)):
        w.fail("rejected", "The reviewer said no")
    return Receipt(charge, w.task("ship", ship, order))


@app.workflow
async def book_club(run: Run, member: str) -> int:
    sent = list[str]()
    while title := await run.signal("next", str | None):
        order = Order(f"{member}-{len(sent) + 1}", title, 1900)
        await run.step(charge_card, order)
        await asyncio.sleep(0.05)
        sent.append(await run.step(ship, order))
        run.set_state({"sent": sent})
    return len(sent)
