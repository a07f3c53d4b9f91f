"""Decides which task starts on which worker. A start takes all of its permits or none.

Choosing costs nothing for what is blocked, because nothing blocked is looked at until its cause goes away:

- A lane that no worker can run is in no pool. It is offered when such a pool appears.
- A pool with no free slot, or with nothing to run, is not a candidate. It becomes one when a slot or a ticket arrives.
- A queue that is paused or at a limit leaves each pool's ranking, with all its lanes, until that may have changed.
- A ticket whose mutex key is held is parked on that key.

With ageing, time or a pick can improve the rank of any lane of the queue. Each pool then ranks its lanes of that queue
afresh, but only once it has a free slot and the queue is open.
"""

from collections import deque
from functools import partial
from heapq import heapify, heappop, heapreplace
from operator import attrgetter

from orbit.domain.base import earliest
from orbit.domain.permits.lanes import Lane, QueuePermits, Rank, StartRate
from orbit.domain.permits.pools import UNRANKED, Order, Pool, Ranking, WorkerSlots
from orbit.domain.permits.waiting import PER_TURN, Waiting
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks.records import RECONCILE, Holder, Ticket
from orbit.timers import WakeTimes

Picks = dict[tuple[str, WorkerSlots], list[Ticket]]
LANES_PER_STEP = 10


