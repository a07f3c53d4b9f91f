"""Finds handlers that wait for work which cannot start, because waiting handlers hold all that it needs."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from orbit.domain.permits.matching import Permits
from orbit.domain.tasks.records import Ticket
from orbit_sdk.wire.common import Cause

FIX = (
    "give the subtasks a queue and workers of their own, raise the limit, or make the waiting handler a workflow, "
    "which holds nothing while it waits"
)
_SHOWN = 20


class Waiter(Struct, frozen=True):
    """A running handler, which waits for the task or workflow `awaited`."""

    ticket: Ticket
    worker_id: str
    awaited: str
    is_workflow: bool


class Deadlock:
    """`stuck` are the waiters that can never go on. A ticket does not show its workflow, so any may be stuck."""

    def __init__(self, permits: Permits, waiters: Iterable[Waiter]) -> None:
        self._permits = permits
        stuck = list(waiters)
        while True:
            self._count(stuck)
            self.stuck = stuck
            stuck = [each for each in stuck if each.is_workflow or self._cannot_end(each.awaited)]
            if len(stuck) == len(self.stuck):
                return

    def cause_for(self, ticket: Ticket) -> Cause | None:
        if not self.stuck or (held := self._held_from(ticket)) is None:
            return None
        message = f"deadlock: {held} by handlers that wait for other work, which cannot start either"
        if any(each.is_workflow for each in self.stuck):
            message = f"{held} by handlers that wait for other work: a deadlock, if that work needs the same"
        return Cause("DEADLOCK", message, FIX, tuple(sorted(self._ids)[:_SHOWN]))

    def any_cause(self, queue: str | None = None) -> Cause | None:
        ready = self._permits.waiting.ready
        tickets = [ready[each.awaited] for each in self.stuck if each.awaited in ready]
        if any(each.is_workflow for each in self.stuck):
            lanes = self._permits.waiting.lanes
            tickets += [Ticket(0, "", lane.queue.settings.id, lane.handler_key, 0) for lane in lanes]
        return next(filter(None, (self.cause_for(each) for each in tickets if queue in (None, each.queue))), None)

    def _count(self, stuck: list[Waiter]) -> None:
        holders = {each.ticket.id: each for each in stuck}.values()
        self._ids = {each.ticket.id for each in holders}
        self._by_queue = Counter(each.ticket.queue for each in holders)
        by_worker = Counter(each.worker_id for each in holders).items()
        slots = [(self._permits.workers.get(worker_id), count) for worker_id, count in by_worker]
        self._full_workers = Counter(each.pool for each, count in slots if each and count >= each.taken + each.free)

    def _cannot_end(self, task_id: str) -> bool:
        ticket = self._permits.waiting.ready.get(task_id)
        return task_id in self._ids or (ticket is not None and self._held_from(ticket) is not None)

    def _held_from(self, ticket: Ticket) -> str | None:
        permits = self._permits
        if not self._ids.isdisjoint(permits.waiting.mutexes.holders.get(ticket.mutex_key or "", ())):
            return f"mutex key {ticket.mutex_key!r} is held"
        limit = permits.waiting.queues[ticket.queue].settings.max_concurrency
        if limit and self._by_queue[ticket.queue] >= limit:
            return f"all `max_concurrency` slots of queue {ticket.queue!r} are held"
        if permits.max_concurrency and len(self._ids) >= permits.max_concurrency:
            return "the namespace's quota of running tasks is used up"
        able = [pool for pool in permits.pools_of(ticket.queue) if ticket.handler_key in pool.handler_keys]
        if able and all(self._full_workers[pool] == pool.size for pool in able):
            return f"all slots of the workers on queue {ticket.queue!r} are held"
        return None
