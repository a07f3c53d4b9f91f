"""Scenarios that stop, kill or freeze nodes, workers and actors."""

import time
from functools import partial

from orbit_bench.faults.stage import Side
from orbit_bench.faults.trial import HAND_OVER_SECONDS, TAKEOVER_SECONDS, Trial
from orbit_bench.rig.waiting import eventually

ACTORS = ("queues", "workers", "workflow")


def kill_node(trial: Trial) -> None:
    """SIGKILL the node that owns the namespace."""
    for _ in range(trial.scale.rounds):
        owner = trial.stage.owner().node
        with trial.fault("owner killed", TAKEOVER_SECONDS):
            owner.kill()
        owner.start()


def freeze_node(trial: Trial) -> None:
    """SIGSTOP the owner until the other node serves, then wake it. It must change nothing."""
    stage = trial.stage
    for _ in range(trial.scale.rounds):
        owner = stage.owner()
        with trial.fault("owner frozen", TAKEOVER_SECONDS):
            owner.node.freeze()
        epoch = stage.fence()[0]
        with trial.fault("old owner thawed", HAND_OVER_SECONDS):
            owner.node.thaw()
            owner.node.ready()
            holder = eventually(partial(owner.node.api.get, "/v1/node"))["address"]
        unchanged = holder == stage.other(owner).node.url and stage.fence()[0] == epoch
        trial.require(unchanged or not trial.scale.timed, "the thawed node disturbed its successor")


def rolling_restart(trial: Trial) -> None:
    """SIGTERM and start each node in turn."""
    stage = trial.stage
    for _ in range(trial.scale.rounds):
        owner = stage.owner()
        for node in (owner.node, stage.other(owner).node):
            with trial.fault("node stopped", HAND_OVER_SECONDS):
                trial.require(node.stop() == 0, "a node did not exit with 0")
            node.start()


def restart_workers(trial: Trial) -> None:
    """SIGTERM and start each worker in turn."""
    trial.traffic.ledger.release()
    with trial.fault("workers restarted"):
        for side in trial.stage.sides:
            trial.require(side.worker.stop() == 0, "a worker did not exit with 0")
            side.worker.start()


def kill_actor(trial: Trial) -> None:
    """Kill actors of the live namespace, as `orbit repl` can."""
    stage = trial.stage
    for actor in ACTORS[: trial.scale.rounds]:
        epoch = stage.fence()[0]
        with trial.fault("actor killed", TAKEOVER_SECONDS):
            stage.other(stage.owner()).node.api.post(f"/v1/node/actors/{actor}/restart", {"kill": True})
        trial.require(stage.fence()[0] > epoch, "the namespace was not rebuilt")


def kill_worker(trial: Trial) -> None:
    """SIGKILL a busy worker. What it held must become uncertain, and not run again."""
    side = trial.stage.sides[0]
    with trial.fault("worker killed"):
        side.worker.restart()
        _await_loss(trial, side)


def freeze_worker(trial: Trial) -> None:
    """SIGSTOP a busy worker for longer than its lease, then wake it."""
    side = trial.stage.sides[0]
    with trial.fault("worker frozen"):
        side.worker.freeze()
        _await_loss(trial, side)
        side.worker.thaw()


def _await_loss(trial: Trial, side: Side) -> None:
    trial.disturbs_handlers = True
    began, api = time.monotonic(), trial.stage.api
    eventually(lambda: any(api.items("/v1/tasks", state="RECONCILING", queue_id=side.queue)), what="a lost attempt")
    trial.measure("seconds until the loss showed", time.monotonic() - began, trial.stage.lease + 1)
