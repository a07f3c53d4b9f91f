"""Work that cannot start neither keeps other work from starting nor makes choosing it dearer."""

from random import Random

import pytest

from orbit.domain.base import MILLISECOND
from orbit.domain.permits.lanes import Lane
from orbit.domain.permits.matching import Permits
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks.records import Holder, Ticket
from tests.tasks.helpers import body, submit, submit_all

MANY = 2100


def unknown_handlers(engine):
    submit_all(engine, [body(f"unknown-{number}", priority=3) for number in range(MANY)])


def queues_with_a_busy_worker(engine):
    names = [f"tenant-{number}" for number in range(MANY)]
    for reply in [engine.send("PUT", f"/v1/queues/{name}", {}) for name in names]:
        engine.wait(reply)
    engine.worker("other", queues=names, capacity=1)
    submit_all(engine, [body("other", queue_id=name, priority=3) for name in names])


def handlers_in_a_full_queue(engine):
    names = [f"handler-{number}" for number in range(MANY)]
    engine.put("/v1/queues/narrow", {"max_concurrency": 1})
    engine.worker(*names, queues=["narrow"])
    submit_all(engine, [body(name, queue_id="narrow", priority=3) for name in names])


def uncertain_tasks_with_no_reconciler(engine):
    names = [f"doubtful-{number}" for number in range(MANY)]
    submit_all(engine, [body(name, priority=3, reconcile_after_ms=1000) for name in names])
    engine.worker(*names, capacity=MANY, run=lambda attempt: attempt.raise_error())
    engine.advance(seconds=2)


@pytest.mark.parametrize("ageing_ms", [None, 100])
@pytest.mark.parametrize(
    "block", [unknown_handlers, queues_with_a_busy_worker, handlers_in_a_full_queue, uncertain_tasks_with_no_reconciler]
)
def test_blocked_lanes_are_not_looked_at(fast_engine, monkeypatch, block, ageing_ms):
    fast_engine.put("/v1/queues/default", {"ageing_ms": ageing_ms})
    block(fast_engine)
    busy = [worker for worker in fast_engine.workers if worker.running]
    looks, best = [], Lane.best
    monkeypatch.setattr(Lane, "best", lambda lane, now: looks.append(lane) or best(lane, now))
    fast_engine.worker("job", run=lambda attempt: attempt.succeed())

    for _ in range(10):
        submit_all(fast_engine, [body(fairness_key=key) for key in "aab"])
        fast_engine.advance(seconds=0.1)
        assert submit(fast_engine)["state"] == "SUCCEEDED"
        for worker in busy:
            worker.start_next().succeed()

    assert len(looks) < 500


@pytest.mark.parametrize("seed", range(40))
def test_a_match_takes_the_highest_levels_and_leaves_nothing_that_could_start(seed):
    random, permits, running, workers = Random(seed), Permits(), [], {}
    queues, handlers = "abc", ["1:x", "1:y", "1:z"]
    for name in queues:
        permits.configure(QueueSettings(name), None)

    def could_start(ticket):
        queue = permits.waiting.queues[ticket.queue]
        is_open = not queue.settings.paused and queue.running < (queue.settings.max_concurrency or 99)
        takers = (name for name, (own, keys) in workers.items() if ticket.queue in own and ticket.handler_key in keys)
        is_free = ticket.mutex_key not in permits.waiting.mutexes.holders
        return is_open and is_free and any(permits.workers[name].free > 0 for name in takers)

    for now in range(300):
        for number in range(random.randint(1, 3)):
            name, draw = f"w{random.randrange(4)}", random.random()
            if draw < 0.45:
                keys = random.choice([None, "k"]), random.choice([None, None, "m"])
                lane = random.choice(queues), random.choice(handlers)
                permits.waiting.add(Ticket(now, f"{now}-{number}", *lane, random.randrange(4), *keys), now)
            elif draw < 0.8 and running:
                permits.release(*running.pop(random.randrange(len(running))))
            elif draw < 0.87:
                workers[name] = frozenset(random.sample(queues, 2)), frozenset(random.sample(handlers, 2))
                permits.add_worker(Holder(name, name, 1, 1), random.randint(1, 3), *workers[name])
            elif draw < 0.9 and workers.pop(name, None):
                permits.remove_worker(name)
            elif draw < 0.96:
                limit, paused = random.choice([None, 1, 2]), random.random() < 0.2
                permits.configure(QueueSettings(random.choice(queues), limit, paused=paused), None)
            elif permits.waiting.ready:
                permits.waiting.withdraw(random.choice(list(permits.waiting.ready)))
        highest = max((ticket.level for ticket in permits.waiting.ready.values() if could_start(ticket)), default=None)

        picked = [(ticket, worker.holder.id) for (_, worker), own in permits.match(now).items() for ticket in own]

        running += picked
        assert (picked[0][0].level if picked else None) == highest
        assert not any(map(could_start, permits.waiting.ready.values()))


