"""Large values are read a page at a time, and what waits takes little memory. The limits are scaled down."""

import gc
import tracemalloc
import weakref

import pytest

from orbit.actors.runtime.promise import spawn
from orbit.domain import memory
from orbit.store.sqlite import SqliteConnection
from orbit.store.table import size_of
from tests.tasks.helpers import body, flush, submit, submit_all
from tests.workflows.helpers import evict, publish, sql, start, task, timer, wait

LARGE = "x" * 50_000
PAGE = 200_000


@pytest.fixture
def reads(monkeypatch):
    """The bytes of each answer from SQLite, with records as large as they are once read."""
    sizes, query = [], SqliteConnection.query

    async def counted(connection, statement):
        rows = await query(connection, statement)
        cells = [cell for row in rows for cell in row if isinstance(cell, bytes)]
        sizes.append(sum(size_of(len(cell), cell) if len(cell) > 32 else len(cell) for cell in cells))
        return rows

    monkeypatch.setattr(SqliteConnection, "query", counted)
    for limit in ("store.queries.PAGE_BYTES", "actors.reads.reads.PAGE_BYTES", "domain.values.INPUT_BYTES_AT_ONCE"):
        monkeypatch.setattr(f"orbit.{limit}", PAGE)
    monkeypatch.setattr("orbit.actors.workflows.workflows.LOAD_BYTES", PAGE)
    return sizes


def finished_tasks(engine, count=100):
    bodies = [body(idempotency_key=f"key-{number}") for number in range(count)]
    ids = submit_all(engine, bodies)
    engine.worker("job", run=lambda attempt: attempt.succeed(LARGE))
    flush(engine)
    return bodies, ids


def test_collecting_large_results_reads_each_once(engine, reads):
    _, ids = finished_tasks(engine)
    reads.clear()

    while ids:
        outcomes = engine.post("/v1/tasks/wait", {"ids": ids})["items"]
        assert {outcome["result"] for outcome in outcomes} == {LARGE}
        ids = [each for each in ids if each not in {outcome["id"] for outcome in outcomes}]

    assert sum(reads) < 1.5 * 100 * len(LARGE)


def test_a_wait_finds_a_finished_task_behind_many_large_unfinished_ones(fast_engine, reads, monkeypatch):
    monkeypatch.setattr("orbit.store.queries.LARGE_ROW_BYTES", 0)
    ids = submit_all(fast_engine, [body() for _ in range(200)])
    fast_engine.post(f"/v1/tasks/{ids[-1]}/cancel")
    flush(fast_engine)

    assert [each["id"] for each in fast_engine.post("/v1/tasks/wait", {"ids": ids})["items"]] == ids[-1:]


def test_callers_of_old_large_results_do_not_keep_a_newer_task_from_being_read(fast_engine):
    _, ids = finished_tasks(fast_engine, 70)
    newer = submit(fast_engine, "other")
    flush(fast_engine)
    rounds = []

    async def keep_waiting():
        while len(rounds) < 60:
            rounds.append(await fast_engine.send("POST", "/v1/tasks/wait", {"ids": ids}))

    async def read_newer():
        await fast_engine.send("GET", newer.path)
        return len(rounds)

    for _ in range(3):
        spawn(fast_engine.scheduler, keep_waiting())

    assert fast_engine.wait(spawn(fast_engine.scheduler, read_newer())) < 10


def test_repeating_a_batch_and_purging_it_read_a_page_at_a_time(fast_engine, reads):
    bodies, ids = finished_tasks(fast_engine)

    assert submit_all(fast_engine, bodies) == ids
    fast_engine.put("/v1/namespace", {"retention_ms": 1000})
    for _ in range(5):
        fast_engine.advance(seconds=1)

    assert fast_engine.get("/v1/tasks")["items"] == []
    assert max(reads) < 3 * PAGE


def test_large_inputs_are_granted_and_retried_a_page_at_a_time(fast_engine, reads):
    submit_all(fast_engine, [body(input=LARGE) for _ in range(60)])
    flush(fast_engine)
    worker = fast_engine.worker("job", run=lambda attempt: attempt.fail())
    assert [attempt.input for attempt in worker.attempts] == [LARGE] * 60
    worker.leave()
    flush(fast_engine)

    retried, request = [], {"filter": {"state": "FAILED"}}
    while request:
        reply = fast_engine.post("/v1/tasks/retry", request)
        retried += reply["task_ids"]
        request = reply["next_cursor"] and request | {"cursor": reply["next_cursor"]}

    assert len(set(retried)) == len(retried) == 60
    assert max(reads) < 3 * PAGE


