"""A corrupt row or a faulty rule harms only its own task, visibly, until an operator releases it."""

import pytest

from orbit.domain.tasks import transitions
from tests.tasks.helpers import counts, flush, refusal, sql, submit, succeed, uncertain

UNAVAILABLE = (503, "UNAVAILABLE")


def damage(task, table="orbit_tasks", column="body", value="X'00ff00ff00ff'"):
    """Gives a function that puts the row back."""
    engine, where = task.engine, f"WHERE id = X'{task.id}'"
    flush(engine)
    [(sound,)] = sql(engine, f"SELECT {column} FROM {table} {where}")
    sql(engine, f"UPDATE {table} SET {column} = {value} {where}")
    return lambda: sql(engine, f"UPDATE {table} SET {column} = X'{sound.hex()}' {where}")


def quarantined(engine):
    return [entry["id"] for entry in engine.items("/v1/quarantine")]


def release(task):
    return task.engine.request("POST", f"/v1/quarantine/{task.id}/release", {"reason": "mended"})


@pytest.mark.parametrize("table", ["orbit_tasks", "orbit_blobs"])
def test_a_corrupt_waiting_task_is_set_aside_until_it_is_mended_and_released(engine, table):
    bad, good = (submit(engine, input="x" * 2000, mutex_key="m") for _ in range(2))
    mend = damage(bad, table)
    engine.worker("job", run=succeed)
    engine.restart()

    assert (good["state"], quarantined(engine), list(bad.causes())) == ("SUCCEEDED", [bad.id], ["QUARANTINED"])
    assert refusal(engine.request("GET", bad.path)) == UNAVAILABLE
    assert [task["id"] for task in engine.items("/v1/tasks")] == [good.id]
    assert refusal(release(bad)) == (409, "CONFLICT")

    mend()
    assert release(bad).status == 200
    assert (bad["state"], quarantined(engine), release(bad).status) == ("SUCCEEDED", [], 404)
    assert next(engine.items("/v1/audit"))["action"] == "quarantine.release"


def test_a_corrupt_started_task_is_set_aside_at_start_up(engine):
    bad, good = uncertain(engine), uncertain(engine)
    mend = damage(bad)
    engine.restart()
    assert (quarantined(engine), counts(engine), good["state"]) == ([bad.id], {"reconciling": 1}, "RECONCILING")

    mend()
    release(bad)

    assert bad.resolve("FAILED")["state"] == "FAILED"


@pytest.mark.parametrize("state", ["RUNNING", "RECONCILING"])
def test_a_started_task_that_is_corrupt_at_start_up_keeps_its_mutex_key(engine, state):
    if state == "RUNNING":
        engine.worker("slow")
    bad = submit(engine, "slow", mutex_key="m") if state == "RUNNING" else uncertain(engine, mutex_key="m")
    blocked = submit(engine, "next", mutex_key="m")
    engine.worker("next", run=succeed)
    assert bad["state"] == state
    mend = damage(bad)

    for _ in range(2):
        engine.restart()
        engine.worker("next", run=succeed)
        assert (quarantined(engine), blocked["state"]) == ([bad.id], "QUEUED")
        assert f"quarantined task {bad.id}" in blocked.causes()["MUTEX_HELD"]["message"]

    mend()
    release(bad)
    assert (bad["state"], blocked["state"]) == ("RECONCILING", "QUEUED")
    bad.resolve("FAILED")
    assert blocked["state"] == "SUCCEEDED"


def test_a_corrupt_task_whose_deadline_passes_is_set_aside(fast_engine):
    bad = submit(fast_engine, total_timeout_ms=10_000)
    mend = damage(bad)

    fast_engine.advance(seconds=10)
    assert quarantined(fast_engine) == [bad.id]

    mend()
    release(bad)
    assert bad["error"]["code"] == "DEADLINE_EXCEEDED"


def test_a_corrupt_finished_task_gives_an_error_and_never_part_of_a_page(engine):
    bad, _ = submit(engine), submit(engine)
    bad.cancel()
    damage(bad)

    assert refusal(engine.request("GET", "/v1/tasks")) == UNAVAILABLE
    assert engine.post("/v1/tasks/wait", {"ids": [bad.id]})["items"][0]["refused"]["code"] == "UNAVAILABLE"
    assert len(engine.get("/v1/tasks", state="QUEUED")["items"]) == 1


def test_a_row_moved_to_another_namespace_is_not_shown_there(engine):
    theirs, task = engine.machine.bootstrap("other"), submit(engine, input="private")
    task.cancel()
    flush(engine)
    sql(engine, "UPDATE orbit_tasks SET namespace = 2")

    assert {refusal(engine.request("GET", path, token=theirs)) for path in (task.path, "/v1/tasks")} == {UNAVAILABLE}


@pytest.mark.parametrize(
    "header",
    [
        "NULL",
        "X'ff5b'",
        """'[1,"{id}","default","1:job",1]'""",
        """'[1,"{id}","no such queue","1:job",1]'""",
        """'[1,"{id}","default","1:job",9]'""",
    ],
    ids=["missing", "not JSON", "wrong time", "wrong queue", "wrong level"],
)
def test_a_damaged_header_is_made_again_from_its_record(engine, header):
    tasks = [submit(engine) for _ in range(3)]
    damage(tasks[1], column="header", value=header.format(id=tasks[1].id))

    engine.restart()
    engine.worker("job", run=succeed)

    assert [task["state"] for task in tasks] == ["SUCCEEDED"] * 3


def test_a_rule_that_raises_sets_its_task_aside_with_its_mutex_key(fast_engine, monkeypatch):
    bad, blocked, good = submit(fast_engine, mutex_key="m"), submit(fast_engine, mutex_key="m"), submit(fast_engine)
    report = transitions.report
    monkeypatch.setattr(transitions, "report", lambda task, *rest: 1 / 0 if task.id == bad.id else report(task, *rest))

    worker = fast_engine.worker("job", run=succeed)
    fast_engine.restart()

    [entry] = fast_engine.items("/v1/quarantine")
    assert (entry["id"], entry["reason"]) == (bad.id, "ZeroDivisionError: division by zero")
    assert (blocked["state"], good["state"]) == ("QUEUED", "SUCCEEDED")
    assert refusal(fast_engine.request("POST", f"{bad.path}/cancel")) == (409, "CONFLICT")

    monkeypatch.undo()
    release(bad)
    worker.reconnect()
    assert (bad["state"], blocked["state"], len(worker.attempts)) == ("RECONCILING", "QUEUED", 2)
    bad.resolve("SUCCEEDED")
    assert blocked["state"] == "SUCCEEDED"


def test_a_namespace_that_cannot_load_harms_no_other(fast_engine):
    theirs = fast_engine.machine.bootstrap("other")
    assert fast_engine.request("GET", "/v1/queues", token=theirs).status == 200
    flush(fast_engine)
    sql(fast_engine, "UPDATE orbit_queues SET body = X'00' WHERE namespace = 2")
    sql(fast_engine, "UPDATE orbit_namespaces SET epoch = epoch + 1 WHERE id = 2")
    fast_engine.request("PUT", "/v1/queues/default", {}, theirs)

    fast_engine.advance(minutes=1)

    assert refusal(fast_engine.request("GET", "/v1/queues", token=theirs)) == UNAVAILABLE
    assert submit(fast_engine)["state"] == "QUEUED"
