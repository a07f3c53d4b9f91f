"""Remembers what a caller has seen of a task or workflow, so that `resolve` and `recover` act only on that."""

from collections import OrderedDict

from orbit_sdk.wire.tasks import TaskView
from orbit_sdk.wire.workflows import WorkflowView

MOST_REMEMBERED = 20_000


class Seen:
    """By id, the generation of a task whose outcome is unknown, or the revision of a workflow that may need recovery.

    A handle has its own, and falls back on its client's.
    """

    def __init__(self, shared: "Seen | None" = None) -> None:
        self._shared = shared
        self._numbers: OrderedDict[str, int] = OrderedDict()

    def get(self, id: str) -> int | None:
        return self._numbers.get(id, self._shared.get(id) if self._shared else None)

    def put(self, id: str, number: int | None) -> None:
        self._numbers.pop(id, None)
        if number is not None:
            self._numbers[id] = number
            if len(self._numbers) > MOST_REMEMBERED:
                self._numbers.popitem(last=False)
        if self._shared:
            self._shared.put(id, number)

    def task(self, task: TaskView) -> TaskView:
        unknown = task.effect_uncertain and task.state not in ("QUEUED", "RUNNING")
        self.put(task.id, task.attempt_count if unknown else None)
        return task

    def workflow(self, instance: WorkflowView) -> WorkflowView:
        self.put(instance.id, None if instance.state in ("SUCCEEDED", "CANCELLED") else instance.revision)
        return instance
