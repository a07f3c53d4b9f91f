"""Scenarios in which nothing breaks, but too much is asked."""

import socket
import ssl
import time
from collections import Counter
from contextlib import ExitStack

from orbit_bench.faults.flood import flood
from orbit_bench.faults.handlers import APP, discard
from orbit_bench.faults.run import TAKEOVER_SECONDS, Run
from orbit_bench.rig.api import Api
from orbit_bench.rig.node import Node
from orbit_bench.rig.process import LOOPBACK
from orbit_bench.rig.waiting import eventually
from orbit_bench.rig.workers import last_dials

STORM_PROCESSES = 4
STORM_SECONDS = 15
OVERLOAD = 10
BACKLOG = 20_000
FULL_QUEUE_MIB = 120
REFUSAL_SECONDS = 2
SLOW_READERS = 16
UNREAD_REPLIES = 100
REPLY_BYTES = 900_000
GROWTH_MIB = 20


def reconnect_storm(run: Run) -> None:
    """Kill and start both nodes under 500 workers, a fifth of which finish a task meanwhile."""
    cluster, traffic, workers = run.cluster, run.traffic, run.settings.storm_workers
    cluster.api.put("/v1/queues/storm", {})
    with ExitStack() as stack:
        processes = []
        for pair in cluster.pairs * (STORM_PROCESSES // len(cluster.pairs)):
            process = cluster.start_embedded_workers(APP, workers // STORM_PROCESSES, 1, ["storm"], cluster.urls(pair))
            stack.callback(process.kill)
            processes.append(process)
        traffic.hold("storm", workers // 5)
        with run.fault("all nodes killed", STORM_SECONDS):
            began = time.monotonic()
            for node in cluster.nodes:
                node.kill()
            traffic.ledger.release()
            for node in cluster.nodes:
                node.launch()
            cluster.wait_until_healthy()
            eventually(lambda: len(cluster.workers_of("storm")) == workers, what="the workers to come back")
            run.measure("seconds until every worker was back", time.monotonic() - began, STORM_SECONDS)
        # Not when they were welcomed: a node that is starting holds its callers, and then answers them all at once.
        tenths = Counter(int(moment * 10) for process in processes for moment in last_dials(process.log))
        run.measure("most reconnects in a tenth of a second", max(tenths.values()), workers / 2)
        eventually(lambda: not cluster.api.get("/v1/queues/storm")["counts"]["running"], what="the held results")


def slow_reader(run: Run) -> None:
    """Ask both nodes for over a gigabyte of replies, and read none."""
    cluster = run.cluster
    large = cluster.api.post("/v1/tasks", {"handler": discard.name, "input": "x" * REPLY_BYTES})
    request = (
        f"GET /v1/tasks/{large['id']} HTTP/1.1\r\nHost: orbit\r\nAuthorization: Bearer {cluster.node.token}\r\n\r\n"
    )
    before = run.memory.peak(since=time.monotonic())
    with ExitStack() as stack, run.fault("readers stalled", TAKEOVER_SECONDS):
        began = time.monotonic()
        for node in cluster.nodes * (SLOW_READERS // len(cluster.pairs)):
            stack.enter_context(_connect(node)).sendall(request.encode() * UNREAD_REPLIES)
        time.sleep(run.settings.pressure_seconds)
    growth = run.memory.peak(since=began) - before
    run.measure("growth of memory, MiB", growth)
    run.require(growth < GROWTH_MIB + 6 * SLOW_READERS, "a node kept more than a few replies for each reader")


def overload(run: Run) -> None:
    """Offer ten times the tasks that the cluster can finish."""
    cluster, seconds = run.cluster, run.settings.pressure_seconds
    api, backlog = cluster.api, min(BACKLOG, int(500 * seconds))
    api.put("/v1/queues/flood", {"max_backlog": backlog, "paused": True})
    with ExitStack() as stack:
        stack.callback(cluster.start_worker(APP, 256 if run.settings.timed else 4, "flood", api.url).kill)
        at_rest = run.memory.peak()
        finished = flood(api, "flood", per_second=backlog / 2, seconds=2).accepted
        began = time.monotonic()
        api.put("/v1/queues/flood", {"paused": False})
        _drain(api)
        capacity = finished / (time.monotonic() - began)
        with run.fault("overloaded", TAKEOVER_SECONDS):
            first = flood(api, "flood", OVERLOAD * capacity, seconds / 2)
            halfway, peak = time.monotonic(), run.memory.peak()
            second = flood(api, "flood", OVERLOAD * capacity, seconds / 2)
        growth = run.memory.peak(since=halfway) - peak
        _drain(api)
    refusals = sorted(first.refusal_seconds + second.refusal_seconds)
    succeeded = api.get("/v1/queues/flood")["counts"]["succeeded"]
    run.require(succeeded == finished + first.accepted + second.accepted, "the flood's tasks do not add up")
    run.require(refusals, "nothing was refused")
    run.failures += [
        f"an odd answer: {answer}" for answer in (first.unexpected_replies + second.unexpected_replies)[:1]
    ]
    run.measure("capacity, tasks a second", round(capacity))
    run.measure("offered, tasks a second", round((first.offered + second.offered) / seconds))
    run.measure("accepted, tasks a second", round((first.accepted + second.accepted) / seconds))
    run.measure("seconds to refuse, 99th percentile", refusals[len(refusals) * 99 // 100], REFUSAL_SECONDS)
    run.measure("growth of memory in the first half, MiB", peak - at_rest, FULL_QUEUE_MIB)
    run.measure("growth of memory in the second half, MiB", growth, GROWTH_MIB)


def _drain(api: Api) -> None:
    def counts() -> list[int]:
        return [api.get("/v1/queues/flood")["counts"][state] for state in ("ready", "running")]

    eventually(lambda: not any(counts()), what="the flood to drain")


def _connect(node: Node) -> socket.socket:
    plain = socket.create_connection((LOOPBACK, node.port))
    if node.ca_file is None:
        return plain
    return ssl.create_default_context(cafile=node.ca_file).wrap_socket(plain, server_hostname=LOOPBACK)
