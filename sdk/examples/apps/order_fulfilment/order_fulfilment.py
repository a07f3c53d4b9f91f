"""An order is reserved, charged, approved if it is large, and shipped. Whatever stops it also undoes it."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from orbit_sdk import App, Compensation, Permanent, Run

app = App()

APPROVAL_ABOVE = Decimal(500)
REMIND_EVERY = timedelta(days=1)
DECIDE_WITHIN = timedelta(days=3)


@dataclass
class Line:
    sku: str
    count: int
    price: Decimal


@dataclass
class Order:
    id: str
    lines: list[Line]

    @property
    def total(self) -> Decimal:
        return sum((line.count * line.price for line in self.lines), Decimal())


@dataclass
class Decision:
    approved: bool
    by: str


# These print where a shop would call its warehouse, its bank and its carrier.


@app.task(safety="IDEMPOTENT")
def reserve(line: Line, order_id: str) -> None:
    print(f"Reserved {line.count} of {line.sku} for {order_id}")


@app.task(safety="IDEMPOTENT")
def release(reserved: Compensation[Line, None]) -> None:
    print(f"Released {reserved.input.sku} of {reserved.arguments['order_id']}")


@app.task
def charge(order: Order) -> str:
    print(f"Charged {order.total} for {order.id}")
    return f"payment-{order.id}"


@app.task
def refund(paid: Compensation[Order, str]) -> None:
    print(f"Refunded {paid.input.total} for {paid.input.id}")


@app.task(safety="IDEMPOTENT")
def ask_for_approval(order: Order) -> None:
    print(f"Please approve {order.id}")


@app.task
def ship(order: Order) -> str:
    print(f"Shipped {order.id}")
    return f"parcel-{order.id}"


@app.workflow(timeout=timedelta(days=14))
async def fulfil(run: Run, order: Order) -> str:
    run.set_state("paying")
    await asyncio.gather(*(run.step(reserve.options(compensate=release), line, order.id) for line in order.lines))
    await run.step(charge.options(compensate=refund), order)
    if order.total > APPROVAL_ABOVE:
        run.set_state("awaiting approval")
        decision = await get_decision(run, order)
        if not decision.approved:
            run.set_state("rejected")
            raise Permanent(f"{decision.by} rejected the order")
    run.set_state("shipping")
    parcel = await run.step(ship, order)
    run.set_state("shipped")
    return parcel


async def get_decision(run: Run, order: Order) -> Decision:
    """Asks again each day."""
    deadline = run.now() + DECIDE_WITHIN
    while run.now() < deadline:
        await run.step(ask_for_approval, order)
        try:
            return await run.signal("decision", Decision, until=min(run.now() + REMIND_EVERY, deadline))
        except TimeoutError:
            run.log.info("Nobody has decided on %s yet", order.id)
    run.set_state("expired")
    raise Permanent("Nobody approved the order in time")
