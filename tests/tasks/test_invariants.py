"""Random submits, endings, faults and restarts. No limit is ever exceeded, and at rest every permit is free."""

from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from orbit.testing.engine import Engine
from orbit_sdk.wire.worker import HandlerOffer
from tests.tasks.helpers import body, causes, counts, set_queue, submit_all, when

QUEUES = {"default": 3, "mail": 2}
QUOTA, RATE, CAPACITY = 4, 3, 2
MUTEX_KEYS = ["a", "b"]
HANDLERS = [HandlerOffer("x", reconciles=True), HandlerOffer("y")]
ENDINGS = ["SUCCEEDED"] * 3 + ["PERMANENT", "RETRY", "RAISED", "UNCERTAIN", "INTERRUPTED", "UNSTORABLE", "NOT_STARTED"]
LEASE = timedelta(seconds=10)


class Storm:
    def __init__(self, engine, random):
        self.engine, self.random = engine, random
        self.tasks, self.grants, self.allowed_again = {}, [], Counter()
        self.away = {}  # Since when each worker has been frozen or cut off
        engine.put("/v1/namespace", {"max_concurrency": QUOTA})
        set_queue(engine, "default", max_concurrency=QUEUES["default"], ageing_ms=5000)
        set_queue(engine, "mail", max_concurrency=QUEUES["mail"], max_starts_per_second=RATE)
        self.workers = [self.hire() for _ in range(3)]

    def hire(self):
        return self.engine.worker(*HANDLERS, capacity=CAPACITY, queues=list(QUEUES), run=self.granted)

    def running(self):
        """A worker that has been away for a lease has stopped its handlers."""
        now = self.engine.now
        live = [worker for worker in self.engine.workers if now - self.away.get(worker, now) < LEASE * 5 / 6]
        return [attempt for worker in live for attempt in worker.running]

    def granted(self, attempt):
        self.grants.append(attempt)

    def check_limits(self):
        running = self.running()
        assert len(running) <= QUOTA
        assert Counter(attempt.grant.queue_id for attempt in running) <= Counter(QUEUES)
        assert max(Counter(attempt.worker for attempt in running).values(), default=0) <= CAPACITY
        keys = [self.tasks[attempt.task_id]["mutex_key"] for attempt in running if not attempt.grant.reconcile]
        assert all(keys.count(key) <= 1 for key in MUTEX_KEYS)

    def submit(self):
        choose = self.random.choice
        made = body(
            choose("xy"),
            queue_id=choose(list(QUEUES)),
            priority=choose(range(4)),
            mutex_key=choose([None, *MUTEX_KEYS]),
            fairness_key=choose([None, "p", "q"]),
            delay_ms=choose([0, 0, 3000]),
            input="x" * choose([1, 2000]),
            safety=choose(["IDEMPOTENT", "RECONCILE_ONLY"]),
            max_attempts=choose([1, 3]),
            attempt_timeout_ms=choose([4000, 60_000]),
            total_timeout_ms=choose([None, None, 20_000]),
            reconcile_after_ms=2000,
        )
        self.tasks[self.engine.post("/v1/tasks", made)["id"]] = made

    def report(self):
        if running := self.running():
            attempt, ending = self.random.choice(running), self.random.choice(ENDINGS)
            self.allowed_again[attempt.task_id] += ending in ("RETRY", "NOT_STARTED")
            attempt.report(ending)

    def control(self):
        if self.tasks:
            task_id = self.random.choice(list(self.tasks)[-10:])
            if self.random.random() < 0.3:
                self.engine.post(f"/v1/tasks/{task_id}/cancel")
            else:
                self.resolve(task_id, self.random.choice(["SUCCEEDED", "FAILED", "RETRY"]))

    def resolve(self, task_id, outcome):
        reply = self.engine.request("POST", f"/v1/tasks/{task_id}/resolve", {"outcome": outcome})
        self.allowed_again[task_id] += reply.status == 200 and outcome == "RETRY"

    def trouble(self):
        worker = self.random.choice(self.workers)
        if worker in self.away:
            self.come_back(worker)
        elif self.random.random() < 0.3:
            worker.lose()
            self.workers[self.workers.index(worker)] = self.hire()
        else:
            self.away[worker] = self.engine.now
            self.random.choice([worker.freeze, worker.disconnect])()

    def come_back(self, worker):
        lapsed = self.engine.now - self.away.pop(worker) >= LEASE * 5 / 6
        for attempt in worker.running if lapsed else ():
            attempt.report("INTERRUPTED")
        worker.thaw() if worker.connected and not lapsed else worker.reconnect()

    def wait(self):
        self.engine.advance(seconds=self.random.choice([0.1, 0.7, 2.1, 6]))

    def pause(self):
        set_queue(self.engine, self.random.choice(list(QUEUES)), paused=self.random.random() < 0.3)

    def crash(self):
        """In the middle of whatever a report sets off."""

        def after(steps):
            self.engine.scheduler.call_soon(lambda: after(steps - 1) if steps else self.engine.crash())

        after(self.random.randrange(10))
        self.report()
        self.engine.run_until_idle()
        self.engine.start()

    def rage(self, steps):
        weights = {self.submit: 6, self.report: 7, self.control: 2, self.trouble: 2, self.wait: 4}
        weights |= {self.pause: 0.5, self.crash: 0.7}
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            action()
            self.check_limits()

    def calm(self):
        for queue in QUEUES:
            set_queue(self.engine, queue, paused=False)
        for worker in list(self.away):
            self.come_back(worker)
        for worker in self.workers:
            worker.run = lambda attempt: (self.granted(attempt), attempt.succeed())
            for attempt in worker.running:
                attempt.succeed()
        for _ in range(4):
            self.engine.advance(minutes=1)
            self.engine.post("/v1/tasks/resolve", {"filter": {}, "outcome": "FAILED"})

    def check_history(self):
        views = list(self.engine.items("/v1/tasks"))
        assert sorted(view["id"] for view in views) == sorted(self.tasks)
        calls = Counter(attempt.task_id for attempt in self.grants if not attempt.grant.reconcile)
        starts = []
        for view in views:
            assert view["state"] in ("SUCCEEDED", "FAILED", "CANCELLED"), view
            attempts = list(self.engine.items(f"/v1/tasks/{view['id']}/attempts"))
            assert [attempt["generation"] for attempt in attempts] == list(range(1, view["attempt_count"] + 1))
            assert len(attempts) <= view["policy"]["max_attempts"] + self.allowed_again[view["id"]]
            times = [attempt[f"{at}_at"] for attempt in attempts for at in ("claimed", "authorized", "ended")]
            assert times == sorted(times)
            if view["policy"]["safety"] == "RECONCILE_ONLY":
                assert calls[view["id"]] <= 1 + self.allowed_again[view["id"]]
            starts += [when(attempt["authorized_at"]) for attempt in attempts if view["queue_id"] == "mail"]
        starts.sort()
        assert all(later - start >= timedelta(seconds=1) for start, later in zip(starts, starts[RATE:], strict=False))

    def check_all_permits_are_free(self):
        for queue in QUEUES:
            assert counts(self.engine, queue).keys() <= {"succeeded", "failed", "cancelled"}
            assert causes(self.engine, f"/v1/queues/{queue}").keys() <= {"FAILING"}
        assert {worker["running"] for worker in self.engine.items("/v1/workers")} == {0}
        self.engine.put("/v1/namespace", {"max_concurrency": 1})
        for queue in QUEUES:
            set_queue(self.engine, queue, max_concurrency=1, max_backlog=len(MUTEX_KEYS))
            ids = submit_all(self.engine, [body("x", queue_id=queue, mutex_key=key) for key in MUTEX_KEYS])
            assert {self.engine.get(f"/v1/tasks/{task_id}")["state"] for task_id in ids} == {"SUCCEEDED"}


@pytest.mark.parametrize("seed", range(8))
def test_limits_hold_through_a_storm_and_every_permit_comes_back(seed, caplog):
    with Engine(lease=LEASE, entropy=Random(seed).randbytes) as engine:
        storm = Storm(engine, Random(seed))
        storm.rage(400)
        storm.calm()
        storm.check_history()
        storm.check_all_permits_are_free()

    assert len(storm.grants) > 20
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []
