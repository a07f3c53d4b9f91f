"""The order in which ready tasks start: by level, then by whose turn it is, then first in, first out."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush, heapreplace
from math import ceil

from orbit.domain.base import MILLISECOND, SECOND, earliest
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks.records import RECONCILE, Ticket

TOP_LEVEL = 3
MOST_READ_AHEAD = 200

# The lowest rank starts first.
Rank = tuple[int, int, Ticket, "FairnessGroup", "Lane"]


class StartRate:
    """At most `per_second` authorizations, rounded up, in any second. A start counts from when it is picked."""

    def __init__(self, per_second: float, closed_at: int | None) -> None:
        """With `closed_at`, the window before it counts as used up, since an earlier owner may have used it."""
        self.per_second = per_second
        self._allowed = ceil(per_second)
        self._window = ceil(self._allowed / per_second * SECOND)
        self._opens_at = 0 if closed_at is None else closed_at + self._window
        self._starts: deque[int] = deque()

    def opens_at(self, pending: int, now: int) -> int | None:
        """When another start may be picked, or None while that depends on the `pending` ones."""
        while self._starts and self._starts[0] + self._window <= now:
            self._starts.popleft()
        if len(self._starts) + pending < self._allowed:
            return self._opens_at
        return self._starts[0] + self._window if self._starts else None

    def record(self, count: int, now: int) -> None:
        self._starts.extend([now] * count)


class QueuePermits:
    """One queue's limits and counts."""

    def __init__(self, settings: QueueSettings) -> None:
        self.settings = settings
        self.rate: StartRate | None = None
        self.running = 0
        self.pending = 0
        self.delayed = 0
        self.backing_off: dict[str, None] = {}  # The ids of those delayed tasks that wait to try again
        self.ready = [0, 0, 0, 0]
        self.started = [0, 0, 0, 0]
        self.waited = [0, 0, 0, 0]
        self.lanes: dict[str, Lane] = {}
        self.groups: dict[tuple[int, str | None], FairnessGroup] = {}
        self.group_counts = [0, 0, 0, 0]

    def oldest(self, level: int) -> int | None:
        """Since when the longest-waiting task of a level has been able to start."""
        return earliest(*(lane.oldest(level) for lane in self.lanes.values() if lane.handler_key[0] != RECONCILE))


class FairnessGroup:
    """One fairness key at one level of a queue. The group that was served longest ago goes first.

    `served` orders it against other queues, and `turn` within its own. While it has no rival there, `turn` stays as it
    is, since a change would put the rank of each of its lanes out of date.
    """

    __slots__ = ("key", "lanes", "served", "turn")

    def __init__(self, key: tuple[int, str | None], turn: int) -> None:
        self.key, self.turn, self.served, self.lanes = key, turn, turn, 0


class Lane:
    """The ready tickets of one queue that need the same handler. Withdrawn tickets are dropped when they surface."""

    __slots__ = ("_levels", "_ready", "_tickets", "_turns", "handler_key", "queue", "size")

    def __init__(self, queue: QueuePermits, handler_key: str, ready: dict[str, Ticket], turns: Iterator[int]) -> None:
        self.queue, self.handler_key = queue, handler_key
        self.size = 0  # Counts tickets parked on a mutex too.
        self._ready, self._turns = ready, turns
        self._levels: list[list[tuple[int, FairnessGroup]]] = [[], [], [], []]
        self._tickets: dict[FairnessGroup, list[Ticket]] = {}

    def push(self, ticket: Ticket) -> None:
        key = (ticket.level, ticket.fairness_key)
        group = self.queue.groups.get(key)
        if group is None:
            group = self.queue.groups[key] = FairnessGroup(key, next(self._turns))
            self.queue.group_counts[ticket.level] += 1
        tickets = self._tickets.get(group)
        if tickets is None:
            self._tickets[group] = [ticket]
            group.lanes += 1
            heappush(self._levels[ticket.level], (group.turn, group))
        else:
            heappush(tickets, ticket)

    def best(self, now: int) -> Rank | None:
        ageing_ms = self.queue.settings.ageing_ms
        best: Rank | None = None
        for level in (3, 2, 1, 0):
            if self._levels[level] and (rank := self._head(level)):
                if ageing_ms is None:
                    return rank
                aged = min(TOP_LEVEL, level + (now - rank[2].due_at) // (ageing_ms * MILLISECOND))
                rank = (-aged, *rank[1:])
                best = rank if best is None else min(best, rank)
        return best

    def next_ageing(self, now: int) -> int | None:
        """When time alone next improves its rank."""
        period = (self.queue.settings.ageing_ms or 0) * MILLISECOND
        waits = {level: now - rank[2].due_at for level in range(TOP_LEVEL) if (rank := self._head(level))}
        rising = (waited for level, waited in waits.items() if level + waited // period < TOP_LEVEL)
        return min((now + period - waited % period for waited in rising), default=None)

    def next_in_line(self, ticket: Ticket, room: int) -> list[str]:
        """The ids of the first tickets with this one's level and fairness key, in their part of `room`."""
        group = self.queue.groups.get((ticket.level, ticket.fairness_key))
        if group is None or group not in self._tickets:
            return []
        tickets = self._tickets[group]
        first = [heappop(tickets) for _ in range(min(len(tickets), room // len(self._tickets), MOST_READ_AHEAD))]
        for each in first:
            heappush(tickets, each)
        return [each.id for each in first]

    def pop(self, group: FairnessGroup) -> None:
        heappop(self._tickets[group])

    def oldest(self, level: int) -> int | None:
        heads = (self._first(tickets) for group, tickets in self._tickets.items() if group.key[0] == level)
        return min((head.due_at for head in heads if head), default=None)

    def clear(self) -> None:
        for group in list(self._tickets):
            self._drop(group)

    def _head(self, level: int) -> Rank | None:
        groups = self._levels[level]
        while groups:
            turn, group = groups[0]
            ticket = self._first(self._tickets[group])
            if ticket is None:
                heappop(groups)
                self._drop(group)
            elif turn != group.turn and len(groups) > 1:
                heapreplace(groups, (group.turn, group))
            else:
                return -level, group.turn, ticket, group, self
        return None

    def _first(self, tickets: list[Ticket]) -> Ticket | None:
        while tickets:
            ticket = tickets[0]
            if self._ready.get(ticket.id) is ticket:
                return ticket
            heappop(tickets)
        return None

    def _drop(self, group: FairnessGroup) -> None:
        del self._tickets[group]
        group.lanes -= 1
        if not group.lanes:
            del self.queue.groups[group.key]
            self.queue.group_counts[group.key[0]] -= 1
