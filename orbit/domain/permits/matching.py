"""Decides which task starts on which worker. A start takes all of its permits or none."""

from collections import deque
from heapq import heapify, heappop, heapreplace
from operator import attrgetter

from orbit.domain.base import earliest
from orbit.domain.permits.lanes import Lane, QueuePermits, StartRate
from orbit.domain.permits.waiting import PER_TURN, Waiting
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks.records import RECONCILE, Holder, Ticket


class WorkerSlots:
    """A worker process. It has a `holder` while it is connected and wants work."""

    __slots__ = ("free", "handler_keys", "holder", "queues", "taken")

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.queues: frozenset[str] = frozenset()
        self.handler_keys: frozenset[str] = frozenset()
        self.free = 0
        self.taken = 0

    def serves(self, queue: str, handler_key: str) -> bool:
        return handler_key in self.handler_keys and queue in self.queues


class Permits:
    def __init__(self) -> None:
        self.waiting = Waiting()
        self.workers: dict[str, WorkerSlots] = {}
        self.max_concurrency: int | None = None
        self.running = 0
        self.wake_at: int | None = None

    def configure(self, settings: QueueSettings, taken_over_at: int | None) -> None:
        queue_permits = self.waiting.queues.get(settings.id)
        if queue_permits is None:
            queue_permits = self.waiting.queues[settings.id] = QueuePermits(settings)
        queue_permits.settings = settings
        per_second = settings.max_starts_per_second
        if per_second != (queue_permits.rate and queue_permits.rate.per_second):
            queue_permits.rate = None if per_second is None else StartRate(per_second, taken_over_at)

    def add_worker(self, holder: Holder, capacity: int, queues: frozenset[str], handler_keys: frozenset[str]) -> None:
        worker = self.workers.setdefault(holder.id, WorkerSlots())
        worker.holder, worker.queues, worker.handler_keys, worker.free = (
            holder,
            queues,
            handler_keys,
            capacity - worker.taken,
        )

    def remove_worker(self, worker_id: str) -> None:
        if worker := self.workers.get(worker_id):
            worker.holder = None
            if not worker.taken:
                del self.workers[worker_id]

    def restore(self, ticket: Ticket, worker_id: str) -> None:
        """Takes the permits of a grant made by an earlier owner, whatever the limits say now."""
        self._take(ticket, self.waiting.queues[ticket.queue], self.workers.setdefault(worker_id, WorkerSlots()))

    def release(self, ticket: Ticket, worker_id: str) -> None:
        worker = self.workers[worker_id]
        worker.free += 1
        worker.taken -= 1
        if worker.holder is None and not worker.taken:
            del self.workers[worker_id]
        self.running -= 1
        self.waiting.queues[ticket.queue].running -= 1
        if ticket.mutex_key is not None:
            self.waiting.unpark(self.waiting.mutexes.unlock(ticket.mutex_key, ticket.id))

    def decided(self, queue: str, count: int, now: int) -> None:
        """That many picks have been authorized or given up."""
        queue_permits = self.waiting.queues[queue]
        queue_permits.pending -= count
        if queue_permits.rate is not None:
            queue_permits.rate.record(count, now)

    def match(self, now: int) -> dict[tuple[str, WorkerSlots], list[Ticket]]:
        """Picks what starts now, by queue and worker. Sets `wake_at` if time alone will allow more."""
        waiting, picks = self.waiting, dict[tuple[str, WorkerSlots], list[Ticket]]()
        self.wake_at = waiting.next_change()
        if not waiting.lanes:
            return picks
        idle = [worker for worker in self.workers.values() if worker.holder is not None and worker.free > 0]
        if not idle:
            return picks
        idle.sort(key=attrgetter("free"), reverse=True)
        ranks = [rank for lane in waiting.lanes if self._is_open(lane.queue, now) and (rank := lane.best(now))]
        heapify(ranks)
        takers: dict[Lane, deque[WorkerSlots]] = {}
        held = waiting.mutexes.holders
        for _ in range(PER_TURN):
            if not ranks or (self.max_concurrency is not None and self.running >= self.max_concurrency):
                return picks
            _, turn, ticket, group, lane = ranks[0]
            queue_permits = lane.queue
            workers = takers.get(lane)
            if workers is None:
                workers = takers[lane] = deque(
                    worker for worker in idle if worker.serves(ticket.queue, ticket.handler_key)
                )
            while workers and workers[0].free <= 0:
                workers.popleft()
            if not workers or not self._is_open(queue_permits, now):
                heappop(ranks)
                continue
            if turn == group.turn:  # Otherwise the key has had a turn in another lane, and this rank is out of date.
                lane.pop(group)
                if ticket.mutex_key in held:
                    waiting.mutexes.park(ticket.mutex_key, ticket)
                else:
                    worker = workers[0]
                    workers.rotate(-1)
                    group.turn = next(waiting.turns)
                    self._pick(ticket, lane, worker, now)
                    picks.setdefault((ticket.queue, worker), []).append(ticket)
            if lane.size and (rank := lane.best(now)):
                heapreplace(ranks, rank)
            else:
                heappop(ranks)
        self.wake_at = now
        return picks

    def _is_open(self, queue_permits: QueuePermits, now: int) -> bool:
        settings = queue_permits.settings
        if settings.paused or (
            settings.max_concurrency is not None and queue_permits.running >= settings.max_concurrency
        ):
            return False
        if queue_permits.rate is None:
            return True
        opens_at = queue_permits.rate.opens_at(queue_permits.pending, now)
        if opens_at is not None and opens_at <= now:
            return True
        self.wake_at = earliest(self.wake_at, opens_at)
        return False

    def _pick(self, ticket: Ticket, lane: Lane, worker: WorkerSlots, now: int) -> None:
        queue_permits = lane.queue
        self.waiting.remove(ticket, lane)
        self._take(ticket, queue_permits, worker)
        queue_permits.pending += 1
        if ticket.handler_key[0] != RECONCILE:
            queue_permits.started[ticket.level] += 1
            queue_permits.waited[ticket.level] += now - ticket.due_at

    def _take(self, ticket: Ticket, queue_permits: QueuePermits, worker: WorkerSlots) -> None:
        worker.free -= 1
        worker.taken += 1
        queue_permits.running += 1
        self.running += 1
        if ticket.mutex_key is not None:
            self.waiting.mutexes.lock(ticket.mutex_key, ticket.id)
