import pytest

from tests.workflows.helpers import (
    PENDING,
    SAFE,
    attempt_on,
    crash_after,
    evict,
    fail,
    inputs,
    poll,
    ref,
    start,
    task,
    timer,
    wait,
)


def test_a_pause_collects_results_and_signals_and_starts_nothing(engine, worker):
    flow = start(engine, {"a": task(), "go": wait(), "ask": poll(), "next": task("next", after=["a", "go"])})

    assert flow.control("pause", reason="a freeze")["state"] == "PAUSED"
    for attempt in worker.running:
        attempt.succeed(PENDING)
    flow.signal()
    engine.restart(minutes=1)
    assert flow.states() == {"a": "SUCCEEDED", "go": "SUCCEEDED", "ask": "ACTIVE"}
    assert (worker.running, flow.causes()[0]) == ([], "PAUSED")
    flow.control("resume")

    assert len(worker.running) == 2
    audited = [(entry["action"], entry["reason"]) for entry in engine.items("/v1/audit") if entry["target"] == flow.id]
    assert audited == [("workflow.resume", None), ("workflow.pause", "a freeze")]


def test_a_cancel_interrupts_only_what_is_safe_until_it_is_forced(engine, worker):
    flow = start(engine, {"safe": task("safe", policy=SAFE), "charge": task("charge"), "go": wait()})
    safe, charge = worker.running

    assert flow.control("cancel", reason="changed my mind")["state"] == "SETTLING"
    assert (safe.cancelled, charge.cancelled) == (True, False)
    safe.report("INTERRUPTED")
    assert flow.refused("pause").startswith("CONFLICT")
    flow.control("cancel", force=True)
    assert charge.cancelled
    charge.report("INTERRUPTED")
    assert (flow.state, flow.get()["needs_attention"]) == ("SETTLING", True)
    engine.post(f"/v1/tasks/{charge.task_id}/resolve", {"outcome": "FAILED"})

    assert (flow.state, flow.get()["error"]["message"]) == ("CANCELLED", "changed my mind")
    assert flow.control("cancel")["state"] == "CANCELLED"
    assert all(flow.refused(action).startswith("CONFLICT") for action in ("pause", "resume", "recover"))


def test_a_cancel_that_was_committed_reaches_a_waiting_task_whenever_the_node_dies(engine):
    outcomes = set()
    for callbacks in range(24):
        flow = start(engine, {"a": task()})
        evict(engine)

        engine.send("POST", f"{flow.path}/cancel")
        crash_after(engine, callbacks)
        engine.run_until_idle()
        engine.restart()
        engine.advance(seconds=1)

        outcomes.add((flow.state, engine.get(f"/v1/tasks/{flow.step('a')['task_id']}")["state"]))
    assert outcomes == {("RUNNING", "QUEUED"), ("CANCELLED", "CANCELLED")}


def test_cancelling_a_steps_task_fails_the_step(engine):
    flow = start(engine, {"a": task()})

    engine.post(f"/v1/tasks/{flow.step('a')['task_id']}/cancel")

    assert (flow.outcome, flow.states()) == (("FAILED", "CANCELLED"), {"a": "FAILED"})


def test_recovery_runs_only_what_failed_or_was_stopped_and_keeps_its_times(engine, worker):
    steps = {"done": task("done"), "bad": task("bad"), "nap": timer(100), "go": wait(timeout_ms=200_000)}
    flow = start(engine, {**steps, "last": task("last", after=list(steps))})
    times = flow.step("nap")["wake_at"], flow.step("go")["deadline"]
    attempt_on(worker, "done").succeed()
    attempt_on(worker, "bad").fail()
    engine.restart(seconds=50)

    assert flow.recover()["state"] == "RUNNING"
    assert (flow.step("nap")["wake_at"], flow.step("go")["deadline"]) == times
    attempt_on(worker, "bad").succeed()
    flow.signal()
    engine.advance(seconds=51)
    attempt_on(worker, "last").succeed()

    assert (flow.outcome, inputs(worker.attempts)) == (("SUCCEEDED", None), ["done", "bad", "bad", "last"])
    history = [(step["activation"], step["state"]) for step in flow.list("steps") if step["name"] == "bad"]
    assert history == [(1, "FAILED"), (2, "SUCCEEDED")]
    assert next(engine.items("/v1/audit"))["action"] == "workflow.recover"


