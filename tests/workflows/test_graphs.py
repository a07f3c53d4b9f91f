from random import Random

from tests.workflows.helpers import SAFE, attempt_on, fail, inputs, ref, start, task, timer, wait


def test_a_false_condition_skips_what_depends_only_on_it(engine, worker):
    flow = start(
        engine,
        {
            "no": task("no", when=False),
            "below": task("below", after=["no"]),
            "yes": task("yes"),
            "join": task({"$first": [ref("steps", "below"), ref("steps", "yes")]}),
            "anyway": task({"$status": "below"}),
        },
    )

    attempt_on(worker, "yes").succeed("from yes")

    assert inputs(worker.running) == ["SKIPPED", "from yes"]
    assert flow.states() == {"no": "SKIPPED", "below": "SKIPPED", "yes": "SUCCEEDED"} | dict.fromkeys(
        ["join", "anyway"], "ACTIVE"
    )


def test_a_failure_can_be_routed(engine, worker):
    steps = {"try": task(on_failure="mend"), "next": task(after=["try"]), "mend": task(ref("errors", "try", "message"))}
    failing, passing = start(engine, steps), start(engine, steps)

    worker.start_next().fail("declined")
    worker.start_next().succeed()
    assert inputs(worker.running) == ["declined", None]
    for attempt in worker.running:
        attempt.succeed()

    assert failing.states() == {"try": "FAILED", "next": "SKIPPED", "mend": "SUCCEEDED"}
    assert passing.states() == {"try": "SUCCEEDED", "next": "SUCCEEDED", "mend": "SKIPPED"}
    assert failing.state == passing.state == "SUCCEEDED"


def test_a_fail_step_gives_its_code_and_message(engine):
    flow = start(engine, {"stop": fail(message={"$join": ["No ", ref("input")]})}, "stock")

    assert flow.outcome == ("FAILED", "on_purpose")
    assert flow.get()["error"]["message"] == "No stock"


def test_a_step_passes_every_option_to_its_task(engine):
    keys = {name: {"$join": [name, ref("input")]} for name in ("idempotency_key", "business_key", "mutex_key")}
    flow = start(engine, {"a": task(priority=3, handler_version=2, fairness_key=7, policy=SAFE, **keys)}, "!")

    made = engine.get(f"/v1/tasks/{flow.step('a')['task_id']}")

    assert {name: made[name] for name in keys} == {name: f"{name}!" for name in keys}
    assert (made["priority"], made["handler_version"], made["fairness_key"]) == (3, 2, "7")
    assert (made["policy"]["safety"], made["created_at"]) == ("IDEMPOTENT", flow.step("a")["started_at"])


def test_a_failure_cancels_what_waits_and_collects_what_runs(engine, worker):
    steps = {"bad": task("bad"), "slow": task("slow"), "queued": task(handler="nobody"), "nap": timer(60), "go": wait()}
    flow = start(engine, {**steps, "later": task(after=["slow"])})

    attempt_on(worker, "bad").fail()
    slow = attempt_on(worker, "slow")
    assert (flow.state, slow.cancelled) == ("SETTLING", False)
    slow.succeed()

    assert flow.outcome == ("FAILED", "PERMANENT")
    assert flow.states() == {"bad": "FAILED", "slow": "SUCCEEDED"} | dict.fromkeys(["queued", "nap", "go"], "CANCELLED")


def test_thousands_of_branches_join_once_after_the_last(engine):
    names = [str(number) for number in range(2000)]
    worker = engine.worker("work", capacity=len(names))
    flow = start(engine, {**{name: task(name) for name in names}, "join": task([ref("steps", n) for n in names])})
    late, *others = Random(4).sample(worker.running, len(names))

    engine.scheduler.call_soon(lambda: [attempt.succeed(attempt.input) for attempt in others])
    engine.run_until_idle()
    engine.restart()
    engine.advance(minutes=10)
    assert len(worker.attempts) == len(names)
    late.succeed(late.input)

    assert inputs(worker.running) == [names]
    worker.running[0].succeed()
    assert flow.state == "SUCCEEDED"


def test_a_full_queue_delays_steps_through_a_pause_and_a_restart(engine, worker):
    engine.put("/v1/queues/default", {"max_backlog": 1})
    flow = start(engine, {name: task(name) for name in "abcd"})
    assert "QUEUE_FULL" in flow.causes()

    flow.control("pause")
    worker.start_next().succeed()
    engine.advance(seconds=15)
    assert worker.running == []
    flow.control("resume")
    engine.restart()
    for _ in range(3):
        engine.advance(seconds=1)
        [attempt] = worker.running
        attempt.succeed()

    assert flow.state == "SUCCEEDED"
    assert sorted(inputs(worker.attempts)) == list("abcd")


def test_steps_that_share_an_idempotency_key_both_run(engine, worker):
    start(engine, {"a": task(1, idempotency_key="same"), "b": task(2, idempotency_key="same")})

    assert sorted(attempt.input for attempt in worker.running) == [1, 2]
