"""Timers, polls and deadlines."""

from datetime import timedelta

import pytest

from tests.workflows.helpers import (
    PENDING,
    at,
    done,
    each,
    evict,
    inputs,
    poll,
    ref,
    start,
    task,
    timer,
    wait,
)

LATENESS = timedelta(milliseconds=50)


def race_wake_ups(engine, flow, count, due):
    """Alarms, and requests that load the instance and fire what is due, all at the instant when it is."""
    engine.scheduler.leap(engine.scheduler.now() + (at(due) - engine.now) // timedelta(microseconds=1) + 1000)
    replies = [engine.send("GET", f"{flow.path}/explain") for _ in range(count)]
    assert [engine.wait(reply).status for reply in replies] == [200] * count


@pytest.mark.parametrize("seconds", [2, 13], ids=["in memory", "evicted"])
def test_twelve_racing_wake_ups_of_a_timer_make_one_successor(engine, worker, seconds):
    flow = start(engine, {"nap": timer(seconds), "next": task(after=["nap"])})
    due = flow.step("nap")["wake_at"]
    engine.advance(seconds=seconds - 1)

    race_wake_ups(engine, flow, 12, due)

    assert [step["name"] for step in flow.list("steps")] == ["nap", "next"]
    assert len(worker.attempts) == len(list(engine.items("/v1/tasks"))) == 1


@pytest.mark.parametrize("seconds", [2, 13], ids=["in memory", "evicted"])
def test_eight_racing_wake_ups_of_a_poll_make_one_round(engine, worker, seconds):
    flow = start(engine, {"ask": poll(seconds)})
    worker.start_next().succeed(PENDING)
    due = flow.step("ask")["wake_at"]
    engine.advance(seconds=seconds - 1)

    race_wake_ups(engine, flow, 8, due)

    assert flow.step("ask")["rounds"] == len(list(engine.items("/v1/tasks"))) == 2


def test_untouched_timers_and_polls_fire_once_and_on_time(engine):
    lengths = [1, 29, 31, 45, 90]
    engine.worker("work", run=lambda attempt: attempt.succeed(PENDING))
    naps = [start(engine, {"nap": timer(seconds)}) for seconds in lengths]
    for seconds in lengths:
        start(engine, {"ask": poll(seconds, max_rounds=3, business_key=str(seconds))})

    engine.advance(minutes=5)

    for seconds, flow in zip(lengths, naps, strict=True):
        [nap] = flow.list("steps")
        assert timedelta() <= at(nap["ended_at"]) - at(nap["started_at"]) - timedelta(seconds=seconds) < LATENESS
        third, second, first = engine.items("/v1/tasks", business_key=seconds)
        for earlier, later in ((first, second), (second, third)):
            gap = at(later["created_at"]) - at(earlier["completed_at"])
            assert timedelta() <= gap - timedelta(seconds=seconds) < LATENESS


def test_a_timer_can_wait_for_an_instant(engine):
    instant = engine.now + timedelta(minutes=1)
    flow = start(engine, {"nap": {"kind": "TIMER", "until": ref("input")}}, instant.isoformat())

    engine.advance(seconds=59)
    assert flow.state == "RUNNING"
    engine.advance(seconds=2)

    assert (flow.state, at(flow.step("nap")["wake_at"])) == ("SUCCEEDED", instant)


def test_pause_a_full_quota_and_a_restart_move_no_time_and_no_budget(engine, worker):
    steps = {"nap": timer(600), "go": wait(timeout_ms=700_000), "ask": poll(500, timeout_ms=800_000)}
    flow = start(engine, {**steps, "flaky": task(policy={"max_attempts": 2})}, timeout_ms=900_000)
    worker.start_next().succeed(PENDING)
    flaky = worker.start_next()
    flaky.retry(after_ms=5000)
    engine.put("/v1/queues/default", {"max_backlog": 1, "paused": True})

    def facts():
        steps = [step | {"workflow_revision": None} for step in flow.list("steps")]
        return steps, flow.get()["deadline"], engine.get(f"/v1/tasks/{flaky.task_id}")

    before = facts()
    for disturb in (lambda: flow.control("pause"), engine.restart, lambda: flow.control("resume"), engine.restart):
        disturb()
        evict(engine)
        assert facts() == before

    engine.put("/v1/queues/default", {"paused": False})
    worker.start_next().retry()
    assert (flow.state, facts()[2]["attempt_count"]) == ("FAILED", 2)


def test_a_retry_is_not_a_round_and_each_round_is_the_same_task(engine, worker):
    flow = start(
        engine, {"ask": poll(input=ref("input"), mutex_key="m", max_rounds=2)}, [1], output=ref("steps", "ask")
    )

    worker.start_next().raise_error()
    engine.advance(seconds=5)
    worker.start_next().succeed(PENDING)
    assert flow.step("ask")["rounds"] == 1
    engine.advance(seconds=11)
    worker.start_next().succeed(done("ready"))

    assert flow.outcome == ("SUCCEEDED", "ready")
    second, first = engine.items("/v1/tasks")
    assert all(first[field] == second[field] for field in ("input", "handler", "policy", "mutex_key"))
    assert (first["attempt_count"], first["policy"]["safety"]) == (2, "IDEMPOTENT")


@pytest.mark.parametrize(
    ("budget", "code"), [({"max_rounds": 3}, "POLL_EXHAUSTED"), ({"timeout_ms": 25_000}, "TIMED_OUT")]
)
def test_a_poll_that_runs_out_can_branch(engine, budget, code):
    worker = engine.worker("work", run=lambda attempt: attempt.succeed(PENDING))
    flow = start(engine, {"ask": poll(on_timeout="give up", **budget), "give up": task(ref("errors", "ask", "code"))})

    engine.advance(minutes=1)

    assert inputs(worker.attempts) == [None, None, None, code]
    assert flow.state == "SUCCEEDED"


@pytest.mark.parametrize(
    ("answer", "code"), [(lambda round: round.fail(), "PERMANENT"), (lambda round: round.succeed("soon"), "WRONG_TYPE")]
)
def test_only_pending_earns_another_round(engine, worker, answer, code):
    flow = start(engine, {"ask": poll()})

    answer(worker.start_next())
    engine.advance(minutes=1)

    assert (flow.outcome, len(worker.attempts)) == (("FAILED", code), 1)


def answer_as_the_node_dies(engine, attempt, result):
    """The result is committed while its instance is out of memory, and the node dies before it has loaded that."""
    evict(engine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("orbit.actors.workflows.workflows.WorkflowsActor._want", lambda self, instance_id: None)
        attempt.succeed(result)
    assert attempt.acknowledged
    engine.crash()


def test_a_fresh_node_carries_on_with_the_original_times(engine, worker):
    flow = start(engine, {"nap": timer(20), "next": task("next", after=["nap"]), "ask": poll(60, input="ask")})
    round_one = worker.start_next()
    due = flow.step("nap")["wake_at"]
    answer_as_the_node_dies(engine, round_one, PENDING)

    engine.restart(seconds=15)
    engine.advance(seconds=1)

    answered = at(engine.get(f"/v1/tasks/{round_one.task_id}")["completed_at"])
    assert (flow.step("nap")["wake_at"], at(flow.step("ask")["wake_at"])) == (due, answered + timedelta(seconds=60))
    assert inputs(worker.attempts) == ["ask", "next"]
    engine.advance(seconds=60)
    assert inputs(worker.attempts) == ["ask", "next", "ask"]


@pytest.mark.parametrize(
    ("step", "result", "output"),
    [(task(), 1, 1), (poll(timeout_ms=20_000), done(1), 1), (each([0, 1], concurrency=1), 1, [1, 1])],
    ids=["task", "poll", "map"],
)
def test_a_stored_result_wins_at_a_deadline(engine, worker, step, result, output):
    flow = start(engine, {"a": step}, timeout_ms=25_000, output=ref("steps", "a"))
    if step["kind"] == "MAP":
        worker.start_next().succeed(result)
    answer_as_the_node_dies(engine, worker.start_next(), result)

    engine.restart(minutes=1)
    engine.advance(seconds=1)

    assert flow.outcome == ("SUCCEEDED", output)


def test_a_deadline_waits_for_the_real_outcome_of_a_task_in_flight(engine, worker):
    flow = start(engine, {"charge": task(), "nap": timer(60), "ship": task(after=["charge"])}, timeout_ms=5000)
    charge = worker.start_next()

    engine.advance(seconds=20)
    assert (flow.state, flow.states(), charge.cancelled) == (
        "SETTLING",
        {"charge": "ACTIVE", "nap": "CANCELLED"},
        False,
    )
    charge.raise_error()
    engine.restart(hours=1)
    assert (flow.step("charge")["state"], flow.step("charge")["effect_uncertain"]) == ("ACTIVE", True)
    assert flow.get()["needs_attention"] and "RECONCILING" in flow.causes()
    engine.post(f"/v1/tasks/{charge.task_id}/resolve", {"outcome": "SUCCEEDED", "result": "paid"})

    assert flow.outcome == ("FAILED", "DEADLINE_EXCEEDED")
    assert (flow.step("charge")["output"], flow.get()["needs_attention"], len(worker.attempts)) == ("paid", False, 1)


def test_a_query_in_flight_at_the_polls_deadline_still_counts(engine, worker):
    flow = start(engine, {"ask": poll(timeout_ms=5000)}, output=ref("steps", "ask"))

    engine.advance(seconds=20)
    assert flow.states() == {"ask": "ACTIVE"}
    worker.start_next().succeed(done(1))

    assert flow.outcome == ("SUCCEEDED", 1)


def test_a_deadline_runs_through_a_pause(engine):
    flow = start(engine, {"go": wait()}, timeout_ms=30_000)
    flow.control("pause")

    engine.advance(seconds=31)

    assert flow.outcome == ("FAILED", "DEADLINE_EXCEEDED")
