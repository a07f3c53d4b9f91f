"""Opens what the released version wrote."""

import gzip
import json
from datetime import datetime
from pathlib import Path

import msgspec

from orbit.testing.engine import Engine
from orbit.testing.scripted import ScriptedWorker
from orbit_bench.rig.mysql import connect
from orbit_sdk.wire.worker import Grant, HandlerOffer
from tests.tasks.helpers import Task
from tests.workflows.helpers import Instance

FORMAT_1 = Path(__file__).with_name("format-1")


def read(name):
    content = (FORMAT_1 / name).read_bytes()
    return gzip.decompress(content) if name.endswith(".gz") else content


def load(url):
    """Fills an empty database with the one in format 1."""
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).write_bytes(read("sqlite.db.gz"))
    else:
        with connect(url) as connection, connection.cursor() as cursor:
            for statement in read("mysql.sql.gz").splitlines():
                cursor.execute(statement)


class Released:
    """Today's node on the migrated database, ten seconds of virtual time after the crash. No worker is connected."""

    def __init__(self, url, runner):
        self.manifest = json.loads(read("manifest.json"))
        load(url)
        self.engine = Engine(url, start=datetime.fromisoformat(self.manifest["times"]["restart"]), runner=runner)

    def task(self, name):
        return Task(self.engine, self.manifest["tasks"][name])

    def workflow(self, name):
        return Instance(self.engine, self.manifest["workflows"][name])

    def reconnect_survivor(self, run=None):
        """The worker that outlived the node comes back. Its `running` attempts are those granted before the crash."""
        offers = [HandlerOffer(name) for name in ("work", "undo", "source", "tick")]
        worker = ScriptedWorker(self.engine, offers, 100, ["default"], "survivor", None, run)
        worker.id = self.manifest["survivor"]["id"]
        protocol, connections = worker.protocol, self.manifest["survivor"]["next_connection"] - 1
        protocol.hello = msgspec.structs.replace(protocol.hello, connection=connections)
        for token, grant in self.manifest["grants"].items():
            protocol.outstanding.running[token] = worker.hold(msgspec.json.decode(grant, type=Grant))
        self.engine.workers.append(worker)
        worker.reconnect()
        return worker
