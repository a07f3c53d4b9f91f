"""Each line that ends in `error:` and a code is one that mypy must refuse with that code."""

from orbit_sdk import Flow
from tests.flow.books import (
    Order,
    Receipt,
    Review,
    Summary,
    capture,
    catalogue,
    next_volume,
    print_volume,
    refund,
    render_status,
    reprint,
    start_render,
)


def mistakes(w: Flow, order: Order) -> Receipt:
    charge = w.task("pay", capture, order.paymnet)  # error: attr-defined
    w.task("wrong input", capture, order.cents)  # error: arg-type
    w.task("no input", capture)  # error: arg-type
    w.task("wrong option", capture, order.payment, mutex=order.id)  # error: call-overload
    w.task("wrong undo", start_render, order.id, compensate=refund)  # error: misc
    w.task("wrong key", capture, order.payment, mutex_key=order.payment)  # error: call-overload
    w.call("wrong child input", reprint, order)  # error: arg-type
    w.poll("no poll", start_render, order.id, every=1)  # error: arg-type
    proof = w.poll("proof", render_status, {"title": order.id}, every=1)
    w.text(proof.volume)  # error: attr-defined
    w.map("wrong items", print_volume, order.tags)  # error: arg-type
    w.map("wrong field", start_render, proof.volumes, input=lambda volume: volume.name)  # error: attr-defined
    w.map_pages("wrong source", capture, catalogue, "all")  # error: misc
    w.loop("loop", next_volume, proof.volumes[0], until=lambda v: v.done, max_iterations=2)  # error: attr-defined
    w.make(Summary, charge_id=order.cents, parcels=[])  # error: arg-type
    w.make(Summary, parcels=[])  # error: call-arg
    w.when(order.cents)  # error: arg-type
    with w.signal("review", Review).received() as verdict:
        w.fail("rejected", verdict.why)  # error: attr-defined
    return charge  # error: return-value