def test_a_round_that_was_withdrawn_is_not_counted(engine, worker):
    flow = start(engine, {"ask": poll(handler="query", max_rounds=1), "bad": task()})
    worker.start_next().fail()

    flow.recover()

    assert flow.step("ask")["rounds"] == 1


@pytest.mark.parametrize("action", [{"action": "RETRY"}, {"action": "SKIP", "output": "new"}], ids=["retry", "skip"])
def test_a_replaced_activations_late_result_is_ignored(engine, worker, action):
    flow = start(engine, {"stuck": task(), "go": wait()}, output=ref("steps", "stuck"))
    old = worker.start_next()

    flow.recover(step="stuck", force=True, **action)
    old.succeed("old")
    for attempt in worker.running:
        attempt.succeed("new")
    flow.signal()

    assert flow.outcome == ("SUCCEEDED", "new")
    assert flow.list("steps")[0]["error"]["code"] == "SUPERSEDED"


def test_a_retry_beside_a_task_that_may_have_its_effect_needs_force(engine, worker):
    flow = start(engine, {"pay": task()})
    worker.start_next().report("UNCERTAIN")

    with pytest.raises(AssertionError, match=r"409.*may still have its effect"):
        flow.recover(step="pay")

    assert len(worker.attempts) == 1


def test_a_retry_does_not_run_a_step_whose_condition_cannot_be_judged(engine, worker):
    flow = start(engine, {"pay": task(when=ref("input", "approved"))}, {})

    flow.recover()

    assert (flow.outcome, worker.attempts) == (("FAILED", "MISSING_VALUE"), [])


def test_recovering_one_of_two_failures_leaves_the_other(engine, worker):
    flow = start(engine, {"a": task(), "b": task()})
    for attempt in worker.running:
        attempt.fail()

    assert flow.recover(step="a", action="SKIP")["error"]["message"].startswith("step 'b'")
    assert flow.recover(step="b", action="SKIP")["state"] == "SUCCEEDED"


def test_a_recovery_that_cannot_work_is_refused_and_changes_nothing(engine, worker):
    flow = start(engine, {"a": task(), "b": task(after=["a"])}, timeout_ms=60_000)
    assert "nothing here to recover" in flow.refused("recover")
    worker.start_next().fail()
    events = flow.list("events")

    assert flow.refused("recover", step="nope").startswith("NOT_FOUND")
    assert flow.refused("recover", step="b").startswith("CONFLICT")
    assert "`step` is missing" in flow.refused("recover", action="SKIP")
    assert "only with `action` SKIP" in flow.refused("recover", output=1)
    engine.advance(minutes=2)
    assert "nothing moves a deadline" in flow.refused("recover")
    assert flow.list("events") == events


def test_explain_names_each_thing_that_is_waited_for(engine):
    flow = start(engine, {"a": task(), "nap": timer(60), "go": wait()})
    evict(engine)

    assert flow.causes() == ["WAITING_FOR_TASK", "SLEEPING", "WAITING_FOR_SIGNAL", "NO_WORKER"]


def test_a_deploy_check_sees_the_future_steps_of_unfinished_instances(engine):
    flow = start(engine, {"go": wait(), "later": task(after=["go"], compensate="undo")})
    engine.restart()

    def needed():
        return {need["handler"] for need in engine.get("/v1/handlers/needed")["items"]}

    assert needed() == {"work", "undo"}
    flow.control("cancel")
    assert needed() == set()


def test_a_deploy_check_leaves_out_finished_steps(engine, worker):
    flow = start(engine, {"first": task(), "go": wait(after=["first"]), "stop": fail(after=["go"])})
    assert {need["handler"] for need in engine.get("/v1/handlers/needed")["items"]} == {"work"}

    worker.start_next().succeed()

    assert (flow.state, engine.get("/v1/handlers/needed")["items"]) == ("RUNNING", [])
