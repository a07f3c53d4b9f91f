"""What a stream promises, on virtual time, with a worker that the test steers."""

import json
import random

import pytest
from msgspec import Raw

from orbit.domain.streams import PendingChunks
from orbit.store.table import encode
from orbit.store.tables import PENDING_CHUNKS
from orbit_sdk.wire import streams
from orbit_sdk.wire.worker import Emit, Emitted
from tests.tasks.helpers import LEASE_AND_A_BIT, flush, new_token, refusal, set_queue, sql, submit


def read(engine, path, after=0):
    """Every chunk there is, and the state that the work ended in."""
    chunks = []
    while True:
        page = engine.get(f"{path}/chunks", after=chunks[-1]["offset"] if chunks else after)
        chunks += page["items"]
        if page["ended"] or not page["items"]:
            return chunks, page["ended"]


def values(engine, path, after=0):
    return [chunk["value"] for chunk in read(engine, path, after)[0]]


def start(engine, steps):
    engine.post("/v1/workflow-definitions", {"name": "graph", "steps": steps})
    return "/v1/workflows/" + engine.post("/v1/workflows", {"definition": "graph"})["id"]


def test_a_reader_can_begin_at_any_offset_among_chunks_of_any_size(engine):
    task, attempt, chance = submit(engine), engine.worker("job").start_next(), random.Random(1)
    emitted = [f"{number}" + "x" * chance.choice([0, 0, 0, 0, 50, 3000, 100_000]) for number in range(90)]
    for first in range(0, 90, 6):
        attempt.emit(*emitted[first : first + 6])
    assert read(engine, task.path)[1] is None
    attempt.succeed()
    flush(engine)

    for after in [*range(0, 92, 5), 16, 32, 89, 90]:
        chunks, ended = read(engine, task.path, after)
        assert ([(each["offset"], each["value"]) for each in chunks], ended) == (
            list(enumerate(emitted, 1))[after:],
            "SUCCEEDED",
        )


def test_a_wait_ends_with_a_chunk_or_with_the_work(engine):
    task, attempt = submit(engine), engine.worker("job").start_next()
    for after, act, expected in [(0, lambda: attempt.emit("a"), (1, None)), (1, attempt.fail, (0, "FAILED"))]:
        waiting = engine.send("GET", f"{task.path}/chunks?after={after}&wait_ms=60000")
        engine.advance(seconds=5)
        assert not waiting.done
        act()
        assert (len(waiting.get().json["items"]), waiting.get().json["ended"]) == expected


@pytest.mark.parametrize("pause_ms", [0, 100, 3000])
def test_a_reader_that_comes_back_sees_an_end_that_came_meanwhile(fast_engine, pause_ms):
    task, attempt = submit(fast_engine), fast_engine.worker("job").start_next()
    flush(fast_engine)
    attempt.emit(1)
    assert read(fast_engine, task.path)[1] is None
    attempt.succeed()
    fast_engine.advance(milliseconds=pause_ms)
    attempt.emit("after the end")
    assert read(fast_engine, task.path, after=1) == ([], "SUCCEEDED")


@pytest.mark.parametrize("steps", range(0, 20, 2))
def test_whenever_the_node_crashes_each_chunk_is_kept_once_and_before_the_end(engine, steps):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    attempt.emit(1)
    flush(engine)
    worker.freeze()
    attempt.emit(2, 3)
    attempt.succeed()
    engine.scheduler.call_soon(worker.thaw)
    waiting = engine.send("GET", f"{task.path}/chunks?after=1&wait_ms=1000")

    def crash_after(left):
        engine.scheduler.call_soon(lambda: crash_after(left - 1)) if left else engine.crash()

    crash_after(steps)
    engine.run_until_idle()
    engine.start()
    engine.advance(seconds=5)

    chunks, ended = read(engine, task.path)
    assert ([each["value"] for each in chunks], ended) == ([1, 2, 3], "SUCCEEDED")
    if waiting.done and waiting.get().status == 200:
        assert waiting.get().json["items"] in ([], chunks[1:])


def test_chunks_that_are_sent_again_are_not_repeated(engine):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    attempt.emit(1, 2)
    flush(engine)
    worker.send(Emit([Emitted(task.id, attempt.grant.token, 0, [Raw(b"1"), Raw(b"2"), Raw(b"3")])]))
    engine.run_until_idle()
    assert values(engine, task.path) == [1, 2, 3]


def test_a_retry_shows_in_the_generation_and_a_stale_attempt_adds_nothing(engine):
    task, first = submit(engine, safety="IDEMPOTENT"), engine.worker("job")
    stale = first.start_next()
    stale.emit("a")
    first.disconnect()
    stale.emit("late")
    engine.advance(**LEASE_AND_A_BIT)
    second = engine.worker("job")
    engine.advance(seconds=10)
    retry = second.start_next()
    retry.emit("b")
    first.reconnect()
    retry.succeed()
    retry.emit("after the end")

    chunks, _ = read(engine, task.path)
    assert [(each["value"], each["generation"]) for each in chunks] == [("a", 1), ("b", 2)]


