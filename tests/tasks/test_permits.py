"""Concurrency, quotas, rates, mutex keys, pause and the backlog."""

from datetime import timedelta

import pytest

from orbit_sdk.wire import worker as wire
from tests.tasks.helpers import (
    LEASE_AND_A_BIT,
    body,
    causes,
    counts,
    inputs,
    refusal,
    set_queue,
    submit,
    submit_all,
    succeed,
    uncertain,
)


def test_queue_concurrency_holds_through_a_restart_and_a_change(engine):
    set_queue(engine, max_concurrency=2)
    submit_all(engine, [body()] * 6)
    worker = engine.worker("job")
    engine.restart()
    assert len(worker.running) == 2

    set_queue(engine, max_concurrency=1)
    worker.start_next().succeed()
    assert len(worker.running) == 1

    set_queue(engine, max_concurrency=None)
    assert len(worker.running) == 5


def test_the_namespace_quota_spans_queues_and_serves_the_most_urgent(engine):
    set_queue(engine, "mail")
    engine.put("/v1/namespace", {"max_concurrency": 1})
    worker = engine.worker("job", queues=["default", "mail"])
    for queue, priority in [("default", 1), ("default", 1), ("mail", 2)]:
        submit(engine, queue_id=queue, priority=priority, input=queue)
    engine.restart()
    assert len(worker.running) == 1

    worker.start_next().succeed()

    assert inputs(worker.running) == ["mail"]


def test_a_start_takes_all_of_its_permits_or_none(fast_engine):
    set_queue(fast_engine, "shut", max_concurrency=0)
    fast_engine.put("/v1/namespace", {"max_concurrency": 1})
    worker = fast_engine.worker("job", queues=["default", "shut"])

    submit(fast_engine, queue_id="shut", mutex_key="m", priority=3)
    submit(fast_engine, "unserved", mutex_key="m", priority=3)
    submit(fast_engine, mutex_key="m", input="free")

    assert inputs(worker.running) == ["free"]


