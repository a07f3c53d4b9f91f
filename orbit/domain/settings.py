"""Queue and namespace settings, and the backlog that they bound."""

from collections import Counter
from typing import TypeVar

from msgspec import UNSET, structs

from orbit.domain import memory
from orbit.domain.base import Record, Refused
from orbit_sdk.wire.queues import UpdateNamespace, UpdateQueue

DEFAULT_QUEUE = "default"
MAX_QUEUES = 10_000


class QueueSettings(Record, frozen=True, omit_defaults=False):
    max_concurrency: int | None = None
    max_starts_per_second: float | None = None
    max_backlog: int = 2_000_000
    paused: bool = False
    ageing_ms: int | None = None


class NamespaceSettings(Record, frozen=True, omit_defaults=False):
    id: str = "namespace"
    max_concurrency: int | None = None
    retention_ms: int = 30 * 86_400_000


S = TypeVar("S", QueueSettings, NamespaceSettings)


def updated(settings: S, update: UpdateQueue | UpdateNamespace) -> S:
    given = {name: value for name, value in structs.asdict(update).items() if value is not UNSET}
    return structs.replace(settings, **given)


def no_such_queue(queue: str) -> Refused:
    return Refused(
        "NOT_FOUND", f"`queue_id` {queue[:255]!r} does not exist: create it with PUT /v1/queues/{{queue_id}}"
    )


class Backlog:
    """Counts each queue's unfinished tasks. Whoever makes a task takes a place first."""

    def __init__(self) -> None:
        self.limits: dict[str, int] = {}
        self.sizes: dict[str, int] = {}
        # Subscriptions' deliveries, which have limits of their own and so never crowd a producer out.
        self.exempt: Counter[str] = Counter()
        self.other_bytes = 0  # Of the tasks' keys, and of schedules
        self.is_memory_full = False

    def set_limit(self, queue: str, limit: int) -> None:
        self.limits[queue] = limit
        self.sizes.setdefault(queue, 0)

    def room(self, queue: str) -> int:
        limit = min(self.limits[queue], memory.ALWAYS_ROOM_FOR) if self.is_memory_full else self.limits[queue]
        return limit + self.exempt.get(queue, 0) - self.sizes[queue]

    def check_memory(self) -> None:
        if self.is_memory_full:
            raise memory.refusal()

    def take(self, queue: str) -> None:
        size = self.sizes.get(queue)
        if size is None:
            raise no_such_queue(queue)
        self.check_memory()
        if size >= self.limits[queue] and self.room(queue) <= 0:
            raise Refused(
                "RESOURCE_EXHAUSTED",
                f"queue {queue!r} is full at `max_backlog` {self.limits[queue]}: retry later, or raise the limit",
            )
        self.sizes[queue] = size + 1

    def adjust(self, queue: str, change: int) -> None:
        self.sizes[queue] += change
