"""What is compared, with which peer, and how many times as fast as that peer Orbit should be."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orbit_bench.compare.catalogue import Settings


@dataclass(frozen=True)
class Case:
    """`targets` is by figure. `settings` apply to each system that has them, and `size` replaces the systems' own."""

    title: str
    workload: str
    targets: Mapping[str, float]
    settings: Settings = field(default_factory=dict)
    size: int | None = None
    peer: str = "restate"


CASES = {
    "single": Case("One call for each task", "tasks_single", {"per_s": 3}),
    "unmerged": Case("One request for each task", "tasks_single", {"per_s": 2}, {"merge": 0}, 8000),
    "defaults": Case(
        "One request for each task, default slots and safety",
        "tasks_single",
        {"per_s": 1.5},
        {"merge": 0, "capacity": 0, "safety": "RECONCILE_ONLY"},
        7000,
    ),
    "10kb": Case("Tasks with 10 kB in and out", "tasks_single", {"per_s": 1.5}, {"pad": 10_000}, 5000),
    "100kb": Case("Tasks with 100 kB in and out", "tasks_single", {"per_s": 0.8}, {"pad": 100_000}, 1200),
    "workflow": Case("Three-step graph workflows", "workflow", {"per_s": 2}),
    "workflow-10kb": Case("Graph workflows with 10 kB", "workflow", {"per_s": 1}, {"pad": 10_000}, 1800),
    "code": Case("Three-step code workflows", "workflow", {"per_s": 3}, {"style": "code"}),
    "code-reconcile-only": Case(
        "Code workflows, default safety", "workflow", {"per_s": 2}, {"style": "code", "safety": "RECONCILE_ONLY"}
    ),
    "batch": Case("Batches of 500", "tasks_batch", {"per_s": 1.5}, peer="pgqueuer"),
    "latency": Case("Submit to result", "latency", {"p50_ms": 1.33, "p99_ms": 1}, size=800),
}
