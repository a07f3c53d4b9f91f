"""Scenarios in which MySQL dies, freezes, fails over or goes back in time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from orbit_bench.faults.stage import Stage
from orbit_bench.faults.trial import TAKEOVER_SECONDS, Trial
from orbit_bench.rig import replication
from orbit_bench.rig.mysql import Mysqld, query
from orbit_bench.rig.node import Node
from orbit_bench.rig.waiting import eventually


def kill_mysql(trial: Trial) -> None:
    """SIGKILL MySQL, and start it again."""
    for _ in range(trial.scale.rounds):
        with trial.fault("MySQL killed"):
            trial.stage.mysql.restart()


def freeze_mysql(trial: Trial) -> None:
    """SIGSTOP MySQL until the workers' leases run out. Nothing may be acknowledged meanwhile."""
    stage, traffic = trial.stage, trial.traffic
    trial.disturbs_handlers = True
    with trial.fault("MySQL frozen"):
        stage.mysql.freeze()
        eventually(lambda: not any(node.is_ready() for node in stage.nodes), what="readiness to fail")
        acknowledged = len(traffic.tasks)
        eventually(lambda: traffic.ledger.count("interrupted"), what="the workers to give up their handlers")
        trial.require(len(traffic.tasks) == acknowledged, "a task was acknowledged without a database")
        stage.mysql.thaw()
        thawed = time.monotonic()
    trial.measure("seconds from the thaw to full service", time.monotonic() - thawed, TAKEOVER_SECONDS)


def promote_replica(trial: Trial) -> None:
    """Turn the primary read-only with its sessions open, and send new connections to a promoted replica."""
    with _failing_over(trial, "primary demoted") as (primary, replica):
        query(primary.url, "SET GLOBAL super_read_only=ON")
        replication.catch_up(replica, primary)


def lose_primary(trial: Trial) -> None:
    """SIGKILL the primary, and promote its semi-synchronous replica."""
    with _failing_over(trial, "primary killed") as (primary, _):
        primary.kill()


def restore_backup(trial: Trial) -> None:
    """Restore an old backup under live nodes, which must halt, and then one that has every commit."""
    stage, traffic = trial.stage, trial.traffic
    traffic.wait_for_more()
    old = replication.back_up(stage.database)
    with trial.fault("backups restored"):
        with _cut_off(stage):
            complete = replication.back_up(stage.database)
            replication.restore(stage.database, old)
            batch, acknowledged = stage.fence()[1], len(traffic.tasks)
        restored = time.monotonic()
        eventually(lambda: stage.fence()[2], what="the namespace to halt")
        trial.measure("seconds until the loss was noticed", time.monotonic() - restored, TAKEOVER_SECONDS)
        eventually(lambda: all(map(_blames_lost_commits, stage.nodes)), what="both nodes to refuse")
        trial.require((stage.fence()[1], len(traffic.tasks)) == (batch, acknowledged), "work went on after the loss")
        with _cut_off(stage):
            replication.restore(stage.database, complete)


def _blames_lost_commits(node: Node) -> bool:
    return b"lost commits" in node.api.request("GET", "/v1/tasks").body


@contextmanager
def _failing_over(trial: Trial, name: str) -> Iterator[tuple[Mysqld, Mysqld]]:
    stage = trial.stage
    primary, replica = stage.mysql, stage.new_mysql()
    replication.follow(replica, primary)
    with trial.fault(name, TAKEOVER_SECONDS):
        yield primary, replica
        replication.promote(replica)
        stage.mysql = replica
        for side in stage.sides:
            side.database_link.retarget(replica.port)
    primary.kill()


@contextmanager
def _cut_off(stage: Stage) -> Iterator[None]:
    for side in stage.sides:
        side.database_link.cut(refuse=True)
    sessions = "SELECT id FROM information_schema.processlist WHERE user = 'orbit'"
    eventually(lambda: not query(stage.mysql.url, sessions), what="the nodes' sessions to end")
    eventually(lambda: not any(node.is_ready() for node in stage.nodes), what="readiness to fail")
    yield
    for side in stage.sides:
        side.database_link.restore()
