"""A database in format 1 is migrated, shows what it showed, and has its work finished with nothing run twice."""

import json
from collections import Counter

from tests.released.fixtures import read
from tests.tasks.helpers import sql, submit
from tests.workflows.helpers import done

LARGE = "x" * 5000
USERS_VALUES = {"input", "result", "output", "payload", "progress"}


def released_part(value, shown):
    """`value` without the fields that the released API did not have."""
    if isinstance(value, dict) and isinstance(shown, dict):
        return {
            name: field if name in USERS_VALUES else released_part(field, shown[name])
            for name, field in value.items()
            if name in shown
        }
    if isinstance(value, list) and isinstance(shown, list) and len(value) == len(shown):
        return list(map(released_part, value, shown))
    return value


def test_the_api_shows_what_it_showed(released):
    engine, tokens = released.engine, released.manifest["tokens"]

    for path, shown in json.loads(read("shown.json.gz")).items():
        reply = engine.request("GET", path, token=tokens["default"]).json
        if path.startswith("/v1/tokens"):
            del reply["items"][0]  # The engine's own
        # The released version hid the tick that `nightly` has skipped in its pause.
        if path.startswith("/v1/schedules?"):
            shown["items"][1]["skipped"] += 1
        if path.startswith("/v1/schedules/nightly/ticks"):
            assert reply["items"].pop(0)["reason"] == "PAUSED"
        assert released_part(reply, shown) == shown, path

    def statuses(token, *tasks):
        return [engine.request("GET", released.task(name).path, token=tokens[token]).status for name in tasks]

    assert statuses("limited", "in_paused_queue", "queued") == [200, 403]
    assert statuses("revoked", "queued") == [401]
    assert statuses("other", "other_in_table", "other_in_journal", "queued") == [200, 200, 404]


def test_idempotency_keys_still_give_the_original(released):
    engine = released.engine

    again = submit(engine, "work", input="succeeded", idempotency_key="clé", business_key="order 1")
    assert again.id == released.task("succeeded").id
    again = submit(engine, "later", input="submitted_in_journal", idempotency_key="in journal")
    assert again.id == released.task("submitted_in_journal").id
    for name in ("task", "in_journal"):
        body = {"definition": name, "idempotency_key": name, "business_key": f"order {name}"}
        assert engine.post("/v1/workflows", body)["id"] == released.workflow(name).id
    for name in ("bulk_retried_in_table", "bulk_retried_in_journal"):
        assert engine.post("/v1/tasks/retry", {"filter": {"business_key": name}})["task_ids"] == []
    assert engine.post("/v1/schedules/nightly/trigger", {"idempotency_key": "by hand"})["recorded_at"] < "2026-01-05T01"


def answer(attempt):
    match attempt.handler, attempt.input:
        case "source", {"cursor": 1}:
            attempt.succeed({"items": ["paged 3"], "next_cursor": None})
        case "work", "poll s":
            attempt.succeed(done("polled"))
        case "work", int(state):
            attempt.succeed(state + 1)
        case _, input:
            attempt.succeed(input)


def label(attempt):
    match attempt.handler, attempt.input:
        case "undo", {"input": input}:
            return f"undo {input}"
        case "source", {"cursor": cursor}:
            return f"page {cursor}"
        case handler, {"scheduled_at": at}:
            return f"{handler} {at[11:16]}"
        case "alert", {"sequence": sequence}:
            return f"alert {sequence}"
        case _, input:
            return input


