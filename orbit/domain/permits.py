"""Decides which task starts on which worker. A start takes all of its permits or none."""

from collections import deque
from heapq import heapify, heappop, heapreplace
from operator import attrgetter

from orbit.domain.base import earliest
from orbit.domain.lanes import Lane, Line, StartRate
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks import RECONCILE, Holder, Ticket
from orbit.domain.waiting import PER_TURN, Waiting


class Seat:
    """A worker process. It has a `holder` while it is connected and wants work."""

    __slots__ = ("free", "holder", "queues", "skills", "taken")

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.queues: frozenset[str] = frozenset()
        self.skills: frozenset[str] = frozenset()
        self.free = 0
        self.taken = 0

    def serves(self, queue: str, skill: str) -> bool:
        return skill in self.skills and queue in self.queues


class Permits:
    def __init__(self) -> None:
        self.waiting = Waiting()
        self.seats: dict[str, Seat] = {}
        self.max_concurrency: int | None = None
        self.running = 0
        self.wake_at: int | None = None

    def configure(self, settings: QueueSettings, taken_over_at: int | None) -> None:
        line = self.waiting.lines.get(settings.id)
        if line is None:
            line = self.waiting.lines[settings.id] = Line(settings)
        line.settings = settings
        per_second = settings.max_starts_per_second
        if per_second != (line.rate and line.rate.per_second):
            line.rate = None if per_second is None else StartRate(per_second, taken_over_at)

    def seat(self, holder: Holder, capacity: int, queues: frozenset[str], skills: frozenset[str]) -> None:
        seat = self.seats.setdefault(holder.id, Seat())
        seat.holder, seat.queues, seat.skills, seat.free = holder, queues, skills, capacity - seat.taken

    def unseat(self, worker_id: str) -> None:
        if seat := self.seats.get(worker_id):
            seat.holder = None
            if not seat.taken:
                del self.seats[worker_id]

    def restore(self, ticket: Ticket, worker_id: str) -> None:
        """Takes the permits of a grant made by an earlier owner, whatever the limits say now."""
        self._take(ticket, self.waiting.lines[ticket.queue], self.seats.setdefault(worker_id, Seat()))

    def release(self, ticket: Ticket, worker_id: str) -> None:
        seat = self.seats[worker_id]
        seat.free += 1
        seat.taken -= 1
        if seat.holder is None and not seat.taken:
            del self.seats[worker_id]
        self.running -= 1
        self.waiting.lines[ticket.queue].running -= 1
        if ticket.mutex_key is not None:
            self.waiting.unpark(self.waiting.mutexes.unlock(ticket.mutex_key, ticket.id))

    def decided(self, queue: str, count: int, now: int) -> None:
        """That many picks have been authorized or given up."""
        line = self.waiting.lines[queue]
        line.pending -= count
        if line.rate is not None:
            line.rate.record(count, now)

    def match(self, now: int) -> dict[tuple[str, Seat], list[Ticket]]:
        """Picks what starts now, by queue and worker. Sets `wake_at` if time alone will allow more."""
        waiting, picks = self.waiting, dict[tuple[str, Seat], list[Ticket]]()
        self.wake_at = waiting.next_change()
        if not waiting.lanes:
            return picks
        idle = [seat for seat in self.seats.values() if seat.holder is not None and seat.free > 0]
        if not idle:
            return picks
        idle.sort(key=attrgetter("free"), reverse=True)
        ranks = [rank for lane in waiting.lanes if self._is_open(lane.line, now) and (rank := lane.best(now))]
        heapify(ranks)
        takers: dict[Lane, deque[Seat]] = {}
        held = waiting.mutexes.holders
        for _ in range(PER_TURN):
            if not ranks or (self.max_concurrency is not None and self.running >= self.max_concurrency):
                return picks
            _, turn, ticket, share, lane = ranks[0]
            line = lane.line
            seats = takers.get(lane)
            if seats is None:
                seats = takers[lane] = deque(seat for seat in idle if seat.serves(ticket.queue, ticket.skill))
            while seats and seats[0].free <= 0:
                seats.popleft()
            if not seats or not self._is_open(line, now):
                heappop(ranks)
                continue
            if turn == share.turn:  # Otherwise the key has had a turn in another lane, and this rank is out of date.
                lane.pop(share)
                if ticket.mutex_key in held:
                    waiting.mutexes.park(ticket.mutex_key, ticket)
                else:
                    seat = seats[0]
                    seats.rotate(-1)
                    share.turn = next(waiting.turns)
                    self._pick(ticket, lane, seat, now)
                    picks.setdefault((ticket.queue, seat), []).append(ticket)
            if lane.size and (rank := lane.best(now)):
                heapreplace(ranks, rank)
            else:
                heappop(ranks)
        self.wake_at = now
        return picks

    def _is_open(self, line: Line, now: int) -> bool:
        settings = line.settings
        if settings.paused or (settings.max_concurrency is not None and line.running >= settings.max_concurrency):
            return False
        if line.rate is None:
            return True
        opens_at = line.rate.opens_at(line.pending, now)
        if opens_at is not None and opens_at <= now:
            return True
        self.wake_at = earliest(self.wake_at, opens_at)
        return False

    def _pick(self, ticket: Ticket, lane: Lane, seat: Seat, now: int) -> None:
        line = lane.line
        self.waiting.remove(ticket, lane)
        self._take(ticket, line, seat)
        line.pending += 1
        if ticket.skill[0] != RECONCILE:
            line.started[ticket.level] += 1
            line.waited[ticket.level] += now - ticket.due_at

    def _take(self, ticket: Ticket, line: Line, seat: Seat) -> None:
        seat.free -= 1
        seat.taken += 1
        line.running += 1
        self.running += 1
        if ticket.mutex_key is not None:
            self.waiting.mutexes.lock(ticket.mutex_key, ticket.id)
