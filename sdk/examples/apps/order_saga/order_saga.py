"""Reserve, charge, wait for approval, ship. Whatever stops an order, what was done for it is undone."""

import argparse
import os
from dataclasses import dataclass

import shop

from orbit_sdk import App, Applied, Client, Compensation, Flow, NotApplied, Permanent, StillUnknown, Verdict

DEADLINE_SECONDS = float(os.environ.get("ORDER_DEADLINE_SECONDS", 7 * 86_400))

app = App()


@dataclass
class Order:
    id: str
    lose_reply: bool = False


@dataclass
class Review:
    approved: bool


@app.task
def reserve(order_id: str) -> None:
    shop.record(order_id, "reserve")


@app.task
def release(undo: Compensation[str, None]) -> None:
    shop.record(undo.input, "release")


@app.task
def charge(order: Order) -> str:
    shop.record(order.id, "charge")
    if order.lose_reply:
        raise TimeoutError("The bank did not answer")
    return f"charge-{order.id}"


@charge.reconciler(after=0.5)  # In production, longer than a request can be on its way to the bank.
def find_charge(order: Order) -> Verdict[str]:
    if shop.bank_is_closed():
        return StillUnknown()
    return Applied(f"charge-{order.id}") if "charge" in shop.history(order.id) else NotApplied()


@app.task
def refund(undo: Compensation[Order, str]) -> None:
    if shop.bank_is_closed():
        raise Permanent("The bank refused the refund")
    shop.record(undo.input.id, "refund")


@app.task
def ship(order_id: str) -> str:
    shop.record(order_id, "ship")
    return f"parcel-{order_id}"


@app.workflow(timeout=DEADLINE_SECONDS)
def fulfil(w: Flow, order: Order) -> str:
    w.task("reserve", reserve, order.id, compensate=release)
    w.task("charge", charge, order, compensate=refund)
    review = w.signal("review", Review)
    with w.when(w.not_(review.payload.approved)):
        w.fail("rejected", w.text("Order ", order.id, " was rejected"))
    return w.task("ship", ship, order.id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["place", "approve", "reject"])
    parser.add_argument("order_id")
    parser.add_argument("--lose-reply", action="store_true", help="the bank charges, and its reply is lost")
    given = parser.parse_args()
    with Client() as client:
        if given.action == "place":
            order = Order(given.order_id, given.lose_reply)
            print(client.start(fulfil, order, idempotency_key=order.id, business_key=order.id).id)
        else:
            print(client.signal_by_key(fulfil, given.order_id, "review", Review(given.action == "approve")).state)


if __name__ == "__main__":
    main()
