"""A node with its database and workers, and the ways of timing it that every measurement shares."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from orbit_bench.rig.mysql import PRODUCTION, Mysqld, create_database
from orbit_bench.rig.node import Node, WorkerProcess
from orbit_bench.rig.process import Process
from orbit_bench.rig.waiting import eventually
from orbit_sdk import Client, OrbitError
from orbit_sdk.wire.tasks import Policy, SubmitTask

BATCH = 500
HANDLERS = "orbit_bench.scale.handlers"
IDEMPOTENT = Policy(safety="IDEMPOTENT")


class Site(ExitStack):
    """A folder and a MySQL that is set up as in production."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="orbit-scale-")))
        self._mysqld: Mysqld | None = None

    def database(self) -> str:
        self._mysqld = self._mysqld or self.enter_context(Mysqld(self.folder / "mysql", *PRODUCTION))
        return create_database(self._mysqld.url)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))


class Stand(ExitStack):
    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = self.enter_context(node)
        self.client = self.enter_context(self.connect())

    def connect(self, url: str | None = None) -> Client:
        return Client(url=url or self.node.url, token=self.node.token, queue_id="default", timeout=60)

    @contextmanager
    def worker(self, capacity: int = 1000) -> Iterator[None]:
        with WorkerProcess(self.node.folder, self.node, f"{HANDLERS}:app", "--capacity", capacity):
            self._wait_for_workers(1)
            yield
        self._wait_for_workers(0)

    @contextmanager
    def workers(self, count: int, capacity: int, queues: Sequence[str] = ()) -> Iterator[None]:
        command = [sys.executable, "-m", HANDLERS, count, capacity, *queues]
        with Process("workers", command, self.node.folder, self.node.client_env):
            self._wait_for_workers(count)
            yield

    def submit(self, tasks: Iterable[SubmitTask], client: Client | None = None) -> str:
        """Gives the id of the last."""
        last, remaining = "", iter(tasks)
        while batch := list(islice(remaining, BATCH)):
            for receipt in (client or self.client).submit_batch(batch):
                if isinstance(receipt, OrbitError):
                    raise receipt
                last = receipt.id or ""
        return last

    def succeeded(self) -> int:
        return sum(queue.counts.succeeded for queue in self.client.list_queues())

    def throughput(self, tasks: Sequence[SubmitTask], client: Client | None = None) -> float:
        """Tasks a second, from the first submit until all have succeeded and are in their table."""
        before, started = self.succeeded(), time.perf_counter()
        self.client.task(self.submit(tasks, client)).result(timeout=600)
        eventually(lambda: self.succeeded() >= before + len(tasks), 600)
        list(self.client.list_tasks(limit=1))
        return len(tasks) / (time.perf_counter() - started)

    def _wait_for_workers(self, count: int) -> None:
        eventually(lambda: len(list(self.client.list_workers())) == count, what=f"{count} worker(s)")


def task(number: int, handler: str = "echo", text: str = "x" * 64, **options: Any) -> SubmitTask:
    value = msgspec.Raw(msgspec.json.encode({"sequence": number, "text": text}))
    return SubmitTask(handler, value, **{"policy": IDEMPOTENT, **options})


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
