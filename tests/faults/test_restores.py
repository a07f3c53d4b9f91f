"""A database that has lost commits is noticed even when every node has restarted."""

import shutil

import pytest

from orbit.store import cluster
from orbit.testing.engine import Engine
from orbit_bench.rig import replication
from orbit_bench.rig.node import admin
from tests.support import eventually, run
from tests.tasks.helpers import sql, submit


@pytest.fixture
def restored(tmp_path):
    """An engine on a copy of its files from before a charge ran, and the worker that ran it."""
    live, backup = tmp_path / "live", tmp_path / "backup"
    live.mkdir()
    with Engine(f"sqlite:///{live / 'orbit.db'}") as engine:
        task = submit(engine)
        shutil.copytree(live, backup)
        engine.advance(seconds=1)
        worker = engine.worker("job", run=lambda attempt: attempt.succeed())
        worker.disconnect()
        engine.crash()
        shutil.rmtree(live)
        shutil.copytree(backup, live)
        engine.advance(seconds=1)
        engine.start()
        assert task["state"] == "QUEUED"
        yield engine, task, worker


def test_a_worker_that_knows_of_a_lost_commit_halts_the_namespace(restored):
    engine, task, worker = restored
    engine.restart(seconds=1)

    worker.reconnect()
    engine.advance(seconds=3)

    assert "lost commits" in engine.request("GET", task.path).json["error"]["message"]
    assert len(worker.attempts) == 1

    worker.disconnect()
    engine.machine.run_job(lambda connection: cluster.resume(connection, 1))
    engine.advance(seconds=3)
    task.cancel()
    worker.reconnect()
    assert worker.connected


def test_a_receipt_that_no_node_gave_halts_nothing(restored):
    engine, _, worker = restored
    worker.receipt = worker.receipt[:-4] + "none"

    worker.reconnect()

    assert worker.connected and sql(engine, "SELECT halted FROM orbit_namespaces") == [(None,)]


def test_a_loaded_dump_halts_until_an_operator_resumes(mysql_url, launch):
    node = launch.serve(mysql_url)
    node.api.post("/v1/tasks", {"handler": "charge"})
    dump = replication.back_up(mysql_url)
    node.stop()

    def status():
        replication.restore(mysql_url, dump)
        return run("orbit-admin", "status", "--database", mysql_url).stdout

    # MySQL keeps a table's age in whole seconds.
    assert eventually(lambda: "loaded from a dump" in status())
    replication.restore(mysql_url, dump)
    node.restart()
    assert b"loaded from a dump" in node.api.request("GET", "/v1/tasks").body

    admin("resume", "--database", mysql_url, "--namespace", "default")
    node.restart()
    assert len(node.api.get("/v1/tasks")["items"]) == 1
