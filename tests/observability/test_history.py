"""The stored tallies, and what is said of a queue that is in trouble."""

import json
from collections import Counter
from functools import partial
from random import Random

import pytest
from click.testing import CliRunner

from orbit.cli.main import main
from orbit.domain.tallies.rollups import MOST_NAMED, SPANS
from tests.tasks.helpers import body, causes, flush, new_token, refusal, set_queue, sql, submit, submit_all, succeed

SLOW_RETRY = {"safety": "IDEMPOTENT", "backoff": {"initial_ms": 3_600_000, "max_ms": 3_600_000}}


def total(engine, span="day", **query):
    tallies = engine.get("/v1/tallies", span=span, **query)
    for name, value in tallies["total"].items():
        assert sum(each[name] for each in tallies["buckets"]) == pytest.approx(value)
        assert sum(each[name] for each in tallies["handlers"]) == pytest.approx(value)
    return {name: value for name, value in tallies["total"].items() if value}


def holdups(engine, **query):
    return {
        each["queue_id"]: [cause["code"] for cause in each["causes"]] for each in engine.items("/v1/holdups", **query)
    }


def test_each_ending_is_counted_by_handler_and_survives_a_restart(engine):
    submit(engine, "charge", safety="IDEMPOTENT")
    submit(engine, "mail").cancel()
    engine.advance(seconds=2)
    worker = engine.worker("charge")
    attempt = worker.start_next()
    engine.advance(seconds=3)
    attempt.retry(0)
    worker.start_next().fail()

    expected = {"failed": 1, "retried": 1, "attempts": 2, "wait_total_ms": 2000, "run_total_ms": 3000}
    for _ in range(2):
        assert [total(engine, span, handler="charge") for span in SPANS] == [pytest.approx(expected, abs=1)] * 3
        assert total(engine, handler="mail") == {"cancelled": 1}
        engine.restart()


@pytest.mark.parametrize("seed", range(3))
def test_crashes_at_any_moment_neither_lose_nor_repeat_a_count(fast_engine, seed):
    def crash_after(rounds):
        engine.scheduler.call_soon(partial(crash_after, rounds - 1) if rounds else engine.crash)

    engine, random = fast_engine, Random(seed)
    engine.worker("a", "b", run=lambda attempt: attempt.succeed() if random.random() < 0.7 else attempt.fail())
    for _ in range(25):
        engine.send("POST", "/v1/tasks/batch", {"tasks": [body(random.choice("ab")) for _ in range(5)]})
        crash_after(random.randrange(30))
        engine.run_until_idle()
        engine.start()
        engine.advance(seconds=random.choice([0, 1, 70]))
    stored = Counter((task["handler"], task["state"].lower()) for task in engine.items("/v1/tasks", limit=100))
    lines = engine.get("/v1/tallies")["handlers"]
    assert {(each["handler"], state): each[state] for each in lines for state in ("succeeded", "failed")} == stored


def test_work_leaves_each_span_in_turn_and_old_rows_are_deleted(fast_engine):
    submit(fast_engine).cancel()
    for hours, left in [(2, ["day", "week"]), (23, ["week"]), (7 * 24, [])]:
        fast_engine.advance(hours=hours)
        assert [span for span in SPANS if total(fast_engine, span)] == left
    flush(fast_engine)
    assert sql(fast_engine, "SELECT id FROM orbit_rollups ORDER BY id") == [(b"beginning",)]


def test_names_are_bounded_and_nothing_goes_uncounted(fast_engine):
    queues = [f"q{number}" for number in range(MOST_NAMED + 20)]
    for queue in queues:
        fast_engine.send("PUT", f"/v1/queues/{queue}", {})
    fast_engine.run_until_idle()
    for minute in range(2):
        bodies = [body(f"h{minute}-{number}") for number in range(300)] + [body(queue_id=each) for each in queues]
        submit_all(fast_engine, [{**each, "policy": {"total_timeout_ms": 1000}} for each in bodies])
        fast_engine.advance(minutes=1)
    fast_engine.restart()

    assert total(fast_engine) == {"failed": 2 * len(bodies)}
    tallies = fast_engine.get("/v1/tallies")
    assert (len(tallies["handlers"]), tallies["partial"]) == (2 * MOST_NAMED + 1, False)
    assert fast_engine.get("/v1/tallies", queue_id=queues[-1])["partial"]


