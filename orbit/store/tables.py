"""Every table of records."""

import re
from typing import Any, get_args

import msgspec

from orbit.domain.access import AuditEntry, Quarantined
from orbit.domain.code.records import HistoryPage, SignalKey, StoredState
from orbit.domain.failures import OpenInstance, OpenTask
from orbit.domain.receipts import Takeover
from orbit.domain.settings import NamespaceSettings, QueueSettings
from orbit.domain.streams import ChunkPage, PendingChunks, Stream
from orbit.domain.tallies.rollups import Rollup
from orbit.domain.tasks.debouncing import DebouncedSubmit
from orbit.domain.tasks.policies import Declaration
from orbit.domain.tasks.records import Hold, Key, PastAttempt, Task, purgeable_from, ticket_of
from orbit.domain.triggers.schedules import Firing, Schedule
from orbit.domain.triggers.subscriptions import Gap, Subscription
from orbit.domain.values import Blob
from orbit.domain.workflows import records as weave
from orbit.store.sql import Cell
from orbit.store.table import Packing, Table
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX
from orbit_sdk.wire.tasks import TaskState
from orbit_sdk.wire.workflows import WorkflowState

SECOND_DIGITS = 9  # Times in 14 hex digits that agree in this many are within 1.05 s.

_json = msgspec.json.Encoder().encode
_is_generated = re.compile(GENERATED_KEY_PREFIX + "[0-9a-f]{34}").fullmatch


def _task_cells(task: Task) -> tuple[Cell, ...]:
    spec = task.spec
    holds_key = spec.mutex_key is not None and task.completed_at is None
    header = _json(ticket_of(task)) if task.state == "QUEUED" or holds_key else None
    return task.state, spec.queue, spec.handler, spec.business_key, purgeable_from(task), header


def _task_page_cells(task: Task) -> tuple[Cell, ...] | None:
    """Only a retry changes a task that has succeeded. A business key needs an index, and so a row."""
    spec = task.spec
    is_final = task.state == "SUCCEEDED" and task.retried_as is None and spec.business_key is None
    return (task.state, spec.queue, spec.handler) if is_final else None


def _key_packing(name: str) -> Packing[Key]:
    return Packing(name, len(GENERATED_KEY_PREFIX) + SECOND_DIGITS, lambda key: () if _is_generated(key.id) else None)


def _instance_cells(instance: weave.Instance) -> tuple[Cell, ...]:
    header = _json(weave.header_of(instance)) if instance.completed_at is None else None
    purgeable = weave.purgeable_from(instance)
    return instance.state, instance.definition, instance.business_key, int(instance.attention), purgeable, header


SETTINGS = Table("orbit_settings", NamespaceSettings, named=True)
QUEUES = Table("orbit_queues", QueueSettings, named=True)
TASKS = Table(
    "orbit_tasks",
    Task,
    columns=("state", "queue", "handler", "business_key", "completed_at", "header"),
    cells=_task_cells,
    indexes=[("business_key",), ("handler", "state"), ("queue", "state"), ("state",)],
    states=get_args(TaskState),
    holds_values=True,
    packing=Packing("orbit_task_pages", SECOND_DIGITS, _task_page_cells, ("state", "queue", "handler"), purgeable_from),
    shared="result",
)
OPEN_TASKS = Table(
    "orbit_open_tasks",
    OpenTask,
    columns=("failure_group", "failed_at", "state", "queue", "handler"),
    cells=lambda each: (each.group, each.at, each.state, each.queue, each.name),
    indexes=[("failure_group",)],
)
TASK_KEYS = Table("orbit_task_keys", Key, named=True, packing=_key_packing("orbit_task_key_pages"))
DEBOUNCE_KEYS = Table("orbit_debounce_keys", Key)
DEBOUNCED = Table("orbit_debounced", DebouncedSubmit)
BLOBS = Table("orbit_blobs", Blob, holds_values=True, shared="value")
ATTEMPTS = Table("orbit_attempts", PastAttempt)
HOLDS = Table("orbit_holds", Hold)
DEFINITIONS = Table("orbit_definitions", weave.Published, named=True)
INSTANCES = Table(
    "orbit_instances",
    weave.Instance,
    columns=("state", "definition", "business_key", "attention", "completed_at", "header"),
    cells=_instance_cells,
    indexes=[("business_key",), ("attention",), ("definition", "state"), ("state",)],
    states=get_args(WorkflowState),
    holds_values=True,
    shared="output",
)
OPEN_INSTANCES = Table(
    "orbit_open_instances",
    OpenInstance,
    columns=("failure_group", "failed_at", "state", "definition"),
    cells=lambda each: (each.group, each.at, each.state, each.name),
    indexes=[("failure_group",)],
)
CORRELATIONS = Table(
    "orbit_correlations",
    weave.Correlation,
    columns=("correlation_key",),
    cells=lambda each: (each.key,),
    indexes=[("correlation_key",)],
)
INSTANCE_KEYS = Table("orbit_instance_keys", Key, named=True, packing=_key_packing("orbit_instance_key_pages"))
ACTIVATIONS = Table("orbit_activations", weave.Activation, shared="output")
ITEMS = Table(
    "orbit_items",
    weave.Item,
    columns=("state",),
    cells=lambda item: (item.state,),
    indexes=[("state",)],
    shared="output",
)
SIGNALS = Table("orbit_signals", weave.Signal)
EVENTS = Table("orbit_events", weave.EventPage)
HISTORY = Table("orbit_history", HistoryPage, holds_values=True)
STATES = Table("orbit_states", StoredState, holds_values=True)
SIGNAL_KEYS = Table("orbit_signal_keys", SignalKey)
STREAMS = Table("orbit_streams", Stream)
CHUNKS = Table("orbit_chunks", ChunkPage, holds_values=True)
PENDING_CHUNKS = Table("orbit_pending_chunks", PendingChunks, holds_values=True)
INBOX = Table("orbit_inbox", weave.InboxEntry)
PURGED_INSTANCES = Table("orbit_remains", weave.PurgedInstance)
SCHEDULES = Table("orbit_schedules", Schedule, named=True)
FIRINGS = Table(
    "orbit_firings",
    Firing,
    columns=("schedule", "started"),
    cells=lambda firing: (firing.schedule, firing.at if firing.is_started_tick else None),
    indexes=[("schedule",)],
)
TRIGGER_KEYS = Table("orbit_trigger_keys", Key, named=True)
SUBSCRIPTIONS = Table("orbit_subscriptions", Subscription, named=True)
GAPS = Table(
    "orbit_gaps", Gap, columns=("subscription",), cells=lambda gap: (gap.subscription,), indexes=[("subscription",)]
)
DECLARATIONS = Table("orbit_declarations", Declaration)
ROLLUPS = Table("orbit_rollups", Rollup, named=True)
TAKEOVERS = Table("orbit_takeovers", Takeover)
QUARANTINE = Table("orbit_quarantine", Quarantined)
AUDIT = Table("orbit_audit", AuditEntry)

ALL: dict[str, Table[Any]] = {table.name: table for table in list(globals().values()) if isinstance(table, Table)}
