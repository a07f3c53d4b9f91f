"""What differs between tasks and workflows when they are created or awaited."""

from typing import NamedTuple

from orbit_sdk.errors import OutcomeError, TaskCancelled, TaskFailed, TaskReconciling, WorkflowCancelled, WorkflowFailed


class Kind(NamedTuple):
    """A `final` state never changes, so it may be remembered. A failed workflow can still be recovered."""

    noun: str
    path: str
    errors: dict[str | None, type[OutcomeError]]
    final: tuple[str, ...]


TASKS = Kind(
    "task",
    "/v1/tasks",
    {"FAILED": TaskFailed, "CANCELLED": TaskCancelled, "RECONCILING": TaskReconciling},
    ("SUCCEEDED", "FAILED", "CANCELLED"),
)
WORKFLOWS = Kind(
    "workflow", "/v1/workflows", {"FAILED": WorkflowFailed, "CANCELLED": WorkflowCancelled}, ("SUCCEEDED", "CANCELLED")
)
