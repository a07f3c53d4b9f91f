"""The handlers and workflows that the client and command tests run."""

from dataclasses import dataclass

from orbit_sdk import App, Flow, Permanent

app = App()


@dataclass
class Order:
    id: str
    cents: int


@app.task(safety="IDEMPOTENT", max_attempts=3, aliases=["repeat"])
async def echo(value):
    return value


@app.task
async def double(order: Order) -> Order:
    return Order(order.id, order.cents * 2)


@app.task
async def decline(reason: str) -> str:
    if reason:
        raise Permanent(reason)
    return "accepted"


@app.task
async def charge(cents: int) -> str:
    raise ConnectionError("the bank hung up")


@app.workflow
def quadruple(w: Flow, order: Order) -> Order:
    return w.task("second", double, w.task("first", double, order))


@app.workflow
def quadruple_all(w: Flow, orders: list[Order]) -> list[Order]:
    return w.map("each", quadruple, orders)


@app.workflow
def approval(w: Flow) -> bool:
    return w.signal("review", bool).payload


@app.workflow
def pay(w: Flow, reason: str) -> str:
    return w.task("pay", decline, reason)
