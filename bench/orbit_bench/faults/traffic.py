"""Steady work through the SDK, with a ledger of what was acknowledged and of when each caller was served."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, cycle, pairwise
from typing import TypeVar

from orbit_bench.faults.cluster import Cluster, Pair
from orbit_bench.faults.handlers import CallLedger, Job, approved_order, charge, notify, order
from orbit_bench.rig.waiting import eventually
from orbit_sdk import Client, TaskReconciling
from orbit_sdk.errors import ResourceExhausted, Unavailable
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler

T = TypeVar("T")

HELD_PER_WORKER = 2
PATIENCE_SECONDS = 120


class Traffic(ExitStack):
    """Each pair has a client that tries its node first, and two callers that submit a task and wait for its result.

    One more caller starts workflows, graphs and code in turn. `pause` is how long each caller waits between tasks.
    """

    def __init__(self, cluster: Cluster, pause: float) -> None:
        super().__init__()
        self.ledger = CallLedger(cluster.folder("traffic") / "calls")
        self.name = self.ledger.path.parent.name  # The business key of all that this submits
        self.tasks: dict[int, str] = {}
        self.workflows: dict[int, str] = {}
        self._stage, self._pause = cluster, pause
        self._numbers = count(1)
        self._served_at: list[list[float]] = []
        self._callers: list[Future[None]] = []
        self._stopping = threading.Event()
        self.clients = {
            pair: self.enter_context(Client(cluster.urls(pair), cluster.node.token)) for pair in cluster.pairs
        }
        self._pool = ThreadPoolExecutor(2 * len(cluster.pairs) + 1)
        self.callback(self._stopping.set)
        self.callback(self.ledger.release)

    def start(self) -> None:
        for pair in self._stage.pairs:
            self.hold(pair.queue, HELD_PER_WORKER)
            for handler in (charge, notify):
                self._served_at.append(served_at := [time.monotonic()])
                self._callers.append(self._pool.submit(self._keep_calling, pair, handler, served_at))
        self._callers.append(self._pool.submit(self._keep_starting))

    def stop(self) -> None:
        self._stopping.set()
        self.ledger.release()
        for caller in self._callers:
            caller.result(PATIENCE_SECONDS)
        self._pool.shutdown()

    def hold(self, queue: str, tasks: int) -> None:
        """Returns once that many more handlers are running. They run until the ledger is released."""
        numbers = {self.submit(self._stage.pairs[0], charge, queue, held=True) for _ in range(tasks)}
        eventually(lambda: numbers <= self.ledger.count("charged").keys(), what="the long handlers to start")

    def submit(self, pair: Pair, handler: Handler[Job, int], queue: str, held: bool = False) -> int:
        job = self._job(held)
        submit = partial(self.clients[pair].submit, handler, job, queue=queue, business_key=self.name)
        self.tasks[job.number] = _keep_trying(submit).id
        return job.number

    def wait_for_more(self, tasks: int = 3) -> None:
        """Returns once work is flowing: every caller has had that many more results."""
        wanted = [len(served_at) + tasks for served_at in self._served_at]

        def flowing() -> bool:
            for caller in self._callers:
                if caller.done():
                    caller.result()
            return all(len(served_at) >= goal for served_at, goal in zip(self._served_at, wanted, strict=True))

        eventually(flowing, PATIENCE_SECONDS, what="every caller to be served")

    def longest_pause(self, since: float) -> float:
        """The longest that any caller went between two results."""
        return max(end - start for times in self._served_at for start, end in pairwise(times[:]) if end > since)

    def _job(self, held: bool = False) -> Job:
        return Job(str(self.ledger.path), next(self._numbers), held)

    def _keep_calling(self, pair: Pair, handler: Handler[Job, int], served_at: list[float]) -> None:
        while not self._stopping.wait(self._pause):
            self._await_result(pair, self.submit(pair, handler, pair.queue))
            served_at.append(time.monotonic())

    def _await_result(self, pair: Pair, number: int) -> None:
        handle = self.clients[pair].task(self.tasks[number])
        with suppress(TaskReconciling):
            if (result := _keep_trying(lambda idempotency_key: handle.result(PATIENCE_SECONDS))) != -number:
                raise AssertionError(f"job {number} gave the result {result!r}")

    def _keep_starting(self) -> None:
        client = self.clients[self._stage.pairs[-1]]
        workflows: Iterator[Workflow[Job, int]] = cycle((approved_order, order))
        while not self._stopping.wait(3 * self._pause):
            job = self._job()
            workflow = next(workflows)
            id = _keep_trying(partial(client.start, workflow, job, business_key=self.name)).id
            self.workflows[job.number] = id
            if workflow is approved_order:
                _keep_trying(partial(client.signal, id, "approve", -job.number))


def _keep_trying(call: Callable[..., T]) -> T:
    """Goes on after the SDK's own retries have run out, under the same idempotency key."""
    key, deadline = None, time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return call(idempotency_key=key)
        except (Unavailable, ResourceExhausted) as error:
            if time.monotonic() > deadline:
                raise
            key = error.idempotency_key
            time.sleep(0.05)
