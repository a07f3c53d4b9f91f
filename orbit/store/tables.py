"""Every table of records."""

from typing import Any, get_args

import msgspec

from orbit.domain.access import AuditEntry, Quarantined
from orbit.domain.settings import NamespaceSettings, QueueSettings
from orbit.domain.tasks import Hold, Key, PastAttempt, Task, purgeable_from, ticket_of
from orbit.domain.values import Blob
from orbit.store.sql import Cell
from orbit.store.table import Table
from orbit_sdk.wire.tasks import TaskState

_json = msgspec.json.Encoder().encode


def _task_cells(task: Task) -> tuple[Cell, ...]:
    spec = task.spec
    header = _json(ticket_of(task)) if task.state == "QUEUED" else None
    return task.state, spec.queue, spec.handler, spec.business_key, purgeable_from(task), header


SETTINGS = Table("orbit_settings", NamespaceSettings, named=True)
QUEUES = Table("orbit_queues", QueueSettings, named=True)
TASKS = Table(
    "orbit_tasks",
    Task,
    columns=("state", "queue", "handler", "business_key", "completed_at", "header"),
    cells=_task_cells,
    indexes=[("business_key",), ("handler", "state"), ("queue", "state"), ("state",)],
    states=get_args(TaskState),
)
TASK_KEYS = Table("orbit_task_keys", Key, named=True)
BLOBS = Table("orbit_blobs", Blob)
ATTEMPTS = Table("orbit_attempts", PastAttempt)
HOLDS = Table("orbit_holds", Hold)
QUARANTINE = Table("orbit_quarantine", Quarantined)
AUDIT = Table("orbit_audit", AuditEntry)

ALL: dict[str, Table[Any]] = {table.name: table for table in list(globals().values()) if isinstance(table, Table)}
