"""The metrics of a serving namespace: its queues, workers and workflows."""

from collections.abc import Collection, Sequence

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.runtime.actor import ask
from orbit.actors.tallies.messages import ByName, GetTotals
from orbit.actors.tasks.messages import CountUnserved, Describe
from orbit.actors.workers.messages import ListWorkers
from orbit.actors.workflows.messages import CountTroubled
from orbit.domain.base import SECOND
from orbit.domain.tallies.counts import BOUNDS, Series
from orbit.domain.tallies.rollups import OTHER, Figures
from orbit.net.api.metrics.families import HISTOGRAMS, Families
from orbit_sdk.wire.queues import QueueView
from orbit_sdk.wire.tasks import LEVELS

MOST_NAMED = 50
ASKED_AT_ONCE = 100  # Renewals and reports wait behind these.


class QueueLabels:
    """A queue keeps its label for good, since a counter that moved between labels would seem to have been reset."""

    def __init__(self) -> None:
        self._named: set[str] = set()

    def group(self, queues: Sequence[QueueView]) -> dict[str, list[QueueView]]:
        if room := MOST_NAMED - len(self._named):
            unnamed = sorted((queue for queue in queues if queue.queue_id not in self._named), key=_use, reverse=True)
            self._named.update(queue.queue_id for queue in unnamed[:room])
        groups: dict[str, list[QueueView]] = {}
        for queue in queues:
            groups.setdefault(queue.queue_id if queue.queue_id in self._named else OTHER, []).append(queue)
        return groups


async def measure_work(context: NamespaceHandle, labels: QueueLabels) -> Families:
    refs, queues = list(context.queues.values()), list[QueueView]()
    for start in range(0, len(refs), ASKED_AT_ONCE):
        queues += [await reply for reply in [ask(ref, Describe()) for ref in refs[start : start + ASKED_AT_ONCE]]]
    asked = ask(context.refs["permits"], CountUnserved()), ask(context.refs["workers"], ListWorkers())
    unserved, workers = await asked[0], await asked[1]
    blocked, stuck = await ask(context.refs["workflow"], CountTroubled())
    tasks, workflows, ticks = await ask(context.refs["tallies"], GetTotals())
    families, groups = Families(namespace=context.name), labels.group(queues)
    _add_handlers(families, groups.keys(), tasks)
    _add_named(families, "orbit_workflows_finished_total", ("workflow", "state"), workflows)
    _add_named(families, "orbit_ticks_skipped_total", ("schedule", "reason"), ticks)
    families.add("orbit_workflows_blocked", blocked)
    families.add("orbit_compensations_stuck", stuck)
    for label, group in groups.items():
        _add_queues(families, label, group)
        families.add("orbit_handlers_unserved", sum(unserved[queue.queue_id] for queue in group), queue=label)
    families.add("orbit_workers", len(workers))
    families.add("orbit_worker_capacity", sum(worker.hello.capacity for worker in workers))
    families.add("orbit_workflows_unfinished", sum(context.unfinished.values()))
    families.add("orbit_quarantined", len(context.quarantined))
    return families


def _add_handlers(families: Families, queues: Collection[str], tasks: Sequence[Series]) -> None:
    merged = {(queue, OTHER): Series((queue, OTHER)) for queue in queues}  # So that an idle queue shows 0.
    for series in tasks:
        pair = series.pair if series.pair[0] in queues else (OTHER, series.pair[1])
        merged.setdefault(pair, Series(pair)).absorb(series)
    bounds = [bound / SECOND for bound in BOUNDS]
    for name in HISTOGRAMS:
        families.declare(name)
    for (queue, handler), series in merged.items():
        labels, figures = {"queue": queue, "handler": handler}, Figures(*series.line()[1])
        for count in ("succeeded", "failed", "cancelled"):
            families.add("orbit_tasks_finished_total", getattr(figures, count), **labels, state=count.upper())
        families.add("orbit_tasks_retried_total", figures.retried, **labels)
        if figures.attempts:
            families.add_histogram("orbit_attempt_wait_seconds", bounds, series.waits, series.waited / SECOND, **labels)
            families.add_histogram("orbit_attempt_run_seconds", bounds, series.runs, series.ran / SECOND, **labels)


def _add_named(families: Families, name: str, label_names: tuple[str, str], counts: ByName) -> None:
    families.declare(name)
    for labels, count in counts.items():
        families.add(name, count, **dict(zip(label_names, labels, strict=True)))


def _add_queues(families: Families, label: str, group: Sequence[QueueView]) -> None:
    def total(count: str) -> int:
        return sum(getattr(queue.counts, count) for queue in group)

    for count in ("delayed", "running", "reconciling"):
        families.add(f"orbit_tasks_{count}", total(count), queue=label)
    families.add("orbit_queues_paused", sum(queue.paused for queue in group), queue=label)
    for priority in LEVELS:
        levels, labels = [queue.priorities[priority] for queue in group], {"queue": label, "priority": priority}
        families.add("orbit_tasks_ready", sum(level.ready for level in levels), **labels)
        families.add("orbit_oldest_ready_seconds", max(level.oldest_wait_ms for level in levels) / 1000, **labels)
        families.add("orbit_tasks_started_total", sum(level.started for level in levels), **labels)
        families.add("orbit_task_wait_seconds_total", sum(level.wait_total_ms for level in levels) / 1000, **labels)


def _use(queue: QueueView) -> int:
    return queue.counts.ready + queue.counts.delayed + sum(level.started for level in queue.priorities.values())
