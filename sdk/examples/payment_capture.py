"""A capture whose reply is lost. Orbit does not charge again: the reconciler asks the provider what happened.

With `orbit dev` running:  orbit worker payment_capture:app  and  python payment_capture.py
"""

import time
import uuid
from dataclasses import dataclass

from orbit_sdk import App, Applied, Client, NotApplied, Permanent, TaskReconciling, Verdict

app = App()


@dataclass
class Payment:
    reference: str
    cents: int
    fault: str | None = None


@dataclass
class Receipt:
    captured_cents: int


class Provider:
    """Stands in for a payment provider that does not deduplicate, on a network that fails once for each payment."""

    def __init__(self) -> None:
        self.captured: dict[str, int] = {}
        self.seen: set[str] = set()

    def capture(self, payment: Payment) -> int:
        fault = None if payment.reference in self.seen else payment.fault
        self.seen.add(payment.reference)
        if fault != "request lost":
            self.captured[payment.reference] = self.captured.get(payment.reference, 0) + payment.cents
        if fault:
            raise TimeoutError("the provider did not answer")
        return self.captured[payment.reference]


@app.resource
def provider() -> Provider:
    return Provider()


@app.task
def capture(payment: Payment) -> Receipt:
    if payment.cents <= 0:
        raise Permanent("nothing to capture")
    return Receipt(provider.get().capture(payment))


@capture.reconciler(after=0.2)  # In production, longer than a request can be on its way to the provider.
def find_capture(payment: Payment) -> Verdict[Receipt]:
    cents = provider.get().captured.get(payment.reference)
    return NotApplied() if cents is None else Applied(Receipt(cents))


def pay(client: Client, payment: Payment) -> Receipt:
    handle = client.submit(capture, payment, idempotency_key=payment.reference)
    while True:
        try:
            return handle.result(timeout=60)
        except TaskReconciling:
            time.sleep(0.2)


if __name__ == "__main__":
    with Client() as client:
        for fault in (None, "reply lost", "request lost"):
            print(f"{fault or 'no fault'}: {pay(client, Payment(uuid.uuid4().hex, 1999, fault))}")
