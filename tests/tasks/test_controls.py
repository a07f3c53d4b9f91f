"""A control acts on what its sender saw, and is safe to repeat."""

import pytest

from tests.tasks.helpers import new_token, refusal, set_queue, submit, uncertain


def crash(attempt):
    attempt.raise_error()


def conflict(engine, path, **body):
    reply = engine.request("POST", path, body)
    assert refusal(reply) == (409, "CONFLICT")
    return reply.json["error"]["message"]


def bulk(engine, action, filter=None, **fields):
    return engine.post(f"/v1/tasks/{action}", {"filter": filter or {}, **fields})


def reasons(result):
    return {item["task_id"]: item["reason"] for item in result["items"]}


def failed(engine):
    task, worker = submit(engine), engine.worker("job")
    worker.start_next().fail()
    worker.leave()
    return task


def finished_uncertain(engine):
    task, worker = submit(engine, safety="IDEMPOTENT", max_attempts=1), engine.worker("job")
    worker.start_next().report("UNCERTAIN")
    worker.leave()
    return task


@pytest.mark.parametrize("outcome", ["RETRY", "FAILED", "SUCCEEDED"])
def test_a_decision_about_an_earlier_attempt_is_refused_and_told_what_changed(engine, outcome):
    task = uncertain(engine)
    worker = engine.worker("doubtful", run=crash)
    task.resolve("RETRY", generation=1)
    engine.restart()

    message = conflict(engine, f"{task.path}/resolve", outcome=outcome, generation=1)

    assert "'test' resolved attempt 1 as RETRY" in message and "RECONCILING at attempt 2" in message
    assert (len(worker.attempts), task["state"]) == (1, "RECONCILING")
    assert task.resolve("FAILED", generation=2)["resolution"]["generation"] == 2


def test_a_repeated_resolve_runs_nothing_again(engine):
    task = uncertain(engine)
    worker = engine.worker("doubtful", run=crash)

    for _ in range(2):
        assert task.resolve("RETRY", generation=1, idempotency_key="k")["resolution"]["outcome"] == "RETRY"
    assert "may be a repeat" in conflict(engine, f"{task.path}/resolve", outcome="RETRY")

    assert len(worker.attempts) == 1
    assert [entry["action"] for entry in engine.items("/v1/audit")] == ["task.resolve"]


def test_a_repeated_bulk_resolve_runs_nothing_again_and_reports_the_same(engine):
    task = uncertain(engine)
    worker = engine.worker("doubtful", run=crash)
    seen = bulk(engine, "resolve", outcome="RETRY", dry_run=True)["as_of"]

    for _ in range(2):
        assert bulk(engine, "resolve", outcome="RETRY", as_of=seen, idempotency_key="k")["task_ids"] == [task.id]
    assert "has changed" in reasons(bulk(engine, "resolve", outcome="FAILED", as_of=seen))[task.id]
    assert "may be a repeat" in reasons(bulk(engine, "resolve", outcome="RETRY"))[task.id]
    assert len(worker.attempts) == 1

    seen_again = bulk(engine, "resolve", outcome="RETRY", dry_run=True)
    assert bulk(engine, "resolve", outcome="RETRY", as_of=seen_again["as_of"])["task_ids"] == seen_again["task_ids"]
    assert len(worker.attempts) == 2


def test_a_task_is_retried_once_by_any_route(engine):
    task = failed(engine)
    copy = engine.post(f"{task.path}/retry", {"idempotency_key": "mine"})["id"]
    engine.restart()

    assert task["retried_as"] == engine.post(f"{task.path}/retry", {"idempotency_key": "mine"})["id"] == copy
    assert copy in conflict(engine, f"{task.path}/retry")
    assert copy in reasons(bulk(engine, "retry", {"state": "FAILED"}, idempotency_key="other"))[task.id]
    assert len(list(engine.items("/v1/tasks"))) == 2