def test_a_late_report_that_settles_an_uncertain_task_brings_its_chunks(engine):
    task, worker = submit(engine), engine.worker("job")
    attempt = worker.start_next()
    worker.disconnect()
    attempt.emit("a")
    attempt.succeed()
    engine.advance(**LEASE_AND_A_BIT)
    assert (task["state"], read(engine, task.path)) == ("RECONCILING", ([], None))
    worker.reconnect()
    assert (task["state"], values(engine, task.path)) == ("SUCCEEDED", ["a"])


def test_the_steps_of_a_graph_append_to_its_stream(engine):
    path = start(engine, {name: {"kind": "TASK", "handler": "job"} for name in ("left", "right")})
    worker = engine.worker("job")
    left, right = worker.start_next(), worker.start_next()
    for attempt, value in [(left, 1), (right, 2), (left, 3)]:
        attempt.emit(value)
        flush(engine)
    left.succeed()
    right.succeed()

    chunks, ended = read(engine, path)
    assert [(each["step"], each["value"]) for each in chunks] == [("left", 1), ("right", 2), ("left", 3)]
    assert (ended, chunks[1]["task_id"]) == ("SUCCEEDED", right.task_id)
    assert values(engine, f"/v1/tasks/{left.task_id}") == [1, 3]


def test_a_new_owner_appends_the_chunks_that_the_last_had_committed_as_pending(engine):
    path = start(engine, {"only": {"kind": "TASK", "handler": "job"}})
    engine.worker("job").start_next().emit(1)
    [(namespace,)] = sql(engine, "SELECT id FROM orbit_namespaces")
    rows = [PendingChunks(f"{number:032x}", path[-32:], (b"%d" % number,)) for number in (2, 3)]
    engine.crash()
    entries = [(row, encode(row)) for row in rows]
    engine.machine.run_job(lambda db: db.execute(*PENDING_CHUNKS.upserts(db.dialect, namespace, entries)))
    engine.start()
    engine.restart()
    assert values(engine, path) == [1, 2, 3]


def test_the_limit_is_shown_and_does_not_fail_the_work(fast_engine):
    engine = fast_engine
    task, attempt = submit(engine), engine.worker("job").start_next()
    attempt.emit(*["x" * ((1 << 20) - 2)] * 34)
    attempt.succeed()

    chunks, ended = read(engine, task.path, after=30)
    assert [(each["offset"], each["truncated"]) for each in chunks] == [(31, False), (32, False), (33, True)]
    assert (chunks[-1]["value"], ended, streams.MAX_STREAM_BYTES) == (None, "SUCCEEDED", 32 << 20)


@pytest.mark.parametrize("route", ["chunks", "stream"])
def test_a_token_needs_the_scope_and_the_queue(fast_engine, route):
    engine = fast_engine
    set_queue(engine, "other")
    task, workflow = submit(engine), start(engine, {"only": {"kind": "TASK", "handler": "job"}})

    def status(path, *scopes, **fields):
        return engine.request("GET", f"{path}/{route}", token=new_token(engine, scopes, **fields)["token"]).status

    for path, own, other in [(task.path, "tasks:read", "workflows:read"), (workflow, "workflows:read", "tasks:read")]:
        assert [status(path, own, queues=["default"]), status(path, own, queues=["other"])] == [200, 403]
        assert status(path, other) == 403
    assert status(workflow.replace("workflows", "tasks"), "tasks:read") == 404
    assert refusal(engine.request("GET", f"{task.path}/{route}?after=-1")) == (400, "INVALID_ARGUMENT")


def test_a_line_break_in_a_value_does_not_break_its_event(fast_engine):
    task, attempt = submit(fast_engine), fast_engine.worker("job").start_next()
    attempt.emit(Raw(b'[\r\n"a\\nb"\n\n]'))
    attempt.succeed()
    chunk, end, _ = fast_engine.request("GET", f"{task.path}/stream").body.decode().split("\n\n")
    assert json.loads(chunk.removeprefix("id: 1\ndata: "))["value"] == ["a\nb"]
    assert end == 'event: end\ndata: {"state":"SUCCEEDED"}'


def test_a_stream_is_purged_with_its_work_and_not_before(engine):
    engine.put("/v1/namespace", {"retention_ms": 60_000})
    submit(engine)
    kept, worker = submit(engine, attempt_timeout_ms=3_600_000), engine.worker("job")
    attempts = [worker.start_next(), worker.start_next()]
    for attempt in attempts:
        attempt.emit(*range(40))
    attempts[0].succeed()

    def rows():
        for _ in range(30):
            engine.advance(seconds=4)
        return [sql(engine, f"SELECT COUNT(*) FROM orbit_{table}")[0][0] for table in ("streams", "chunks")]

    assert (rows(), values(engine, kept.path)) == ([1, 2], list(range(40)))
    attempts[1].succeed()
    assert rows() == [0, 0]
