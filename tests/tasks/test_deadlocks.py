"""Handlers that wait for subtasks which cannot start."""

import pytest

from orbit_sdk.wire.worker import Wait, Warn
from tests.tasks.helpers import causes, set_queue, submit


def wait_for(attempt, task):
    attempt.waits = (Wait(attempt.grant.token, task.id),)
    attempt.worker.renew()
    attempt.worker.engine.advance(seconds=2)


def warnings(worker):
    return [frame.message for frame in worker.frames if isinstance(frame, Warn)]


@pytest.mark.parametrize(
    ("capacity", "limit", "key", "held"),
    [(1, None, None, "slots of the workers"), (9, 1, None, "max_concurrency"), (9, None, "m", "mutex key 'm'")],
)
def test_a_deadlock_is_named_once(fast_engine, capacity, limit, key, held):
    set_queue(fast_engine, max_concurrency=limit)
    worker, parent = fast_engine.worker("job", capacity=capacity), submit(fast_engine, mutex_key=key)
    child = submit(fast_engine, mutex_key=key)
    assert "DEADLOCK" not in child.causes()
    for _ in range(2):
        wait_for(worker.running[0], child)
    for found in (child.causes(), causes(fast_engine)):
        assert held in found["DEADLOCK"]["message"]
        assert found["DEADLOCK"]["task_ids"] == [parent.id]
    [warning] = warnings(worker)
    assert warning.startswith("Deadlock: ")


def test_waiting_is_no_deadlock_while_a_slot_can_come_free(fast_engine):
    worker = fast_engine.worker("job", capacity=2)
    submit(fast_engine), submit(fast_engine)
    child, delayed = submit(fast_engine), submit(fast_engine, "elsewhere", delay_ms=60_000)
    first, second = worker.running
    wait_for(first, child)
    assert list(child.causes()) == ["WORKERS_BUSY"]
    wait_for(second, delayed)
    assert (list(child.causes()), warnings(worker)) == (["WORKERS_BUSY"], [])
