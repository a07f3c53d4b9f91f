"""Scenarios in which nothing breaks, but too much is asked."""

import socket
import ssl
import sys
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime

from orbit_bench.faults import crowd
from orbit_bench.faults.flood import flood
from orbit_bench.faults.stage import APP
from orbit_bench.faults.trial import TAKEOVER_SECONDS, Trial
from orbit_bench.faults.workload import discard
from orbit_bench.rig.api import Api
from orbit_bench.rig.node import Node, WorkerProcess
from orbit_bench.rig.process import LOOPBACK, Process
from orbit_bench.rig.waiting import eventually

CROWD_PROCESSES = 4
STORM_SECONDS = 15
OVERLOAD = 10
BACKLOG = 20_000
FULL_QUEUE_MIB = 120
REFUSAL_SECONDS = 2
SLOW_READERS = 16
UNREAD_REPLIES = 100
REPLY_BYTES = 900_000
GROWTH_MIB = 20


def reconnect_storm(trial: Trial) -> None:
    """Kill and start both nodes under 500 workers, a fifth of which finish a task meanwhile."""
    stage, traffic, workers = trial.stage, trial.traffic, trial.scale.storm_workers
    stage.api.put("/v1/queues/crowd", {})
    with ExitStack() as stack:
        for side in stage.sides * (CROWD_PROCESSES // len(stage.sides)):
            command = [sys.executable, "-m", crowd.__name__, "crowd", workers // CROWD_PROCESSES]
            env = {**side.node.client_env, "ORBIT_URL": stage.urls(side)}
            stack.enter_context(Process("crowd", command, stage.new_path("crowd"), env))
        eventually(lambda: len(_arrivals(stage.api)) == workers, what="the crowd to connect")
        traffic.hold("crowd", workers // 5)
        with trial.fault("all nodes killed", STORM_SECONDS):
            began = time.monotonic()
            for node in stage.nodes:
                node.kill()
            traffic.ledger.release()
            for node in stage.nodes:
                node.launch()
            stage.wait_until_whole()
            eventually(lambda: len(_arrivals(stage.api)) == workers, what="the crowd to come back")
            trial.measure("seconds until every worker was back", time.monotonic() - began, STORM_SECONDS)
        tenths = Counter(int(arrival * 10) for arrival in _arrivals(stage.api))
        trial.measure("most reconnects in a tenth of a second", max(tenths.values()), workers / 2)
        eventually(lambda: not stage.api.get("/v1/queues/crowd")["counts"]["running"], what="the held results")


def slow_reader(trial: Trial) -> None:
    """Ask both nodes for over a gigabyte of replies, and read none."""
    stage = trial.stage
    large = stage.api.post("/v1/tasks", {"handler": discard.name, "input": "x" * REPLY_BYTES})
    request = f"GET /v1/tasks/{large['id']} HTTP/1.1\r\nHost: orbit\r\nAuthorization: Bearer {stage.token}\r\n\r\n"
    before = trial.memory.peak_mib(since=time.monotonic())
    with ExitStack() as stack, trial.fault("readers stalled", TAKEOVER_SECONDS):
        began = time.monotonic()
        for node in stage.nodes * (SLOW_READERS // len(stage.sides)):
            stack.enter_context(_connect(node)).sendall(request.encode() * UNREAD_REPLIES)
        time.sleep(trial.scale.pressure_seconds)
    growth = trial.memory.peak_mib(since=began) - before
    trial.measure("growth of memory, MiB", growth)
    trial.require(growth < GROWTH_MIB + 6 * SLOW_READERS, "a node kept more than a few replies for each reader")


def overload(trial: Trial) -> None:
    """Offer ten times the tasks that the cluster can finish."""
    stage, seconds = trial.stage, trial.scale.pressure_seconds
    api, backlog = stage.api, min(BACKLOG, int(500 * seconds))
    api.put("/v1/queues/flood", {"max_backlog": backlog, "paused": True})
    options = ("--queue", "flood", "--capacity", 256 if trial.scale.timed else 4)
    with WorkerProcess(stage.new_path("worker"), stage.owner().node, APP, *options):
        eventually(lambda: any(w["queues"] == ["flood"] for w in api.items("/v1/workers")), what="the flood's worker")
        at_rest = trial.memory.peak_mib()
        finished = flood(api, "flood", per_second=backlog / 2, seconds=2).accepted
        began = time.monotonic()
        api.put("/v1/queues/flood", {"paused": False})
        _drain(api)
        capacity = finished / (time.monotonic() - began)
        with trial.fault("overloaded", TAKEOVER_SECONDS):
            first = flood(api, "flood", OVERLOAD * capacity, seconds / 2)
            halfway, peak = time.monotonic(), trial.memory.peak_mib()
            second = flood(api, "flood", OVERLOAD * capacity, seconds / 2)
        growth = trial.memory.peak_mib(since=halfway) - peak
        _drain(api)
    refusals = sorted(first.refusal_seconds + second.refusal_seconds)
    succeeded = api.get("/v1/queues/flood")["counts"]["succeeded"]
    trial.require(succeeded == finished + first.accepted + second.accepted, "the flood's tasks do not add up")
    trial.require(refusals, "nothing was refused")
    trial.verdict.failures += [f"an odd answer: {answer}" for answer in (first.surprises + second.surprises)[:1]]
    trial.measure("capacity, tasks a second", round(capacity))
    trial.measure("offered, tasks a second", round((first.offered + second.offered) / seconds))
    trial.measure("accepted, tasks a second", round((first.accepted + second.accepted) / seconds))
    trial.measure("seconds to refuse, 99th percentile", refusals[len(refusals) * 99 // 100], REFUSAL_SECONDS)
    trial.measure("growth of memory in the first half, MiB", peak - at_rest, FULL_QUEUE_MIB)
    trial.measure("growth of memory in the second half, MiB", growth, GROWTH_MIB)


def _drain(api: Api) -> None:
    def counts() -> list[int]:
        return [api.get("/v1/queues/flood")["counts"][state] for state in ("ready", "running")]

    eventually(lambda: not any(counts()), what="the flood to drain")


def _arrivals(api: Api) -> list[float]:
    crowd = (worker for worker in api.items("/v1/workers") if worker["queues"] == ["crowd"])
    return [datetime.fromisoformat(worker["connected_at"]).timestamp() for worker in crowd]


def _connect(node: Node) -> socket.socket:
    plain = socket.create_connection((LOOPBACK, node.port))
    if node.ca_file is None:
        return plain
    return ssl.create_default_context(cafile=node.ca_file).wrap_socket(plain, server_hostname=LOOPBACK)
