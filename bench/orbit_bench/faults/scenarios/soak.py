"""A long run with no faults, watched for anything that grows."""

import time
from statistics import median
from typing import Any

import psutil

from orbit_bench.faults.cluster import Cluster
from orbit_bench.faults.run import TAKEOVER_SECONDS, Run
from orbit_bench.rig.node import MIB

SAMPLES = 60
# How far the median of the last quarter may exceed that of the second: this share, and this much more.
TOLERANCE = 0.1
SLACK = 5


def soak(run: Run) -> None:
    """Run tasks and workflows for 20 minutes, and watch memory, threads, sockets and actors."""
    samples = []
    with run.fault("soak", TAKEOVER_SECONDS):
        count = min(SAMPLES, max(4, int(run.settings.soak_seconds)))
        for _ in range(count):
            time.sleep(run.settings.soak_seconds / count)
            samples.append(_sample(run.cluster))
    quarter = count // 4
    for name in samples[0]:
        early, late = (
            median(each[name] for each in part) for part in (samples[quarter:][:quarter], samples[-quarter:])
        )
        run.measure(f"{name}, early", early)
        run.measure(f"{name}, late", late, early * (1 + TOLERANCE) + SLACK)


def _sample(cluster: Cluster) -> dict[str, float]:
    owner = cluster.owner()
    sample: dict[str, float] = {"actors": _count_actors(owner.node.api.get("/v1/node/actors"))}
    for name, process in {"owner": owner.node, "other node": cluster.other(owner).node, "worker": owner.worker}.items():
        parent = psutil.Process(process.pid)
        tree = [parent, *parent.children(recursive=True)]
        sample |= {
            f"{name}: memory, MiB": sum(each.memory_info().rss for each in tree) / MIB,
            f"{name}: threads": sum(each.num_threads() for each in tree),
            f"{name}: sockets and files": sum(each.num_fds() for each in tree),
        }
    return sample


def _count_actors(actor: Any) -> int:
    return 1 + int(actor["omitted"]) + sum(map(_count_actors, actor["children"]))
