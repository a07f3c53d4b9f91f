"""The cluster under test: a private MySQL, two nodes and two workers, with a proxy on each link that may break."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orbit_bench.faults.handlers import APP
from orbit_bench.rig.api import Api
from orbit_bench.rig.deployment import Deployment
from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.node import Node, admin
from orbit_bench.rig.process import Process
from orbit_bench.rig.proxy import Proxy
from orbit_bench.rig.replication import replicable
from orbit_bench.rig.waiting import eventually

DEFAULT_LEASE_SECONDS = 30
NAME = "orbit"  # Of the database, and of the nodes' user
NODE_PRIVILEGES = "SELECT, INSERT, UPDATE, DELETE"
QUEUES = ("default", "second")


@dataclass(eq=False)
class Pair:
    """A node, and the worker of `queue`, which tries that node first. Both workers reach the node by `worker_link`."""

    queue: str
    node: Node
    database_link: Proxy
    worker_link: Proxy
    worker: Process = field(init=False)


class NamespaceRow(NamedTuple):
    epoch: int  # Rises each time a node takes the namespace or rebuilds it
    batch: int  # Rises with each commit
    halted: object  # The reason, or None


class Cluster(Deployment):
    """`lease` is the workers', in seconds."""

    def __init__(self, root: Path, lease: float = DEFAULT_LEASE_SECONDS, tls: bool = False) -> None:
        super().__init__(root)
        self.lease = lease
        self.tls = self.new_tls() if tls else None
        self.pairs: list[Pair] = []

    def new_mysql(self) -> Mysqld:
        return self.start(replicable(self.folder("mysql")))

    @property
    def database(self) -> str:
        """The database's URL as root, and through no proxy."""
        return f"{self.mysql.url}/{NAME}"

    @property
    def api(self) -> Api:
        return self.owner().node.api

    def urls(self, first: Pair) -> str:
        return f"{first.node.url},{self.other(first).node.url}"

    def owner(self) -> Pair:
        """The pair whose node owns the namespace."""

        def find() -> Pair | None:
            rows = query(self.database, "SELECT address FROM orbit_namespaces s JOIN orbit_nodes n ON n.id = s.node")
            return next((pair for pair in self.pairs if (pair.node.url.encode(),) in rows), None)

        return eventually(find, what="an owner")

    def other(self, pair: Pair) -> Pair:
        return next(each for each in self.pairs if each is not pair)

    def namespace_row(self) -> NamespaceRow:
        """Most batches leave the row as it is, so the last number may be in the journal."""
        batch = "GREATEST(batch, (SELECT COALESCE(MAX(batch), 0) FROM orbit_journal))"
        return NamespaceRow(*query(self.database, f"SELECT epoch, {batch}, halted FROM orbit_namespaces")[0])

    def wait_until_healthy(self) -> None:
        for node in self.nodes:
            node.ready()
        eventually(lambda: all(map(self.workers_of, QUEUES)), what="both workers")

    @contextmanager
    def cut_off_database(self) -> Iterator[None]:
        """Keeps the nodes running but away from MySQL, as the manual asks for while a backup is loaded."""
        for pair in self.pairs:
            pair.database_link.cut(refuse=True)
        sessions = "SELECT id FROM information_schema.processlist WHERE user = 'orbit'"
        eventually(lambda: not query(self.mysql.url, sessions), what="the nodes' sessions to end")
        eventually(lambda: not any(node.is_ready() for node in self.nodes), what="readiness to fail")
        try:
            yield
        finally:
            for pair in self.pairs:
                pair.database_link.restore()

    def start_all(self) -> None:
        self.mysql = self.new_mysql()
        query(self.mysql.url, f"CREATE DATABASE {NAME}")
        query(self.mysql.url, f"CREATE USER {NAME}")
        query(self.mysql.url, f"GRANT {NODE_PRIVILEGES} ON {NAME}.* TO {NAME}")
        credentials = self.root / "credentials.json"
        admin("migrate", "--database", self.database)
        admin("bootstrap", "--database", self.database, "--namespace", "default", "--admin", "--output", credentials)
        trust = ["--tls-ca", self.tls.ca_file] if self.tls else []
        for queue in QUEUES:
            database_link = self.proxy(self.database)
            url = database_link.route(self.database.replace("root@", f"{NAME}@"))
            node = self.serve(url, *trust, lease=f"{round(self.lease * 1000)}ms", tls=self.tls, beside=credentials)
            self.pairs.append(Pair(queue, node, database_link, self.proxy(node.url)))
        for pair in self.pairs:
            self.api.put(f"/v1/queues/{pair.queue}", {})
            urls = ",".join(each.worker_link.route(each.node.url) for each in (pair, self.other(pair)))
            pair.worker = self.start_worker(APP, 64, pair.queue, urls)
