import pytest

from tests.workflows.helpers import (
    MIB,
    SAFE,
    attempt_on,
    call,
    each,
    fail,
    inputs,
    loop,
    publish,
    ref,
    start,
    task,
    wait,
)

ONE_SAFE_ATTEMPT = {**SAFE, "max_attempts": 1}


def undoable(name, **options):
    return task(name, compensate="undo", **options)


SAGA = {"reserve": undoable("reserve"), "charge": undoable("charge", after=["reserve"]), "go": wait(after=["charge"])}


def succeed_all(worker, between=lambda: None):
    while worker.running:
        attempt = worker.running[0]
        attempt.succeed(f"did {attempt.input}")
        between()


def undone(worker):
    return [request["input"] for request in inputs(worker.attempts, "undo")]


def needing_a_person(engine):
    return [flow["id"] for flow in engine.items("/v1/workflows", needs_attention="true")]


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (lambda flow: flow.signal(), ("FAILED", "on_purpose")),
        (lambda flow: flow.control("cancel"), ("CANCELLED", "CANCELLED")),
        (lambda flow: flow.engine.advance(minutes=2), ("FAILED", "DEADLINE_EXCEEDED")),
    ],
    ids=["failure", "cancel", "deadline"],
)
def test_steps_are_undone_once_in_reverse_order(engine, worker, end, outcome):
    steps = {**SAGA, "skipped": undoable("skipped", when=False), "no": fail(after=["go"])}
    flow = start(engine, dict(reversed(steps.items())), timeout_ms=60_000)
    succeed_all(worker)

    end(flow)
    assert (flow.state, len(worker.running)) == ("SETTLING", 1)
    succeed_all(worker, engine.restart)

    assert flow.outcome == outcome
    assert inputs(worker.attempts, "undo") == [
        {"input": name, "output": f"did {name}"} for name in ("charge", "reserve")
    ]
    assert flow.refused("recover").startswith("CONFLICT")


@pytest.mark.parametrize(("verdict", "expected"), [("SUCCEEDED", ["charge", "reserve"]), ("FAILED", ["reserve"])])
def test_a_reconciling_step_holds_compensation_back(engine, worker, verdict, expected):
    flow = start(engine, SAGA)
    worker.start_next().succeed()
    charge = worker.start_next()
    charge.raise_error()

    flow.control("cancel")
    engine.restart(hours=1)
    assert (undone(worker), needing_a_person(engine)) == ([], [flow.id])
    engine.post(f"/v1/tasks/{charge.task_id}/resolve", {"outcome": verdict})
    succeed_all(worker)

    assert (undone(worker), flow.state, needing_a_person(engine)) == (expected, "CANCELLED", [])


def test_a_failed_step_is_undone_only_if_it_may_have_had_its_effect(engine, worker):
    flow = start(engine, {name: undoable(name, policy=ONE_SAFE_ATTEMPT) for name in ("refused", "lost")})

    attempt_on(worker, "lost").report("INTERRUPTED")
    attempt_on(worker, "refused").fail()
    succeed_all(worker)

    assert (inputs(worker.attempts, "undo"), flow.state) == ([{"input": "lost", "output": None}], "FAILED")


@pytest.mark.parametrize(("action", "again"), [({}, ["charge"]), ({"step": "charge", "action": "SKIP"}, [])])
def test_a_failed_compensation_waits_for_an_operator(engine, worker, action, again):
    flow = start(engine, SAGA)
    succeed_all(worker)
    flow.control("cancel")

    worker.running[0].fail("the bank is closed")
    engine.restart(days=9)
    assert (needing_a_person(engine), flow.causes()[0], worker.running) == ([flow.id], "COMPENSATION_FAILED", [])
    flow.recover(**action)
    succeed_all(worker)

    assert (undone(worker), flow.state, needing_a_person(engine)) == (["charge", *again, "reserve"], "CANCELLED", [])


def test_compensation_has_its_own_time_budget(engine):
    worker = engine.worker("work")
    flow = start(engine, SAGA, timeout_ms=10_000, compensation_timeout_ms=60_000)
    succeed_all(worker)

    engine.advance(seconds=65)
    assert (flow.state, needing_a_person(engine)) == ("SETTLING", [])
    engine.advance(seconds=10)
    assert needing_a_person(engine) == [flow.id]
    flow.recover()
    succeed_all(engine.worker("undo"))

    assert flow.outcome == ("FAILED", "DEADLINE_EXCEEDED")


def test_a_paused_workflow_compensates_when_it_is_resumed(engine, worker):
    flow = start(engine, SAGA)
    worker.start_next().succeed()
    flow.control("pause")

    worker.start_next().fail()
    assert (worker.running, needing_a_person(engine)) == ([], [flow.id])
    flow.control("resume")
    succeed_all(worker)

    assert (undone(worker), flow.state) == (["reserve"], "FAILED")


def test_a_maps_items_are_undone_and_recovery_repeats_only_the_failed_undo(engine, worker, monkeypatch):
    monkeypatch.setattr("orbit.actors.workflows.instance.ITEMS_PER_READ", 2)
    step = each(list(range(9)), concurrency=1, tolerated_failures=2, compensate="undo", policy=ONE_SAFE_ATTEMPT)
    flow = start(engine, {"map": step})
    endings = ["SUCCEEDED", "INTERRUPTED", "SUCCEEDED", "PERMANENT", "SUCCEEDED", "PERMANENT"]
    for ending in endings:
        worker.start_next().report(ending, "made")

    worker.start_next().succeed()
    worker.start_next().fail()
    engine.restart()
    assert needing_a_person(engine) == [flow.id]
    flow.recover()
    succeed_all(worker, engine.restart)

    requests = [(request["input"], request["output"]) for request in inputs(worker.attempts, "undo")]
    assert requests == [(4, "made"), (2, "made"), (2, "made"), (1, None), (0, "made")]
    assert flow.outcome == ("FAILED", "ITEMS_FAILED")


def test_a_call_and_a_loop_are_each_undone_once(engine, worker):
    publish(engine, {}, "child", output="out")
    flow = start(
        engine, {"sub": call(input="in", compensate="undo"), "loop": loop(9, 9, compensate="undo", after=["sub"])}
    )

    worker.start_next().succeed(1)
    worker.start_next().succeed(2)
    worker.start_next().fail()
    succeed_all(worker)

    assert inputs(worker.attempts, "undo") == [{"input": 0, "output": 2}, {"input": "in", "output": "out"}]
    assert flow.state == "FAILED"


def test_a_compensation_whose_input_is_too_large_says_so_and_can_be_skipped(engine, worker):
    flow = start(engine, {"a": undoable(ref("input")), "no": fail(after=["a"])}, "x" * (MIB // 2))

    worker.start_next().succeed("y" * (MIB // 2))

    assert (flow.list("steps")[-1]["error"]["code"], needing_a_person(engine)) == ("TOO_LARGE", [flow.id])
    assert flow.recover(step="a", action="SKIP")["state"] == "FAILED"
