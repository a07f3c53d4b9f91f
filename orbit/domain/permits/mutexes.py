"""Mutex keys: who holds each, and the tickets parked behind it, which cost nothing while they wait."""

from collections import Counter
from heapq import heappop, heappush

from orbit.domain.tasks.records import Ticket


class Mutexes:
    def __init__(self, ready: dict[str, Ticket]) -> None:
        self.holders: dict[str, list[str]] = {}
        self.stalled: Counter[str] = Counter()  # Holders that are RECONCILING or in quarantine, from any queue
        self._ready = ready
        self._parked: dict[str, dict[tuple[str, str, int], list[Ticket]]] = {}  # By queue, handler key and level

    def lock(self, key: str, task_id: str) -> None:
        """A task may hold a key twice: for a handler that has not stopped, and for being RECONCILING."""
        self.holders.setdefault(key, []).append(task_id)

    def stall(self, key: str, task_id: str) -> None:
        """Locks the key for a task that keeps it without running."""
        self.stalled[task_id] += 1
        self.lock(key, task_id)

    def unstall(self, key: str, task_id: str) -> list[Ticket]:
        self.stalled[task_id] -= 1
        if not self.stalled[task_id]:
            del self.stalled[task_id]
        return self.unlock(key, task_id)

    def unlock(self, key: str, task_id: str) -> list[Ticket]:
        holders = self.holders[key]
        holders.remove(task_id)
        if not holders:
            del self.holders[key]
        return self.wake(key)

    def park(self, key: str, ticket: Ticket) -> None:
        lanes = self._parked.setdefault(key, {})
        heappush(lanes.setdefault((ticket.queue, ticket.handler_key, ticket.level), []), ticket)

    def wake(self, key: str) -> list[Ticket]:
        """If the key is free, unparks the first of every lane and level: one that cannot run must not block others."""
        if key in self.holders or key not in self._parked:
            return []
        woken = []
        lanes = self._parked[key]
        for lane, parked in list(lanes.items()):
            while parked:
                ticket = heappop(parked)
                if self._ready.get(ticket.id) is ticket:
                    woken.append(ticket)
                    break
            if not parked:
                del lanes[lane]
        if not lanes:
            del self._parked[key]
        return woken

    def contended(self, queue: str) -> list[str]:
        """The held keys behind which this queue has tickets."""
        return [
            key for key, lanes in self._parked.items() if key in self.holders and any(at[0] == queue for at in lanes)
        ]

    def oldest(self, queue: str) -> dict[int, int]:
        """By level, since when the longest-parked ticket of this queue has been due."""
        since: dict[int, int] = {}
        for lanes in self._parked.values():
            for (name, _, level), parked in lanes.items():
                while parked and self._ready.get(parked[0].id) is not parked[0]:
                    heappop(parked)
                if parked and name == queue:
                    since[level] = min(parked[0].due_at, since.get(level, parked[0].due_at))
        return since
