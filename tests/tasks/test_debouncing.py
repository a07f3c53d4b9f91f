"""`debounce_key`."""

from tests.tasks.helpers import body, counts, flush, inputs, refusal, set_queue, sql, submit, submit_all, succeed


def debounced(engine, value, **fields):
    return submit(engine, **{"input": value, "debounce_key": "k", "delay_ms": 10_000, **fields})


def test_the_last_input_runs_once_when_submits_stop(engine):
    worker, ids = engine.worker("job"), set()
    for value in ("x" * 5000, 2, "y" * 5000):
        ids.add(debounced(engine, value).id)
        engine.advance(seconds=4)
        engine.restart()
    assert (len(ids), worker.running, counts(engine)) == (1, [], {"delayed": 1})
    engine.advance(seconds=7)
    assert inputs(worker.running) == ["y" * 5000]


def test_the_longest_wait_counts_from_the_first_submit(fast_engine):
    worker = fast_engine.worker("job")
    for value in range(5):
        debounced(fast_engine, value, debounce_max_wait_ms=22_000)
        assert worker.running == []
        fast_engine.advance(seconds=5)
    assert inputs(worker.running) == [4]


def test_a_task_that_has_started_or_ended_is_left_alone(fast_engine):
    worker, first = fast_engine.worker("job"), debounced(fast_engine, 1, delay_ms=0)
    worker.running[0].retry(after_ms=60_000)
    second = debounced(fast_engine, 2)
    second.cancel()
    third = debounced(fast_engine, 3)
    assert [task["input"] for task in (first, second, third)] == [1, 2, 3]
    assert debounced(fast_engine, 4).id == third.id


def test_a_task_that_is_being_offered_runs_the_new_input_at_the_new_time(fast_engine):
    worker = fast_engine.worker("job")
    worker.freeze()
    task = debounced(fast_engine, 1, delay_ms=0)
    assert debounced(fast_engine, "x" * 5000).id == task.id
    worker.thaw()
    assert worker.running == []
    fast_engine.advance(seconds=11)
    assert inputs(worker.running) == ["x" * 5000]


def test_a_repeated_submit_brings_no_older_input_back(engine):
    worker = engine.worker("job", run=succeed)
    task = debounced(engine, 1, idempotency_key="a")
    debounced(engine, 2, idempotency_key="b")
    debounced(engine, 3, idempotency_key="c")
    flush(engine)
    assert debounced(engine, 2, idempotency_key="b").id == debounced(engine, 1, idempotency_key="a").id == task.id
    other = body(input=9, debounce_key="k", delay_ms=10_000, idempotency_key="b")
    assert refusal(engine.request("POST", "/v1/tasks", other)) == (409, "CONFLICT")
    engine.advance(seconds=11)
    assert debounced(engine, 2, idempotency_key="b").id == task.id
    assert (task["result"], worker.running, counts(engine)) == (3, [], {"succeeded": 1})


def test_within_one_batch(fast_engine):
    waiting = debounced(fast_engine, "x" * 5000)
    flush(fast_engine)
    same = [body(input=n, debounce_key="k", idempotency_key=f"k{n}") for n in (1, 2, 1)]
    fresh = [body(input=n, debounce_key="new") for n in (3, 4)]
    ids = submit_all(fast_engine, same + fresh)
    assert ids == [waiting.id] * 3 + [ids[3]] * 2
    assert sorted(inputs(fast_engine.worker("job").running)) == [2, 4]


def test_a_key_belongs_to_its_queue_handler_and_mutex_key(fast_engine):
    set_queue(fast_engine, "other", max_backlog=1)
    variants = [{}, {"handler": "else"}, {"handler_version": 2}, {"queue_id": "other"}, {"mutex_key": "m"}]
    ids = [debounced(fast_engine, 1, **fields).id for fields in variants]
    assert len(set(ids)) == 5
    assert [debounced(fast_engine, 2, **fields).id for fields in variants] == ids
    lone = fast_engine.request("POST", "/v1/tasks", body(debounce_max_wait_ms=1))
    assert refusal(lone) == (400, "INVALID_ARGUMENT")


def test_retention_leaves_nothing_behind(fast_engine):
    fast_engine.put("/v1/namespace", {"retention_ms": 60_000})
    fast_engine.worker("job", run=succeed)
    for number, value in enumerate(("x" * 5000, 2, 3)):
        debounced(fast_engine, value, idempotency_key=f"key {number}")
    for _ in range(40):
        fast_engine.advance(seconds=5)
    for table in ("tasks", "task_keys", "blobs", "debounce_keys", "debounced"):
        assert list(sql(fast_engine, f"SELECT COUNT(*) FROM orbit_{table}")) == [(0,)], table