def test_large_instances_that_wake_together_load_a_few_at_a_time(fast_engine, reads):
    steps = {"sleep": timer(3600), "later": wait(after=["sleep"])}
    fast_engine.post("/v1/workflow-definitions", {"name": "flow", "steps": steps})
    ids = [fast_engine.post("/v1/workflows", {"definition": "flow"})["id"] for _ in range(30)]
    for each in ids * 2:
        fast_engine.post(f"/v1/workflows/{each}/signals", {"name": "go", "payload": LARGE})

    fast_engine.advance(seconds=60)
    fast_engine.advance(hours=1)

    assert max(reads) < 3 * PAGE
    assert {each["state"] for each in fast_engine.items("/v1/workflows")} == {"SUCCEEDED"}


@pytest.mark.parametrize("opens", ["at once", "later"])
def test_useless_signals_do_not_keep_out_the_awaited_one(fast_engine, monkeypatch, opens):
    monkeypatch.setattr("orbit.domain.workflows.signals.MAX_SIGNALS", 5)
    steps = {"sleep": timer(0 if opens == "at once" else 60), "approval": wait(after=["sleep"])}
    fast_engine.post("/v1/workflow-definitions", {"name": "flow", "steps": steps})
    path = f"/v1/workflows/{fast_engine.post('/v1/workflows', {'definition': 'flow'})['id']}"

    statuses = [fast_engine.request("POST", f"{path}/signals", {"name": "noise"}).status for _ in range(7)]
    if opens == "at once":
        expired = {"name": "go", "expires_at": "2000-01-01T00:00:00Z"}
        assert fast_engine.request("POST", f"{path}/signals", expired).status == 429
    fast_engine.post(f"{path}/signals", {"name": "go"})
    fast_engine.advance(seconds=61)

    assert (statuses, fast_engine.get(path)["state"]) == ([201] * 5 + [429] * 2, "SUCCEEDED")


def test_uncertain_tasks_are_not_kept_in_memory(fast_engine):
    ids = submit_all(fast_engine, [body(input="x" * 1000) for _ in range(1000)])
    worker = fast_engine.worker("job", capacity=1000, run=lambda attempt: attempt.raise_error())
    worker.leave()
    flush(fast_engine)

    tracemalloc.start()
    try:
        fast_engine.restart()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held < 1000 * len(ids)
    assert fast_engine.get("/v1/queues/default")["counts"]["reconciling"] == len(ids)


def test_a_rebuild_frees_what_it_replaces(fast_engine):
    submit(fast_engine)
    node_state = fast_engine.node.node_state
    node_state.collect_garbage = gc.collect  # As a real node has it
    [ownership] = node_state.ownerships.values()
    old = weakref.ref(ownership.context.refs["permits"].actor_inbox.actor._permits)

    gc.disable()
    try:
        fast_engine.post("/v1/node/actors/namespace/restart", {"kill": True})
        assert old() is None
    finally:
        gc.enable()


def test_past_the_budget_new_work_is_refused_and_old_work_finishes(fast_engine, monkeypatch):
    engine, other = fast_engine, fast_engine.machine.bootstrap("other")
    monkeypatch.setattr(memory, "ALWAYS_ROOM_FOR", 5)
    engine.node.node_state.memory = memory.IN_MOTION + 100 * memory.TASK_BYTES
    engine.post("/v1/workflow-definitions", {"name": "flow", "steps": {"a": timer(5), "b": task(after=["a"])}})
    instance = engine.post("/v1/workflows", {"definition": "flow"})
    first = engine.post("/v1/tasks", body(idempotency_key="first"))
    submit_all(engine, [body() for _ in range(120)])
    engine.advance(seconds=1)

    definition = {"name": "new", "steps": {"a": timer(1)}}
    for path, new in [("tasks", body()), ("workflows", {"definition": "flow"}), ("workflow-definitions", definition)]:
        refused = engine.request("POST", f"/v1/{path}", new)
        assert (refused.status, "--memory" in refused.json["error"]["message"]) == (429, True)
    assert engine.post("/v1/tasks", body(idempotency_key="first"))["id"] == first["id"]
    assert engine.request("POST", "/v1/tasks", body(), token=other).status == 201

    engine.worker("job", "work", run=lambda attempt: attempt.succeed())
    engine.advance(seconds=6)
    assert engine.get(f"/v1/workflows/{instance['id']}")["state"] == "SUCCEEDED"
    assert submit(engine)["state"] == "SUCCEEDED"


