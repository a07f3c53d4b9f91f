"""Schedules on virtual time."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from orbit.domain.base import SECOND
from orbit.domain.triggers.schedules import ScheduleTurn
from orbit.testing.engine import Engine
from tests.triggers.helpers import (
    ONE_STEP,
    crash_after,
    refusal,
    schedule,
    skips,
    started,
    started_minutes,
    succeed,
    tasks,
    token,
)

JOB = "/v1/schedules/job"
FIRST_MINUTES = {"start": "2030-01-01T12:01:00Z", "end": "2030-01-01T12:03:00Z"}


def test_a_tick_makes_a_task_with_its_time_and_options(engine):
    engine.put("/v1/queues/reports", {})
    options = {"queue_id": "reports", "priority": 2, "business_key": "b", "mutex_key": "m", "handler_version": 3}
    created = schedule(engine, cron="@hourly", input={"z": 2**70, "a": "\0"}, policy={"max_attempts": 2}, **options)

    engine.advance(hours=1)

    [task], [tick], view = tasks(engine), engine.items(f"{JOB}/ticks"), engine.get(JOB)
    due = created["next_tick_at"]
    assert task["input"] == {"schedule": "job", "scheduled_at": due, "input": {"z": 2**70, "a": "\0"}}
    assert task["created_at"] >= due
    assert {name: task[name] for name in options} == options
    assert (task["source"], task["policy"]["max_attempts"]) == ({"kind": "schedule", "id": "job"}, 2)
    assert (tick["state"], tick["scheduled_at"], tick["task_id"]) == ("STARTED", due, task["id"])
    assert (view["started"], view["last_tick_at"], view["running"]) == (1, due, [task["id"]])


def test_a_tick_starts_the_newest_version_of_a_workflow_once_the_last_has_ended(orbit):
    orbit.post("/v1/workflow-definitions", ONE_STEP)
    schedule(orbit, definition="flow")
    worker = orbit.worker("step")

    orbit.advance(minutes=2)
    orbit.post("/v1/workflow-definitions", {**ONE_STEP, "timeout_ms": 10**9})
    worker.start_next().succeed()
    orbit.advance(minutes=1)

    instances = list(orbit.items("/v1/workflows"))[::-1]
    assert [(each["version"], each["input"]["scheduled_at"][11:16]) for each in instances] == [
        (1, "12:01"),
        (2, "12:03"),
    ]
    assert orbit.get(f"/v1/workflows/{instances[0]['id']}/source") == {"kind": "schedule", "id": "job"}


@pytest.mark.parametrize(
    ("overlap", "while_running", "in_the_end", "skipped"),
    [
        ("SKIP", ["12:01"], ["12:01", "12:04"], ["12:02", "12:03"]),
        ("QUEUE", ["12:01"], ["12:01", "12:02", "12:03", "12:04"], []),
        ("ALLOW", ["12:01", "12:02", "12:03"], ["12:01", "12:02", "12:03", "12:04"], []),
    ],
)
def test_overlap_holds_across_a_restart(orbit, overlap, while_running, in_the_end, skipped):
    schedule(orbit, overlap=overlap)
    orbit.advance(minutes=2)
    orbit.restart()
    orbit.advance(minutes=1)
    assert started_minutes(orbit) == while_running

    orbit.worker("job", run=succeed)
    orbit.advance(minutes=1)

    assert started_minutes(orbit) == in_the_end
    assert skips(orbit) == [("OVERLAP", time, time, 1) for time in skipped]


def test_an_uncertain_task_holds_no_tick_back_until_it_is_run_again(orbit):
    schedule(orbit)
    worker = orbit.worker("job")
    orbit.advance(minutes=1)
    (first := worker.start_next()).raise_error()
    orbit.advance(minutes=1)
    worker.start_next().succeed()

    orbit.post(f"/v1/tasks/{first.task_id}/resolve", {"outcome": "RETRY"})
    orbit.advance(minutes=1)

    assert started_minutes(orbit) == ["12:01", "12:02"]
    assert skips(orbit) == [("OVERLAP", "12:03", "12:03", 1)]


def test_a_workflow_with_an_uncertain_step_holds_ticks_back_until_it_is_resolved(orbit):
    orbit.post("/v1/workflow-definitions", ONE_STEP)
    schedule(orbit, definition="flow")
    worker = orbit.worker("step")
    orbit.advance(minutes=1)
    (first := worker.start_next()).raise_error()
    orbit.advance(minutes=1)

    orbit.post(f"/v1/tasks/{first.task_id}/resolve", {"outcome": "FAILED"})
    orbit.advance(minutes=1)

    assert skips(orbit) == [("OVERLAP", "12:02", "12:02", 1)]
    assert orbit.get(JOB)["started"] == 2


@pytest.mark.parametrize(
    ("settings", "ran", "skipped"),
    [
        ({}, ["12:05"], [("MISSED", "12:01", "12:04", 4)]),
        ({"missed": "ALL"}, ["12:01", "12:02", "12:03", "12:04", "12:05"], []),
        ({"missed": "ALL", "missed_limit": 2}, ["12:04", "12:05"], [("MISSED", "12:01", "12:03", 3)]),
        ({"missed": "NONE"}, [], [("MISSED", "12:01", "12:05", 5)]),
        ({"missed": "NONE", "grace_ms": 45_000}, ["12:05"], [("MISSED", "12:01", "12:04", 4)]),
    ],
)
@pytest.mark.parametrize("timing", [{"cron": "* * * * *"}, {"interval_ms": 60_000}])
def test_missed_ticks_follow_the_policy(orbit, timing, settings, ran, skipped):
    schedule(orbit, **timing, **settings)

    orbit.restart(minutes=5)
    orbit.worker("job", run=succeed)

    assert (started_minutes(orbit), skips(orbit)) == (ran, skipped)


def test_a_year_of_missed_ticks_is_one_record(orbit):
    schedule(orbit)
    schedule(orbit, "quick", handler="quick", interval_ms=1000, missed="NONE")

    orbit.restart(days=365)

    assert started(orbit) == ["2031-01-01T12:00:00.000000Z"]
    assert orbit.get(JOB)["skipped"] == 1000
    assert orbit.get("/v1/schedules/quick")["skipped"] == 365 * 86_400 - 1
    assert skips(orbit) == [("MISSED", "12:01", "11:59", None)]


def test_restarts_every_twenty_seconds_neither_lose_nor_repeat_a_tick(orbit):
    schedule(orbit, interval_ms=60_000, overlap="ALLOW")

    for _ in range(15):
        orbit.advance(seconds=5)
        orbit.restart(seconds=15)

    assert started_minutes(orbit) == ["12:01", "12:02", "12:03", "12:04", "12:05"]


def test_a_crash_at_any_point_of_a_tick_starts_it_once(orbit):
    schedule(orbit, overlap="ALLOW")
    orbit.advance(seconds=31)

    for rounds in range(12):
        orbit.scheduler.call_later(59 * SECOND, partial(crash_after, orbit, rounds))
        orbit.advance(minutes=1)
        orbit.start()

    made = tasks(orbit)
    assert started_minutes(orbit) == [f"12:{minute:02}" for minute in range(1, 14)]
    assert {task["created_at"][17:19] for task in made[1:]} == {"00", "01"}  # By the old owner, and by the new


def test_a_full_queue_delays_a_tick(orbit):
    orbit.put("/v1/queues/default", {"max_backlog": 0})
    schedule(orbit, cron="1 12 * * *")
    orbit.advance(minutes=2)
    assert (orbit.get(JOB)["waiting"], orbit.request("POST", f"{JOB}/trigger").status) == (1, 429)

    orbit.put("/v1/queues/default", {"max_backlog": 1})
    orbit.advance(seconds=2)

    assert started_minutes(orbit) == ["12:01"]


def test_the_line_of_waiting_ticks_is_bounded(orbit):
    schedule(orbit, interval_ms=1000, overlap="QUEUE", missed="ALL", missed_limit=1000)
    orbit.restart(seconds=999)

    orbit.advance(seconds=10)

    view = orbit.get(JOB)
    assert (view["started"], view["waiting"], view["skipped"]) == (1, 1000, 8)


def test_a_pause_skips_ticks_and_survives_a_restart_and_new_settings(orbit):
    schedule(orbit, overlap="QUEUE")
    orbit.advance(minutes=2)
    paused = orbit.post(f"{JOB}/pause", {"reason": "maintenance"})
    orbit.restart(minutes=2)
    assert schedule(orbit, overlap="ALLOW")["paused"]
    orbit.advance(minutes=1)

    orbit.post(f"{JOB}/resume")
    orbit.advance(minutes=1)

    assert (paused["paused"], paused["next_tick_at"], paused["waiting"]) == (True, None, 0)
    assert started_minutes(orbit) == ["12:01", "12:06"]
    assert [skip[1:] for skip in skips(orbit)] == [("12:02", "12:02", 1), ("12:03", "12:04", 2), ("12:05", "12:05", 1)]
    assert [(entry["action"], entry["reason"]) for entry in orbit.items("/v1/audit")] == [
        ("schedule.resume", None),
        ("schedule.update", None),
        ("schedule.pause", "maintenance"),
        ("schedule.create", None),
    ]


def test_a_trigger_starts_at_once_and_once_for_a_key(engine):
    schedule(engine, paused=True)

    first = engine.request("POST", f"{JOB}/trigger", {"idempotency_key": "k"})
    engine.restart()
    again = engine.request("POST", f"{JOB}/trigger", {"idempotency_key": "k"})
    other = engine.post(f"{JOB}/trigger")

    assert (first.status, again.status, again.json) == (201, 200, first.json)
    assert [task["id"] for task in tasks(engine)] == [first.json["task_id"], other["task_id"]]


def test_a_backfill_starts_only_past_ticks_that_have_not_started(orbit):
    schedule(orbit)
    orbit.restart(minutes=2)
    worker = orbit.worker("job")

    added = orbit.post(f"{JOB}/backfill", {**FIRST_MINUTES, "start": "2030-01-01T12:00:00Z"})["items"]
    assert [time[11:16] for time in added] == ["12:00", "12:01"]
    assert orbit.post(f"{JOB}/backfill", FIRST_MINUTES) == {"items": []}
    for _ in range(3):
        assert len(worker.running) == 1
        worker.start_next().succeed()

    assert started_minutes(orbit) == ["12:02", "12:00", "12:01"]


def test_backfills_that_race_start_each_tick_once(engine):
    schedule(engine, overlap="ALLOW", paused=True)
    span = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-01T00:09:00Z"}

    replies = [engine.wait(sent) for sent in [engine.send("POST", f"{JOB}/backfill", span) for _ in range(3)]]
    engine.restart()

    assert sorted(len(reply.json["items"]) for reply in replies) == [0, 0, 10]
    assert engine.post(f"{JOB}/backfill", span) == {"items": []}
    assert len(started(engine)) == 10
    assert engine.request("POST", f"{JOB}/backfill", {**span, "end": "2020-01-02T00:00:00Z"}).status == 400
    assert engine.request("POST", f"{JOB}/backfill", {**span, "end": "2019-01-02T00:00:00Z"}).status == 400


def test_create_replace_list_and_delete(engine):
    body = {"name": "b/ü", "cron": "@daily", "handler": "job"}
    statuses = [engine.request("POST", "/v1/schedules", each).status for each in (body, body, {**body, "priority": 3})]
    assert statuses == [201, 200, 409]
    assert schedule(engine, "b%2F%C3%BC", priority=3)["priority"] == 3
    schedule(engine, "a")
    schedule(engine, "c")

    assert engine.request("DELETE", "/v1/schedules/c").status == 200
    engine.restart()

    assert [each["name"] for each in engine.items("/v1/schedules", limit=1)] == ["a", "b/ü"]
    assert engine.request("GET", "/v1/schedules/c").status == 404
    assert [need["needed_by"] for need in engine.get("/v1/handlers/needed")["items"]][:1] == ["schedule 'a'"]


def test_a_schedule_inherits_nothing_from_a_deleted_namesake(orbit):
    schedule(orbit)
    orbit.advance(minutes=1)
    orbit.request("DELETE", JOB)
    orbit.advance(minutes=1)

    schedule(orbit)
    orbit.advance(minutes=1)

    assert started_minutes(orbit) == ["12:01", "12:03"]
    assert len(list(orbit.items(f"{JOB}/ticks"))) == 1


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({"name": None}, 400, "`name` is required"),
        ({"name": "é" * 200}, 400, "`name` is over"),
        ({"name": ".."}, 400, "browsers drop"),
        ({"handler": None}, 400, "give `handler`"),
        ({"definition": "flow"}, 400, "not both"),
        ({"version": 1}, 400, "`version` does not go with `handler`"),
        ({"handler": None, "definition": "flow", "priority": 2}, 400, "`priority` does not go"),
        ({"handler": None, "definition": "flow"}, 404, "not published"),
        ({"queue_id": "nowhere"}, 404, "does not exist"),
        ({"mutex_key": " m"}, 400, "`mutex_key`"),
        ({"input": "x" * 70_000}, 413, "64 KiB"),
    ],
)
def test_bad_settings_are_refused_when_they_are_saved(orbit, body, status, words):
    reply = orbit.request("POST", "/v1/schedules", {"name": "job", "cron": "@daily", "handler": "job", **body})

    assert reply.status == status
    assert words in refusal(reply)[1]
    assert orbit.get("/v1/schedules")["items"] == []


@pytest.mark.parametrize(("kind", "body"), [("queues", {}), ("subscriptions", {"handler": "feed"})])
def test_a_name_that_browsers_drop_is_refused_elsewhere_too(orbit, kind, body):
    statuses = [orbit.request("PUT", f"/v1/{kind}/{name}", body).status for name in (".", "..", "...")]

    assert statuses == [400, 400, 200]


def test_a_token_reaches_only_schedules_of_its_queues(orbit):
    orbit.put("/v1/queues/mine", {})
    limited = token(orbit, "schedules:read", "schedules:write", queues=["mine"])
    body = {"cron": "@daily", "handler": "job", "queue_id": "mine"}
    schedule(orbit)

    refused = [
        orbit.request("PUT", "/v1/schedules/new", {**body, "queue_id": "default"}, limited),
        orbit.request("PUT", JOB, body, limited),
        *(orbit.request(method, JOB, None, limited) for method in ("GET", "DELETE")),
        *(orbit.request("POST", f"{JOB}/{action}", None, limited) for action in ("pause", "resume", "trigger")),
        orbit.request("POST", f"{JOB}/backfill", FIRST_MINUTES, limited),
        orbit.request("GET", f"{JOB}/ticks", None, limited),
        orbit.request("PUT", JOB, body, token(orbit, "schedules:read")),
    ]
    orbit.request("PUT", "/v1/schedules/new", body, limited)

    assert {reply.status for reply in refused} == {403}
    assert [each["name"] for each in orbit.request("GET", "/v1/schedules", None, limited).json["items"]] == ["new"]


def test_a_new_version_cannot_take_a_schedule_beyond_its_authors_queues(orbit):
    orbit.put("/v1/queues/other", {})
    orbit.post("/v1/workflow-definitions", ONE_STEP)
    limited = token(orbit, "schedules:write", queues=["default"])
    orbit.request("PUT", JOB, {"cron": "* * * * *", "definition": "flow"}, limited)

    moved = {"only": {**ONE_STEP["steps"]["only"], "queue_id": "other"}}
    orbit.post("/v1/workflow-definitions", {**ONE_STEP, "steps": moved})
    orbit.advance(minutes=1)

    assert skips(orbit) == [("REFUSED", "12:01", "12:01", 1)]
    assert "queue" in orbit.get(JOB)["error"]


def test_a_fault_in_one_schedule_pauses_it_alone(orbit, monkeypatch):
    schedule(orbit, "bad", handler="bad")
    schedule(orbit)
    start = ScheduleTurn.start
    monkeypatch.setattr(
        ScheduleTurn, "start", lambda look, due: 1 / 0 if look.schedule.id == "bad" else start(look, due)
    )

    orbit.advance(minutes=1)

    bad = orbit.get("/v1/schedules/bad")
    assert (bad["paused"], bad["error"]) == (True, "ZeroDivisionError: division by zero")
    assert started_minutes(orbit) == ["12:01"]


def test_a_corrupt_schedule_harms_no_other_and_can_be_saved_again(tmp_path):
    with Engine(f"sqlite:///{tmp_path}/orbit.db") as orbit:
        schedule(orbit, "bad", handler="bad", cron="@yearly")
        schedule(orbit)
        orbit.advance(seconds=5)
        orbit.crash()
        with closing(sqlite3.connect(tmp_path / "orbit.db")) as database, database:
            database.execute("UPDATE orbit_schedules SET body = X'00' WHERE id = ?", [b"bad"])

        orbit.start()
        orbit.advance(minutes=1)

        assert started(orbit)
        assert orbit.request("GET", "/v1/schedules/bad").status == 503
        schedule(orbit, "bad")
        assert orbit.get("/v1/schedules/bad")["handler"] == "job"


def test_history_is_purged_with_finished_work(orbit):
    orbit.put("/v1/namespace", {"retention_ms": 5000})
    schedule(orbit, cron="1 12 * * *")
    orbit.advance(seconds=31)
    assert len(orbit.get(f"{JOB}/ticks")["items"]) == 1

    for _ in range(4):
        orbit.advance(seconds=4)

    assert orbit.get(f"{JOB}/ticks")["items"] == []


def test_a_backfill_over_purged_ticks_is_refused_unless_forced(engine):
    engine.put("/v1/namespace", {"retention_ms": 10_000})
    worker, began = engine.worker("job", run=succeed), engine.now
    schedule(engine, interval_ms=1000)
    engine.advance(seconds=3)
    span = {"start": began.isoformat(), "end": engine.now.isoformat()}
    engine.post("/v1/schedules/job/pause")
    engine.advance(seconds=30)
    engine.put("/v1/namespace", {"retention_ms": 10**9})
    engine.restart()

    code, message = refusal(engine.request("POST", "/v1/schedules/job/backfill", span))
    assert (code, len(worker.attempts)) == ("CONFLICT", 3) and "may have run already" in message
    before = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-01T00:00:00Z"}
    assert len(engine.post("/v1/schedules/job/backfill", before)["items"]) == 1
    assert len(engine.post("/v1/schedules/job/backfill", span | {"force": True})["items"]) >= 3


def test_a_triggers_key_lasts_as_long_as_its_history(engine):
    schedule(engine, cron="@yearly")
    ids = [engine.post("/v1/schedules/job/trigger", {"idempotency_key": f"k{number}"})["id"] for number in range(12)]
    engine.restart()

    assert engine.post("/v1/schedules/job/trigger", {"idempotency_key": "k0"})["id"] == ids[0]


def test_the_ticks_of_a_pause_show_while_it_lasts_and_are_not_counted_again_after_it(fast_engine):
    def ticks():
        listed = fast_engine.items("/v1/schedules/often/ticks", limit=1)
        return [(tick["reason"], tick["count"], tick["outcome"]) for tick in listed]

    fast_engine.worker("job", run=lambda attempt: attempt.fail())
    fast_engine.post("/v1/schedules", {"name": "often", "interval_ms": 1000, "handler": "job"})
    fast_engine.advance(seconds=1)
    fast_engine.post("/v1/schedules/often/pause", {})
    fast_engine.advance(seconds=5)
    for _ in range(2):
        assert ticks() == [("PAUSED", 5, None), (None, 1, "FAILED")]
        assert fast_engine.get("/v1/schedules/often")["skipped"] == 5
        fast_engine.post("/v1/schedules/often/resume", {})
