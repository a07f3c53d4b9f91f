"""Every waiting ticket of a namespace: delayed until its time, then ready in a lane or parked on a mutex key."""

from itertools import count
from operator import attrgetter

from orbit.domain.base import earliest
from orbit.domain.permits.lanes import Lane, QueuePermits
from orbit.domain.permits.mutexes import Mutexes
from orbit.domain.tasks.records import RECONCILE, Ticket
from orbit.timers import TimerHeap

PER_TURN = 2000


class Waiting:
    def __init__(self) -> None:
        self.queues: dict[str, QueuePermits] = {}
        self.lanes: dict[Lane, None] = {}
        self.changed: dict[Lane, None] = {}  # Those whose rank may have improved since the last match
        self.ready: dict[str, Ticket] = {}
        self.delayed: dict[str, Ticket] = {}
        self.mutexes = Mutexes(self.ready)
        self.turns = count()
        self._due_times: TimerHeap[Ticket] = TimerHeap(attrgetter("due_at"))
        self._expiries: TimerHeap[tuple[int, Ticket]] = TimerHeap()

    def add(self, ticket: Ticket, now: int) -> None:
        if ticket.id in self.ready or ticket.id in self.delayed:
            self.withdraw(ticket.id)
        if ticket.expires_at is not None:
            self._expiries.add((ticket.expires_at, ticket))
        if ticket.due_at <= now:
            self._make_ready(ticket)
        else:
            self.delayed[ticket.id] = ticket
            self._due_times.add(ticket)
            self.queues[ticket.queue].delayed += ticket.handler_key[0] != RECONCILE
            if ticket.is_retry:
                self.queues[ticket.queue].backing_off[ticket.id] = None

    def withdraw(self, task_id: str) -> None:
        if ticket := self.delayed.pop(task_id, None):
            self.queues[ticket.queue].delayed -= ticket.handler_key[0] != RECONCILE
            self.queues[ticket.queue].backing_off.pop(task_id, None)
        elif ticket := self.ready.get(task_id):
            lane = self.queues[ticket.queue].lanes[ticket.handler_key]
            self.remove(ticket, lane)
            self.changed[lane] = None  # With ageing, the ticket of the next fairness key may be older.
            if ticket.mutex_key is not None:  # It may be the one that was woken to take the key.
                self.unpark(self.mutexes.wake(ticket.mutex_key))

    def remove(self, ticket: Ticket, lane: Lane) -> None:
        del self.ready[ticket.id]
        lane.queue.ready[ticket.level] -= ticket.handler_key[0] != RECONCILE
        lane.size -= 1
        if not lane.size:
            lane.clear()
            del lane.queue.lanes[lane.handler_key], self.lanes[lane]

    def unpark(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            lane = self.queues[ticket.queue].lanes[ticket.handler_key]
            lane.push(ticket)
            self.changed[lane] = None

    def advance(self, now: int) -> list[Ticket]:
        """Makes due tickets ready, and takes out those that have expired."""
        expired = list[Ticket]()
        self._due_times.drop_dead(len(self.delayed), self._is_delayed)
        self._expiries.drop_dead(len(self.ready) + len(self.delayed), self._is_waiting)
        for _ in range(PER_TURN):
            if (ticket := self._due_times.pop_due(now, self._is_delayed)) is None:
                break
            self.withdraw(ticket.id)
            self._make_ready(ticket)
        while len(expired) < PER_TURN and (due := self._expiries.pop_due(now, self._is_waiting)):
            self.withdraw(due[1].id)
            expired.append(due[1])
        return expired

    def next_change(self) -> int | None:
        if not self._due_times and not self._expiries:
            return None
        return earliest(self._due_times.next_time(self._is_delayed), self._expiries.next_time(self._is_waiting))

    def needs(self) -> list[tuple[str, str]]:
        """The queue and handler key of every ticket."""
        ready = {(lane.queue.settings.id, lane.handler_key) for lane in self.lanes}
        return sorted(ready | set(map(attrgetter("queue", "handler_key"), self.delayed.values())))

    def _is_delayed(self, ticket: Ticket) -> bool:
        return self.delayed.get(ticket.id) is ticket

    def _is_waiting(self, expiry: tuple[int, Ticket]) -> bool:
        return self.ready.get(expiry[1].id) is expiry[1] or self._is_delayed(expiry[1])

    def _make_ready(self, ticket: Ticket) -> None:
        queue = self.queues[ticket.queue]
        lane = queue.lanes.get(ticket.handler_key)
        if lane is None:
            lane = queue.lanes[ticket.handler_key] = Lane(queue, ticket.handler_key, self.ready, self.turns)
            self.lanes[lane] = None
        self.ready[ticket.id] = ticket
        queue.ready[ticket.level] += ticket.handler_key[0] != RECONCILE
        lane.size += 1
        if ticket.mutex_key in self.mutexes.holders:
            self.mutexes.park(ticket.mutex_key, ticket)
        else:
            lane.push(ticket)
            self.changed[lane] = None
