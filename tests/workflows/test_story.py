"""The views say who did what and why, what a child or an item needs, and what may still be done."""

import pytest

from tests.workflows.helpers import (
    attempt_on,
    call,
    each,
    evict,
    fail,
    publish,
    ref,
    start,
    task,
    timer,
    token,
    wait,
)

RECEIPT = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}


def told(act):
    return act["action"], act["reason"]


def test_the_instance_keeps_who_last_did_each_thing(engine, worker):
    flow = start(engine, {"go": wait()})
    flow.control("pause", reason="first")
    flow.control("resume")
    flow.control("pause", reason="second")
    flow.control("cancel", reason="fraud")
    engine.restart()

    acts = flow.get()["interventions"]
    assert list(map(told, acts)) == [("RESUME", None), ("PAUSE", "second"), ("CANCEL", "fraud")]
    assert {act["by"] for act in acts} == {engine.get("/v1/token")["name"]}
    assert [event["reason"] for event in flow.list("events") if event["by"]] == ["fraud", "second", None, "first"]


def test_a_signal_has_its_sender(engine):
    flow = start(engine, {"go": wait()})
    engine.request("POST", f"{flow.path}/signals", {"name": "go"}, token=token(engine, "workflows:signal"))

    assert flow.list("signals")[0]["sent_by"] == "limited"
    assert [(event["type"], event["by"]) for event in flow.list("events") if event["by"]] == [("PENDING", "limited")]


def test_a_late_cancel_is_not_audited_as_one_that_worked(engine):
    flow = start(engine, {"now": timer(0)})

    assert flow.control("cancel")["interventions"] == []
    assert "already SUCCEEDED" in engine.get("/v1/audit")["items"][0]["detail"]


def test_actions_follow_the_state(engine, worker):
    flow = start(engine, {"a": task("a", compensate="undo"), "b": task("b", after=["a"])})
    worker.start_next().succeed()
    assert flow.get()["actions"] == ["signal", "pause", "cancel"]
    flow.control("pause")
    worker.start_next().fail()
    assert (flow.state, flow.get()["paused"], flow.get()["actions"]) == ("SETTLING", True, ["resume", "cancel"])
    flow.control("resume")
    worker.start_next().fail()
    assert (flow.get()["trouble"]["code"], flow.get()["actions"]) == ("COMPENSATION_FAILED", ["recover"])
    flow.recover(step="a", action="SKIP", reason="by hand")

    assert (flow.state, flow.get()["actions"], flow.get()["trouble"]) == ("FAILED", ["dismiss"], None)
    undo = flow.list("steps")[-1]
    assert (undo["compensation"], undo["skipped"], told(undo["intervention"])) == (True, True, ("SKIP", "by hand"))


def test_a_failure_can_be_recovered_only_until_the_deadline(engine):
    flow = start(engine, {"a": fail()}, timeout_ms=1000)
    assert flow.get()["actions"] == ["recover", "dismiss"]
    engine.advance(seconds=2)

    assert flow.get()["actions"] == ["dismiss"]
    assert engine.get(f"{flow.path}/explain")["causes"][0]["fix"] is None


def test_uncertain_items_are_counted_and_listed_apart_from_failed_ones(engine, worker):
    flow = start(engine, {"map": each([0, 1, 2, 3], tolerated_failures=4)})
    attempt_on(worker, 0).fail()
    (held := attempt_on(worker, 1)).raise_error()
    engine.restart()
    attempt_on(worker, 3).raise_error()

    assert flow.step("map")["items"] == {
        "started": 4,
        "succeeded": 0,
        "failed": 1,
        "uncertain": 2,
        "needs_attention": 2,
    }
    assert [item["index"] for item in flow.list("items", step="map", effect_uncertain="true", limit=1)] == [1, 3]
    assert flow.list("items", step="map")[1]["error"] == engine.get(f"/v1/tasks/{held.task_id}")["error"]
    engine.post(f"/v1/tasks/{held.task_id}/resolve", {"outcome": "SUCCEEDED", "reason": "in the ledger"})
    assert [item["index"] for item in flow.list("items", step="map", needs_attention="true")] == [3]
    assert told(flow.list("items", step="map")[1]["intervention"]) == ("RESOLVE", "in the ledger")
    assert flow.step("map")["items"]["uncertain"] == 1