def test_of_two_bulk_retries_at_once_only_one_is_told_that_it_retried(engine):
    task = failed(engine)

    sent = [engine.send("POST", "/v1/tasks/retry", {"filter": {"state": "FAILED"}}) for _ in range(2)]

    assert sorted(engine.wait(reply).json["task_ids"] for reply in sent) == [[], [task.id]]


def test_a_repeated_bulk_retry_leaves_its_own_failed_copies_alone(engine):
    task = failed(engine)
    worker = engine.worker("job", run=lambda attempt: attempt.fail())

    for _ in range(2):
        assert bulk(engine, "retry", idempotency_key="k")["task_ids"] == [task.id]

    assert len(worker.attempts) == 1


def test_a_bulk_retry_skips_what_a_person_gave_up(engine):
    charge, export = uncertain(engine), finished_uncertain(engine)
    for task in (charge, export):
        task.resolve("FAILED")

    result = bulk(engine, "retry")

    assert result["task_ids"] == []
    assert all("resolved it as FAILED" in reason for reason in reasons(result).values())


def test_a_bulk_cancel_says_what_became_of_each(engine):
    unknown, done, running = uncertain(engine), failed(engine), submit(engine, "slow")
    engine.worker("slow")
    waiting = submit(engine)
    seen = bulk(engine, "cancel", dry_run=True)["as_of"]
    later = submit(engine)

    items = bulk(engine, "cancel", as_of=seen)["items"]

    assert {item["task_id"]: (item["changed"], item["state"]) for item in items} == {
        unknown.id: (True, "RECONCILING"),
        done.id: (False, "FAILED"),
        running.id: (True, "RUNNING"),
        waiting.id: (True, "CANCELLED"),
        later.id: (False, "QUEUED"),
    }


@pytest.mark.parametrize("outcome", ["FAILED", "SUCCEEDED"])
def test_a_finished_uncertain_task_is_kept_until_a_person_settles_it(engine, outcome):
    engine.put("/v1/namespace", {"retention_ms": 10_000})
    task = finished_uncertain(engine)
    engine.advance(seconds=30)
    assert bulk(engine, "resolve", outcome=outcome)["task_ids"] == []
    assert "retry it instead" in conflict(engine, f"{task.path}/resolve", outcome="RETRY")

    task.resolve(outcome, generation=1)

    assert task.history() == (outcome, False, ["UNKNOWN"])
    engine.advance(seconds=30)
    assert engine.request("GET", task.path).status == 404


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("queues", [["mail"], None])
def test_another_token_cannot_take_a_workers_id_and_have_its_task_granted_again(engine, restart, queues):
    set_queue(engine, "mail")
    task, honest = submit(engine), engine.worker("job")
    honest.disconnect()
    if restart:
        engine.restart()
    thief = engine.worker("job", queues=["mail"], token=new_token(engine, queues=queues)["token"])
    thief.id = honest.id
    for _ in range(3):
        thief.reconnect()

    assert thief.refusal.code == "PERMISSION_DENIED"
    honest.reconnect()
    honest.start_next().succeed()
    assert (task.history(), len(honest.attempts)) == (("SUCCEEDED", False, ["SUCCEEDED"]), 1)


@pytest.mark.parametrize("given_up_by", ["its lease", "its time-out"])
@pytest.mark.parametrize(("outcome", "then"), [("FAILED", ("FAILED", True)), ("RETRY", ("SUCCEEDED", False))])
def test_a_late_success_that_contradicts_a_person_is_not_lost(engine, given_up_by, outcome, then):
    task, worker = submit(engine, attempt_timeout_ms=35_000), engine.worker("job")
    attempt = worker.start_next()
    if given_up_by == "its lease":
        worker.disconnect()
    engine.advance(seconds=36)
    set_queue(engine, paused=True)
    task.resolve(outcome)

    worker.reconnect()
    attempt.succeed("ch_1")

    assert task.history() == (*then, ["SUCCEEDED"])
    assert (task["result"] or task["notes"][0]["value"]["late_result"]) == "ch_1"
