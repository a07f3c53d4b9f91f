"""Celery: Redis broker and result backend, late acks; a workflow is a chain of three tasks."""

import json
import sys
import time

import redis
from celery import Celery, chain, group
from harness import POLL, REDIS, SUBMITTERS, TUNE, main

app = Celery("bench", broker=REDIS, backend=REDIS)
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    worker_disable_rate_limits=True,
    worker_prefetch_multiplier=TUNE["prefetch"],
    worker_enable_remote_control=False,
)
# The load is sent by an app with no backend, which spares it a result subscription per task.
sender = Celery("sender", broker=REDIS, set_as_current=False)
sender.conf.update(broker_pool_limit=SUBMITTERS)


@app.task(name="echo")
def echo(payload):
    return payload


def worker():
    app.worker_main(
        [
            "--quiet",
            "worker",
            f"--pool={TUNE['pool']}",
            f"--concurrency={TUNE['concurrency']}",
            f"--hostname=w{sys.argv[2]}@localhost",
            "--loglevel=WARNING",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
    )


class Client:
    def open(self):
        self.redis = redis.Redis.from_url(REDIS)

    def submit(self, payload):
        return sender.send_task("echo", (payload,)).id

    def submit_batch(self, payloads):  # a group still publishes one message at a time
        tasks = group([sender.signature("echo", (p,)) for p in payloads], app=sender)
        return [result.id for result in tasks.apply_async().results]

    def start_workflow(self, payload):
        steps = sender.signature("echo", (payload,)), sender.signature("echo"), sender.signature("echo")
        return chain(*steps, app=sender).apply_async().id

    def roundtrip(self, payload):
        return echo.delay(payload).get(timeout=30)

    def drain(self, handles):
        keys = [f"celery-task-meta-{handle}" for handle in handles]
        for subset in (keys[-1:], keys[-200:], keys):
            while self.redis.exists(*subset) < len(subset):
                time.sleep(POLL)

    def results(self, handles):
        records = map(json.loads, self.redis.mget(f"celery-task-meta-{handle}" for handle in handles))
        return [record["result"] if record["status"] == "SUCCESS" else None for record in records]


if __name__ == "__main__":
    main(Client, worker)
