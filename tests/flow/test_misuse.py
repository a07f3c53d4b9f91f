"""Misuse raises while building, and says what to write instead."""

import re
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from orbit_sdk import App, BuildError
from tests.flow.books import (
    Charge,
    Job,
    Order,
    Review,
    Summary,
    Volume,
    capture,
    opening_hours,
    print_volume,
    render_status,
    reprint,
    start_render,
)
from tests.flow.building import build


@dataclass
class Invoice:
    total: Decimal
    due: datetime
    job: Job
    charge: Charge
    review: Review = field(default_factory=lambda: Review(rejected=True))

    @property
    def overdue(self):
        return False


def refused(advice):
    return pytest.raises(BuildError, match=re.escape(advice))


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda w, order: 1 if order.cents > 5 else 2, "with w.when(...):"),
        (lambda w, order: w.choose(order.cents, 1, 2), "w.choose needs true or false"),
        (lambda w, order: w.choose(order.cents > 5, order, order).id, "give w.choose the fields themselves"),
        (lambda w, order: order.cents > 5 and order.cents < 9, "w.all(...)"),
        (lambda w, order: 1 < order.cents < 9, "w.all(...)"),
        (lambda w, order: (order.cents > 5) | (order.cents < 2), "w.any(...)"),
        (lambda w, order: list(order.tags), "w.map(name, handler, order.tags)"),
        (lambda w, order: f"Order {order.id}", 'w.text("Some words ", order.id)'),
        (lambda w, order: str(order.id), "w.text"),
        (lambda w, order: "Order " + order.id, "w.text"),
        (lambda w, order: len(order.tags), "Let a task return the count"),
        (lambda w, order: order.cents * 2, "Compute it in a task"),
        (lambda w, order: range(order.cents), "Compute it in a task"),
        (lambda w, order: "gift" in order.tags, "w.is_in(item, order.tags)"),
        (lambda w, order: order.id in {"a", "b"}, "w.is_in(order.id, [...])"),
        (lambda w, order: order.id.upper(), "pass order.id to a task"),
        (lambda w, order: setattr(order, "cents", 1), "w.make"),
        (lambda w, order: order.coupon is None, "w.given(order.coupon)"),
        (lambda w, order: order.paymnet, "order is Order, which has no field 'paymnet': did you mean 'payment'?"),
        (lambda w, order: order.payment.zip, "it has card_token, currency"),
        (lambda w, order: order["id"], "write order.id"),
        (lambda w, order: order.tags[-1], "count from 0"),
        (lambda w, order: order.tags[1:], "a fixed key or position"),
        (lambda w, order: order.tags[order.cents], "a fixed key or position"),
        (lambda w, order: w.when(order.cents), "order.cents is int: compare it"),
        (lambda w, order: w.when(order is None), "w.is_none"),
        (lambda w, order: [w.when(order.cents > 1), None][1], "write `with w.when(...):`"),
        (lambda w, order: 1 if w.when(order.cents > 1) else 2, "write `with w.when(...):`"),
        (lambda w, order: w.otherwise().__enter__(), "straight after"),
        (lambda w, order: w.text(order.payment), "text or a number"),
        (lambda w, order: w.is_in("a", order.id), "searches a list"),
        (lambda w, order: w.first("a", order.id), "put it last"),
        (lambda w, order: w.first(order.coupon, "none"), "make the field required"),
        (lambda w, order: w.first(Volume(order.id, 1), Volume("", 2)).number, "give w.first the fields"),
        (lambda w, order: w.make(Summary, charge=order.id, parcels=[]), "did you mean 'charge_id'?"),
        (lambda w, order: w.make(Summary, parcels=[]), "needs a value for 'charge_id'"),
        (lambda w, order: w.make(Volume, "a", title="b"), "name each field once"),
        (lambda w, order: w.make(int), "w.make takes a struct"),
        (lambda w, order: {"$gt": order.cents}, "build it in a task"),
        (lambda w, order: [object()], "cannot be part of a workflow"),
        (lambda w, order: float("nan"), "JSON has no nan"),
        (lambda w, order: w.index, "only in the options of their map or loop"),
        (lambda w, order: w.signal("s", Review), "read its .payload"),
        (lambda w, order: w.signal("s", Review).rejected, "read its .payload"),
        (lambda w, order: w.signal("s", Review).timed_out(), "cannot time out"),
        (lambda w, order: w.failed(w.task("t", capture, order.payment).id), "takes what a step returned"),
        (lambda w, order: [w.task("t", "h"), w.task("t", "h")], "Two steps are named 't'"),
        (lambda w, order: w.task(capture, order.payment), "first argument is its name"),
        (lambda w, order: w.task("t", len, order), "decorated with @app.task"),
        (lambda w, order: w.task("t", reprint, order), "Run a workflow with w.call"),
        (lambda w, order: w.task("t", capture), "capture needs an input"),
        (lambda w, order: w.task("t", "h", mutex="m"), "no option 'mutex'"),
        (lambda w, order: w.task("t", "h", priority=order.cents), "give a constant"),
        (lambda w, order: w.task("t", "h", mutex_key=order.payment), "mutex_key takes text or a number"),
        (lambda w, order: w.call("c", capture, order), "is not a workflow"),
        (lambda w, order: w.call("c", reprint, order, version=2), "name it by a string"),
        (lambda w, order: w.sleep("s", order.cents), "w.milliseconds(value)"),
        (lambda w, order: w.sleep("s", w.milliseconds(order.id)), "takes an integer"),
        (lambda w, order: w.sleep_until("s", datetime(2030, 1, 1)), "with a time zone"),
        (lambda w, order: w.sleep_until("s", order.cents), "takes a datetime"),
        (lambda w, order: w.poll("p", opening_hours, None, every=1), "returns Pending | Done[...]"),
        (lambda w, order: w.poll("p", render_status, {}, every=1, key=order.id), "signal=..."),
        (lambda w, order: w.poll("p", render_status, {"title": "t"}, every=timedelta(0)), "interval_ms"),
        (lambda w, order: w.map("m", print_volume, order.id), "takes a list"),
        (lambda w, order: w.map("m", start_render, order.tags, concurrency=0), "concurrency"),
        (lambda w, order: w.map("m", start_render, order.tags, input=order.id), "input=lambda item"),
        (lambda w, order: w.map("m", reprint, [], mutex_key="m"), "does not apply to a child"),
        (lambda w, order: w.loop("l", "h", 0, until=order.cents > 1, max_iterations=2), "until=lambda state"),
    ],
)
def test_misuse_names_the_fix(misuse, advice):
    with refused(advice):
        build(misuse, Order)


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda w, invoice: invoice.total > 5, "decimal, which the server cannot compare"),
        (lambda w, invoice: invoice.due == datetime.max, "datetime, which the server cannot compare"),
        (lambda w, invoice: invoice.overdue, "not a stored field of Invoice"),
        (lambda w, invoice: invoice.job.get("title"), "w.first(invoice.job[key], fallback)"),
        (lambda w, invoice: invoice.job["titel"], "did you mean 'title'?"),
        (lambda w, invoice: invoice.charge.chargeId, "it has id"),
        (lambda w, invoice: invoice.review.rejected, "make the field required"),
    ],
)
def test_what_json_cannot_answer_is_refused(misuse, advice):
    with refused(advice):
        build(misuse, Invoice)


