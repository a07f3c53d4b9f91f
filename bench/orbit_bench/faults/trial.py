"""One scenario's run: traffic before, during and after its faults, and the verdict."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orbit_bench.faults import audit
from orbit_bench.faults.gauges import MemoryGauge
from orbit_bench.faults.stage import Stage
from orbit_bench.faults.traffic import Traffic

TAKEOVER_SECONDS = 10
HAND_OVER_SECONDS = 1


@dataclass(frozen=True)
class Scale:
    """How hard the scenarios press. Without `timed`, speeds are reported and not judged, which suits a busy machine."""

    timed: bool = True
    pause: float = 0.02
    rounds: int = 3
    storm_workers: int = 500
    pressure_seconds: float = 40
    soak_seconds: float = 1200


QUICK = Scale(timed=False, pause=0.05, rounds=1, storm_workers=20, pressure_seconds=2, soak_seconds=3)


@dataclass
class Verdict:
    figures: dict[str, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


class Trial:
    """What a scenario works with. One that harms handlers on purpose sets `disturbs_handlers`."""

    def __init__(self, stage: Stage, scale: Scale, traffic: Traffic, memory: MemoryGauge) -> None:
        self.stage, self.scale, self.traffic, self.memory = stage, scale, traffic, memory
        self.verdict = Verdict()
        self.disturbs_handlers = False
        self._log_sizes = [len(node.log) for node in stage.nodes]
        self._longest_pause = 0.0

    def require(self, holds: object, failure: str) -> None:
        if not holds:
            self.verdict.failures.append(failure)

    def measure(self, name: str, value: float, at_most: float = math.inf) -> None:
        """Keeps the worst of several values. The limit binds only in a timed run."""
        self.verdict.figures[name] = max(value, self.verdict.figures.get(name, value))
        self.require(value <= at_most or not self.scale.timed, f"{name} is {value:.2f}, over the limit of {at_most:g}")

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

    def conclude(self) -> None:
        stage, traffic = self.stage, self.traffic
        traffic.wait_for_more()
        traffic.stop()
        stage.wait_until_whole()
        uncertain = audit.settle(stage.api, traffic)
        interrupted = traffic.ledger.count("interrupted").total()
        excused = self.disturbs_handlers or self._longest_pause > stage.lease / 2
        self.require(excused or not (interrupted or uncertain), "an outage of under half a lease disturbed handlers")
        self.verdict.failures += audit.discrepancies(stage.api, traffic, bool(excused or interrupted))
        for node, start in zip(stage.nodes, self._log_sizes, strict=True):
            self.require("Traceback" not in node.log[start:], f"a node logged a crash in {node.log_path}")
        self.verdict.figures |= {
            "tasks acknowledged": len(traffic.tasks),
            "workflows acknowledged": len(traffic.workflows),
            "handlers interrupted": interrupted,
            "tasks left uncertain": uncertain,
            "peak memory of a node, MiB": self.memory.peak_mib(),
        }


Scenario = Callable[[Trial], None]


def run(scenario: Scenario, stage: Stage, scale: Scale) -> Verdict:
    """A scenario that passes leaves the stage fit for another."""
    with Traffic(stage, scale.pause) as traffic, MemoryGauge(stage.nodes) as memory:
        trial = Trial(stage, scale, traffic, memory)
        try:
            stage.wait_until_whole()
            traffic.start()
            scenario(trial)
            trial.conclude()
        except Exception as error:
            trial.verdict.failures.append(f"{type(error).__name__}: {error}")
    return trial.verdict
