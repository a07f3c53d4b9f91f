"""Recovering repeats nothing that has finished, and nothing that its sender has not seen fail."""

import pytest

from orbit_sdk.wire.common import Failure
from tests.workflows.helpers import Instance, call, each, evict, inputs, loop, publish, ref, start, task, timer, wait

INVOICE_THEN_SHIP = {"invoice": task("invoice"), "ship": task("ship", after=["invoice"])}
CALLERS = [call(), each([1], definition="child"), loop(1, 1, definition="child")]


def children(engine):
    return [Instance(engine, view["id"]) for view in engine.items("/v1/workflows", definition="child")]


def fail_to_ship(worker):
    worker.start_next().succeed()
    worker.start_next().fail("no stock")


def test_a_stale_or_repeated_recovery_runs_nothing_again(engine, worker):
    flow = start(engine, {"pay": task(), "ship": task(after=["pay"])})
    worker.start_next().fail()
    seen = flow.get()["revision"]
    flow.recover(step="pay", activation=1, idempotency_key="k")

    assert "'test' recovered" in flow.refused("recover", step="pay", action="SKIP", activation=1)
    assert "may be a repeat" in flow.refused("recover", step="pay", action="SKIP")
    worker.start_next().fail()
    engine.restart()
    assert flow.recover(step="pay", activation=1, idempotency_key="k")["state"] == "FAILED"
    assert "FAILED at activation 2" in flow.refused("recover", step="pay", activation=1)
    for body in ({"revision": seen}, {"step": "pay"}, {}):
        assert flow.refused("recover", **body).startswith("CONFLICT")

    assert len(worker.attempts) == 2
    assert flow.recover(step="pay", activation=2)["state"] == "RUNNING"


def test_skipping_a_step_does_not_skip_the_compensation_that_has_begun_since(engine, worker):
    flow = start(engine, {"pay": task(compensate="undo"), "ship": task(after=["pay"])})
    fail_to_ship(worker)

    assert "compensation of step" in flow.refused(
        "recover", step="pay", action="SKIP", activation=1, compensation=False
    )


@pytest.mark.parametrize("caller", CALLERS, ids=lambda step: step["kind"])
@pytest.mark.parametrize("child_first", ["no", "and finishes", "and is still running"])
def test_a_recovered_parent_goes_on_with_its_child(engine, worker, caller, child_first):
    publish(engine, INVOICE_THEN_SHIP, "child", output=1)
    flow = start(engine, {"sub": caller})
    fail_to_ship(worker)
    [child] = children(engine)
    if child_first != "no":
        child.recover()
    if child_first == "and finishes":
        worker.start_next().succeed()
    evict(engine)

    flow.recover()
    engine.restart()
    for attempt in worker.running:
        attempt.succeed()

    assert (flow.state, child.state, len(children(engine))) == ("SUCCEEDED", "SUCCEEDED", 1)
    assert inputs(worker.attempts) == ["invoice", "ship", "ship"]


def test_grandchildren_and_children_that_were_stopped_go_on_too(engine, worker):
    publish(engine, INVOICE_THEN_SHIP, "child")
    publish(engine, {"sub": call()}, "middle")
    publish(engine, {"mail": task("mail"), "go": wait(after=["mail"])}, "sibling")
    flow = start(engine, {"first": call("sibling"), "nap": timer(1), "second": call("middle", after=["nap"])})
    worker.start_next().succeed()
    engine.advance(seconds=1)
    fail_to_ship(worker)
    assert flow.child("first").state == "CANCELLED"

    flow.recover()
    worker.start_next().succeed()
    flow.child("first").signal()

    assert (flow.state, inputs(worker.attempts)) == ("SUCCEEDED", ["mail", "invoice", "ship", "ship"])


@pytest.mark.parametrize("caller", CALLERS, ids=lambda step: step["kind"])
def test_starting_a_partly_compensated_child_over_is_a_choice(engine, worker, caller):
    steps = {**INVOICE_THEN_SHIP, "hold": task("hold", compensate="undo")}
    publish(engine, steps, "child", output=1)
    worker.run = lambda attempt: attempt.fail() if attempt.input == "ship" else attempt.succeed()
    flow = start(engine, {"sub": caller})

    assert "RESTART" in flow.refused("recover")
    worker.run = lambda attempt: attempt.succeed()
    flow.recover(action="RESTART")

    assert (flow.state, inputs(worker.attempts).count("invoice")) == ("SUCCEEDED", 2)


def test_a_child_whose_every_effect_was_undone_starts_over(engine, worker):
    publish(engine, {"hold": task("hold", compensate="undo"), "ship": task("ship", after=["hold"])}, "child")
    flow = start(engine, {"sub": call()})
    fail_to_ship(worker)
    worker.run = lambda attempt: attempt.succeed()
    worker.start_next().succeed()

    flow.recover()

    assert (flow.state, [child.state for child in children(engine)]) == ("SUCCEEDED", ["SUCCEEDED", "FAILED"])


def does_not_fit(attempt):
    attempt.report("PERMANENT", error=Failure("INVALID_INPUT", "`address` is missing"))