def test_ageing_does_not_look_at_the_lanes_of_a_busy_worker_in_the_same_queue(fast_engine, monkeypatch):
    names = [f"handler-{number}" for number in range(100)]
    fast_engine.put("/v1/queues/default", {"ageing_ms": 100})
    fast_engine.worker(*names, capacity=1)
    submit_all(fast_engine, [body(name, priority=0) for name in names])
    fast_engine.worker("job", run=lambda attempt: attempt.succeed())
    looks, best = set(), Lane.best
    monkeypatch.setattr(Lane, "best", lambda lane, now: looks.add(lane.handler_key) or best(lane, now))

    for _ in range(5):
        fast_engine.advance(seconds=0.1)
        assert submit(fast_engine)["state"] == "SUCCEEDED"

    assert len(looks) == 1


@pytest.mark.parametrize("seed", range(20))
def test_with_ageing_each_pick_of_a_match_has_the_highest_level_that_could_start(seed, monkeypatch):
    random, permits, running, pick = Random(seed), Permits(), [], Permits._pick
    handlers = {"w1": frozenset(["1:x", "1:y"]), "w2": frozenset(["1:y", "1:z"])}
    for name in "ab":
        permits.configure(QueueSettings(name, random.choice([None, 4]), ageing_ms=random.choice([3, 10])), None)
    for name, keys in handlers.items():
        permits.add_worker(Holder(name, name, 1, 1), 4, frozenset("ab"), keys)

    def could_start(lane):
        has_worker = any(lane.handler_key in keys and permits.workers[name].free for name, keys in handlers.items())
        return has_worker and lane.queue.running < (lane.queue.settings.max_concurrency or 99)

    def checked(permits, rank, *others):
        assert rank[0] == min(lane.best(now)[0] for lane in permits.waiting.lanes if could_start(lane))
        pick(permits, rank, *others)

    monkeypatch.setattr(Permits, "_pick", checked)
    for now in range(0, 200 * MILLISECOND, MILLISECOND):
        for number in range(random.randrange(3)):
            lane = random.choice("ab"), random.choice(["1:x", "1:y", "1:z"])
            permits.waiting.add(Ticket(now, f"{now}-{number}", *lane, random.randrange(3), random.choice("klm")), now)
        if random.random() < 0.15:
            while running:
                permits.release(*running.pop())

        running += [(ticket, worker.holder.id) for (_, worker), own in permits.match(now).items() for ticket in own]

        assert not any(map(could_start, permits.waiting.lanes))


@pytest.mark.parametrize("ageing_ms", [None, 100])
def test_a_match_among_many_runnable_lanes_with_fairness_keys_leaves_the_rest_to_later_turns(monkeypatch, ageing_ms):
    permits, keys = Permits(), [f"1:{number}" for number in range(MANY)]
    permits.configure(QueueSettings("a", ageing_ms=ageing_ms), None)
    permits.add_worker(Holder("w", "w", 1, 1), MANY, frozenset("a"), frozenset(keys))
    for number, key in enumerate(keys):
        permits.waiting.add(Ticket(0, key, "a", key, 1, "kl"[number % 2]), 0)
    looks, best = [], Lane.best
    monkeypatch.setattr(Lane, "best", lambda lane, now: looks.append(lane) or best(lane, now))

    assert permits.match(7)

    assert (permits.wake_at, len(looks) < 20 * MANY) == (7, True)