# Each task's result is its name.
FINISHED_TASKS = [
    *("queued", "in_paused_queue", "delayed", "backing_off", "running", "behind_running", "cancel_requested"),
    *("lingering", "reconciling", "behind_reconciling", "lost_idempotent", "lost_reconcile_only", "being_reconciled"),
    *("finishes_in_journal", "submitted_in_journal", "quarantined"),
]
OUTPUTS = {
    "task": "task s",
    "large_input": LARGE + "w",
    "timer": None,
    "signal": 7,
    "early_signal": "early",
    "poll": "polled",
    "map": ["map 0", None, "map 2", "map 3", "map 4"],
    "paged_map": {"total": 4, "succeeded": 4, "failed": 0},
    "loop": 4,
    "parent": "child b",
    "map_of_children": ["children 0", "children 1"],
    "paused": "paused b",
    "reconciling": "by hand",
    "recovered": "recovered s",
    "failed": "failed b",
    "failed_map": ["failed_map 0", "failed_map 1"],
    "failed_parent": "failed_child b",
    "in_journal": "in_journal b",
    "news_in_table": "news_in_table s",
    "news_in_journal": "news_in_journal s",
}
ENDINGS = {
    **dict.fromkeys(["settling", "order_parent", "order_child", "withdrawal"], ("CANCELLED", "CANCELLED")),
    **dict.fromkeys(["compensating", "stuck_compensation"], ("FAILED", "on_purpose")),
}
NEW_RUNS = [
    *("queued", LARGE, "in_paused_queue", "delayed", "backing_off", "behind_running", "behind_reconciling"),
    *("lost_idempotent", "submitted_in_journal", "quarantined", "other_in_table", "other_in_journal"),
    *(LARGE + "w", "poll s", "map 4", "paged 2", "page 1", "paged 3", 2, 3, "child b", "children 1", "paused b"),
    *("failed b", "failed_map 1", "failed_child b"),
    *("undo settling a", "undo compensating 0", "undo stuck a"),
    *("later 01:00", "tick 03:00", "tick 04:00", "alert 1"),
]


def test_all_the_work_is_finished_and_nothing_runs_twice(released):
    engine, task, workflow = released.engine, released.task, released.workflow
    survivor = released.reconnect_survivor(answer)
    assert task("behind_running")["state"] == "QUEUED"
    for attempt in [attempt for attempt in survivor.running if attempt not in survivor.attempts]:
        answer(attempt)
    workers = [
        survivor,
        engine.worker("later", "lost", "alert", "damaged", queues=["default", "paused"], run=answer),
        engine.worker("later", token=released.manifest["tokens"]["other"], run=answer),
    ]
    engine.expect_lease_to_end()
    engine.advance(minutes=1)

    assert task("behind_reconciling")["state"] == "QUEUED"
    for name in ("reconciling", "lost_reconcile_only", "being_reconciled"):
        task(name).resolve("SUCCEEDED", result=name)
    step_task = workflow("reconciling").step("s")["task_id"]
    engine.post(f"/v1/tasks/{step_task}/resolve", {"outcome": "SUCCEEDED", "result": "by hand"})
    sound, damaged = released.manifest["sound_bodies"]["quarantined"], task("quarantined").id
    sql(engine, f"UPDATE orbit_tasks SET body = X'{sound}' WHERE id = X'{damaged}'")
    engine.post(f"/v1/quarantine/{damaged}/release")
    engine.put("/v1/queues/paused", {"paused": False})
    workflow("signal").signal(payload=7, correlation_key="k")
    workflow("paused").control("resume")
    for name in ("failed", "failed_map", "failed_parent", "stuck_compensation"):
        workflow(name).recover()
    engine.advance(minutes=70)

    assert {name: task(name)["result"] for name in FINISHED_TASKS} == {name: name for name in FINISHED_TASKS}
    assert {name: workflow(name).outcome for name in OUTPUTS} == {name: ("SUCCEEDED", v) for name, v in OUTPUTS.items()}
    assert {name: workflow(name).outcome for name in ENDINGS} == ENDINGS
    assert all(each["completed_at"] for path in ("/v1/tasks", "/v1/workflows") for each in engine.items(path))
    assert engine.get("/v1/subscriptions/alerts")["backlog"] == 0
    runs = Counter(label(attempt) for worker in workers for attempt in worker.attempts)
    del runs["failed_child a"]  # Whether a recovered parent keeps its child is not a matter of the format.
    assert runs == Counter(NEW_RUNS)
