"""Scenarios that cut or silence the links to MySQL and to workers."""

import time
from itertools import product

from orbit_bench.faults.run import TAKEOVER_SECONDS, Run
from orbit_bench.rig.proxy import LONE_COMMIT, Proxy
from orbit_bench.rig.waiting import eventually

# Time for a write to time out, then a read, and for the namespace to be rebuilt.
SILENCE_SECONDS = 12
CUTS = 5


def cut_database_link(run: Run) -> None:
    """Lose commits and their replies, then cut the owner off from MySQL until the other node serves."""
    for _ in range(run.settings.rounds):
        link = run.cluster.owner().database_link
        for cut, commit in product((Proxy.cut_before, Proxy.cut_after), (LONE_COMMIT, b"COMMIT")):
            with run.fault("commit cut", TAKEOVER_SECONDS):
                run.require(cut(link, commit).wait(60), "no commit passed the proxy")
        with run.fault("owner cut off", TAKEOVER_SECONDS):
            link.cut(refuse=True)
        link.restore()
        run.cluster.wait_until_healthy()


def silence_database_link(run: Run) -> None:
    """Hold back the owner's traffic to MySQL until the other node serves, then deliver it late."""
    link = run.cluster.owner().database_link
    with run.fault("owner's link silent", SILENCE_SECONDS):
        link.silence()
    link.restore()


def strand_database_link(run: Run) -> None:
    """Let nothing pass on the open connections to MySQL, and close none. New ones work."""
    with run.fault("connections stranded", SILENCE_SECONDS):
        for pair in run.cluster.pairs:
            pair.database_link.strand()


def slow_commits(run: Run) -> None:
    """Make every commit take 1.6 s, then 3.1 s, then 5 s."""
    cluster = run.cluster
    owner, logged = cluster.owner(), [len(node.log) for node in cluster.nodes]
    with run.fault("slow commits"):
        for seconds in (1.6, 3.1, 5):
            for pair in cluster.pairs:
                pair.database_link.commit_delay = seconds
            before = len(run.traffic.tasks)
            time.sleep(35 if seconds < 5 else 70)  # A task takes several commits.
            run.require(len(run.traffic.tasks) > before, f"no task was acknowledged with commits of {seconds} s")
            run.measure(f"tasks acknowledged with commits of {seconds} s", len(run.traffic.tasks) - before)
        for pair in cluster.pairs:
            pair.database_link.restore()
    logs = "".join(node.log[start:] for node, start in zip(cluster.nodes, logged, strict=True))
    run.require("the database is slow" in logs, "no node warned that the database is slow")
    run.require("serving namespace" not in logs and cluster.owner() is owner, "the namespace was rebuilt or moved")
    run.require(not run.traffic.ledger.count("interrupted").total(), "slow commits interrupted handlers")


def cut_worker_link(run: Run) -> None:
    """Cut the workers' connections five times in three seconds, some of them during the handshake."""
    cluster = run.cluster
    with run.fault("connections cut", TAKEOVER_SECONDS):
        for number in range(CUTS):
            for pair in cluster.pairs:
                if number % 2:
                    # TLS begins with this byte, and a plain handshake with GET.
                    pair.worker_link.cut_after(b"\x16" if cluster.tls else b"GET")
                pair.worker_link.cut()
            time.sleep(run.settings.rounds / CUTS)
    eventually(lambda: len(list(cluster.api.items("/v1/workers"))) == len(cluster.pairs), what="one session a worker")


def silence_worker_link(run: Run) -> None:
    """Let nothing pass on the workers' open connections, and close none."""
    for _ in range(run.settings.rounds):
        with run.fault("connections stranded", TAKEOVER_SECONDS):
            for pair in run.cluster.pairs:
                pair.worker_link.strand()