def test_an_inbox_is_read_a_page_at_a_time_and_before_any_time_out(fast_engine, reads):
    engine, worker = fast_engine, fast_engine.worker("work", capacity=100)
    flow = start(engine, {str(number): task() for number in range(40)}, timeout_ms=60_000)
    evict(engine)
    [(body,)] = sql(engine, "SELECT body FROM orbit_instances")
    sql(engine, "UPDATE orbit_instances SET body=X'00'")
    for attempt in worker.running:
        attempt.succeed(LARGE)
    engine.advance(seconds=60)
    sql(engine, f"UPDATE orbit_instances SET body=X'{body.hex()}'")
    reads.clear()

    engine.post(f"/v1/quarantine/{flow.id}/release")

    assert flow.state == "SUCCEEDED"
    assert sum(reads) > 40 * len(LARGE)  # They were not in memory.
    assert max(reads) < 3 * PAGE


def test_one_large_instance_is_loaded_a_page_at_a_time(fast_engine, reads):
    flow = start(fast_engine, {"sleep": timer(60), "later": wait(after=["sleep"])})
    for _ in range(30):
        flow.signal(payload=LARGE)
    evict(fast_engine)
    fast_engine.advance(seconds=60)

    assert (flow.state, max(reads) < 3 * PAGE) == ("SUCCEEDED", True)


def test_a_batch_of_used_keys_reads_no_more_inputs_than_a_request_holds(fast_engine, reads, monkeypatch):
    monkeypatch.setattr("orbit.actors.storage.idempotency.MAX_REQUEST_BYTES", PAGE)
    bodies = [body(input=LARGE if number else LARGE[:2000], idempotency_key=str(number)) for number in range(40)]
    ids = submit_all(fast_engine, bodies)
    flush(fast_engine)
    reads.clear()

    changed = [bodies[0], *(each | {"input": 1} for each in bodies[1:])]
    first, *others = fast_engine.post("/v1/tasks/batch", {"tasks": changed})["items"]

    assert (first["id"], {each["error"]["code"] for each in others}) == (ids[0], {"CONFLICT", "TOO_LARGE"})
    assert sum(reads) < 2 * PAGE


def test_many_callers_of_one_large_result_take_turns(fast_engine, monkeypatch):
    monkeypatch.setattr(memory, "ANSWERS", PAGE)
    worker, waited = fast_engine.worker("job"), submit(fast_engine)
    answered = []

    async def call():
        reply = await fast_engine.send("POST", "/v1/tasks/wait", {"ids": [waited.id], "wait_ms": 60_000})
        answered.append(reply.json["items"][0]["result"] == 2 * LARGE)

    for _ in range(100):
        spawn(fast_engine.scheduler, call())
    fast_engine.advance(seconds=1)
    tracemalloc.start()
    try:
        worker.running[0].succeed(2 * LARGE)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert answered == [True] * 100
    assert peak < 30 * 2 * len(LARGE)


def test_ticks_wait_while_memory_is_full(fast_engine, monkeypatch):
    engine = fast_engine
    monkeypatch.setattr(memory, "ALWAYS_ROOM_FOR", 1)
    start(engine, {"sleep": timer(3600)})
    publish(engine, {"sleep": timer(1)}, name="tick")
    engine.put("/v1/schedules/job", {"definition": "tick", "cron": "* * * * *"})
    engine.node.node_state.memory = memory.IN_MOTION

    engine.advance(minutes=5)
    assert engine.get("/v1/workflows", definition="tick")["items"] == []
    engine.node.node_state.memory = memory.DEFAULT_BUDGET
    engine.advance(seconds=20)

    assert [tick["state"] for tick in engine.items("/v1/schedules/job/ticks")] == ["STARTED"] * 5


def test_keys_and_schedules_count_against_the_budget(fast_engine):
    def status_of_a_new_schedule():
        engine.advance(seconds=1)
        return engine.request("PUT", "/v1/schedules/new", {"handler": "job", "cron": "@yearly"}).status

    engine = fast_engine
    engine.node.node_state.memory = memory.IN_MOTION + 120_000
    engine.put("/v1/schedules/large", {"handler": "job", "cron": "@yearly", "input": LARGE})
    submit_all(engine, [body(mutex_key=f"{number:255}".replace(" ", "0")) for number in range(100)])
    assert status_of_a_new_schedule() == 429
    engine.post("/v1/node/actors/namespace/restart", {"kill": True})
    assert status_of_a_new_schedule() == 429

    engine.worker("job", run=lambda attempt: attempt.succeed())
    assert status_of_a_new_schedule() == 200


def test_a_plan_with_many_constants_takes_little_memory(fast_engine):
    tracemalloc.start()
    try:
        start(fast_engine, {"only": task([{"$ref": ["input"]}, *[0] * 20_000])})
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held < 2_000_000
