"""A workflow's large value is stored once, and nobody outside the store can tell."""

from random import Random

import pytest

from orbit.actors.operations import retention
from orbit.testing.engine import Engine
from tests.workflows.helpers import each, evict, ref, repeated, sql, start, task, wait

SIZE = 20_000
CHAIN = {"a": task(ref("input")), "b": task(ref("steps", "a")), "c": task(ref("steps", "b"))}
TABLES = ("orbit_tasks", "orbit_blobs", "orbit_activations", "orbit_instances", "orbit_items")


def large(seed):
    return Random(seed).randbytes(SIZE).hex()


def copies(engine):
    """Hex compresses to half."""
    return sum(size for table in TABLES for (size,) in sql(engine, f"SELECT LENGTH(body) FROM {table}")) // SIZE


def task_values(engine):
    return [(each["input"], each["result"]) for each in engine.items("/v1/tasks")][::-1]


@pytest.fixture
def worker(engine):
    return engine.worker("work")


@pytest.mark.parametrize("between", [None, evict, Engine.restart])
def test_each_value_is_read_everywhere_and_a_busy_workflow_stores_it_once(engine, worker, between):
    flow = start(engine, CHAIN, large(0), output=ref("steps", "c"))
    for number in range(3):
        if between:
            between(engine)
        if not worker.connected:
            worker.reconnect()
        [attempt] = worker.running
        assert attempt.input == large(number)
        attempt.succeed(large(number + 1))
    engine.restart()

    assert between or copies(engine) == 4
    assert (flow.get()["input"], flow.get()["output"]) == (large(0), large(3))
    assert [flow.step(name)["output"] for name in "abc"] == [large(1), large(2), large(3)]
    assert task_values(engine) == [(large(number), large(number + 1)) for number in range(3)]


def test_a_crash_leaves_references_in_the_journal_and_a_later_step_gets_the_value(engine, worker):
    steps = {"a": task(), "go": wait(after=["a"]), "b": task(ref("steps", "a"), after=["go"])}
    flow = start(engine, steps)
    worker.running[0].succeed(large(1))
    engine.crash()
    engine.start()
    engine.advance(seconds=5)
    worker.reconnect()

    flow.signal()

    assert worker.running[0].input == large(1)


def test_the_items_of_a_map_refer_to_their_tasks(engine, worker):
    flow = start(engine, {"all": each([1, 2, 3])})
    for attempt in worker.running:
        attempt.succeed(large(attempt.input))
    engine.restart()

    assert copies(engine) == 6  # The map has them again, in its own output.
    assert [item["output"] for item in flow.list("items", step="all")] == [large(1), large(2), large(3)]


def test_a_result_that_many_steps_take_reaches_each_of_them(engine):
    worker = engine.worker("work", capacity=40)
    start(engine, {"a": task(), **{f"b{number}": task(ref("steps", "a")) for number in range(30)}})
    worker.running[0].succeed(large(1))
    engine.restart()

    assert [value for value, _ in task_values(engine)[1:]] == [large(1)] * 30


def test_a_task_is_not_purged_before_one_whose_input_is_its_result(engine, worker):
    engine.put("/v1/namespace", {"retention_ms": 600_000})
    flow = start(engine, {"a": task(), "b": task(ref("steps", "a"))})
    worker.running[0].succeed(large(1))
    attempt = worker.running[0]
    worker.disconnect()
    engine.advance(seconds=36)
    engine.post(f"/v1/tasks/{attempt.task_id}/resolve", {"outcome": "FAILED"})
    assert flow.state == "FAILED"
    worker.reconnect()
    attempt.succeed("late")  # That makes it uncertain again, so it is kept for a person.

    engine.advance(minutes=30)
    assert engine.request("GET", f"/v1/workflows/{flow.id}").status == 404
    assert engine.get(f"/v1/tasks/{attempt.task_id}")["input"] == large(1)

    engine.post(f"/v1/tasks/{attempt.task_id}/resolve", {"outcome": "FAILED"})
    engine.advance(minutes=30)
    assert [sql(engine, f"SELECT COUNT(*) FROM {table}")[0][0] for table in TABLES] == [0] * len(TABLES)


def test_a_long_loop_that_passes_a_large_state_on_is_purged_in_one_pass(engine, worker, monkeypatch):
    monkeypatch.setattr(retention, "PURGE_ROWS", 3)
    until = {"$eq": [ref("state"), "done"]}
    flow = start(engine, {"grow": repeated("LOOP", {"state": 0, "until": until, "max_iterations": 100})})
    for number in range(60):
        worker.running[0].succeed(large(number))
    worker.running[0].succeed("done")
    assert flow.state == "SUCCEEDED"
    engine.advance(seconds=30)

    engine.put("/v1/namespace", {"retention_ms": 20_000})
    engine.advance(seconds=5)

    assert [sql(engine, f"SELECT COUNT(*) FROM {table}")[0][0] for table in TABLES] == [0] * len(TABLES)


def test_a_damaged_task_row_is_named_and_gives_no_wrong_value(engine, worker):
    flow = start(engine, {"a": task()}, output=ref("steps", "a"))
    worker.running[0].succeed(large(1))
    sql(engine, "UPDATE orbit_tasks SET body=X'00'")
    engine.restart()

    reply = engine.request("GET", f"/v1/workflows/{flow.id}")

    assert reply.status == 503 and "is corrupt" in reply.json["error"]["message"]
