"""Workers that can run the same things, with the ready work that they could take, best first."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any

from orbit.domain.permits.lanes import TOP_LEVEL, Rank
from orbit.domain.tasks.records import Holder

Order = tuple[Any, ...]  # The first three items of a rank
UNRANKED: Order = (-TOP_LEVEL - 1,)  # Ahead of every rank, so that the true one is asked for before a choice is made


class Ranking:
    """Names in order of rank. A rank that improves must be offered again. One that worsens is found out at the top."""

    __slots__ = ("_heap", "_offered", "is_outdated")

    def __init__(self) -> None:
        self._heap: list[tuple[Order, str]] = []
        self._offered: dict[str, Order] = {}
        self.is_outdated = False  # Any of its ranks may have improved.

    def __len__(self) -> int:
        return len(self._offered)

    def names(self) -> list[str]:
        return list(self._offered)

    def offer(self, name: str, rank: Order) -> None:
        order, offered = rank[:3], self._offered
        if name not in offered or order < offered[name]:
            offered[name] = order
            heappush(self._heap, (order, name))
            if len(self._heap) > 2 * len(offered) + 8:
                self._heap = [(each, name) for name, each in offered.items()]
                heapify(self._heap)

    def first(self, rank_of: Callable[[str], Rank | None]) -> Rank | None:
        """Forgets the names that turn out to have no rank."""
        heap, offered = self._heap, self._offered
        while heap:
            order, name = heap[0]
            if offered.get(name) is not order:
                heappop(heap)
            elif (rank := rank_of(name)) is None:
                heappop(heap)
                del offered[name]
            elif len(heap) == 1 or rank[:3] <= order:
                return rank
            else:
                offered[name] = order = rank[:3]
                heapreplace(heap, (order, name))
        return None


class Pool:
    """The workers that have the same queues and handlers, and want work."""

    def __init__(self, queues: frozenset[str], handler_keys: frozenset[str]) -> None:
        self.queues, self.handler_keys = queues, handler_keys
        self.size = 0
        self.idle: dict[WorkerSlots, None] = {}  # Those with a free slot
        self.last_pick = -1  # So that pools take turns at work that several can run
        self.ready_queues = Ranking()
        self.ready_lanes: dict[str, Ranking] = {}  # By queue


class WorkerSlots:
    """A worker process. It has a `holder` and a `pool` while it is connected and wants work."""

    __slots__ = ("free", "holder", "pool", "taken")

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.pool: Pool | None = None
        self.free = 0
        self.taken = 0
