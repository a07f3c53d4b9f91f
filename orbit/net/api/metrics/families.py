"""The name and meaning of each metric that is worked out for a scrape. A name that ends in `_total` is a counter."""

from collections.abc import Iterable, Sequence
from itertools import accumulate

from prometheus_client import Metric

MEANINGS = {
    "orbit_node_ready": "1 while /readyz answers 200.",
    "orbit_node_clock_alarm": "1 while the database's time is far from the node's.",
    "orbit_database_commit_seconds": "How long the database has lately taken to commit one row.",
    "orbit_database_read_seconds": "How long the database last took to answer a trivial read.",
    "orbit_node_memory_for_waiting_bytes": "The part of the memory budget that is for what namespaces keep waiting.",
    "orbit_node_memory_waiting_bytes": "How much of that is in use, by the node's estimate.",
    "orbit_node_forwarded_total": "Requests and workers' connections that this node passed to their owner.",
    "orbit_node_namespaces": "Namespaces in each state, as this node sees them.",
    "orbit_namespace_state": "1 for the state that the namespace is in, as this node sees it.",
    "orbit_actor_restarts_total": "Restarts of a supervised actor, for any reason.",
    "orbit_tasks_started_total": "Attempts started.",
    "orbit_tasks_finished_total": "Tasks finished.",
    "orbit_tasks_retried_total": "Times that a task was put back to try again.",
    "orbit_attempt_wait_seconds": "How long each attempt that ended had been ready before it started.",
    "orbit_attempt_run_seconds": "How long each attempt that ended ran.",
    "orbit_task_wait_seconds_total": "How long the attempts that started had been ready.",
    "orbit_tasks_ready": "Tasks that are due and have not started.",
    "orbit_oldest_ready_seconds": "How long the oldest ready task has waited.",
    "orbit_tasks_delayed": "Tasks that are not due yet.",
    "orbit_tasks_running": "Tasks that are running.",
    "orbit_tasks_reconciling": "Tasks whose outcome is unknown.",
    "orbit_queues_paused": "Paused queues.",
    "orbit_handlers_unserved": "Handler versions that have ready tasks and no connected worker.",
    "orbit_workers": "Connected workers.",
    "orbit_worker_capacity": "How many tasks the connected workers can run at once.",
    "orbit_workflows_unfinished": "Workflow instances that have not finished.",
    "orbit_workflows_finished_total": "Workflow instances finished.",
    "orbit_workflows_blocked": "Code workflows that wait for other code, or for a person to try them again.",
    "orbit_compensations_stuck": "Workflow instances in which an undo has failed, and waits for a person.",
    "orbit_ticks_skipped_total": "Ticks of schedules that started nothing.",
    "orbit_quarantined": "Tasks and workflows that were set aside.",
}
HISTOGRAMS = ("orbit_attempt_wait_seconds", "orbit_attempt_run_seconds")


class Families:
    """Samples by metric. Every one gets the `common` labels."""

    def __init__(self, **common: str) -> None:
        self._common = common
        self._families: dict[str, Metric] = {}

    def add(self, name: str, value: float, **labels: str) -> None:
        self.declare(name).add_sample(name, {**self._common, **labels}, float(value))

    def add_histogram(
        self, name: str, bounds: Sequence[float], counts: Sequence[int], total: float, **labels: str
    ) -> None:
        """`counts` has one for each bound, and one for the rest."""
        family, labels = self.declare(name), {**self._common, **labels}
        for bound, count in zip([*map(str, bounds), "+Inf"], accumulate(counts), strict=True):
            family.add_sample(f"{name}_bucket", {**labels, "le": bound}, count)
        family.add_sample(f"{name}_count", labels, sum(counts))
        family.add_sample(f"{name}_sum", labels, total)

    def declare(self, name: str) -> Metric:
        """It is then described even while it has no sample."""
        if name not in self._families:
            kind = "histogram" if name in HISTOGRAMS else "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), MEANINGS[name], kind)
        return self._families[name]

    def collect(self) -> Iterable[Metric]:
        return self._families.values()
