"""Steady load with a ledger of its own: what the node acknowledged, and what the handler really ran."""

import itertools
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from orbit_sdk import Client
from orbit_sdk.errors import ResourceExhausted, Unavailable
from tests.support import eventually

HANDLERS = """
    import asyncio, os
    from orbit_sdk import App

    app = App()
    ledger = os.open("calls", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    @app.task(safety="RECONCILE_ONLY")
    async def charge(number: int) -> int:
        os.write(ledger, b"%d\\n" % number)
        await asyncio.sleep(number % 3 * 0.02)
        return -number
"""
SUBMITTERS = 8
GIVE_UP_SECONDS = 120


class Traffic:
    """Submits until it is left. Even numbers go under keys of their own, odd ones under the SDK's."""

    def __init__(self, node, worker, pause):
        self.node = node
        self.acknowledged = {}
        self._ledger = worker.folder / "calls"
        self._pause = pause
        self._numbers = itertools.count()
        self._leaving = threading.Event()
        self._pool = ThreadPoolExecutor(SUBMITTERS)

    def __enter__(self):
        self._client = Client()
        self._submitters = [self._pool.submit(self._keep_submitting) for _ in range(SUBMITTERS)]
        return self

    def __exit__(self, *_):
        self._leaving.set()
        with self._client, self._pool:
            for submitter in self._submitters:
                submitter.result()

    def calls(self):
        return [int(line) for line in self._ledger.read_text().split()] if self._ledger.exists() else []

    def wait_for_more(self, count):
        """Returns once work is flowing: `count` more tasks have been acknowledged, and as many more have started."""
        acknowledged, called = len(self.acknowledged) + count, len(self.calls()) + count
        eventually(lambda: len(self.acknowledged) >= acknowledged and len(self.calls()) >= called, what="more work")

    def assert_each_task_succeeded_and_ran_once(self):
        api = self.node.api
        for state in ("QUEUED", "RUNNING", "RECONCILING"):
            eventually(lambda state=state: not any(api.items("/v1/tasks", state=state)), what=f"no task to be {state}")
        stored = {task["id"]: (task["state"], task["result"]) for task in api.items("/v1/tasks")}
        assert stored == {task_id: ("SUCCEEDED", -number) for number, task_id in self.acknowledged.items()}
        assert Counter(self.calls()) == dict.fromkeys(self.acknowledged, 1)

    def _keep_submitting(self):
        while not self._leaving.wait(self._pause):
            number = next(self._numbers)
            self.acknowledged[number] = self._submit(number)

    def _submit(self, number):
        key = None if number % 2 else f"charge-{number}"
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while True:
            try:
                return self._client.submit("charge", number, idempotency_key=key).id
            except (Unavailable, ResourceExhausted) as error:
                if time.monotonic() > deadline:
                    raise
                key = error.idempotency_key
                time.sleep(0.05)
