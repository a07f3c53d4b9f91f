"""Queues, namespace settings and connected workers."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from orbit_sdk.wire.common import Cause, Count, PositiveMilliseconds, Request, Time, View
from orbit_sdk.wire.tasks import Level
from orbit_sdk.wire.worker import HandlerOffer


class UpdateQueue(Request, frozen=True):
    """Creates the queue if need be. An omitted setting stays; null lifts a limit."""

    max_concurrency: Count | UnsetType | None = UNSET
    max_starts_per_second: Annotated[float, Meta(ge=0.001, le=1_000_000)] | UnsetType | None = UNSET
    max_backlog: Count | UnsetType = UNSET
    paused: bool | UnsetType = UNSET
    ageing_ms: PositiveMilliseconds | UnsetType | None = UNSET


class LevelView(View, frozen=True):
    """`started` and `wait_total_ms` count from when the namespace was last loaded."""

    ready: int
    oldest_wait_ms: int
    started: int
    wait_total_ms: int


class QueueCounts(View, frozen=True):
    """`succeeded`, `failed` and `cancelled` count from when the namespace was last loaded."""

    ready: int
    delayed: int
    running: int
    reconciling: int
    succeeded: int
    failed: int
    cancelled: int


class QueueView(View, frozen=True):
    queue_id: str
    max_concurrency: int | None
    max_starts_per_second: float | None
    max_backlog: int
    paused: bool
    ageing_ms: int | None
    counts: QueueCounts
    priorities: dict[Level, LevelView]


class Holdup(View, frozen=True):
    queue_id: str
    causes: list[Cause]


class UpdateNamespace(Request, frozen=True):
    max_concurrency: Count | UnsetType | None = UNSET
    retention_ms: PositiveMilliseconds | UnsetType = UNSET


class NamespaceView(View, frozen=True):
    name: str
    max_concurrency: int | None
    retention_ms: int


class WorkerView(View, frozen=True):
    id: str
    name: str
    capacity: int
    running: int
    draining: bool
    queues: tuple[str, ...]
    handlers: tuple[HandlerOffer, ...]
    connected_at: Time


class NeededHandler(View, frozen=True):
    """A handler that unfinished work, its future steps, a schedule or a subscription will call."""

    handler: str
    handler_version: int
    queue_id: str
    needed_by: str
    served: bool


class NeededHandlers(View, frozen=True):
    items: list[NeededHandler]