@pytest.mark.parametrize("step", [task("ship"), each(["ship"])], ids=lambda step: step["kind"])
def test_a_step_whose_input_does_not_fit_waits_for_mended_code(engine, worker, step):
    flow = start(engine, {"pay": task("pay", compensate="undo"), "ship": step | {"after": ["pay"]}})
    worker.run = does_not_fit
    worker.start_next().succeed()
    engine.advance(minutes=3)
    engine.restart()

    assert (flow.state, flow.get()["needs_attention"]) == ("RUNNING", True)
    assert flow.causes()[0] == "INPUT_DOES_NOT_FIT"
    assert "`address` is missing" in str(engine.get(f"{flow.path}/explain"))
    assert [event["type"] for event in flow.list("events")].count("INPUT_DOES_NOT_FIT") <= 1

    worker.run = lambda attempt: attempt.succeed()
    engine.advance(seconds=60)
    assert (flow.state, flow.get()["needs_attention"], inputs(worker.attempts, "undo")) == ("SUCCEEDED", False, [])
    assert worker.attempts[-1].grant.generation == 1


def test_a_person_can_skip_a_step_whose_input_does_not_fit(engine, worker):
    worker.run = does_not_fit
    flow = start(engine, {"ship": task()}, output=ref("steps", "ship"))

    flow.recover(step="ship", action="SKIP", output="by hand")

    assert (flow.outcome, flow.get()["needs_attention"]) == (("SUCCEEDED", "by hand"), False)
    assert [view["state"] for view in engine.items("/v1/tasks")] == ["CANCELLED"]


def test_a_family_is_kept_whole_and_purged_with_its_root(engine, worker):
    engine.put("/v1/namespace", {"retention_ms": 10_000})
    publish(engine, {"only": task()}, "child", output=0)
    flow = start(engine, {"again": loop(1, 9, definition="child")})
    worker.start_next().succeed()
    engine.advance(seconds=30)
    assert len(list(engine.items("/v1/tasks"))) == 2

    flow.control("cancel")
    worker.start_next().succeed()
    for _ in range(10):  # Each sweep takes one level.
        engine.advance(seconds=3)
    assert list(engine.items("/v1/tasks")) == list(engine.items("/v1/workflows")) == []


def test_a_finished_uncertain_workflow_is_kept_until_a_person_settles_it(engine, worker):
    engine.put("/v1/namespace", {"retention_ms": 10_000})
    flow = start(engine, {"only": task(policy={"safety": "IDEMPOTENT", "max_attempts": 1})})
    assert flow.refused("resolve").startswith("CONFLICT")
    worker.start_next().report("UNCERTAIN")
    engine.advance(seconds=30)
    assert flow.get()["effect_uncertain"]

    assert not flow.control("resolve", reason="nothing was sent")["effect_uncertain"]

    engine.advance(seconds=30)
    assert engine.request("GET", flow.path).status == 404


def test_the_task_of_a_skipped_step_cannot_be_run_again(engine, worker):
    flow = start(engine, {"pay": task()})
    attempt = worker.start_next()
    attempt.raise_error()
    flow.recover(step="pay", action="SKIP")

    reply = engine.request("POST", f"/v1/tasks/{attempt.task_id}/resolve", {"outcome": "RETRY", "generation": 1})

    assert "has gone on without it" in reply.json["error"]["message"]
    assert engine.post(f"/v1/tasks/{attempt.task_id}/resolve", {"outcome": "SUCCEEDED"})["state"] == "SUCCEEDED"


@pytest.fixture
def family(engine, worker):
    """A failed instance, what was seen of it, and its failed grandchild."""
    publish(engine, INVOICE_THEN_SHIP, "child")
    publish(engine, {"sub": call()}, "middle")
    flow = start(engine, {"sub": call("middle")})
    fail_to_ship(worker)
    return flow, flow.get()["revision"], children(engine)[0]


def test_a_parent_is_not_recovered_over_a_failure_of_its_child_that_was_not_seen(family, worker):
    flow, seen, child = family
    child.recover()
    worker.start_next().fail()

    assert flow.refused("recover", revision=seen).startswith("CONFLICT")
    assert flow.recover(revision=flow.get()["revision"])["state"] == "RUNNING"
    assert inputs(worker.attempts) == ["invoice", "ship", "ship", "ship"]


def test_a_child_that_someone_has_recovered_is_not_started_over(family, worker):
    flow, seen, child = family
    child.recover()
    worker.start_next().succeed()

    assert "someone has recovered its child" in flow.refused("recover", action="RESTART", revision=seen)
    flow.recover(revision=seen)
    assert (flow.state, len(worker.attempts)) == ("SUCCEEDED", 3)


def test_a_child_that_was_replaced_is_not_recovered_beside_its_replacement(family):
    flow, _, child = family
    flow.recover(action="RESTART")

    assert "has replaced or skipped it" in child.refused("recover")


def test_a_skipped_refund_does_not_count_as_an_undone_charge(engine, worker):
    publish(engine, {"pay": task(compensate="undo"), "ship": task(after=["pay"])}, "child")
    flow = start(engine, {"sub": call()})
    fail_to_ship(worker)
    worker.start_next().fail()
    flow.child("sub").recover(step="pay", action="SKIP")

    assert "RESTART" in flow.refused("recover")


def test_an_older_recovery_that_is_repeated_changes_nothing(engine, worker):
    worker.run = lambda attempt: attempt.fail()
    flow = start(engine, {"pay": task()})

    for key in "aba":
        flow.recover(revision=flow.get()["revision"], idempotency_key=key)

    assert len(worker.attempts) == 3