def uses_a_result_outside_its_branch(w, order):
    with w.when(order.cents > 1):
        hours = w.task("hours", opening_hours)
    return w.text("Open ", hours)


def uses_a_result_whose_failure_is_caught(w, order):
    charge = w.task("pay", capture, order.payment)
    with w.failed(charge):
        w.task("hours", opening_hours)
    return charge.id


def catches_a_failure_after_using_the_result(w, order):
    charge = w.task("pay", capture, order.payment)
    w.task("render", start_render, charge.id)
    with w.failed(charge):
        w.fail("declined")


def uses_an_error_outside_its_branch(w, order):
    with w.failed(w.task("hours", opening_hours)) as error:
        pass
    return error.message


def relies_on_a_failure_in_a_parallel_branch(w, order):
    review = w.signal("review", Review, timeout=1)
    with w.parallel():
        with review.timed_out():
            w.fail("expired")
        w.task("render", start_render, review.payload.reason)


def returns_from_a_branch(w, order):
    with w.when(order.cents > 1):
        return "early"
    return w.task("hours", opening_hours)


def sets_a_variable_in_a_branch(w, order):
    size = "small"
    with w.when(order.cents > 1):
        size = "large"
    w.task("pack", "work", size)


def chooses_a_value_by_assigning_in_both_branches(w, order):
    with w.when(order.cents > 1):
        volume = Volume(order.id, 1)
    with w.otherwise():
        volume = Volume(order.id, 2)
    w.task("print", print_volume, volume)


def puts_a_step_before_otherwise(w, order):
    with w.when(order.cents > 1):
        w.task("a", "work")
    w.task("b", "work")
    with w.otherwise():
        w.task("c", "work")


def lends_a_result_to_another_workflow(w, order):
    hours = w.task("hours", opening_hours)
    w.call("child", App().workflow(lambda child: hours), None)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (uses_a_result_outside_its_branch, "use it inside that branch, or write w.first(value, fallback)"),
        (uses_a_result_whose_failure_is_caught, "may have ended FAILED"),
        (catches_a_failure_after_using_the_result, "move its w.failed(...) branch before that use"),
        (uses_an_error_outside_its_branch, "exists only in its branch"),
        (relies_on_a_failure_in_a_parallel_branch, "may have ended TIMED_OUT"),
        (returns_from_a_branch, "would end the build"),
        (sets_a_variable_in_a_branch, "would set `size` for the code below"),
        (chooses_a_value_by_assigning_in_both_branches, "would set `volume` for the code below"),
        (puts_a_step_before_otherwise, "straight after"),
        (lends_a_result_to_another_workflow, "belongs to another workflow"),
    ],
)
def test_a_branch_cannot_leak(function, advice):
    with refused(advice):
        build(function, Order)


@pytest.mark.parametrize(
    "misuse", [lambda w, order: Summary(charge_id=order.id, parcels=[]), lambda w, order: timedelta(days=order.cents)]
)
def test_another_librarys_complaint_about_a_reference_gains_the_fix(misuse):
    with pytest.raises((TypeError, ValueError), match=r"w\.make\(Model, \.\.\.\), a duration with w\.milliseconds"):
        build(misuse, Order)


def test_a_workflow_cannot_call_itself():
    app = App()
    ping = app.workflow(lambda w: w.call("pong", pong, None), name="ping")
    pong = app.workflow(lambda w: w.call("ping", ping, None), name="pong")

    with refused("(ping -> pong -> ping)"):
        ping.definition()


def test_a_workflow_is_a_plain_function_of_named_parameters():
    for function in (lambda: None, lambda w, *rest: None):
        with refused("plain `def` that takes (w: Flow), and then named parameters"):
            App().workflow(function)
