"""Every waiting ticket of a namespace: delayed until its time, then ready in a lane or parked on a mutex key."""

from heapq import heapify, heappop, heappush
from itertools import count
from operator import attrgetter

from orbit.domain.base import earliest
from orbit.domain.permits.lanes import Lane, QueuePermits
from orbit.domain.permits.mutexes import Mutexes
from orbit.domain.tasks.records import RECONCILE, Ticket

PER_TURN = 2000


class Waiting:
    def __init__(self) -> None:
        self.lines: dict[str, QueuePermits] = {}
        self.lanes: dict[Lane, None] = {}
        self.ready: dict[str, Ticket] = {}
        self.delayed: dict[str, Ticket] = {}
        self.mutexes = Mutexes(self.ready)
        self.turns = count()
        self._calendar: list[Ticket] = []
        self._expiries: list[tuple[int, Ticket]] = []

    def add(self, ticket: Ticket, now: int) -> None:
        if ticket.id in self.ready or ticket.id in self.delayed:
            self.withdraw(ticket.id)
        if ticket.expires_at is not None:
            heappush(self._expiries, (ticket.expires_at, ticket))
        if ticket.due_at <= now:
            self._make_ready(ticket)
        else:
            self.delayed[ticket.id] = ticket
            heappush(self._calendar, ticket)
            self.lines[ticket.queue].delayed += ticket.handler_key[0] != RECONCILE

    def withdraw(self, task_id: str) -> None:
        if ticket := self.delayed.pop(task_id, None):
            self.lines[ticket.queue].delayed -= ticket.handler_key[0] != RECONCILE
        elif ticket := self.ready.get(task_id):
            self.remove(ticket, self.lines[ticket.queue].lanes[ticket.handler_key])
            if ticket.mutex_key is not None:  # It may be the one that was woken to take the key.
                self.unpark(self.mutexes.wake(ticket.mutex_key))

    def remove(self, ticket: Ticket, lane: Lane) -> None:
        del self.ready[ticket.id]
        lane.line.ready[ticket.level] -= ticket.handler_key[0] != RECONCILE
        lane.size -= 1
        if not lane.size:
            lane.clear()
            del lane.line.lanes[lane.handler_key], self.lanes[lane]

    def unpark(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            self.lines[ticket.queue].lanes[ticket.handler_key].push(ticket)

    def advance(self, now: int) -> list[Ticket]:
        """Makes due tickets ready, and takes out those that have expired."""
        self._compact()
        calendar, expiries, expired = self._calendar, self._expiries, list[Ticket]()
        for _ in range(PER_TURN):
            if not calendar or calendar[0].due_at > now:
                break
            ticket = heappop(calendar)
            if self.delayed.get(ticket.id) is ticket:
                self.withdraw(ticket.id)
                self._make_ready(ticket)
        while expiries and expiries[0][0] <= now and len(expired) < PER_TURN:
            ticket = heappop(expiries)[1]
            if self._has(ticket):
                self.withdraw(ticket.id)
                expired.append(ticket)
        return expired

    def next_change(self) -> int | None:
        if not self._calendar and not self._expiries:
            return None
        return earliest(
            self._calendar[0].due_at if self._calendar else None, self._expiries[0][0] if self._expiries else None
        )

    def needs(self) -> list[tuple[str, str]]:
        """The queue and skill of every ticket."""
        ready = {(lane.line.settings.id, lane.handler_key) for lane in self.lanes}
        return sorted(ready | set(map(attrgetter("queue", "skill"), self.delayed.values())))

    def _has(self, ticket: Ticket) -> bool:
        return self.ready.get(ticket.id) is ticket or self.delayed.get(ticket.id) is ticket

    def _make_ready(self, ticket: Ticket) -> None:
        line = self.lines[ticket.queue]
        lane = line.lanes.get(ticket.handler_key)
        if lane is None:
            lane = line.lanes[ticket.handler_key] = Lane(line, ticket.handler_key, self.ready, self.turns)
            self.lanes[lane] = None
        self.ready[ticket.id] = ticket
        line.ready[ticket.level] += ticket.handler_key[0] != RECONCILE
        lane.size += 1
        if ticket.mutex_key in self.mutexes.holders:
            self.mutexes.park(ticket.mutex_key, ticket)
        else:
            lane.push(ticket)

    def _compact(self) -> None:
        """Sheds the entries of tickets that left before their time, once they outnumber the rest."""
        if len(self._calendar) > 2 * len(self.delayed) + PER_TURN:
            self._calendar = sorted(self.delayed.values())
        if len(self._expiries) > 2 * (len(self.ready) + len(self.delayed)) + PER_TURN:
            self._expiries = [entry for entry in self._expiries if self._has(entry[1])]
            heapify(self._expiries)
