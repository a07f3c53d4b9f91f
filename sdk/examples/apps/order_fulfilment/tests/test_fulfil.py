from decimal import Decimal

import pytest
from order_fulfilment import Decision, Line, Order, app, ask_for_approval, charge, fulfil, refund, release, ship

from orbit.testing import Harness
from orbit_sdk import App, Permanent, WorkflowCancelled, WorkflowFailed

SMALL = Order("small", [Line("pen", 2, Decimal("250.00"))])
LARGE = Order("large", [Line("desk", 1, Decimal("500.00")), Line("pen", 1, Decimal("0.01"))])


@pytest.fixture
def orbit_app() -> App:
    return app


def undone(orbit: Harness) -> list[str]:
    oldest_first = reversed(list(orbit.client.list_tasks(state="SUCCEEDED")))
    return [task.handler for task in oldest_first if task.handler in (refund.name, release.name)]


def test_a_small_order_needs_no_approval(orbit: Harness) -> None:
    assert fulfil.start(SMALL).result() == "parcel-small"
    assert orbit.submitted(ask_for_approval) == []


def test_a_large_order_ships_once_it_is_approved(orbit: Harness) -> None:
    order = fulfil.start(LARGE)
    orbit.advance(hours=36)
    assert (order.state(), len(orbit.submitted(ask_for_approval))) == ("awaiting approval", 2)

    order.signal("decision", Decision(True, "Grace"))
    assert (order.result(), undone(orbit)) == ("parcel-large", [])


def test_a_rejected_order_is_undone_newest_first(orbit: Harness) -> None:
    order = fulfil.start(LARGE)
    order.signal("decision", Decision(False, "Grace"))

    with pytest.raises(WorkflowFailed, match="Grace rejected"):
        order.result()
    assert (undone(orbit), orbit.submitted(ship)) == (["refund", "release", "release"], [])


def test_an_order_that_nobody_approves_is_undone_after_three_days(orbit: Harness) -> None:
    began = orbit.now

    with pytest.raises(WorkflowFailed, match="in time"):
        fulfil.start(LARGE).result()
    assert ((orbit.now - began).days, len(orbit.submitted(ask_for_approval))) == (3, 3)
    assert undone(orbit) == ["refund", "release", "release"]


def test_a_declined_card_releases_the_stock_and_refunds_nothing(orbit: Harness) -> None:
    orbit.stub(charge, raises=Permanent("Card declined"))

    with pytest.raises(WorkflowFailed, match="Card declined"):
        fulfil.start(SMALL).result()
    assert undone(orbit) == ["release"]


def test_a_cancel_refunds_nothing_until_the_charge_is_known(orbit: Harness) -> None:
    orbit.lose_worker(during=charge)
    order = fulfil.start(SMALL)
    orbit.advance(hours=1)
    order.cancel()
    orbit.advance(days=1)
    assert undone(orbit) == []

    [unknown] = orbit.client.list_tasks(state="RECONCILING")
    orbit.client.resolve_task(unknown.id, "SUCCEEDED", "payment-small")
    with pytest.raises(WorkflowCancelled):
        order.result()
    assert (undone(orbit), orbit.submitted(charge), orbit.submitted(ship)) == (["refund", "release"], [SMALL], [])
