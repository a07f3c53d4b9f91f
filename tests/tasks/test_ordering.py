"""Priorities, ageing and fairness, also behind a large backlog."""

import pytest

from tests.tasks.helpers import body, counts, inputs, set_queue, submit, submit_all, succeed

CROWD = 5000


def order(engine, *handlers):
    return inputs(engine.worker(*handlers or ["job"], capacity=1, run=succeed).attempts)


def test_four_levels_each_first_in_first_out_also_after_a_restart(engine):
    priorities = [0, 1, 2, 3, -7, "NORMAL", "HIGH", 99, "LOW", "CRITICAL"]
    tasks = [submit(engine, "ab"[at % 3 % 2], input=at, priority=level) for at, level in enumerate(priorities)]
    engine.restart()

    assert [tasks[at]["priority_level"] for at in (4, 7)] == ["LOW", "CRITICAL"]
    assert order(engine, "a", "b") == [3, 7, 9, 2, 6, 1, 5, 0, 4, 8]


def test_a_delayed_task_joins_the_line_when_it_comes_due(fast_engine):
    submit(fast_engine, input="delayed", delay_ms=2000)
    submit(fast_engine, input="before")
    fast_engine.advance(seconds=3)
    submit(fast_engine, input="after")

    assert order(fast_engine) == ["before", "delayed", "after"]


def test_fairness_keys_take_turns_within_a_level(fast_engine):
    submit_all(fast_engine, [body(input=key, fairness_key=key) for key in "aaaabbc"])
    submit_all(fast_engine, [body(input="A", fairness_key="a", priority=2)] * 2)

    assert "".join(order(fast_engine)) == "AAabcabaa"


def test_a_key_gains_no_turns_by_using_several_handlers(fast_engine):
    submit_all(fast_engine, [body(handler, input="a", fairness_key="a") for handler in "xyxy"])
    submit_all(fast_engine, [body("x", input="b", fairness_key="b")] * 3)

    assert "".join(order(fast_engine, "x", "y")) == "abababa"


@pytest.mark.parametrize(("ageing_ms", "position"), [(None, 10), (10_000, 0), (20_000, 10)])
def test_ageing_lifts_a_task_one_level_for_each_period_that_it_waits(fast_engine, ageing_ms, position):
    set_queue(fast_engine, ageing_ms=ageing_ms)
    submit(fast_engine, input="old", priority=0)
    fast_engine.advance(seconds=35)
    submit_all(fast_engine, [body(input="new", priority=2)] * 10)

    assert order(fast_engine).index("old") == position


def test_those_behind_a_mutex_key_start_by_priority_then_age(fast_engine):
    submit(fast_engine, mutex_key="m", input="holder")
    worker = fast_engine.worker("job")
    for name, priority in [("low", 0), ("first", 1), ("second", 1), ("high", 2)]:
        submit(fast_engine, mutex_key="m", input=name, priority=priority)

    worker.run = succeed
    worker.start_next().succeed()

    assert inputs(worker.attempts) == ["holder", "high", "first", "second", "low"]


def test_a_queue_shows_counts_and_waits_for_each_level(fast_engine):
    submit_all(fast_engine, [body(priority=0), body(priority=0), body(priority=2), body(delay_ms=60_000)])
    fast_engine.advance(seconds=4)
    fast_engine.worker("job", capacity=1)

    levels = fast_engine.get("/v1/queues/default")["priorities"]

    assert levels["LOW"] == {"ready": 2, "oldest_wait_ms": 4000, "started": 0, "wait_total_ms": 0}
    assert levels["HIGH"] == {"ready": 0, "oldest_wait_ms": 0, "started": 1, "wait_total_ms": 4000}
    assert counts(fast_engine) == {"ready": 2, "delayed": 1, "running": 1}


def test_the_wait_of_tasks_behind_a_mutex_key_shows(fast_engine):
    fast_engine.worker("job")
    submit_all(fast_engine, [body(mutex_key="m")] * 2)
    fast_engine.advance(seconds=4)

    level = fast_engine.get("/v1/queues/default")["priorities"]["NORMAL"]

    assert (level["ready"], level["oldest_wait_ms"]) == (1, 4000)


def test_a_critical_task_starts_next_behind_a_crowd_and_interrupts_nothing(fast_engine):
    submit_all(fast_engine, [body(priority=0)] * CROWD)
    worker = fast_engine.worker("job", capacity=2)
    submit(fast_engine, priority=3, input="urgent")
    assert [attempt.cancelled for attempt in worker.attempts] == [False, False]

    worker.start_next().succeed()

    assert inputs(worker.running) == [None, "urgent"]


@pytest.mark.parametrize(
    "blocked", [body(mutex_key="m"), body("unserved"), body(delay_ms=86_400_000)], ids=["mutex", "no worker", "delayed"]
)
def test_a_blocked_crowd_holds_up_nobody_also_after_a_restart(fast_engine, blocked):
    submit_all(fast_engine, [{**blocked, "priority": 3}] * CROWD)
    worker = fast_engine.worker("job", capacity=3)
    submit(fast_engine, input="before")
    fast_engine.restart()
    submit(fast_engine, input="after")

    assert inputs(worker.running)[-2:] == ["before", "after"]
    assert sum(counts(fast_engine).values()) == CROWD + 2


def test_one_keys_crowd_does_not_hold_up_another_keys_ten(fast_engine):
    submit_all(fast_engine, [body(fairness_key="big", input="big")] * CROWD)
    submit_all(fast_engine, [body(fairness_key="small", input="small")] * 10)

    worker = fast_engine.worker("job", capacity=20)

    assert inputs(worker.attempts) == ["big", "small"] * 10