def test_the_items_of_an_undo_are_listed_apart(engine, worker):
    flow = start(engine, {"map": each([7], compensate="undo"), "stop": fail(after=["map"])})
    (done := worker.start_next()).succeed("charged")
    (undo := worker.start_next()).fail()

    [item], [undone] = flow.list("items", step="map"), flow.list("items", step="map", compensation="true")
    assert (item["task_id"], item["output"]) == (done.task_id, "charged")
    assert (undone["task_id"], undone["state"], undone["output"]) == (undo.task_id, "FAILED", None)


@pytest.mark.parametrize("step", [call(), each([1], definition="child")])
def test_trouble_reaches_every_ancestor_and_leaves_with_its_cause(engine, worker, step):
    publish(engine, {"charge": task()}, name="grandchild")
    publish(engine, {"inner": call("grandchild"), "go": wait()}, name="child")
    flow = start(engine, {"outer": step})
    evict(engine)
    (charge := worker.start_next()).raise_error()
    engine.restart()

    assert (flow.get()["needs_attention"], flow.step("outer")["needs_attention"]) == (True, True)
    assert flow.get()["trouble"]["message"].endswith("since a task of it has an unknown outcome")
    assert flow.causes() == ["CHILD_NEEDS_ATTENTION"]
    engine.post(f"/v1/tasks/{charge.task_id}/resolve", {"outcome": "SUCCEEDED"})
    assert (flow.get()["needs_attention"], flow.step("outer")["needs_attention"]) == (False, False)


def test_a_recovered_parent_learns_that_its_child_is_stuck(engine, worker):
    publish(engine, {"charge": task()}, name="child")
    flow = start(engine, {"outer": call()})
    worker.start_next().fail()
    flow.child("outer").recover()
    worker.start_next().raise_error()
    assert (flow.state, flow.get()["needs_attention"]) == ("FAILED", False)
    flow.recover()

    assert flow.step("outer")["trouble"]["code"] == "RECONCILING"


def test_a_skip_must_give_what_later_steps_read(engine, worker):
    flow = start(engine, {"a": task(), "b": task({"to": ref("steps", "a", "lines", 0)})})
    worker.start_next().fail()

    assert "nothing at /lines/0, which step 'b' reads" in flow.refused("recover", step="a", action="SKIP", output={})
    flow.recover(step="a", action="SKIP", output={"lines": [5]})
    assert worker.start_next().input == {"to": 5}


def test_output_schemas_make_no_new_version_and_check_a_skip(engine, worker):
    steps = {"a": task()}
    flow = start(engine, steps, output=ref("steps", "a"))
    worker.start_next().fail()
    typed = publish(engine, steps, output=ref("steps", "a"), output_schemas=[{"steps": ["a"], "schema": RECEIPT}])
    engine.restart()

    assert (typed["version"], flow.step("a")["output_schema"]) == (1, RECEIPT)
    assert "at /cents" in flow.refused("recover", step="a", action="SKIP", output={"cents": "5"})
    assert flow.recover(step="a", action="SKIP", output={"cents": "5"}, force=True)["state"] == "SUCCEEDED"


def test_an_output_that_nothing_reads_may_be_left_out(engine, worker):
    flow = start(engine, {"a": task()}, output_schemas=[{"steps": ["a"], "schema": RECEIPT}])
    worker.start_next().fail()

    assert flow.recover(step="a", action="SKIP")["state"] == "SUCCEEDED"


def test_an_output_is_corrected_until_a_step_has_used_it(engine, worker):
    steps = {"a": task("a"), "b": task(ref("steps", "a")), "go": wait(), "c": task("c", after=["a", "go"])}
    flow = start(engine, steps)
    worker.start_next().fail()
    flow.recover(step="a", action="SKIP", output="typo")
    worker.start_next().fail()
    assert "may be a repeat" in flow.refused("recover", step="a", action="SKIP", output="right")
    flow.recover(step="a", action="SKIP", output="right", activation=2)

    assert [attempt.input for attempt in worker.running] == ["right"]
    assert "'b' has used the output" in flow.refused("recover", step="a", action="SKIP", output="late", activation=3)
    worker.start_next().succeed()
    flow.signal()
    worker.start_next().succeed()
    assert flow.state == "SUCCEEDED"


def test_a_correction_does_not_count_as_a_second_step_of_a_join(engine, worker):
    flow = start(engine, {"a": task("a"), "go": wait(), "b": task(ref("steps", "a"), after=["go"])})
    worker.start_next().fail()
    flow.recover(step="a", action="SKIP", output=1)
    flow.recover(step="a", action="SKIP", output=2, activation=2)
    assert worker.running == []
    flow.signal()

    assert [attempt.input for attempt in worker.running] == [2]
