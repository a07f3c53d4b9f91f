"""Scenarios that stop, kill or freeze nodes, workers and actors."""

import os
import signal
import time
from functools import partial

from orbit_bench.faults.cluster import Pair
from orbit_bench.faults.run import HAND_OVER_SECONDS, TAKEOVER_SECONDS, Run
from orbit_bench.rig.waiting import eventually

ACTORS = ("queues", "workers", "workflow")


def kill_node(run: Run) -> None:
    """SIGKILL the node that owns the namespace."""
    for _ in range(run.settings.rounds):
        owner = run.cluster.owner().node
        with run.fault("owner killed", TAKEOVER_SECONDS):
            owner.kill()
        owner.start()


def kill_process(run: Run) -> None:
    """SIGKILL the owner among the processes of one supervisor, with no other node running."""
    group, other = (pair.node for pair in run.cluster.pairs)
    usual_command = group.command
    group.stop()
    group.command = [*usual_command, "--processes", 2]
    group.start()
    other.stop()
    for _ in range(run.settings.rounds):
        with run.fault("process killed", TAKEOVER_SECONDS):
            owner = group.api.get("/v1/node")["address"]
            killed = group.supervised[owner]
            os.kill(killed, signal.SIGKILL)
        group.ready()
        run.require(group.supervised[owner] != killed, "the process was not restarted")
    other.start()
    with run.fault("supervisor stopped", HAND_OVER_SECONDS):
        run.require(group.stop() == 0, "the supervisor did not exit with 0")
    group.command = usual_command
    group.start()


def freeze_node(run: Run) -> None:
    """SIGSTOP the owner until the other node serves, then wake it. It must change nothing."""
    cluster = run.cluster
    for _ in range(run.settings.rounds):
        owner = cluster.owner()
        with run.fault("owner frozen", TAKEOVER_SECONDS):
            owner.node.freeze()
        epoch = cluster.namespace_row().epoch
        with run.fault("old owner thawed", HAND_OVER_SECONDS):
            owner.node.thaw()
            owner.node.ready()
            holder = eventually(partial(owner.node.api.get, "/v1/node"))["address"]
        unchanged = holder == cluster.other(owner).node.url and cluster.namespace_row().epoch == epoch
        run.require(unchanged or not run.settings.timed, "the thawed node disturbed its successor")


def rolling_restart(run: Run) -> None:
    """SIGTERM and start each node in turn."""
    cluster = run.cluster
    for _ in range(run.settings.rounds):
        owner = cluster.owner()
        for node in (owner.node, cluster.other(owner).node):
            with run.fault("node stopped", HAND_OVER_SECONDS):
                run.require(node.stop() == 0, "a node did not exit with 0")
            node.start()


def restart_workers(run: Run) -> None:
    """SIGTERM and start each worker in turn."""
    run.traffic.ledger.release()
    with run.fault("workers restarted"):
        for pair in run.cluster.pairs:
            run.require(pair.worker.stop() == 0, "a worker did not exit with 0")
            pair.worker.start()


def kill_actor(run: Run) -> None:
    """Kill actors of the live namespace, as `orbit repl` can."""
    cluster = run.cluster
    for actor in ACTORS[: run.settings.rounds]:
        epoch = cluster.namespace_row().epoch
        with run.fault("actor killed", TAKEOVER_SECONDS):
            cluster.other(cluster.owner()).node.api.post(f"/v1/node/actors/{actor}/restart", {"kill": True})
        run.require(cluster.namespace_row().epoch > epoch, "the namespace was not rebuilt")


def kill_worker(run: Run) -> None:
    """SIGKILL a busy worker. What it held must become uncertain, and not run again."""
    pair = run.cluster.pairs[0]
    with run.fault("worker killed"):
        pair.worker.restart()
        _wait_for_lost_attempt(run, pair)


def freeze_worker(run: Run) -> None:
    """SIGSTOP a busy worker for longer than its lease, then wake it."""
    pair = run.cluster.pairs[0]
    with run.fault("worker frozen"):
        pair.worker.freeze()
        _wait_for_lost_attempt(run, pair)
        pair.worker.thaw()


def _wait_for_lost_attempt(run: Run, pair: Pair) -> None:
    run.disturbs_handlers = True
    began, api = time.monotonic(), run.cluster.api
    eventually(lambda: any(api.items("/v1/tasks", state="RECONCILING", queue_id=pair.queue)), what="a lost attempt")
    run.measure("seconds until the loss showed", time.monotonic() - began, run.cluster.lease + 1)
