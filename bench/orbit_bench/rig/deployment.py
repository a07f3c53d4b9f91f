"""The one way in which tools and tests start Orbit: a database, nodes, proxies, workers and clients."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from unittest.mock import patch

from orbit_bench.rig.api import Api
from orbit_bench.rig.mysql import PRODUCTION, Mysqld, create_database
from orbit_bench.rig.node import Node, Tls, WorkerProcess, throwaway_tls
from orbit_bench.rig.process import Process
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.waiting import eventually
from orbit_sdk import Client

P = TypeVar("P", bound=Process)


class Deployment(ExitStack):
    """It begins empty. Each method starts a part and returns it ready, and closing ends the parts in reverse order.

    Logs and data go under `root`, by default a temporary folder. With `mysql_of`, databases are made on that
    deployment's MySQL, so that several measurements can share one server. `mysql_options` override production's.
    """

    def __init__(
        self, root: Path | None = None, *, mysql_of: "Deployment | None" = None, mysql_options: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.root = root or Path(self.enter_context(TemporaryDirectory(prefix="orbit-")))
        self.processes: list[Process] = []
        self._mysql_owner = mysql_of or self
        self._mysql_options = mysql_options
        self._folder_numbers = count(1)

    def folder(self, stem: str) -> Path:
        path = self.root / f"{stem}-{next(self._folder_numbers)}"
        path.mkdir()
        return path

    def start(self, process: P) -> P:
        self.processes.append(process)
        self.enter_context(process)
        return process

    @cached_property
    def mysql(self) -> Mysqld:
        """A private server with production's settings, started on first use."""
        return self.start(Mysqld(self.folder("mysql"), *PRODUCTION, *self._mysql_options))

    def new_database(self) -> str:
        return create_database(self._mysql_owner.mysql.url)

    def new_tls(self) -> Tls:
        """A certificate for nodes, which the clients in this process trust until the deployment closes."""
        tls = throwaway_tls(self.folder("tls"))
        self.enter_context(patch.dict(os.environ, ORBIT_CA_FILE=str(tls.ca_file)))
        return tls

    def proxy(self, url: str) -> Proxy:
        return self.enter_context(Proxy.to(url))

    def dev(self, database: str | None = None, *options: object, **settings: Any) -> Node:
        """Starts `orbit dev`, by default on SQLite."""
        return self.start(Node.dev(self.folder("node"), database, *options, **settings))

    def serve(self, database: str, *options: object, **settings: Any) -> Node:
        """Starts `orbit serve`."""
        return self.start(Node.serve(self.folder("node"), database, *options, **settings))

    @property
    def nodes(self) -> list[Node]:
        return [process for process in self.processes if isinstance(process, Node)]

    @property
    def node(self) -> Node:
        """The first node, which clients and workers use unless they are given a URL."""
        return self.nodes[0]

    @property
    def api(self) -> Api:
        return self.node.api

    @cached_property
    def client(self) -> Client:
        return self.new_client(timeout=60)

    def new_client(self, url: str | None = None, **settings: Any) -> Client:
        return self.enter_context(Client(url or self.node.url, self.node.token, queue_id="default", **settings))

    def start_worker(self, app: str, capacity: int, queue: str = "default", url: str | None = None) -> Process:
        """Starts `orbit worker` for `app`, which is given as `MODULE:NAME`."""
        options = ("--queue", queue, "--capacity", capacity)
        worker = WorkerProcess(self.folder("worker"), self.node, app, *options, env=self._client_env(url))
        return self._start_connected(worker, queue, 1)

    def start_embedded_workers(
        self, app: str, workers: int, capacity: int, queues: Sequence[str] = ("default",), url: str | None = None
    ) -> Process:
        """Starts many workers in one process, since a process for each would not fit on a small machine."""
        command = [sys.executable, "-m", "orbit_bench.rig.workers", app, workers, capacity, *queues]
        process = Process("workers", command, self.folder("workers"), self._client_env(url))
        return self._start_connected(process, queues[0], workers)

    def workers_of(self, queue: str) -> list[Any]:
        """The connected workers that serve `queue`, as the API shows them."""
        return [worker for worker in self.api.items("/v1/workers") if queue in worker["queues"]]

    def _client_env(self, url: str | None) -> Mapping[str, str]:
        return {**self.node.client_env, "ORBIT_URL": url or self.node.url}

    def _start_connected(self, process: Process, queue: str, workers: int) -> Process:
        wanted = len(self.workers_of(queue)) + workers
        self.start(process)
        eventually(lambda: len(self.workers_of(queue)) == wanted, what=f"{workers} worker(s) of {queue} to connect")
        return process
