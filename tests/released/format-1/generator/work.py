"""The work in the databases. A task's input is its name, and a step's begins with its workflow's.

The worker `survivor` has the handlers `work`, `undo`, `source` and `tick`. No worker has `later` or `alert`.
"""

from datetime import timedelta
from unittest.mock import patch

import msgspec
from orbit.actors.queue import QueueActor
from tests.pulse.story import flush, new_token, set_queue, sql, submit
from tests.weave import building as b
from tests.weave.building import SAFE, attempt_on, ref

from orbit.actors.runtime.promise import Promise
from orbit.store import journal
from orbit.store.tables import INBOX
from orbit.store.tail import Tail
from orbit_sdk.wire.worker import HandlerOffer

HOUR = 3_600_000
DAY = 24 * HOUR
LARGE = "x" * 5000


class Work:
    lettered = ("news_in_table", "news_in_journal", "order_parent", "order_child", "withdrawal")

    def __init__(self, engine):
        self.engine, self.tasks, self.workflows = engine, {}, {}
        self.tokens = {"default": engine.token, "other": engine.machine.bootstrap("other")}

    def do(self):
        """Ends with a crash."""
        engine = self.engine
        engine.put("/v1/namespace", {"max_concurrency": 500, "retention_ms": 3650 * DAY})
        set_queue(engine, "paused", paused=True, max_concurrency=2, max_starts_per_second=50.5, ageing_ms=HOUR)
        self.worker = engine.worker("work", "undo", "source", "tick", name="survivor")
        self.schedules()
        self.access()
        self.finished_tasks()
        self.subscriptions()
        self.unfinished_tasks()
        self.finished_workflows()
        self.unfinished_workflows()
        self.last_moments()
        engine.crash()

    def manifest(self):
        held = {attempt.grant.token: msgspec.json.encode(attempt.grant).decode() for attempt in self.worker.running}
        return {
            "tasks": self.tasks,
            "workflows": self.workflows,
            "tokens": self.tokens,
            "survivor": {"id": self.worker.id, "next_connection": next(self.worker._numbers)},
            "grants": held,
            "sound_bodies": {"quarantined": self.sound_body.hex()},
        }

    def submit(self, name, handler="work", **fields):
        task = submit(self.engine, handler, **{"input": name, **fields})
        self.tasks[name] = task.id
        return task

    def attempt(self, name, **fields):
        self.submit(name, **fields)
        return self.on(name)

    def on(self, input):
        return attempt_on(self.worker, input)

    def succeed(self, *inputs):
        for input in inputs:
            self.on(input).succeed(input)

    def start(self, name, steps, input=None, **fields):
        b.publish(self.engine, steps, name, **fields)
        body = {"definition": name, "input": input, "idempotency_key": name, "business_key": f"order {name}"}
        self.workflows[name] = self.engine.post("/v1/workflows", body)["id"]
        return self.instance(name)

    def instance(self, name):
        return b.Instance(self.engine, self.workflows[name])

    def retry(self, original, name):
        self.tasks[name] = self.engine.post(f"/v1/tasks/{self.tasks[original]}/retry")["id"]
        self.succeed(original)

    def retry_in_bulk(self, original, name):
        self.engine.post("/v1/tasks/retry", {"filter": {"business_key": original}})
        self.tasks[name] = self.on(original).task_id
        self.succeed(original)

    def schedules(self):
        """`hourly` ran at 01:00, still runs for 02:00, and has 03:00 in line. `nightly` is paused."""
        engine = self.engine
        hourly = {"handler": "tick", "interval_ms": HOUR, "overlap": "QUEUE", "policy": {"attempt_timeout_ms": DAY}}
        engine.put("/v1/schedules/hourly", hourly)
        b.publish(engine, {"nap": b.timer(1)}, "nap")
        nightly = {"definition": "nap", "cron": "0 3 * * *", "timezone": "Europe/Oslo", "paused": True, "input": 1}
        engine.put("/v1/schedules/nightly", nightly)
        engine.put("/v1/schedules/skipping", {"handler": "later", "interval_ms": HOUR, "declared_by": "shop"})
        engine.post("/v1/schedules/nightly/trigger", {"idempotency_key": "by hand"})
        engine.advance(minutes=31)
        self.worker.start_next().succeed()
        engine.advance(hours=2)
        engine.post("/v1/schedules/skipping/pause", {"reason": "it overlaps"})

    def access(self):
        engine = self.engine
        limited = new_token(engine, ["tasks:read"], queues=["paused"], expires_at=engine.now + timedelta(days=90))
        revoked = new_token(engine)
        engine.post(f"/v1/tokens/{revoked['id']}/revoke", {"reason": "it leaked"})
        self.tokens |= {"limited": limited["token"], "revoked": revoked["token"]}
        self.submit_elsewhere("other_in_table")

        task = self.submit("quarantined", "damaged")
        flush(engine)
        [(self.sound_body,)] = sql(engine, f"SELECT body FROM orbit_tasks WHERE id = X'{task.id}'")
        sql(engine, f"UPDATE orbit_tasks SET body = X'00ff00ff00ff' WHERE id = X'{task.id}'")
        engine.restart()
        engine.worker("damaged").leave()

    def submit_elsewhere(self, name):
        body = {"handler": "later", "input": name}
        self.tasks[name] = self.engine.request("POST", "/v1/tasks", body, self.tokens["other"]).json["id"]

    def finished_tasks(self):
        self.attempt("succeeded", idempotency_key="clé", business_key="order 1").succeed({"cents": 2**70, "é": None})
        self.attempt("failed").fail()
        self.submit("cancelled", "later").cancel(reason="not needed")
        self.submit("expired", "later", start_by=self.engine.now + timedelta(seconds=1))
        self.attempt("finished_uncertain", **SAFE, max_attempts=1).report("UNCERTAIN")
        self.attempt("resolved_failed").raise_error()
        self.engine.post(f"/v1/tasks/{self.tasks['resolved_failed']}/resolve", {"outcome": "FAILED", "reason": "no"})
        self.submit("several_attempts", **SAFE)
        for _ in range(2):
            self.on("several_attempts").raise_error()
            self.engine.advance(seconds=3)
        self.succeed("several_attempts")
        for name in ("retried_in_table", "bulk_retried_in_table", "retried_in_journal", "bulk_retried_in_journal"):
            self.attempt(name, business_key=name).fail()
        self.retry("retried_in_table", "retry_in_table")
        self.retry_in_bulk("bulk_retried_in_table", "bulk_retry_in_table")

    def subscriptions(self):
        """One delivery waits, and two were dropped."""
        matching = {"states": ["FAILED"], "business_key": "watched"}
        self.engine.put("/v1/subscriptions/alerts", {"handler": "alert", "filter": matching, "max_backlog": 1})
        for number in range(3):
            self.attempt(f"watched_{number}", business_key="watched").fail()

    def unfinished_tasks(self):
        engine = self.engine
        trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
        self.submit("queued", "later", priority="HIGH", fairness_key="f", total_timeout_ms=DAY, traceparent=trace)
        self.submit("large_input", "later", input=LARGE)
        self.submit("in_paused_queue", "later", queue_id="paused")
        self.submit("delayed", delay_ms=HOUR)
        self.attempt("backing_off", **SAFE, backoff={"initial_ms": HOUR, "max_ms": HOUR}).raise_error()
        self.attempt("running", mutex_key="busy").progress({"done": 1})
        self.submit("behind_running", mutex_key="busy")
        self.submit("cancel_requested", **SAFE).cancel()
        self.submit("lingering", attempt_timeout_ms=1000)
        self.attempt("reconciling", mutex_key="account").raise_error()
        self.submit("behind_reconciling", mutex_key="account")
        self.submit("finishes_in_journal")
        # This worker never comes back.
        lost = engine.worker(HandlerOffer("lost", reconciles=True), name="lost")
        self.submit("lost_idempotent", "lost", **SAFE)
        self.submit("lost_reconcile_only", "lost")
        self.submit("being_reconciled", "lost", reconcile_after_ms=1000)
        attempt_on(lost, "being_reconciled").raise_error()
        engine.advance(seconds=2)
        assert attempt_on(lost, "being_reconciled").grant.reconcile

    def finished_workflows(self):
        steps = {"a": b.task("succeeded a"), "b": b.task("never", when=False)}
        self.start("succeeded", steps, output=ref("steps", "a"))
        self.succeed("succeeded a")
        self.start("cancelled", {"a": b.wait()}).control("cancel", reason="not needed")
        self.start("timed_out", {"a": b.wait(timeout_ms=1)})
        self.start("compensated", {"a": b.task("compensated a", compensate="undo"), "b": b.fail(after=["a"])})
        self.succeed("compensated a")
        self.on({"input": "compensated a", "output": "compensated a"}).succeed()
        self.start("failed", {"a": b.task("failed a"), "b": b.task("failed b", after=["a"])}, output=ref("steps", "b"))
        self.succeed("failed a")
        self.on("failed b").fail()
        self.start("failed_map", {"m": b.each(["failed_map 0", "failed_map 1"])}, output=ref("steps", "m"))
        self.succeed("failed_map 0")
        self.on("failed_map 1").fail()
        steps = {"a": b.task("failed_child a"), "b": b.task("failed_child b", after=["a"])}
        self.family("failed_parent", "failed_child", steps, "b")
        self.succeed("failed_child a")
        self.on("failed_child b").fail()

    def family(self, parent, child, steps, last):
        b.publish(self.engine, steps, child, output=ref("steps", last))
        self.workflows[child] = self.start(parent, {"c": b.call(child)}, output=ref("steps", "c")).child("c").id

    def single(self, name, step, input=None, **fields):
        return self.start(name, {"s": step}, input, output=ref("steps", "s"), **fields)

    def unfinished_workflows(self):
        self.single("task", b.task("task s"), timeout_ms=DAY)
        b.publish(self.engine, {"s": b.task("version 2")}, "task")
        self.single("large_input", b.task(ref("input"), delay_ms=HOUR), LARGE + "w")
        self.single("timer", b.timer(3600))
        self.single("signal", b.wait(correlation_key="k", schema={"type": "integer"}, timeout_ms=DAY))
        self.instance("signal").signal(payload="rejected", correlation_key="k")
        steps = {"nap": b.timer(3600), "s": b.wait(after=["nap"])}
        early = self.start("early_signal", steps, output=ref("steps", "s"))
        early.signal(payload="expired", expires_at=self.engine.now + timedelta(seconds=1))
        early.signal(payload="early", idempotency_key="once")
        self.single("poll", b.poll(3600, input="poll s"))
        self.on("poll s").succeed(b.PENDING)
        self.single("map", b.each([f"map {n}" for n in range(5)], concurrency=2, tolerated_failures=1))
        self.succeed("map 0")
        self.on("map 1").fail()
        self.single("paged_map", b.paged(concurrency=1))
        self.on({"input": None, "cursor": None}).succeed({"items": [f"paged {n}" for n in range(3)], "next_cursor": 1})
        self.succeed("paged 0")
        self.single("loop", b.loop(4, 10))
        self.on(0).succeed(1)
        self.family("parent", "child", {"a": b.task("child a"), "b": b.task("child b", after=["a"])}, "b")
        b.publish(self.engine, {"s": b.task(ref("input"))}, "echo", output=ref("steps", "s"))
        self.single("map_of_children", b.each(["children 0", "children 1"], definition="echo", concurrency=1))
        steps = {"a": b.task("paused a"), "b": b.task("paused b", after=["a"])}
        self.start("paused", steps, output=ref("steps", "b")).control("pause")
        self.succeed("paused a")
        self.single("reconciling", b.task("reconciling s"))
        self.on("reconciling s").raise_error()
        self.single("recovered", b.task("recovered s"))
        self.on("recovered s").fail()
        self.instance("recovered").recover(reason="mended")
        self.start("settling", {"a": b.task("settling a", compensate="undo")}).control("cancel")
        items = ["compensating 0", "compensating 1"]
        self.start("compensating", {"m": b.each(items, compensate="undo", concurrency=1), "b": b.fail(after=["m"])})
        self.succeed(*items)
        self.start("stuck_compensation", {"a": b.task("stuck a", compensate="undo"), "b": b.fail(after=["a"])})
        self.succeed("stuck a")
        self.on({"input": "stuck a", "output": "stuck a"}).fail()
        for name in ("news_in_table", "news_in_journal"):
            self.single(name, b.task(f"{name} s"))
        self.family("order_parent", "order_child", {"s": b.wait()}, "s")

    def last_moments(self):
        """Letters stay in the inbox because nothing loads or withdraws, as if the database were slow."""
        engine = self.engine
        b.evict(engine)
        self.instance("order_parent").control("resume")  # Only loads it

        async def stall(*arguments):
            await Promise()

        with patch("orbit.actors.workflows.load_runs", stall):
            self.succeed("news_in_table s")
            steps = {"a": b.task("in_journal a"), "b": b.task("in_journal b", after=["a"])}
            self.start("in_journal", steps, output=ref("steps", "b"))
            # This lists tasks, which makes the last checkpoint. No time passes after it.
            self.retry_in_bulk("bulk_retried_in_journal", "bulk_retry_in_journal")
            self.retry("retried_in_journal", "retry_in_journal")
            self.submit("submitted_in_journal", "later", idempotency_key="in journal")
            self.submit_elsewhere("other_in_journal")
            self.succeed("finishes_in_journal", "in_journal a", "news_in_journal s")
            self.instance("order_parent").control("cancel")
            self.single("withdrawal", b.task("never", handler="later"))
            with patch.object(QueueActor, "_load", stall):
                self.instance("withdrawal").control("cancel")
        assert len(self.inbox()) == 4, self.inbox()

    def inbox(self):
        """The ids of the letters in the table or the journal."""
        tail = Tail(0)
        tail.replay(self.engine.machine.run_job(lambda connection: journal.read(connection, 1)))
        letters = {key.hex(): True for (key,) in sql(self.engine, "SELECT id FROM orbit_inbox")}
        letters |= {key: entry[0] for key, entry in tail.shelf(INBOX).latest.items()}
        return [key for key, letter in letters.items() if letter]
