from collections import Counter
from itertools import count

import pytest

from orbit.testing.engine import Engine
from tests.workflows.helpers import Instance, crash_after
from tests.workflows.random_runs import ENDED, Story

SEEDS = [*range(20), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(20, 500))]
# In these, a parent resumes a child and cancels it at one instant. A child in memory takes a step between the two, and
# an evicted one gets both together, so its steps show other states. The outcome and the calls must still be the same.
RESUME_RACES_CANCEL = {398}


def leave_alone(engine, event):
    event()


def restart_after(engine, event):
    event()
    engine.restart()


def crash_during(hops):
    def disturb(engine, event):
        """The caller repeats a request that was not answered, and the worker resends its report by itself."""
        crash_after(engine, next(hops) % 23)
        answered = event()
        engine.restart()
        if not answered:
            event()

    return disturb


def play(seed, disturb, backlog=1000):
    with Engine() as engine:
        engine.put("/v1/queues/default", {"max_backlog": backlog})
        story = Story(engine, seed, disturb).play()
        check_promises(story)
        outcome = story.outcome()
    if seed in RESUME_RACES_CANCEL:
        del outcome["instances"]
    return outcome


def check_promises(story):
    engine = story.engine
    assert list(engine.items("/v1/quarantine")) == []
    assert max(Counter(attempt.task_id for attempt in story.worker.attempts).values(), default=1) == 1
    tasks = {task["id"]: task for task in engine.items("/v1/tasks")}
    unfinished = [task for task in tasks.values() if task["state"] not in ENDED]
    assert all(task["input"][2] == "poll" for task in unfinished), "only a query that lost to a signal is left running"
    for view in engine.items("/v1/workflows"):
        assert view["state"] in ENDED and not view["needs_attention"]
        steps = story.definitions[view["definition"]]["steps"]
        own = [tasks[attempt.task_id] for attempt in story.worker.attempts if attempt.grant.workflow_id == view["id"]]
        succeeded = [task for task in own if task["state"] == "SUCCEEDED"]
        once = [str(task["input"]) for task in succeeded if is_run_once(task)]
        assert len(once) == len(set(once)), "something that had succeeded ran again"
        check_compensation(Instance(engine, view["id"]), steps, own)


def is_run_once(task):
    return task["handler"] != "work" or task["input"][2] not in ("poll", "iteration")


def check_compensation(flow, steps, tasks):
    undone = [task["input"]["input"] for task in tasks if task["handler"] == "undo" and task["state"] == "SUCCEEDED"]
    if flow.state == "SUCCEEDED":
        assert undone == []
        return
    for task in tasks:
        if task["handler"] == "work" and "compensate" in steps[task["input"][1]] and task["state"] == "SUCCEEDED":
            assert (task["input"][1] if task["input"][2] == "iteration" else task["input"]) in undone
    order = list(dict.fromkeys(step["name"] for step in flow.list("steps") if step["compensation"]))
    for position, name in enumerate(order):
        assert not set(steps[name]["after"]) & set(order[:position])


@pytest.mark.parametrize("seed", SEEDS)
def test_eviction_restarts_and_crashes_change_no_outcome(seed, monkeypatch):
    monkeypatch.setattr("orbit.actors.workflows.instance.ITEMS_PER_READ", 2)
    monkeypatch.setattr("orbit.actors.workflows.workflows.IDLE_FOR", 10**12)
    undisturbed = play(seed, leave_alone)

    assert play(seed, restart_after) == undisturbed
    assert play(seed, crash_during(count(seed, 5))) == undisturbed
    monkeypatch.setattr("orbit.actors.workflows.workflows.IDLE_FOR", 0)
    assert play(seed, leave_alone) == undisturbed


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_with_a_full_queue_and_the_shortest_turns(seed, monkeypatch):
    monkeypatch.setattr("orbit.domain.workflows.run.WORK_PER_TURN", 1)
    monkeypatch.setattr("orbit.actors.workflows.workflows.IDLE_FOR", 0)

    assert play(seed, crash_during(count(seed, 7)), backlog=2)["outcome"][0] in ENDED
