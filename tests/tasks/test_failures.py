"""Failures are open until a person closes them, and are grouped by their cause."""

import pytest

from tests.tasks.helpers import Task, body, submit, submit_all, uncertain
from tests.workflows.helpers import fail, start, task, token


def failed(engine, messages, handler="job", **fields):
    ids = submit_all(engine, [body(handler, input=message, **fields) for message in messages])
    worker = engine.worker(handler, capacity=len(ids))
    engine.run_until_idle()
    for attempt in worker.running:
        attempt.fail(attempt.input)
    worker.leave()
    return ids


def open_ids(engine, **filters):
    return {each["id"] for each in engine.items("/v1/tasks", needs_attention="true", **filters)}


def groups(engine, kind="tasks"):
    return list(engine.items(f"/v1/{kind}/failures"))


def test_a_failure_is_open_until_it_is_retried_dismissed_or_resolved(engine):
    retried, dismissed, left = failed(engine, ["a", "b", "c"])
    doubtful, waiting = uncertain(engine), submit(engine, "unserved")
    assert open_ids(engine) == {retried, dismissed, left, doubtful.id}

    engine.post(f"/v1/tasks/{retried}/retry", {"reason": "mended"})
    closed = engine.post(f"/v1/tasks/{dismissed}/dismiss", {"reason": "refunded"})
    doubtful.resolve("FAILED")
    engine.restart()

    assert open_ids(engine) == {left}
    assert (closed["state"], closed["needs_attention"], closed["dismissal"]["reason"]) == ("FAILED", False, "refunded")
    assert [(each["action"], each["reason"]) for each in Task(engine, retried)["interventions"]] == [
        ("RETRY", "mended")
    ]
    others = {each["id"] for each in engine.items("/v1/tasks", needs_attention="false")}
    assert left not in others and {retried, dismissed, doubtful.id, waiting.id} < others


def test_only_a_certain_failure_is_dismissed_and_only_once(fast_engine):
    engine = fast_engine
    [task_id] = failed(engine, ["no"])
    for other in (uncertain(engine), submit(engine, "unserved")):
        assert engine.request("POST", f"{other.path}/dismiss").status == 409

    for reason in ("first", "second"):
        assert engine.post(f"/v1/tasks/{task_id}/dismiss", {"reason": reason})["dismissal"]["reason"] == "first"

    assert len(list(engine.items("/v1/audit", action="task.dismiss"))) == 1
    assert "dismissed it" in engine.post("/v1/tasks/retry", {"filter": {"state": "FAILED"}})["items"][0]["reason"]
    assert engine.request("POST", f"/v1/tasks/{task_id}/retry").status == 201


def test_errors_with_one_cause_are_a_group_that_can_be_acted_on(engine):
    first = failed(engine, ["card 4242 of 'Ann' was declined"])
    engine.advance(minutes=1)
    declined = first + failed(engine, [f"card {n} of 'x{n}' was declined" for n in range(4)])
    unknown, doubtful = failed(engine, ["no such customer"] * 2), uncertain(engine)

    found = groups(engine)

    assert [(each["state"], each["count"]) for each in found] == [("RECONCILING", 1), ("FAILED", 5), ("FAILED", 2)]
    assert found[1]["first_at"] == Task(engine, first[0])["completed_at"] < found[1]["last_at"]
    assert open_ids(engine, failure_group=found[1]["id"]) == set(declined)
    done = engine.post("/v1/tasks/dismiss", {"filter": {"failure_group": found[1]["id"]}, "reason": "known"})
    assert set(done["task_ids"]) == set(declined)
    assert open_ids(engine) == {*unknown, doubtful.id}
    assert [each["count"] for each in engine.items("/v1/tasks/failures", limit=1)] == [1, 2]


@pytest.mark.parametrize(
    "wording",
    ["Gateway answered {}", "{} Server Error for url", "Client error '{} Oops' for url", "HTTP {}", "status_code={}"],
)
def test_http_statuses_are_groups_of_their_own(fast_engine, wording):
    failed(fast_engine, [f"{wording.format(status)}: order {400 + n}" for n, status in enumerate((503, 503, 401))])
    assert sorted(each["count"] for each in groups(fast_engine)) == [1, 2]


def test_causes_at_the_end_of_a_long_error_are_told_apart(fast_engine):
    failed(fast_engine, [f"{'a child failed: ' * 8}{cause}" for cause in ("no stock", "no stock", "card declined")])
    assert sorted(each["count"] for each in groups(fast_engine)) == [1, 2]


