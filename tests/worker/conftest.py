import uuid
from pathlib import Path

import pytest

from tests.support import WorkerProcess, eventually
from tests.support.processes import Launcher

HANDLERS = (Path(__file__).parent / "handlers.py").read_text()
ISOLATED = (Path(__file__).parent / "isolated.py").read_text()
LEASE_SECONDS = 3


class Desk:
    """A queue of its own on a shared node, with workers for `handlers.py`."""

    def __init__(self, node, launch):
        self.node, self.launch, self.api = node, launch, node.api
        self.queue = uuid.uuid4().hex
        self.env = {"ORBIT_QUEUE_ID": self.queue}
        self.api.put(f"/v1/queues/{self.queue}", {})

    def worker(self, *options, source=HANDLERS, **env):
        return self.launch.worker(self.node, source, *options, env=self.env | env)

    def serve(self, target, *options, **env):
        folder = self.launch.folder("worker")
        return self.launch.start(WorkerProcess(folder, self.node, target, *options, env=self.env | env))

    def submit(self, handler, input=None, **fields):
        return self.api.post("/v1/tasks", {"handler": handler, "input": input, "queue_id": self.queue, **fields})["id"]

    def task(self, id):
        return self.api.get(f"/v1/tasks/{id}")

    def rested(self, id):
        return self.api.get(f"/v1/tasks/{id}", wait_ms=60_000)

    def run(self, handler, input=None, **fields):
        return self.rested(self.submit(handler, input, **fields))

    def start(self, handler, input=None, **fields):
        """Returns the task's id and the process id that its handler reports as progress."""
        id = self.submit(handler, input, **fields)
        return id, eventually(lambda: self.task(id)["progress"])


@pytest.fixture(scope="session")
def worker_node(tmp_path_factory):
    with Launcher(tmp_path_factory) as launcher:
        yield launcher.dev(lease=f"{LEASE_SECONDS}s")


@pytest.fixture
def desk(worker_node, launch):
    return Desk(worker_node, launch)
