import pytest

from tests.workflows.helpers import (
    Instance,
    attempt_on,
    call,
    each,
    evict,
    inputs,
    loop,
    publish,
    ref,
    start,
    task,
    wait,
)

TWO_STEPS = {"first": task("first", compensate="undo"), "second": task("second", after=["first"])}


def test_a_child_runs_at_its_pinned_version_and_names_its_parent(engine, worker):
    publish(engine, {"a": task(ref("input"))}, "child", output=ref("steps", "a"))
    flow = start(engine, {"go": wait(), "sub": call(input=ref("steps", "go"))}, output=ref("steps", "sub"))
    publish(engine, {}, "child")

    flow.signal(payload=20)
    engine.restart()
    attempt_on(worker, 20).succeed(21)

    assert (flow.outcome, flow.child("sub").get()["version"]) == (("SUCCEEDED", 21), 1)
    source = engine.get(f"{flow.child('sub').path}/source")
    assert (source["kind"], source["id"]) == ("workflow", flow.id)


def test_a_childs_failure_fails_its_step_and_a_restart_makes_a_new_child(engine, worker):
    publish(engine, {"a": task()}, "child")
    flow = start(engine, {"sub": call()})
    first = flow.child("sub")

    worker.start_next().fail("no stock")
    assert flow.get()["error"]["message"] == "step 'sub': step 'a': no stock"
    flow.recover(action="RESTART")
    worker.start_next().succeed()

    assert (flow.state, first.state, flow.child("sub").state) == ("SUCCEEDED", "FAILED", "SUCCEEDED")


@pytest.fixture(
    params=[call("middle"), each([1], definition="middle"), loop(0, 1, definition="middle")],
    ids=["call", "map", "loop"],
)
def family(engine, worker, request):
    """A parent and its grandchild, out of memory, whose first step is running."""
    publish(engine, TWO_STEPS, "child", output=1)
    publish(engine, {"sub": call()}, "middle", output=1)
    parent = start(engine, {"sub": request.param}, timeout_ms=600_000)
    evict(engine)
    return parent, Instance(engine, worker.running[0].grant.workflow_id)


def test_pause_and_resume_reach_a_grandchild(engine, worker, family):
    parent, grandchild = family

    parent.control("pause")
    worker.start_next().succeed()
    engine.restart()
    assert (grandchild.state, worker.running) == ("PAUSED", [])
    parent.control("resume")
    worker.start_next().succeed()

    assert parent.state == "SUCCEEDED"


@pytest.mark.parametrize("cause", ["cancel", "deadline"])
def test_a_parent_ends_only_after_its_paused_grandchild_has_settled_and_compensated(engine, worker, family, cause):
    parent, grandchild = family
    parent.control("pause")

    parent.control("cancel") if cause == "cancel" else engine.advance(minutes=11)
    worker.start_next().succeed("made")
    assert (parent.state, grandchild.state) == ("SETTLING", "SETTLING")
    worker.start_next().succeed()

    assert (parent.state, grandchild.state) == ("CANCELLED" if cause == "cancel" else "FAILED", "CANCELLED")
    assert inputs(worker.attempts) == ["first", {"input": "first", "output": "made"}]


def test_a_forced_cancel_reaches_a_grandchilds_handler(worker, family):
    family[0].control("cancel", force=True)

    assert worker.running[0].cancelled


def test_children_that_end_at_once_do_not_hold_the_node_in_one_transaction(fast_engine, monkeypatch):
    engine = fast_engine
    monkeypatch.setattr("orbit.actors.storage.group_commit.BATCH_BYTES", 20_000)
    publish(engine, {}, "child", output=ref("input"))
    publish(engine, {"spin": loop(1, 300, definition="child")})

    started = engine.send("POST", "/v1/workflows", {"definition": "flow"})
    cancels = []
    started.when_done(lambda: cancels.append(engine.send("POST", f"/v1/workflows/{started.get().json['id']}/cancel")))
    engine.advance(seconds=1)

    flow = Instance(engine, cancels[0].get().json["id"])
    assert flow.state == "CANCELLED"
    assert 0 < flow.step("spin")["rounds"] < 300


def test_children_count_towards_the_limit_of_unfinished_workflows(engine, monkeypatch):
    monkeypatch.setattr("orbit.domain.definitions.library.MAX_UNFINISHED", 3)
    publish(engine, {"go": wait()}, "child")

    flow = start(engine, {"map": each([1, 2, 3], definition="child")})

    assert "limit of 3 unfinished workflows" in flow.get()["error"]["message"]
    assert flow.state == "FAILED"


def test_a_child_can_be_recovered_by_itself_and_its_output_given_to_the_parent(engine, worker):
    publish(engine, {"first": task("first"), "second": task("second", after=["first"])}, "child", output=7)
    flow = start(engine, {"sub": call()}, output=ref("steps", "sub"))
    worker.start_next().succeed()
    worker.start_next().fail()
    child = flow.child("sub")

    child.recover()
    worker.start_next().succeed()
    assert flow.state == "FAILED"
    flow.recover(step="sub", action="SKIP", output=child.get()["output"])

    assert (flow.outcome, inputs(worker.attempts)) == (("SUCCEEDED", 7), ["first", "second", "second"])