def test_a_token_sees_only_its_queues_and_bad_queries_are_refused(fast_engine):
    for queue in ("default", "mail"):
        set_queue(fast_engine, queue, paused=True)
        submit(fast_engine, queue_id=queue).cancel()
    token = new_token(fast_engine, ["queues:read"], queues=["mail"])["token"]

    def get(target):
        return fast_engine.request("GET", target, token=token)

    assert [each["queue_id"] for each in get("/v1/tallies").json["handlers"]] == ["mail"]
    assert [each["queue_id"] for each in get("/v1/holdups").json["items"]] == ["mail"]
    assert refusal(get("/v1/tallies?queue_id=default"))[1] == "PERMISSION_DENIED"
    assert refusal(get("/v1/tallies?span=year"))[1] == "INVALID_ARGUMENT"
    assert refusal(fast_engine.request("GET", "/v1/tallies?queue_id=typo"))[1] == "NOT_FOUND"


def test_a_damaged_row_does_not_keep_the_namespace_from_serving(fast_engine):
    submit(fast_engine).cancel()
    flush(fast_engine)
    sql(fast_engine, f"UPDATE orbit_rollups SET body=X'0000000000' WHERE id=X'{b'open/0'.hex()}'")
    fast_engine.restart()
    assert total(fast_engine) == {}


def test_tasks_that_back_off_are_a_cause_until_they_are_tried_again_even_after_a_restart(fast_engine):
    submit_all(fast_engine, [*[body(**SLOW_RETRY)] * 50, body(delay_ms=36_000_000)])
    worker = fast_engine.worker("job")
    for attempt in worker.running:
        attempt.raise_error()
    assert holdups(fast_engine) == {"default": ["FAILING", "BACKOFF"]}
    fast_engine.restart(minutes=6)
    assert causes(fast_engine)["BACKOFF"]["message"].startswith("50 task(s)")
    fast_engine.advance(minutes=60)
    assert holdups(fast_engine) == {}


def test_a_handler_is_failing_only_while_failures_are_as_many_as_successes(fast_engine):
    fast_engine.worker("job", run=lambda attempt: succeed(attempt) if attempt.input else attempt.fail())
    submit_all(fast_engine, [body(input=False)] * 3)
    assert holdups(fast_engine) == {"default": ["FAILING"]}
    submit_all(fast_engine, [body(input=True)] * 4)
    assert holdups(fast_engine) == {}


def test_a_queue_without_its_worker_is_a_cause_whether_or_not_tasks_are_running(fast_engine):
    worker = fast_engine.worker("job")
    submit(fast_engine)
    attempt = worker.start_next()
    assert holdups(fast_engine) == {}
    worker.disconnect()
    assert holdups(fast_engine) == {"default": ["WORKER_LOST"]}
    worker.reconnect()
    attempt.succeed()
    assert holdups(fast_engine) == {}
    worker.leave()
    assert holdups(fast_engine) == {"default": ["NO_WORKER"]}


def test_a_limit_holds_a_queue_up_only_while_a_task_is_ready(fast_engine):
    set_queue(fast_engine, max_concurrency=1)
    fast_engine.worker("job")
    for expected in ({}, {"default": ["QUEUE_CONCURRENCY"]}):
        submit(fast_engine)
        assert holdups(fast_engine) == expected


def test_every_full_queue_is_listed_across_pages(fast_engine):
    names = [f"q{number:03}" for number in range(130)]
    for name in names:
        fast_engine.send("PUT", f"/v1/queues/{name}", {"max_backlog": 0})
    fast_engine.run_until_idle()
    assert holdups(fast_engine, limit=50) == {name: ["QUEUE_FULL"] for name in names}


def test_the_commands(live_node, point_at):
    point_at(live_node)
    live_node.api.put("/v1/queues/counted", {"paused": True})
    task = live_node.api.post("/v1/tasks", {"handler": "echo", "queue_id": "counted"})
    live_node.api.post(f"/v1/tasks/{task['id']}/cancel", {})

    def run(line):
        return CliRunner().invoke(main, line, catch_exceptions=False).stdout

    assert run("queues tallies counted --span week").splitlines()[1].split() == [
        "counted",
        "echo",
        "0",
        "0",
        "1",
        "0",
        "-",
        "-",
    ]
    assert json.loads(run("queues tallies counted --json"))["total"]["cancelled"] == 1
    assert ["counted", "PAUSED"] in [line.split() for line in run("queues holdups").splitlines()]
    live_node.api.put("/v1/queues/counted", {"paused": False})
