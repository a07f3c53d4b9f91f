"""A key makes one task, wherever the first one's record is when the repeat arrives."""

from datetime import timedelta

import pytest

from orbit_sdk.client.keys import new_keys
from tests.tasks.helpers import body, counts, flush, refusal, submit

MOMENTS = {
    "in the journal": lambda engine: None,
    "in the table": flush,
    "after a restart": lambda engine: engine.restart(),
}


def post(engine, **fields):
    return engine.request("POST", "/v1/tasks", body(**fields))


def test_a_repeat_gives_the_original_wherever_it_is(engine):
    for pass_time in MOMENTS.values():
        early, generated, late = new_keys(3)
        keys = [f"own {early}", generated, f"auto-{late}"]
        made = [post(engine, idempotency_key=key, input="x" * 2000) for key in keys]
        pass_time(engine)

        again = [post(engine, idempotency_key=key, input="x" * 2000) for key in keys]

        assert [(reply.status, reply.json) for reply in again] == [(200, reply.json) for reply in made]
        assert {post(engine, idempotency_key=key, input="y" * 2000).status for key in keys} == {409}
        assert [post(engine, idempotency_key=key).status for key in (early, late)] == [201, 201]


@pytest.mark.parametrize(
    "change",
    [{"handler": "other"}, {"input": 2}, {"priority": 2}, {"max_attempts": 1}, {"delay_ms": 5}, {"mutex_key": "m"}],
    ids=str,
)
def test_other_content_is_a_conflict_that_names_the_original(fast_engine, change):
    task = submit(fast_engine, idempotency_key="k", input=1)
    reply = post(fast_engine, **{"idempotency_key": "k", "input": 1, **change})
    assert refusal(reply) == (409, "CONFLICT")
    assert task.id in reply.json["error"]["message"]


def test_spacing_key_order_defaults_and_passing_time_are_not_other_content(fast_engine):
    soon = fast_engine.now + timedelta(seconds=1)
    task = submit(fast_engine, idempotency_key="k", input={"a": 1, "b": 2}, available_at=soon)
    fast_engine.advance(seconds=5)

    reply = post(fast_engine, idempotency_key="k", input={"b": 2, "a": 1}, available_at=soon, priority="NORMAL")

    assert (reply.status, reply.json["id"]) == (200, task.id)


def test_keys_compare_byte_for_byte(engine):
    keys = ["key", "KEY", "key ", "key\0", "k\u00e9y", "ke\u0301y", "'\\%_", "😀" * 63]
    tasks = [submit(engine, idempotency_key=key, business_key=key) for key in keys]
    engine.restart()

    assert [submit(engine, idempotency_key=key, business_key=key).id for key in keys] == [task.id for task in tasks]
    assert [[view["id"] for view in engine.items("/v1/tasks", business_key=key)] for key in keys] == [
        [task.id] for task in tasks
    ]


def test_a_key_repeated_within_a_batch_makes_one_task(fast_engine):
    tasks = [body(idempotency_key="k"), body(idempotency_key="k"), body(idempotency_key="k", input=1)]
    first, second, third = fast_engine.post("/v1/tasks/batch", {"tasks": tasks})["items"]
    assert (second, third["error"]["code"]) == ({"id": first["id"], "duplicate": True}, "CONFLICT")


def test_racing_submits_make_one_task_whichever_step_the_first_has_reached(engine):
    def send_after(steps, key, replies):
        if steps:
            engine.scheduler.call_soon(lambda: send_after(steps - 1, key, replies))
        else:
            replies.append(engine.send("POST", "/v1/tasks", body(idempotency_key=key)))

    for lead in range(12):
        replies = []
        for steps in (0, lead, lead):
            send_after(steps, f"key {lead}", replies)
        engine.send("GET", "/v1/tasks")  # A list moves records to their tables in the middle of the race.
        engine.run_until_idle()

        assert sorted(reply.get().status for reply in replies) == [200, 200, 201]
        assert len({reply.get().json["id"] for reply in replies}) == 1
    assert counts(engine) == {"ready": 12}


def test_a_submit_cut_short_by_a_crash_at_any_step_can_be_repeated(fast_engine):
    def crash_after(steps):
        fast_engine.scheduler.call_soon(lambda: crash_after(steps - 1) if steps else fast_engine.crash())

    statuses = set()
    for steps in range(12):
        fast_engine.get("/v1/queues")
        first = fast_engine.send("POST", "/v1/tasks", body(idempotency_key=f"key {steps}"))
        crash_after(steps)
        fast_engine.run_until_idle()
        fast_engine.start()
        statuses.add((first.get().status, post(fast_engine, idempotency_key=f"key {steps}").status))

    assert statuses == {(503, 201), (503, 200), (201, 200)}
    assert counts(fast_engine) == {"ready": 12}
