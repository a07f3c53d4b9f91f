"""One scenario's run: traffic before, during and after its faults, and the checks at its end."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from orbit_bench.faults import audit
from orbit_bench.faults.cluster import Cluster
from orbit_bench.faults.traffic import Traffic
from orbit_bench.rig.memory import MemorySampler

TAKEOVER_SECONDS = 10
HAND_OVER_SECONDS = 1


@dataclass(frozen=True)
class Settings:
    """The scenarios' sizes. Without `timed`, speeds are reported and not judged, which suits a busy machine."""

    timed: bool = True
    pause: float = 0.02
    rounds: int = 3
    storm_workers: int = 500
    pressure_seconds: float = 40
    soak_seconds: float = 1200


QUICK = Settings(timed=False, pause=0.05, rounds=1, storm_workers=20, pressure_seconds=2, soak_seconds=3)


class Run:
    """What a scenario works with, and what it found. One that harms handlers on purpose sets `disturbs_handlers`."""

    def __init__(self, cluster: Cluster, settings: Settings, traffic: Traffic, memory: MemorySampler) -> None:
        self.cluster, self.settings, self.traffic, self.memory = cluster, settings, traffic, memory
        self.figures: dict[str, float] = {}
        self.failures: list[str] = []
        self.disturbs_handlers = False
        self._log_sizes = [len(node.log) for node in cluster.nodes]
        self._longest_pause = 0.0

    def require(self, holds: object, failure: str) -> None:
        if not holds:
            self.failures.append(failure)

    def measure(self, name: str, value: float, at_most: float = math.inf) -> None:
        """Keeps the worst of several values. The limit applies only in a timed run."""
        self.figures[name] = max(value, self.figures.get(name, value))
        self.require(
            value <= at_most or not self.settings.timed, f"{name} is {value:.2f}, over the limit of {at_most:g}"
        )

    @contextmanager
    def fault(self, name: str, resumes_within: float = math.inf) -> Iterator[None]:
        """Work must flow before the block and again after it. Measures the longest that any caller went unserved."""
        self.traffic.wait_for_more()
        began = time.monotonic()
        yield
        self.traffic.wait_for_more()
        pause = self.traffic.longest_pause(began)
        self._longest_pause = max(self._longest_pause, pause)
        self.measure(f"seconds without service ({name})", pause, resumes_within)

    def check_outcomes(self) -> None:
        cluster, traffic = self.cluster, self.traffic
        traffic.wait_for_more()
        traffic.stop()
        cluster.wait_until_healthy()
        uncertain = audit.finish_all_work(cluster.api, traffic)
        interrupted = traffic.ledger.count("interrupted").total()
        # Handlers may be interrupted only on purpose, or by an outage long enough to end their lease.
        excused = self.disturbs_handlers or self._longest_pause > cluster.lease / 2
        self.require(excused or not (interrupted or uncertain), "an outage of under half a lease disturbed handlers")
        self.failures += audit.find_discrepancies(cluster.api, traffic, bool(excused or interrupted))
        for node, start in zip(cluster.nodes, self._log_sizes, strict=True):
            self.require("Traceback" not in node.log[start:], f"a node logged a crash in {node.log_path}")
        self.figures |= {
            "tasks acknowledged": len(traffic.tasks),
            "workflows acknowledged": len(traffic.workflows),
            "handlers interrupted": interrupted,
            "tasks left uncertain": uncertain,
            "peak memory of a node, MiB": self.memory.peak(),
        }


Scenario = Callable[[Run], None]


def run_scenario(scenario: Scenario, cluster: Cluster, settings: Settings) -> Run:
    """A scenario that passes leaves the cluster healthy, so that another can use it."""
    memory = MemorySampler(lambda: max(node.memory_mib() for node in cluster.nodes))
    with Traffic(cluster, settings.pause) as traffic, memory:
        run = Run(cluster, settings, traffic, memory)
        try:
            cluster.wait_until_healthy()
            traffic.start()
            scenario(run)
            run.check_outcomes()
        except Exception as error:
            run.failures.append(f"{type(error).__name__}: {error}")
    return run
