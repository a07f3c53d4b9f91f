"""Dramatiq: Redis broker and result backend (it always acks late); a workflow is a pipeline of three."""

import signal
import time

import dramatiq
import redis
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Pipelines, Retries
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from harness import POLL, REDIS, TUNE, main

backend = RedisBackend(url=REDIS)
broker = RedisBroker(url=REDIS, middleware=[Pipelines(), Retries(), Results(backend=backend)])
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def echo(payload):
    return payload


def worker():
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=TUNE["threads"], worker_timeout=TUNE["poll_ms"]).start()
    signal.pause()


class Client:
    def open(self):
        self.redis = redis.Redis.from_url(REDIS)

    def submit(self, payload):
        return echo.send(payload)

    def start_workflow(self, payload):
        return dramatiq.pipeline([echo.message(payload), echo.message(), echo.message()]).run().messages[-1]

    def roundtrip(self, payload):
        return self.submit(payload).get_result(backend=backend, block=True, timeout=30000)

    def drain(self, handles):
        while self.redis.hlen("dramatiq:default.msgs"):  # messages stay there until acked
            time.sleep(POLL)

    def results(self, handles):
        return [message.get_result(backend=backend) for message in handles]


if __name__ == "__main__":
    main(Client, worker)
