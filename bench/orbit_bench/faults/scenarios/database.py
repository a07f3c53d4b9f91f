"""Scenarios in which MySQL dies, freezes, fails over or goes back in time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from orbit_bench.faults.run import TAKEOVER_SECONDS, Run
from orbit_bench.rig import replication
from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.node import Node
from orbit_bench.rig.waiting import eventually


def kill_mysql(run: Run) -> None:
    """SIGKILL MySQL, and start it again."""
    for _ in range(run.settings.rounds):
        with run.fault("MySQL killed"):
            run.cluster.mysql.restart()


def freeze_mysql(run: Run) -> None:
    """SIGSTOP MySQL until the workers' leases run out. Nothing may be acknowledged meanwhile."""
    cluster, traffic = run.cluster, run.traffic
    run.disturbs_handlers = True
    with run.fault("MySQL frozen"):
        cluster.mysql.freeze()
        eventually(lambda: not any(node.is_ready() for node in cluster.nodes), what="readiness to fail")
        acknowledged = len(traffic.tasks)
        eventually(lambda: traffic.ledger.count("interrupted"), what="the workers to give up their handlers")
        run.require(len(traffic.tasks) == acknowledged, "a task was acknowledged without a database")
        cluster.mysql.thaw()
        thawed = time.monotonic()
    run.measure("seconds from the thaw to full service", time.monotonic() - thawed, TAKEOVER_SECONDS)


def promote_replica(run: Run) -> None:
    """Turn the primary read-only with its sessions open, and send new connections to a promoted replica."""
    with _failing_over(run, "primary demoted") as (primary, replica):
        query(primary.url, "SET GLOBAL super_read_only=ON")
        replication.catch_up(replica, primary)


def lose_primary(run: Run) -> None:
    """SIGKILL the primary, and promote its semi-synchronous replica."""
    with _failing_over(run, "primary killed") as (primary, _):
        primary.kill()


def restore_backup(run: Run) -> None:
    """Restore an old backup under live nodes, which must halt, and then one that has every commit."""
    cluster, traffic = run.cluster, run.traffic
    traffic.wait_for_more()
    old = replication.back_up(cluster.database)
    with run.fault("backups restored"):
        with cluster.cut_off_database():
            complete = replication.back_up(cluster.database)
            replication.restore(cluster.database, old)
            batch, acknowledged = cluster.namespace_row().batch, len(traffic.tasks)
        restored = time.monotonic()
        eventually(lambda: cluster.namespace_row().halted, what="the namespace to halt")
        run.measure("seconds until the loss was noticed", time.monotonic() - restored, TAKEOVER_SECONDS)
        eventually(lambda: all(map(_reports_lost_commits, cluster.nodes)), what="both nodes to refuse")
        run.require(
            (cluster.namespace_row().batch, len(traffic.tasks)) == (batch, acknowledged), "work went on after the loss"
        )
        with cluster.cut_off_database():
            replication.restore(cluster.database, complete)


def _reports_lost_commits(node: Node) -> bool:
    return b"lost commits" in node.api.request("GET", "/v1/tasks").body


@contextmanager
def _failing_over(run: Run, name: str) -> Iterator[tuple[Mysqld, Mysqld]]:
    cluster = run.cluster
    primary, replica = cluster.mysql, cluster.new_mysql()
    replication.follow(replica, primary)
    with run.fault(name, TAKEOVER_SECONDS):
        yield primary, replica
        replication.promote(replica)
        cluster.mysql = replica
        for pair in cluster.pairs:
            pair.database_link.retarget(replica.port)
    primary.kill()
