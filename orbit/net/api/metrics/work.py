"""The metrics of a serving namespace: its queues, workers and workflows."""

from collections.abc import Sequence

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.runtime.actor import ask
from orbit.actors.tasks.messages import CountUnserved, Describe
from orbit.actors.workers.messages import ListWorkers
from orbit.net.api.metrics.families import Families
from orbit_sdk.wire.queues import QueueView
from orbit_sdk.wire.tasks import LEVELS

MOST_NAMED = 50
OTHERS = ""  # No queue can have this name.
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
            groups.setdefault(queue.queue_id if queue.queue_id in self._named else OTHERS, []).append(queue)
        return groups


async def measure_work(context: NamespaceHandle, labels: QueueLabels) -> Families:
    refs, queues = list(context.queues.values()), list[QueueView]()
    for start in range(0, len(refs), ASKED_AT_ONCE):
        queues += [await reply for reply in [ask(ref, Describe()) for ref in refs[start : start + ASKED_AT_ONCE]]]
    asked = ask(context.refs["permits"], CountUnserved()), ask(context.refs["workers"], ListWorkers())
    unserved, workers = await asked[0], await asked[1]
    families = Families(namespace=context.name)
    for label, group in labels.group(queues).items():
        _add_queues(families, label, group)
        families.add("orbit_handlers_unserved", sum(unserved[queue.queue_id] for queue in group), queue=label)
    families.add("orbit_workers", len(workers))
    families.add("orbit_worker_capacity", sum(worker.hello.capacity for worker in workers))
    families.add("orbit_workflows_unfinished", sum(context.unfinished.values()))
    families.add("orbit_quarantined", len(context.quarantined))
    return families


def _add_queues(families: Families, label: str, group: Sequence[QueueView]) -> None:
    def total(count: str) -> int:
        return sum(getattr(queue.counts, count) for queue in group)

    for count in ("delayed", "running", "reconciling"):
        families.add(f"orbit_tasks_{count}", total(count), queue=label)
    for count in ("succeeded", "failed", "cancelled"):
        families.add("orbit_tasks_finished_total", total(count), queue=label, state=count.upper())
    families.add("orbit_queues_paused", sum(queue.paused for queue in group), queue=label)
    for priority in LEVELS:
        levels, labels = [queue.priorities[priority] for queue in group], {"queue": label, "priority": priority}
        families.add("orbit_tasks_ready", sum(level.ready for level in levels), **labels)
        families.add("orbit_oldest_ready_seconds", max(level.oldest_wait_ms for level in levels) / 1000, **labels)
        families.add("orbit_tasks_started_total", sum(level.started for level in levels), **labels)
        families.add("orbit_task_wait_seconds_total", sum(level.wait_total_ms for level in levels) / 1000, **labels)


def _use(queue: QueueView) -> int:
    return queue.counts.ready + queue.counts.delayed + sum(level.started for level in queue.priorities.values())
