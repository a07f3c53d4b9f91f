"""Work is counted in function calls, which do not depend on how busy the machine is."""

import cProfile
import pstats

import pytest

from tests.workflows.helpers import each, loop, start, task

LENGTH = 1100
WINDOW = 32
SHAPES = {
    "chain": {str(n): task(n, after=[str(n - 1)] if n else []) for n in range(LENGTH)},
    "loop": {"loop": loop(LENGTH, LENGTH)},
    "map": {"map": each(list(range(LENGTH)), concurrency=1)},
}


def finish_steps(worker, count):
    for _ in range(count):
        attempt = worker.start_next()
        attempt.succeed(attempt.input + 1)


def calls_to_finish_steps(worker):
    with cProfile.Profile() as profile:
        finish_steps(worker, WINDOW)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("steps", SHAPES.values(), ids=SHAPES)
def test_step_one_thousand_costs_what_step_ten_does(fast_engine, steps):
    worker = fast_engine.worker("work")
    start(fast_engine, steps)

    finish_steps(worker, 10)
    early = calls_to_finish_steps(worker)
    finish_steps(worker, 990 - WINDOW)

    assert calls_to_finish_steps(worker) < early * 1.05


def test_a_full_queue_costs_no_more_for_the_steps_that_it_holds_back(fast_engine):
    fast_engine.put("/v1/queues/default", {"max_backlog": 1})
    worker, costs = fast_engine.worker("work"), []

    for width in (2 * WINDOW, 50 * WINDOW):
        flow = start(fast_engine, {str(n): task(n) for n in range(width)})
        costs.append(calls_to_finish_steps(worker))
        flow.control("cancel")
        finish_steps(worker, 1)

    assert costs[1] < costs[0] * 1.05
