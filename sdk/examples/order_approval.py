"""Large orders wait for a review. One that is rejected, or that nobody reviews in time, is refunded.

With `orbit dev` running:  orbit worker order_approval:app  and  python order_approval.py
"""

from dataclasses import dataclass
from datetime import timedelta

from orbit_sdk import App, Client, Compensation, Flow, WorkflowFailed

app = App()


@dataclass
class Order:
    id: str
    cents: int
    review_within_ms: int = 2 * 86_400_000


@dataclass
class Charge:
    id: str


@dataclass
class Review:
    approved: bool
    reason: str = ""


@dataclass
class Receipt:
    charge_id: str
    parcel: str


@app.task
def capture(order: Order) -> Charge:
    print(f"Charged {order.cents} cents for {order.id}", flush=True)
    return Charge(f"charge-{order.id}")


@app.task(safety="IDEMPOTENT")
def refund(undo: Compensation[Order, Charge]) -> None:
    # `undo.output` is None if the charge failed but may have gone through, so the order's id is the safer key.
    print(f"Refunded {undo.input.id}", flush=True)


@app.task
def ship(order_id: str) -> str:
    return f"parcel-{order_id}"


@app.workflow(timeout=timedelta(days=7))
def fulfil(w: Flow, order: Order) -> Receipt:
    charge = w.task("pay", capture, order, compensate=refund)
    with w.when(order.cents > 50_000):
        review = w.signal("review", Review, key=order.id, timeout=w.milliseconds(order.review_within_ms))
        with review.timed_out():
            w.fail("expired", w.text("Nobody reviewed ", order.id))
        with review.received() as verdict, w.when(w.not_(verdict.approved)):
            w.fail("rejected", verdict.reason)
    parcel = w.task("ship", ship, order.id)
    return Receipt(charge.id, parcel)


def main() -> None:
    with Client() as client:
        small = client.start(fulfil, Order("small", 2_000))
        approved = client.start(fulfil, Order("approved", 80_000))
        rejected = client.start(fulfil, Order("rejected", 90_000))
        forgotten = client.start(fulfil, Order("forgotten", 70_000, review_within_ms=200))

        approved.signal("review", Review(approved=True), correlation_key="approved")
        rejected.signal("review", Review(approved=False, reason="Unknown address"), correlation_key="rejected")

        for handle in (small, approved, rejected, forgotten):
            try:
                print("Shipped", handle.result(timeout=60).parcel)
            except WorkflowFailed as error:
                print(error)


if __name__ == "__main__":
    main()
