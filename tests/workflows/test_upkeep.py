"""Eviction, retention and quarantine."""

import pytest

from orbit.actors.workflows.loading import load_runs
from orbit.domain.workflows import steps
from orbit.store.sql import literal
from tests.workflows.helpers import SAFE, Instance, call, each, publish, refusal, sql, start, task, timer, wait

TABLES = [
    "instances",
    "instance_keys",
    "activations",
    "items",
    "signals",
    "events",
    "inbox",
    "remains",
    "blobs",
    "tasks",
]


def rows(engine):
    counts = {table: sql(engine, f"SELECT COUNT(*) FROM orbit_{table}")[0][0] for table in TABLES}
    return {table: count for table, count in counts.items() if count}


def let_retention_pass(engine):
    engine.put("/v1/namespace", {"retention_ms": 1000})
    for _ in range(8):
        engine.advance(seconds=4)


def test_more_instances_than_fit_in_memory_all_finish(engine, monkeypatch):
    monkeypatch.setattr("orbit.actors.workflows.workflows.MOST_RESIDENT", 5)
    monkeypatch.setattr("orbit.actors.workflows.workflows.PER_TURN", 3)
    worker = engine.worker("work", capacity=4, run=lambda attempt: attempt.succeed())
    publish(engine, {"a": task(), "nap": timer(1, after=["a"]), "map": each([1, 2, 3], concurrency=2, after=["nap"])})

    engine.post("/v1/workflows/batch", {"workflows": [{"definition": "flow"}] * 40})
    engine.advance(seconds=3)

    assert (len(list(engine.items("/v1/workflows", state="SUCCEEDED"))), len(worker.attempts)) == (40, 160)


@pytest.mark.parametrize("large", ["input", "result", "signal"])
def test_large_idle_instances_leave_memory_early_and_carry_on(fast_engine, monkeypatch, large):
    engine, loaded = fast_engine, []
    monkeypatch.setattr("orbit.actors.workflows.workflows.MOST_RESIDENT_BYTES", 150_000)
    monkeypatch.setattr(
        "orbit.actors.workflows.workflows.load_runs", lambda context, ids: loaded.extend(ids) or load_runs(context, ids)
    )
    value = {large: "x" * 100_000}.get
    engine.worker("work", run=lambda attempt: attempt.succeed(value("result")))
    flows = [start(engine, {"a": task(), "go": wait()}, value("input")) for _ in range(5)]
    for flow in flows:
        flow.signal("other", value("signal"))

    engine.advance(seconds=3)
    for flow in flows:
        flow.signal()

    assert loaded == [flow.id for flow in flows[:3]]
    assert {flow.state for flow in flows} == {"SUCCEEDED"}


def test_a_live_workflow_keeps_its_parts_and_a_finished_one_leaves_no_row(engine):
    engine.worker("work", run=lambda attempt: attempt.succeed())
    publish(engine, {"a": timer(0)}, "child")
    publish(engine, {"child": call(), "map": each([1, 2]), "idle": task(handler="nobody"), "go": wait()})
    request = {"definition": "flow", "input": "x" * 5000, "idempotency_key": "once"}
    flow = Instance(engine, engine.post("/v1/workflows", request)["id"])
    flow.signal("other")
    before = rows(engine)

    let_retention_pass(engine)
    assert rows(engine) == before
    flow.control("cancel")
    let_retention_pass(engine)

    assert rows(engine) == {}
    assert flow.refused("signals", name="go").startswith("NOT_FOUND")
    assert engine.request("POST", "/v1/workflows", request).status == 201


def test_a_workflow_that_ended_uncertain_is_kept(engine, worker):
    flow = start(engine, {"a": task(policy={**SAFE, "max_attempts": 1})})
    worker.start_next().report("INTERRUPTED")

    let_retention_pass(engine)

    assert (flow.state, flow.step("a")["effect_uncertain"]) == ("FAILED", True)


def quarantined(engine):
    return [entry["id"] for entry in engine.items("/v1/quarantine")]


@pytest.mark.parametrize("broken", ["open", "wake"])
def test_a_fault_in_the_interpreter_sets_one_instance_aside_and_loses_nothing(engine, worker, monkeypatch, broken):
    bystander = start(engine, {"go": wait()})
    with monkeypatch.context() as patch:
        patch.setattr(steps.Timer, broken, lambda *arguments: 1 / 0)
        flow = start(engine, {"a": task(), "nap": timer(1)})
        engine.advance(seconds=2)
    for attempt in worker.running:
        attempt.succeed()
    engine.restart()
    bystander.signal()

    assert (quarantined(engine), flow.causes(), bystander.state) == ([flow.id], ["QUARANTINED"], "SUCCEEDED")
    assert "quarantine" in flow.refused("cancel")
    engine.post(f"/v1/quarantine/{flow.id}/release")
    engine.advance(seconds=2)
    for attempt in worker.running:
        attempt.succeed()

    assert (flow.state, len(worker.attempts), quarantined(engine)) == ("SUCCEEDED", 1, [])


@pytest.mark.parametrize("damage", ["DELETE FROM {}", "UPDATE {} SET body = X'00'"])
@pytest.mark.parametrize("table", ["orbit_activations", "orbit_items"])
def test_a_lost_or_damaged_row_is_never_taken_for_work_that_has_not_run(engine, worker, table, damage):
    flow = start(engine, {"map": each([1])})
    [(namespace, key, body)] = sql(engine, f"SELECT namespace, id, body FROM {table}")
    sql(engine, damage.format(table))
    engine.restart()

    worker.start_next().succeed()
    assert quarantined(engine) == [flow.id]
    assert "backup" in refusal(engine.request("POST", f"/v1/quarantine/{flow.id}/release"))
    state = f"{literal('ACTIVE')}, " if table == "orbit_items" else ""
    sql(engine, f"REPLACE INTO {table} VALUES ({namespace}, X'{key.hex()}', {state}X'{body.hex()}')")
    engine.post(f"/v1/quarantine/{flow.id}/release")

    assert (flow.state, len(worker.attempts)) == ("SUCCEEDED", 1)


def test_a_child_that_is_recovered_as_it_loads_counts_as_unfinished(fast_engine):
    engine = fast_engine
    engine.post("/v1/workflow-definitions", {"name": "child", "steps": {"only": task()}})
    engine.post("/v1/workflow-definitions", {"name": "parent", "steps": {"only": call()}})
    worker = engine.worker("work")
    parent = engine.post("/v1/workflows", {"definition": "parent"})
    worker.start_next().fail()

    engine.post(f"/v1/workflows/{parent['id']}/recover")

    assert b'orbit_workflows_unfinished{namespace="default"} 2.0' in engine.request("GET", "/metrics").body