class Permits:
    def __init__(self) -> None:
        self.waiting = Waiting()
        self.workers: dict[str, WorkerSlots] = {}
        self.max_concurrency: int | None = None
        self.running = 0
        self.wake_at: int | None = None
        self._pools: dict[tuple[frozenset[str], frozenset[str]], Pool] = {}
        self._pools_of_queue: dict[str, dict[Pool, None]] = {}
        self._candidates: dict[Pool, None] = {}  # Pools that may have both a free slot and work
        self._closed: set[str] = set()  # Queues that have dropped out of some ranking
        self._to_reopen: dict[str, None] = {}
        self._rate_times, self._ageing_times = WakeTimes(), WakeTimes()  # By queue
        self._now = 0

    def configure(self, settings: QueueSettings, taken_over_at: int | None) -> None:
        queue = self.waiting.queues.get(settings.id)
        if queue is None:
            queue = self.waiting.queues[settings.id] = QueuePermits(settings)
        queue.settings = settings
        per_second = settings.max_starts_per_second
        if per_second != (queue.rate and queue.rate.per_second):
            queue.rate = None if per_second is None else StartRate(per_second, taken_over_at)
        self._outdate(settings.id)
        self._to_reopen[settings.id] = None

    def add_worker(self, holder: Holder, capacity: int, queues: frozenset[str], handler_keys: frozenset[str]) -> None:
        self.remove_worker(holder.id)
        worker = self.workers.setdefault(holder.id, WorkerSlots())
        pool = self._pools.get((queues, handler_keys))
        if pool is None:
            pool = self._pools[queues, handler_keys] = Pool(queues, handler_keys)
            for name in sorted(queues):
                self._pools_of_queue.setdefault(name, {})[pool] = None
                if queue := self.waiting.queues.get(name):
                    for key in sorted(queue.lanes.keys() & handler_keys):
                        self.waiting.changed[queue.lanes[key]] = None
        pool.size += 1
        worker.holder, worker.pool, worker.free = holder, pool, capacity - worker.taken
        if worker.free > 0:
            pool.idle[worker] = self._candidates[pool] = None

    def remove_worker(self, worker_id: str) -> None:
        worker = self.workers.get(worker_id)
        if worker is None or (pool := worker.pool) is None:
            return
        worker.holder = worker.pool = None
        if not worker.taken:
            del self.workers[worker_id]
        pool.idle.pop(worker, None)
        pool.size -= 1
        if not pool.size:
            del self._pools[pool.queues, pool.handler_keys]
            self._candidates.pop(pool, None)
            for name in pool.queues:
                del self._pools_of_queue[name][pool]
                if not self._pools_of_queue[name]:
                    del self._pools_of_queue[name]

    def pools_of(self, queue: str) -> list[Pool]:
        return list(self._pools_of_queue.get(queue, ()))

    def restore(self, ticket: Ticket, worker_id: str) -> None:
        """Takes the permits of a grant made by an earlier owner, whatever the limits say now."""
        self._take(ticket, self.waiting.queues[ticket.queue], self.workers.setdefault(worker_id, WorkerSlots()))

    def release(self, ticket: Ticket, worker_id: str) -> None:
        worker = self.workers[worker_id]
        worker.free += 1
        worker.taken -= 1
        if worker.pool is None:
            if not worker.taken:
                del self.workers[worker_id]
        elif worker.free == 1:
            worker.pool.idle[worker] = self._candidates[worker.pool] = None
        self.running -= 1
        self.waiting.queues[ticket.queue].running -= 1
        if ticket.queue in self._closed:
            self._to_reopen[ticket.queue] = None
        if ticket.mutex_key is not None:
            self.waiting.unpark(self.waiting.mutexes.unlock(ticket.mutex_key, ticket.id))

    def decided(self, name: str, count: int, now: int) -> None:
        """That many picks have been authorized or given up."""
        queue = self.waiting.queues[name]
        queue.pending -= count
        if queue.rate is not None:
            queue.rate.record(count, now)
            self._to_reopen[name] = None

    def match(self, now: int) -> Picks:
        """Picks what starts now, by queue and worker. Sets `wake_at` if time alone will allow more."""
        picks = Picks()
        self._now = now
        self._offer_changes()
        is_done = self._is_at_quota() or self._pick_all(picks)
        self.wake_at = earliest(self.waiting.next_change(), self._rate_times.next_time()) if is_done else now
        return picks

    def _pick_all(self, picks: Picks) -> bool:
        """Says no if it has to stop for this turn, with more to do."""
        ranked, steps = self._rank_pools(0), 0
        takers: dict[Pool, deque[WorkerSlots]] = {}
        while ranked and not self._is_at_quota():
            if steps >= PER_TURN:
                return False
            _, _, place, ranked_at, rank, pool = ranked[0]
            if ranked_at == steps:
                queue = rank[4].queue
                steps += 1
                if len(queue.groups) > 1:  # A change of turn has the pool's lanes ranked again, which is work too.
                    steps += len(pool.ready_lanes[queue.settings.id]) // LANES_PER_STEP
                uncovers_older = queue.settings.ageing_ms is not None and queue.group_counts[rank[2].level] > 1
                if pool not in takers:
                    takers[pool] = deque(sorted(pool.idle, key=attrgetter("free"), reverse=True))
                self._pick(rank, takers[pool], pool, picks)
                if uncovers_older:  # The next fairness key, in any lane, may have tickets that have aged further.
                    self._outdate(queue.settings.id)
                    ranked = self._rank_pools(steps)
                    continue
            if best := self._best(pool):
                heapreplace(ranked, (best[:3], pool.last_pick, place, steps, best, pool))
            else:
                heappop(ranked)
        return True

    def _rank_pools(self, steps: int) -> list[tuple[Order, int, int, int, Rank, Pool]]:
        """A heap. The fourth item is `steps` when the pool was ranked: after another, its best ticket may be gone."""
        pools = enumerate(list(self._candidates))
        ranked = [
            (rank[:3], pool.last_pick, place, steps, rank, pool) for place, pool in pools if (rank := self._best(pool))
        ]
        heapify(ranked)
        return ranked

    def _pick(self, rank: Rank, workers: deque[WorkerSlots], pool: Pool, picks: Picks) -> None:
        waiting, (_, _, ticket, group, lane) = self.waiting, rank
        queue = lane.queue
        lane.pop(group)
        if ticket.mutex_key in waiting.mutexes.holders:
            waiting.mutexes.park(ticket.mutex_key, ticket)
            return
        worker = workers.popleft()
        pool.last_pick = group.served = next(waiting.turns)
        if queue.group_counts[ticket.level] > 1 or (queue.settings.ageing_ms is not None and len(queue.groups) > 1):
            group.turn = group.served
        waiting.remove(ticket, lane)
        self._take(ticket, queue, worker)
        if worker.free > 0:
            workers.append(worker)
        queue.pending += 1
        if ticket.handler_key[0] != RECONCILE:
            queue.started[ticket.level] += 1
            queue.waited[ticket.level] += self._now - ticket.due_at
        picks.setdefault((ticket.queue, worker), []).append(ticket)

    def _take(self, ticket: Ticket, queue: QueuePermits, worker: WorkerSlots) -> None:
        worker.free -= 1
        worker.taken += 1
        if not worker.free and worker.pool is not None:
            del worker.pool.idle[worker]
        queue.running += 1
        self.running += 1
        if ticket.mutex_key is not None:
            self.waiting.mutexes.lock(ticket.mutex_key, ticket.id)

    def _outdate(self, name: str) -> None:
        for pool in self._pools_of_queue.get(name, ()):
            if name in pool.ready_lanes:
                pool.ready_lanes[name].is_outdated = True
                pool.ready_queues.offer(name, UNRANKED)

    def _offer_changes(self) -> None:
        """Tells the pools of every lane and queue whose rank may have improved."""
        for name in self._ageing_times.take_due(self._now):
            self._outdate(name)
        changed, self.waiting.changed = self.waiting.changed, {}
        for lane in changed:
            if lane.size and (rank := lane.best(self._now)):
                self._offer(lane, rank)
        self._to_reopen.update(dict.fromkeys(self._rate_times.take_due(self._now)))
        for name in self._to_reopen:
            self._closed.discard(name)
            for pool in self._pools_of_queue.get(name, ()):
                if name in pool.ready_lanes:
                    pool.ready_queues.offer(name, UNRANKED)
                    self._candidates[pool] = None
        self._to_reopen.clear()

    def _offer(self, lane: Lane, rank: Rank) -> None:
        name = lane.queue.settings.id
        for pool in self._pools_of_queue.get(name, ()):
            if lane.handler_key in pool.handler_keys:
                if name not in pool.ready_lanes:
                    pool.ready_lanes[name] = Ranking()
                pool.ready_lanes[name].offer(lane.handler_key, rank)
                pool.ready_queues.offer(name, _among_queues(rank))
                self._candidates[pool] = None
        self._watch_ageing(lane)

    def _watch_ageing(self, lane: Lane) -> None:
        if lane.queue.settings.ageing_ms is not None:
            name = lane.queue.settings.id
            self._ageing_times.set(name, earliest(self._ageing_times.get(name), lane.next_ageing(self._now)))

    def _best(self, pool: Pool) -> Rank | None:
        rank = pool.ready_queues.first(partial(self._best_in, pool)) if pool.idle else None
        if rank is None:
            del self._candidates[pool]
        return rank

    def _best_in(self, pool: Pool, name: str) -> Rank | None:
        queue, now = self.waiting.queues[name], self._now
        if name not in pool.ready_lanes or not queue.lanes:
            return None
        if not self._is_open(queue):
            self._closed.add(name)
            return None
        if pool.ready_lanes[name].is_outdated:
            pool.ready_lanes[name] = self._rank_lanes(queue, pool.ready_lanes[name].names())
        rank = pool.ready_lanes[name].first(lambda key: lane.best(now) if (lane := queue.lanes.get(key)) else None)
        return rank and _among_queues(rank)

    def _rank_lanes(self, queue: QueuePermits, handler_keys: list[str]) -> Ranking:
        ranking = Ranking()
        for key in handler_keys:
            if (lane := queue.lanes.get(key)) and (rank := lane.best(self._now)):
                ranking.offer(key, rank)
                self._watch_ageing(lane)
        return ranking

    def _is_at_quota(self) -> bool:
        return self.max_concurrency is not None and self.running >= self.max_concurrency

    def _is_open(self, queue: QueuePermits) -> bool:
        settings = queue.settings
        if settings.paused or (settings.max_concurrency is not None and queue.running >= settings.max_concurrency):
            return False
        opens_at = 0 if queue.rate is None else queue.rate.opens_at(queue.pending, self._now)
        if opens_at is not None and opens_at <= self._now:
            return True
        self._rate_times.set(settings.id, opens_at)
        return False


def _among_queues(rank: Rank) -> Rank:
    level, _, ticket, group, lane = rank
    return level, group.served, ticket, group, lane
