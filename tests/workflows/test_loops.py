from tests.workflows.helpers import attempt_on, inputs, loop, publish, ref, start, task

LAST = ref("steps", "loop")


def count_up(worker, between=lambda: None):
    while worker.running:
        worker.running[0].succeed(worker.running[0].input + 1)
        between()


def test_state_is_carried_through_restarts_until_the_condition_holds(engine, worker):
    flow = start(engine, {"loop": loop(4, 4, business_key=ref("index"))}, output=LAST)

    count_up(worker, engine.restart)

    assert (flow.outcome, inputs(worker.attempts)) == (("SUCCEEDED", 4), [0, 1, 2, 3])
    assert [attempt.grant.business_key for attempt in worker.attempts] == list("0123")


def test_a_loop_can_repeat_a_child(engine, worker):
    publish(engine, {"a": task(ref("input"))}, "child", output=ref("steps", "a"))
    flow = start(engine, {"loop": loop(3, 9, definition="child")}, output=LAST)

    count_up(worker, engine.restart)

    assert flow.outcome == ("SUCCEEDED", 3)
    assert len({attempt.grant.workflow_id for attempt in worker.attempts}) == 3


def test_the_maximum_is_a_failure_with_the_last_state_and_recovery_allows_as_many_again(engine, worker):
    flow = start(engine, {"loop": loop(5, 3)}, output=LAST)

    count_up(worker)
    assert (flow.outcome, flow.step("loop")["output"]) == (("FAILED", "LOOP_LIMIT"), 3)
    assert flow.get()["error"]["message"].endswith("the last state is 3")
    flow.recover()
    count_up(worker)

    assert (flow.outcome, inputs(worker.attempts)) == (("SUCCEEDED", 5), [0, 1, 2, 3, 4])


def test_recovery_repeats_only_the_iteration_that_failed(engine, worker):
    flow = start(engine, {"loop": loop(3, 3)}, output=LAST)
    worker.start_next().succeed(1)
    worker.start_next().fail()

    flow.recover()
    count_up(worker)

    assert (flow.outcome, inputs(worker.attempts)) == (("SUCCEEDED", 3), [0, 1, 1, 2])


def test_a_loop_that_reaches_its_maximum_while_settling_has_failed(engine, worker):
    flow = start(engine, {"loop": loop(5, 1), "bad": task("bad")})
    attempt_on(worker, "bad").fail()
    count_up(worker)

    flow.recover(step="bad", action="SKIP")

    assert (flow.outcome, worker.running) == (("FAILED", "LOOP_LIMIT"), [])


def test_a_pause_holds_the_next_iteration(engine, worker):
    flow = start(engine, {"loop": loop(2, 2)})

    flow.control("pause")
    count_up(worker, engine.restart)
    assert len(worker.attempts) == 1
    flow.control("resume")
    count_up(worker)

    assert flow.state == "SUCCEEDED"


def test_a_state_that_the_condition_cannot_judge_fails_the_step(engine, worker):
    flow = start(engine, {"loop": loop(2, 9)})

    worker.start_next().succeed("one")

    assert flow.outcome == ("FAILED", "WRONG_TYPE")
