"""A handler owns its policy, whoever submits it and whenever."""

import pytest

from orbit_sdk.wire.tasks import Backoff, Policy
from orbit_sdk.wire.worker import HandlerOffer
from tests.tasks.helpers import LEASE_AND_A_BIT, Task, body, new_token, set_queue, submit
from tests.triggers.helpers import schedule
from tests.workflows import helpers

THREE_TRIES = Policy("IDEMPOTENT", 3, total_timeout_ms=900_000, backoff=Backoff(10, 3, 50))
UNSAFE = [Policy("RECONCILE_ONLY"), Policy()]


def job(policy, name="job"):
    return HandlerOffer(name, policy=policy)


def crash(attempt):
    attempt.raise_error()


def only_task(engine):
    [view] = engine.items("/v1/tasks", handler="job")
    return Task(engine, view["id"])


def by_schedule(engine):
    schedule(engine, cron="@yearly")
    engine.post("/v1/schedules/job/trigger")


def by_step(engine):
    helpers.start(engine, {"only": helpers.task(handler="job")})


@pytest.mark.parametrize("make", [submit, by_schedule, by_step])
@pytest.mark.parametrize("declared", ["before", "after"])
def test_work_that_names_a_handler_gets_its_declared_policy(engine, make, declared):
    if declared == "before":
        engine.worker(job(THREE_TRIES)).leave()
        engine.restart()
    make(engine)
    assert only_task(engine)["policy"]["max_attempts"] == (3 if declared == "before" else 5)

    engine.worker(job(THREE_TRIES), run=crash)
    engine.advance(seconds=1)

    assert only_task(engine).history() == ("FAILED", False, ["FAILED"] * 3)


def test_a_callers_options_amend_it_even_with_the_default_values(fast_engine):
    fast_engine.worker(job(THREE_TRIES)).leave()

    task = submit(fast_engine, max_attempts=5, total_timeout_ms=None, backoff={"initial_ms": 20})

    shown = task["policy"]
    assert (shown["safety"], shown["max_attempts"], shown["total_timeout_ms"]) == ("IDEMPOTENT", 5, None)
    assert shown["backoff"] == {"initial_ms": 20, "factor": 3, "max_ms": 50}
    assert submit(fast_engine, safety="RECONCILE_ONLY")["policy"]["safety"] == "RECONCILE_ONLY"


@pytest.mark.parametrize("policy", UNSAFE)
@pytest.mark.parametrize("declared", ["before", "after", "as IDEMPOTENT before"])
def test_no_caller_makes_a_handler_idempotent(engine, policy, declared):
    if declared != "after":
        engine.worker(job(policy if declared == "before" else THREE_TRIES)).leave()
    task = submit(engine, safety="IDEMPOTENT")

    engine.worker(job(policy), run=crash)
    engine.advance(minutes=10)

    assert task.history() == ("RECONCILING", True, ["UNKNOWN"])


@pytest.mark.parametrize(
    ("ending", "state"), [("UNCERTAIN", "RECONCILING"), ("RAISED", "RECONCILING"), ("RETRY", "RUNNING")]
)
def test_an_attempt_under_older_code_is_not_repeated_by_newer_code_that_forbids_it(engine, ending, state):
    old = engine.worker(job(Policy("IDEMPOTENT")))
    task = submit(engine, mutex_key="account")
    old.start_next().report(ending)
    old.leave()

    new = engine.worker(job(Policy("RECONCILE_ONLY")))
    engine.advance(seconds=5)
    behind = submit(engine, mutex_key="account")

    assert (task["state"], len(new.attempts), behind["state"]) == (state, int(state == "RUNNING"), "QUEUED")
    if state == "RECONCILING":
        task.resolve("SUCCEEDED", generation=1)
        assert behind["state"] == "RUNNING"


def test_the_worker_that_runs_a_task_decides_though_an_older_one_connected_last(fast_engine):
    new = fast_engine.worker(job(Policy("RECONCILE_ONLY", 2)))
    old = fast_engine.worker(job(THREE_TRIES))
    old.drain()
    task = submit(fast_engine)
    new.lose()
    fast_engine.advance(**LEASE_AND_A_BIT)

    assert task.history() == ("RECONCILING", True, ["UNKNOWN"])


def test_the_workers_that_outlast_a_rolling_deploy_set_the_policy(fast_engine):
    fast_engine.worker(job(Policy(max_attempts=7)))
    fast_engine.worker(job(Policy(max_attempts=2))).leave()

    assert submit(fast_engine)["policy"]["max_attempts"] == 7


def test_budgets_stay_frozen_and_a_repeated_submit_is_still_recognised(engine):
    engine.worker(job(THREE_TRIES)).leave()
    task = submit(engine, idempotency_key="once")

    worker = engine.worker(job(Policy("IDEMPOTENT", 9, backoff=Backoff(1))), run=crash)
    engine.advance(seconds=1)

    assert len(worker.attempts) == 3
    assert submit(engine, idempotency_key="once").id == task.id
    assert engine.request("POST", "/v1/tasks", body(idempotency_key="once", max_attempts=4)).status == 409
    assert engine.post(f"{task.path}/retry")["policy"]["max_attempts"] == 9


def test_one_queues_workers_declare_nothing_for_another(fast_engine):
    set_queue(fast_engine, "mail")
    fast_engine.worker(job(THREE_TRIES), queues=["mail"], token=new_token(fast_engine, queues=["mail"])["token"])

    assert submit(fast_engine)["policy"]["safety"] == "RECONCILE_ONLY"


@pytest.mark.parametrize(("policy", "state"), [(Policy(), "QUEUED"), (Policy("RECONCILE_ONLY"), "RECONCILING")])
def test_polls_and_deliveries_are_repeated_unless_their_handler_says_otherwise(fast_engine, policy, state):
    engine = fast_engine
    engine.put("/v1/subscriptions/all", {"handler": "hear", "filter": {"kind": "workflow"}})
    engine.worker(job(policy, "work"), job(policy, "hear"), run=crash)

    helpers.start(engine, {"ask": helpers.poll()})

    assert [task["state"] for task in engine.items("/v1/tasks")] == [state, state]
    assert engine.get("/v1/subscriptions/all")["backlog"] == 1


def test_a_worker_that_declares_nothing_does_not_inherit_anothers_word_that_a_repeat_is_safe(fast_engine):
    fast_engine.worker(job(THREE_TRIES)).leave()
    fast_engine.worker("job", run=crash)

    assert submit(fast_engine).history() == ("RECONCILING", True, ["UNKNOWN"])
