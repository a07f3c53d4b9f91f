"""A long run with no faults, watched for anything that grows."""

import time
from statistics import median
from typing import Any

from orbit_bench.faults.gauges import usage
from orbit_bench.faults.stage import Stage
from orbit_bench.faults.trial import TAKEOVER_SECONDS, Trial

SAMPLES = 60
# How far the median of the last quarter may exceed that of the second: this share, and this much more.
TOLERANCE = 0.1
SLACK = 5


def soak(trial: Trial) -> None:
    """Run tasks and workflows for 20 minutes, and watch memory, threads, sockets and actors."""
    samples = []
    with trial.fault("soak", TAKEOVER_SECONDS):
        count = min(SAMPLES, max(4, int(trial.scale.soak_seconds)))
        for _ in range(count):
            time.sleep(trial.scale.soak_seconds / count)
            samples.append(_sample(trial.stage))
    quarter = count // 4
    for name in samples[0]:
        early, late = (
            median(each[name] for each in part) for part in (samples[quarter:][:quarter], samples[-quarter:])
        )
        trial.measure(f"{name}, early", early)
        trial.measure(f"{name}, late", late, early * (1 + TOLERANCE) + SLACK)


def _sample(stage: Stage) -> dict[str, float]:
    owner = stage.owner()
    sample: dict[str, float] = {"actors": _count(owner.node.api.get("/v1/node/actors"))}
    for name, process in {"owner": owner.node, "other node": stage.other(owner).node, "worker": owner.worker}.items():
        memory, threads, descriptors = usage(process, children=True)
        sample |= {
            f"{name}: memory, MiB": memory,
            f"{name}: threads": threads,
            f"{name}: sockets and files": descriptors,
        }
    return sample


def _count(actor: Any) -> int:
    return 1 + int(actor["omitted"]) + sum(map(_count, actor["children"]))
