from datetime import datetime, timedelta
from functools import partial

from orbit.store import cluster


def test_a_task_comes_due_at_its_own_time_in_the_middle_of_a_long_advance(engine):
    worker = engine.worker("remind", run=lambda attempt: attempt.succeed(attempt.input))
    due = engine.now + timedelta(days=3)
    task = engine.post("/v1/tasks", {"handler": "remind", "input": 7, "available_at": due})

    engine.advance(days=20)

    task = engine.get(f"/v1/tasks/{task['id']}")
    assert (task["state"], task["result"]) == ("SUCCEEDED", 7)
    assert abs(datetime.fromisoformat(task["completed_at"]) - due) < timedelta(milliseconds=5)
    assert worker.connected


def test_a_running_attempt_outlives_a_long_advance_and_a_restart(engine):
    worker = engine.worker("render")
    task = engine.post("/v1/tasks", {"handler": "render", "policy": {"attempt_timeout_ms": 10**9}})
    attempt = worker.start_next()

    engine.advance(days=2)
    engine.restart(seconds=5)
    engine.advance(days=2)
    attempt.succeed()

    assert attempt.acknowledged
    assert engine.get(f"/v1/tasks/{task['id']}")["state"] == "SUCCEEDED"


def test_a_lost_workers_lease_ends_on_time_in_a_long_advance(engine):
    worker = engine.worker("charge")
    task = engine.post("/v1/tasks", {"handler": "charge"})
    lost_at = engine.now

    worker.lose()
    engine.advance(days=1)

    [attempt] = engine.items(f"/v1/tasks/{task['id']}/attempts")
    assert attempt["state"] == "UNKNOWN"
    assert datetime.fromisoformat(attempt["ended_at"]) - lost_at < timedelta(seconds=31)


def test_a_long_advance_stays_quick_while_the_namespace_cannot_be_served(fast_engine):
    worker = fast_engine.worker("job")
    fast_engine.machine.run_job(partial(cluster.halt, namespace=1, seen=1000, found=7))

    fast_engine.advance(seconds=3)
    fast_engine.advance(days=365)

    assert (worker.connected, worker.refusal.code) == (False, "UNAVAILABLE")