def test_a_token_sees_only_the_failures_of_its_queues(fast_engine):
    fast_engine.put("/v1/queues/other", {})
    failed(fast_engine, ["no"])
    for queue, count in (("other", 0), ("default", 1)):
        limited = token(fast_engine, "tasks:read", queues=[queue])
        for path in ("/v1/tasks/failures", "/v1/tasks?needs_attention=true"):
            assert len(fast_engine.request("GET", path, token=limited).json["items"]) == count


def test_a_purged_failure_leaves_its_group(fast_engine):
    failed(fast_engine, ["no"])
    start(fast_engine, {"a": fail()})
    fast_engine.put("/v1/namespace", {"retention_ms": 60_000})
    assert len(groups(fast_engine)) == len(groups(fast_engine, "workflows")) == 1
    fast_engine.advance(minutes=2)
    assert groups(fast_engine) == groups(fast_engine, "workflows") == []


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_on_many_pages_is_one_entry_in_the_audit(fast_engine, restarts):
    engine, request = fast_engine, {"filter": {"handler": "job"}, "reason": "wrong batch"}
    ids = submit_all(engine, [body()] * 1200)

    cursor = engine.post("/v1/tasks/cancel", request)["next_cursor"]
    if restarts:
        engine.restart()
    assert engine.post("/v1/tasks/cancel", {**request, "cursor": cursor})["next_cursor"] is None

    [entry] = engine.items("/v1/audit", action="task")
    assert (entry["count"], entry["filter"], entry["reason"]) == (1200, {"handler": "job"}, "wrong batch")
    assert [(each["action"], each["reason"]) for each in Task(engine, ids[0])["interventions"]] == [
        ("CANCEL", "wrong batch")
    ]


def test_a_failed_workflow_is_open_until_it_is_dismissed_or_recovered(engine):
    worker, flow = engine.worker("work"), start(engine, {"a": task()})
    worker.start_next().fail()
    seen = flow.get()
    assert seen["open_failure"] and open_ids(engine) == set()
    assert [each["example_id"] for each in groups(engine, "workflows")] == [flow.id]

    assert engine.post(f"/v1/workflows/{flow.id}/dismiss", {"reason": "known"})["dismissal"]["reason"] == "known"
    assert list(engine.items("/v1/workflows", open_failure="true")) == groups(engine, "workflows") == []

    flow.recover()
    worker.start_next().fail()
    assert engine.request("POST", f"/v1/workflows/{flow.id}/dismiss", {"revision": seen["revision"]}).status == 409
    assert [each["id"] for each in engine.items("/v1/workflows", open_failure="true")] == [flow.id]


def test_an_action_on_named_tasks_reports_each_that_the_token_reaches(engine):
    [done], waiting, unnamed = failed(engine, ["a"]), submit(engine, "unserved"), submit(engine, "unserved")
    engine.put("/v1/queues/other", {})
    hidden = submit(engine, queue_id="other")
    named = {"task_ids": [done, waiting.id, waiting.id, hidden.id, "0" * 32]}
    limited = engine.post("/v1/tokens", {"name": "a", "scopes": ["tasks:control"], "queues": ["default"]})["token"]

    reply = engine.request("POST", "/v1/tasks/cancel", {"filter": named}, token=limited).json

    outcomes = [(item["task_id"], item["state"], item["reason"]) for item in reply["items"]]
    assert outcomes == [(waiting.id, "CANCELLED", None), (done, "FAILED", "it is already FAILED")]
    assert unnamed["state"] == hidden["state"] == "QUEUED"
    assert engine.post("/v1/tasks/cancel", {"filter": {"task_ids": []}})["items"] == []
    assert engine.request("POST", "/v1/tasks/cancel", {"filter": {**named, "handler": "job"}}).status == 400


def test_a_cancel_of_running_tasks_spares_one_that_started_after_the_dry_run(fast_engine):
    engine, running = fast_engine, {"filter": {"state": "RUNNING"}}
    counted, later = submit(engine), submit(engine, "other")
    engine.worker("job").start_next()
    as_of = engine.post("/v1/tasks/cancel", {**running, "dry_run": True})["as_of"]
    engine.advance(seconds=1)
    engine.worker("other").start_next()

    assert engine.post("/v1/tasks/cancel", {**running, "as_of": as_of})["task_ids"] == [counted.id]
    assert not later["cancel_requested"]
