"""Nobody outside the store can tell whether a record is in a row, on a page, or was too large for the journal."""

from random import Random

import pytest

from orbit.store import pages
from tests.tasks.helpers import Task, body, flush, new_token, set_queue, sql, submit, submit_all
from tests.workflows.helpers import start, task, wait

AWKWARD = "'\\\\\\' \"; -- /* %s ? \x00 \x1a é\U0001f600 X'" + "ab" * 100 + "'"


def key(engine, number):
    return f"auto-{int(engine.now.timestamp() * 1e6) + number:014x}{number:020x}"


def count(engine, table):
    return sql(engine, f"SELECT COUNT(*) FROM {table}")[0][0]


def finish(engine, worker):
    engine.run_until_idle()
    for attempt in worker.running:
        attempt.succeed(attempt.input)


def succeeded(engine, number):
    bodies = [body(input=each, idempotency_key=key(engine, each)) for each in range(number)]
    ids = submit_all(engine, bodies)
    finish(engine, engine.worker("job", capacity=number))
    flush(engine)
    return ids, bodies


def test_succeeded_tasks_and_generated_keys_share_rows_until_they_are_purged(engine):
    ids, bodies = succeeded(engine, 250)
    assert (count(engine, "orbit_tasks"), count(engine, "orbit_task_keys")) == (0, 0)
    assert count(engine, "orbit_task_pages") < 10
    engine.restart()

    assert submit_all(engine, bodies) == ids
    assert [Task(engine, ids[each])["result"] for each in (0, 99, 249)] == [0, 99, 249]
    assert engine.get("/v1/search", q=bodies[7]["idempotency_key"])["matched_by"] == {ids[7]: "idempotency_key"}
    copy = engine.post(f"/v1/tasks/{ids[5]}/retry")["id"]
    flush(engine)
    assert [each["retried_as"] for each in engine.items("/v1/tasks") if each["id"] == ids[5]] == [copy]

    engine.put("/v1/namespace", {"retention_ms": 60_000})
    engine.advance(minutes=2)
    assert [each["id"] for each in engine.items("/v1/tasks")] == [copy]
    assert (count(engine, "orbit_task_pages"), count(engine, "orbit_task_key_pages")) == (0, 0)
    assert not set(submit_all(engine, bodies)) & set(ids)


@pytest.mark.parametrize("seed", range(3))
def test_lists_are_whole_and_in_order_wherever_their_tasks_are(engine, monkeypatch, seed):
    monkeypatch.setattr(pages, "FEWEST_RECORDS", 2)
    monkeypatch.setattr(pages, "MOST_RECORDS", 4)
    random, worker = Random(seed), engine.worker("a", "b", capacity=500)
    made, done = {}, set()
    for _ in range(12):
        handlers = random.choices("ab", k=random.randint(1, 25))
        made |= zip(submit_all(engine, [body(each) for each in handlers]), handlers, strict=True)
        engine.run_until_idle()
        for attempt in random.sample(worker.running, len(worker.running) // 2):
            attempt.succeed()
            done.add(attempt.grant.task_id)
        random.choice([lambda: flush(engine), lambda: engine.get("/v1/tasks"), lambda: None])()

    assert count(engine, "orbit_task_pages") > 5
    for handler, state in [(None, None), ("a", None), (None, "SUCCEEDED"), ("b", "SUCCEEDED"), ("a", "RUNNING")]:
        filters = {name: value for name, value in {"handler": handler, "state": state}.items() if value}
        states = {each: "SUCCEEDED" if each in done else "RUNNING" for each in made}
        expected = [each for each in made if handler in (None, made[each]) and state in (None, states[each])]
        listed = engine.items("/v1/tasks", limit=random.choice([1, 3, 20]), **filters)
        assert [each["id"] for each in listed] == expected[::-1]


def test_a_token_for_some_queues_lists_their_pages_in_one_order(engine):
    queues = ["mail", "post", "other"]
    for queue in queues:
        set_queue(engine, queue)
    ids = submit_all(engine, [body(queue_id=queue) for queue in queues * 20])
    finish(engine, engine.worker("job", queues=queues))
    flush(engine)
    limited = new_token(engine, ["tasks:read"], queues=queues[:2])["token"]

    listed = engine.request("GET", "/v1/tasks?limit=30", token=limited).json["items"]

    assert count(engine, "orbit_task_pages") == 3
    assert [each["id"] for each in listed] == sorted(ids[0::3] + ids[1::3], reverse=True)[:30]


def test_a_step_outlives_its_neighbours_on_a_page_for_as_long_as_its_workflow(engine):
    flow = start(engine, {"work": task(), "go": wait(after=["work"])})
    engine.run_until_idle()
    [step] = engine.items("/v1/tasks")
    submit_all(engine, [body(step["handler"])] * 20)
    finish(engine, engine.worker(step["handler"]))
    flush(engine)
    assert (count(engine, "orbit_tasks"), count(engine, "orbit_task_pages")) == (0, 1)

    engine.put("/v1/namespace", {"retention_ms": 60_000})
    engine.advance(minutes=2)
    engine.restart()
    assert [each["id"] for each in engine.items("/v1/tasks")] == [step["id"]]

    flow.signal()
    engine.advance(minutes=2)
    assert (list(engine.items("/v1/tasks")), count(engine, "orbit_task_pages")) == ([], 0)


def test_a_damaged_page_is_never_taken_for_missing_tasks(engine):
    ids, bodies = succeeded(engine, 20)
    for table in ("orbit_task_pages", "orbit_task_key_pages"):
        sql(engine, f"UPDATE {table} SET body = X'00112233445566'")

    for reply in (engine.request("GET", f"/v1/tasks/{ids[3]}"), engine.request("POST", "/v1/tasks", bodies[3])):
        assert (reply.status, "corrupt" in reply.json["error"]["message"]) == (503, True)
    assert engine.request("GET", "/v1/tasks").status == 503


@pytest.mark.parametrize("copies", [1, 50, 3000])
def test_values_of_any_size_and_content_survive_a_crash_before_their_checkpoint(engine, copies):
    value, worker = AWKWARD * copies, engine.worker("job")
    echo = submit(engine, input=value)
    finish(engine, worker)

    for _ in range(2):
        engine.restart()
        assert (echo["state"], echo["input"], echo["result"]) == ("SUCCEEDED", value, value)
