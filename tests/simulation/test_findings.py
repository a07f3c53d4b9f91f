"""Stories that the simulation found, told directly so that they do not depend on a seed."""

from datetime import timedelta

from orbit.actors.runtime.promise import sleep
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.storage.records import Records
from orbit.actors.workflows import workflows
from orbit.store import cluster


def test_an_attempt_that_timed_out_during_a_takeover_waits_for_the_whole_rebuild(fast_engine):
    engine = fast_engine
    step = {"kind": "TASK", "handler": "work", "policy": {"attempt_timeout_ms": 1000}}
    engine.post("/v1/workflow-definitions", {"name": "flow", "steps": {"only": step}})
    worker = engine.worker("work")
    instance = engine.post("/v1/workflows", {"definition": "flow"})
    attempt = worker.start_next()

    engine.restart(seconds=5)
    attempt.succeed()

    assert engine.get("/v1/quarantine")["items"] == []
    assert attempt.cancelled
    assert engine.get(f"/v1/workflows/{instance['id']}")["state"] == "SUCCEEDED"


def test_a_node_that_freezes_while_reading_the_time_does_not_keep_that_time(fast_engine, monkeypatch):
    engine, heartbeat, freezes = fast_engine, cluster.heartbeat, [8 * SECOND]

    async def freezing(*arguments, **named):
        roster = await heartbeat(*arguments, **named)
        engine.scheduler.leap(engine.scheduler.now() + (freezes.pop() if freezes else 0))
        return roster

    monkeypatch.setattr(cluster, "heartbeat", freezing)
    engine.restart()
    engine.advance(timedelta(seconds=1))

    assert engine.node.node_state.clock.now() == engine.machine.now()


def test_a_node_does_not_spin_on_instances_that_it_cannot_evict_yet(fast_engine, monkeypatch):
    engine, select = fast_engine, Records.select

    async def slowly(records, selection):
        await sleep(engine.scheduler, SECOND)
        return await select(records, selection)

    monkeypatch.setattr(Records, "select", slowly)
    monkeypatch.setattr(workflows, "MOST_RESIDENT", 0)
    step = {"kind": "MAP", "handler": "work", "items": [1]}
    engine.post("/v1/workflow-definitions", {"name": "flow", "steps": {"only": step}})
    worker = engine.worker("work")
    instance = engine.post("/v1/workflows", {"definition": "flow"})
    worker.start_next().fail()

    engine.post(f"/v1/workflows/{instance['id']}/recover")  # It reads the failed items back, and time must pass.
    engine.advance(seconds=2)

    assert worker.start_next().input == 1
