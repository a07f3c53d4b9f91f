"""Filters, cursors and operations on everything that a filter matches."""

import pytest

from tests.tasks.helpers import Task, body, counts, flush, refusal, set_queue, submit, submit_all, uncertain


def listed(engine, **query):
    return [task["id"] for task in engine.items("/v1/tasks", **query)]


def bulk(engine, action, filter, **fields):
    return engine.post(f"/v1/tasks/{action}", {"filter": filter, **fields})


def test_every_combination_of_filters_gives_its_tasks_newest_first(engine):
    set_queue(engine, "mail")
    grid = [(queue, handler, key) for queue in ("default", "mail") for handler in "ab" for key in "xy"] * 2
    ids = submit_all(engine, [body(handler, queue_id=queue, business_key=key) for queue, handler, key in grid])
    for task_id in ids[::3]:
        Task(engine, task_id).cancel()
    views = [engine.get(f"/v1/tasks/{task_id}") for task_id in reversed(ids)]
    filters = [("queue_id", "mail"), ("handler", "a"), ("business_key", "y"), ("state", "QUEUED")]

    for mask in range(16):
        chosen = dict(pair for bit, pair in enumerate(filters) if mask >> bit & 1)
        assert listed(engine, limit=3, **chosen) == [view["id"] for view in views if chosen.items() <= view.items()]


def test_time_filters_split_at_the_microsecond(engine):
    early = submit(engine)
    engine.advance(microseconds=1)
    late = submit(engine)

    assert listed(engine, created_after=late["created_at"]) == [late.id]
    assert listed(engine, created_before=late["created_at"]) == [early.id]


def test_pages_have_no_gap_or_repeat_while_tasks_arrive_and_the_node_restarts(engine):
    ids = submit_all(engine, [body()] * 40)
    first = engine.get("/v1/tasks")
    submit(engine)
    engine.restart()

    second = engine.get("/v1/tasks", cursor=first["next_cursor"])

    assert [task["id"] for task in first["items"] + second["items"]] == ids[::-1]
    assert second["next_cursor"] is None


def test_pages_of_large_tasks_are_shorter_and_still_complete(fast_engine):
    ids = [submit(fast_engine, input="x" * 1_000_000).id for _ in range(11)]
    assert len(fast_engine.get("/v1/tasks")["items"]) < 11
    assert listed(fast_engine) == ids[::-1]


def test_a_cursor_from_another_list_is_refused(fast_engine):
    submit_all(fast_engine, [body()] * 3)
    cursor = fast_engine.get("/v1/tasks", limit=1)["next_cursor"]
    other = fast_engine.machine.bootstrap("other")

    for target, token in [
        (f"/v1/tasks?state=QUEUED&cursor={cursor}", None),
        (f"/v1/queues?cursor={cursor}", None),
        (f"/v1/audit?cursor={cursor}", None),
        (f"/v1/tasks?cursor={cursor}", other),
        (f"/v1/tasks?cursor={cursor[:-2]}", None),
        ("/v1/tasks?cursor=%E2%82%AC", None),
    ]:
        assert refusal(fast_engine.request("GET", target, token=token)) == (400, "INVALID_ARGUMENT"), target


@pytest.mark.parametrize("query", ["limit=0", "limit=101", "state=DONE", "colour=red", "created_after=2030-01-01"])
def test_a_bad_query_is_refused_by_name(fast_engine, query):
    reply = fast_engine.request("GET", f"/v1/tasks?{query}")
    assert refusal(reply) == (400, "INVALID_ARGUMENT")
    assert query.partition("=")[0] in reply.json["error"]["message"]


def test_queues_have_any_name_and_are_paged_by_it(engine):
    for name in ("b", "a%2Fb%20%E2%82%AC", "B", "b%20"):
        set_queue(engine, name)
    engine.restart()
    assert [queue["queue_id"] for queue in engine.items("/v1/queues", limit=2)] == ["B", "a/b €", "b", "b ", "default"]


def test_bulk_cancel_has_a_dry_run_and_goes_on_by_cursor(engine):
    submit_all(engine, [body()] * 1005 + [body("other")])

    dry = bulk(engine, "cancel", {"handler": "job"}, dry_run=True)
    assert counts(engine) == {"ready": 1006}
    first = bulk(engine, "cancel", {"handler": "job"})
    rest = bulk(engine, "cancel", {"handler": "job"}, cursor=first["next_cursor"])

    assert dry["task_ids"] == first["task_ids"]
    assert (len(first["task_ids"]), len(rest["task_ids"]), rest["next_cursor"]) == (1000, 5, None)
    assert counts(engine) == {"ready": 1, "cancelled": 1005}


def test_bulk_resolve_touches_only_reconciling_tasks(fast_engine):
    doubtful, waiting = [uncertain(fast_engine) for _ in range(2)], submit(fast_engine)

    result = bulk(fast_engine, "resolve", {}, outcome="SUCCEEDED", result=7)

    assert (sorted(result["task_ids"]), result["skipped"]) == ([task.id for task in doubtful], 1)
    assert ([task["result"] for task in doubtful], waiting["state"]) == ([7, 7], "QUEUED")


def test_bulk_retry_leaves_uncertain_tasks_alone_and_retries_none_twice(engine):
    uncertain(engine)
    failed, _ = submit(engine), submit(engine, safety="IDEMPOTENT", max_attempts=1)
    worker = engine.worker("job")
    for attempt in worker.running:
        attempt.fail() if attempt.task_id == failed.id else attempt.report("INTERRUPTED")
    worker.leave()

    assert bulk(engine, "retry", {}, dry_run=True)["task_ids"] == [failed.id]
    assert bulk(engine, "retry", {})["task_ids"] == [failed.id]
    flush(engine)

    assert bulk(engine, "retry", {})["task_ids"] == []
    assert bulk(engine, "retry", {}, dry_run=True)["task_ids"] == []
    assert counts(engine)["ready"] == 1


def test_bulk_retry_says_so_when_the_queue_has_no_room(fast_engine):
    task = submit(fast_engine)
    task.cancel()
    set_queue(fast_engine, max_backlog=0)
    [item] = bulk(fast_engine, "retry", {})["items"]
    assert not item["changed"] and "is full" in item["reason"]

    set_queue(fast_engine, max_backlog=1)
    assert bulk(fast_engine, "retry", {})["task_ids"] == [task.id]


@pytest.mark.parametrize(
    ("action", "fields"), [("cancel", {}), ("resolve", {"filter": {}}), ("retry", {"filter": {}, "outcome": "RETRY"})]
)
def test_a_bulk_request_must_say_what_it_means(fast_engine, action, fields):
    assert refusal(fast_engine.request("POST", f"/v1/tasks/{action}", fields)) == (400, "INVALID_ARGUMENT")