@pytest.mark.parametrize("per_second", [0.5, 1, 2.5, 10])
def test_no_second_has_more_starts_than_the_rate_even_across_a_restart(fast_engine, per_second):
    set_queue(fast_engine, max_starts_per_second=per_second)
    starts = []
    fast_engine.worker("job", run=lambda attempt: (starts.append(fast_engine.now), attempt.succeed()))
    submit_all(fast_engine, [body()] * 300)

    fast_engine.advance(seconds=10.1)
    fast_engine.restart()
    fast_engine.advance(seconds=9.9)

    busiest = max(sum(start <= other < start + timedelta(seconds=1) for other in starts) for start in starts)
    assert busiest <= -(-per_second // 1)
    assert 19 * per_second <= len(starts) <= 21 * per_second


def test_a_mutex_key_has_one_holder_in_the_namespace(engine):
    set_queue(engine, "mail")
    worker = engine.worker("job", "other", queues=["default", "mail"])
    submit(engine, mutex_key="m", input=1)
    submit(engine, "other", mutex_key="m", queue_id="mail", input=2)
    submit(engine, mutex_key="M", input=3)
    engine.restart()
    assert inputs(worker.running) == [1, 3]

    worker.start_next().succeed()

    assert inputs(worker.running) == [3, 2]


def test_a_task_submitted_just_as_the_holder_ends_starts_at_once(fast_engine):
    worker, began = fast_engine.worker("job"), fast_engine.now
    submit(fast_engine, mutex_key="m")
    for number in range(1000):
        holder = worker.start_next()
        if number % 2:
            fast_engine.send("POST", "/v1/tasks", body(mutex_key="m"))
            holder.succeed()
        else:
            worker.send(wire.Reports([wire.Report(holder.task_id, holder.grant.token, "SUCCEEDED")]))
            submit(fast_engine, mutex_key="m")

    assert (len(worker.attempts), len(worker.running), fast_engine.now) == (1001, 1, began)


def test_a_reconciling_task_keeps_only_its_mutex_key(engine):
    set_queue(engine, max_concurrency=1)
    holder = uncertain(engine, mutex_key="m")
    blocked = submit(engine, mutex_key="m")
    engine.restart()
    engine.worker("job", run=succeed)

    assert (submit(engine)["state"], blocked["state"]) == ("SUCCEEDED", "QUEUED")

    holder.resolve("FAILED")
    assert blocked["state"] == "SUCCEEDED"


def test_a_mutex_passes_on_when_the_task_next_in_line_is_cancelled_or_expires(fast_engine):
    submit(fast_engine, mutex_key="m")
    worker = fast_engine.worker("job")
    cancelled = submit(fast_engine, mutex_key="m", priority=3)
    submit(fast_engine, mutex_key="m", priority=2, total_timeout_ms=1000)
    submit(fast_engine, mutex_key="m", input="last")
    set_queue(fast_engine, paused=True)
    worker.start_next().succeed()

    cancelled.cancel()
    fast_engine.advance(seconds=2)
    set_queue(fast_engine, paused=False)

    assert inputs(worker.running) == ["last"]


def test_a_timed_out_handler_keeps_its_permits_until_it_stops(engine):
    set_queue(engine, max_concurrency=2)
    hung = submit_all(engine, [body()] * 2)
    waiting, worker = submit(engine), engine.worker("job")

    engine.advance(hours=1, seconds=1)
    engine.restart()

    assert [attempt.cancelled for attempt in worker.running] == [True, True]
    assert sorted(causes(engine)["QUEUE_CONCURRENCY"]["task_ids"]) == hung
    worker.start_next().report("INTERRUPTED")
    assert waiting["state"] == "RUNNING"


def test_a_retry_waits_for_the_mutex_of_its_own_timed_out_attempt(fast_engine):
    submit(fast_engine, safety="IDEMPOTENT", mutex_key="m", attempt_timeout_ms=60_000)
    hung, spare = fast_engine.worker("job"), fast_engine.worker("job")
    fast_engine.advance(minutes=5)
    assert spare.attempts == []

    hung.lose()
    fast_engine.advance(**LEASE_AND_A_BIT)

    assert spare.start_next().grant.generation == 2


def test_a_pause_starts_nothing_and_lets_running_tasks_finish(engine):
    running, worker = submit(engine), engine.worker("job")
    set_queue(engine, paused=True, max_backlog=5)
    waiting = submit(engine)
    worker.start_next().succeed()
    engine.restart()
    assert (running["state"], waiting["state"]) == ("SUCCEEDED", "QUEUED")

    assert set_queue(engine, paused=False)["max_backlog"] == 5
    assert waiting["state"] == "RUNNING"


def test_a_full_queue_refuses_new_tasks_but_not_repeats(engine):
    assert engine.get("/v1/queues/default")["max_backlog"] == 2_000_000
    set_queue(engine, max_backlog=3)
    uncertain(engine)
    submit(engine, delay_ms=10**6, idempotency_key="k")
    last = submit(engine)
    engine.restart()

    full = engine.request("POST", "/v1/tasks", body(idempotency_key="new"))
    assert (refusal(full), full.headers["Retry-After"]) == ((429, "RESOURCE_EXHAUSTED"), "1")
    assert engine.request("POST", "/v1/tasks", body(delay_ms=10**6, idempotency_key="k")).status == 200

    last.cancel()
    items = engine.post("/v1/tasks/batch", {"tasks": [body(idempotency_key="new"), body()]})["items"]
    assert ("duplicate" in items[0], items[1]["error"]["code"]) == (False, "RESOURCE_EXHAUSTED")
    assert counts(engine) == {"ready": 1, "delayed": 1, "reconciling": 1, "cancelled": 1}


def test_overload_is_refused_at_the_edge_while_results_get_through(fast_engine):
    task = submit(fast_engine, "busy")
    attempt = fast_engine.worker("busy").start_next()
    flood = [fast_engine.send("POST", "/v1/tasks/batch", {"tasks": [body()] * 1000}) for _ in range(22)]

    attempt.succeed()

    assert [reply.get().status for reply in flood] == [200] * 20 + [429] * 2
    assert (task["state"], counts(fast_engine)["ready"]) == ("SUCCEEDED", 20_000)
