"""The name and meaning of each metric that is worked out for a scrape. A name that ends in `_total` is a counter."""

from collections.abc import Iterable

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
    "orbit_quarantined": "Tasks and workflows that were set aside.",
}


class Families:
    """Samples by metric. Every one gets the `common` labels."""

    def __init__(self, **common: str) -> None:
        self._common = common
        self._families: dict[str, Metric] = {}

    def add(self, name: str, value: float, **labels: str) -> None:
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), MEANINGS[name], kind)
        self._families[name].add_sample(name, {**self._common, **labels}, float(value))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()
