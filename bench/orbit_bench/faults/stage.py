"""The cluster under test: a private MySQL, two nodes and two workers, with a proxy on each link that may break."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from orbit_bench.rig.api import Api
from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.node import Node, WorkerProcess, admin, throwaway_tls
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.replication import replicable
from orbit_bench.rig.waiting import eventually

DEFAULT_LEASE_SECONDS = 30
APP = "orbit_bench.faults.workload:app"
NAME = "orbit"
NODE_PRIVILEGES = "SELECT, INSERT, UPDATE, DELETE"


@dataclass(eq=False)
class Side:
    """A node, and the worker of `queue`, which tries that node first. Workers reach the node by `worker_link`."""

    queue: str
    node: Node
    database_link: Proxy
    worker_link: Proxy
    worker: WorkerProcess


class Stage(ExitStack):
    """`lease` is the workers', in seconds."""

    def __init__(self, folder: Path, lease: float = DEFAULT_LEASE_SECONDS, tls: bool = False) -> None:
        super().__init__()
        self.folder, self.lease = folder, lease
        self.tls = throwaway_tls(folder) if tls else None
        self.sides: list[Side] = []
        self.credentials_file = folder / "credentials.json"
        self._numbers = count(1)

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self._build()
            undo.pop_all()
        return self

    def new_path(self, stem: str) -> Path:
        return self.folder / f"{stem}-{next(self._numbers)}"

    def new_mysql(self) -> Mysqld:
        return self.enter_context(replicable(self.new_path("mysql")))

    @property
    def database(self) -> str:
        """As root, and through no proxy."""
        return f"{self.mysql.url}/{NAME}"

    @property
    def nodes(self) -> list[Node]:
        return [side.node for side in self.sides]

    @cached_property
    def token(self) -> str:
        return self.sides[0].node.token

    @property
    def api(self) -> Api:
        return self.owner().node.api

    def urls(self, first: Side) -> str:
        return ",".join(side.node.url for side in self._starting_with(first))

    def worker_env(self, first: Side) -> dict[str, str]:
        urls = (side.worker_link.route(side.node.url) for side in self._starting_with(first))
        return {**first.node.client_env, "ORBIT_URL": ",".join(urls)}

    def owner(self) -> Side:
        def find() -> Side | None:
            rows = query(self.database, "SELECT address FROM orbit_namespaces s JOIN orbit_nodes n ON n.id = s.node")
            return next((side for side in self.sides if (side.node.url.encode(),) in rows), None)

        return eventually(find, what="an owner")

    def other(self, side: Side) -> Side:
        return self._starting_with(side)[1]

    def fence(self) -> tuple[Any, ...]:
        """The namespace's epoch and batch number, and why it is halted."""
        return query(self.database, "SELECT epoch, batch, halted FROM orbit_namespaces")[0]

    def wait_until_whole(self) -> None:
        for node in self.nodes:
            node.ready()
        queues = {side.queue for side in self.sides}
        eventually(
            lambda: queues <= {worker["queues"][0] for worker in self.api.items("/v1/workers")}, what="both workers"
        )

    def _starting_with(self, first: Side) -> list[Side]:
        return sorted(self.sides, key=lambda side: side is not first)

    def _build(self) -> None:
        if self.tls:  # For the clients in this process
            self.enter_context(patch.dict(os.environ, ORBIT_CA_FILE=str(self.tls.ca_file)))
        self.mysql = self.new_mysql()
        query(self.mysql.url, f"CREATE DATABASE {NAME}")
        query(self.mysql.url, f"CREATE USER {NAME}")
        query(self.mysql.url, f"GRANT {NODE_PRIVILEGES} ON {NAME}.* TO {NAME}")
        admin("migrate", "--database", self.database)
        access = ["--admin", "--output", self.credentials_file]
        admin("bootstrap", "--database", self.database, "--namespace", "default", *access)
        self.sides += [self._side(queue) for queue in ("default", "second")]
        for side in self.sides:
            side.worker.env = self.worker_env(side)
            for process in (side.node, side.worker):
                self.callback(process.launch().kill)
        for node in self.nodes:
            node.ready()
        for side in self.sides:
            self.api.put(f"/v1/queues/{side.queue}", {})

    def _side(self, queue: str) -> Side:
        database_link = self.enter_context(Proxy(self.mysql.port))
        url = database_link.route(self.database.replace("root@", f"{NAME}@"))
        trust = ["--tls-ca", self.tls.ca_file] if self.tls else []
        lease = f"{round(self.lease * 1000)}ms"
        node = Node.serve(self.new_path("node"), url, *trust, lease=lease, tls=self.tls, beside=self.credentials_file)
        worker = WorkerProcess(self.new_path("worker"), node, APP, "--queue", queue, "--capacity", 64)
        return Side(queue, node, database_link, self.enter_context(Proxy(node.port)), worker)
