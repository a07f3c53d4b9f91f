"""Callers who wait for tasks or instances to come to rest."""

from collections.abc import Sequence

from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import MILLISECOND, Scheduler
from orbit.domain.base import Refused
from orbit_sdk.wire.common import MAX_WAIT_MS

# In one namespace. An id counts once for each wait that names it.
MOST_WATCHED = 250_000


class Waiter(Promise[None]):
    def __init__(self) -> None:
        super().__init__()
        self.woken_by: list[str] = []


# By id, who waits for it. Nearly every id has one waiter, and a collection for each would double its cost.
Watched = dict[str, Waiter | dict[Waiter, None]]


class Waiters:
    def __init__(self, scheduler: Scheduler, watched: Watched) -> None:
        self._scheduler, self._watched = scheduler, watched
        self._count = 0
        self._by_request: dict[str, Waiter] = {}
        self._stopped_early: set[str] = set()

    def wake(self, watched_id: str) -> None:
        waiting = self._watched.get(watched_id, ())
        for waiter in (waiting,) if isinstance(waiting, Waiter) else waiting:
            waiter.woken_by.append(watched_id)
            waiter.set()

    def stop(self, request_id: str) -> None:
        if waiter := self._by_request.get(request_id):
            waiter.set()
        else:  # It may still be reading its records, and come to wait afterwards.
            self._stopped_early.add(request_id)
            self._scheduler.call_later(MAX_WAIT_MS * MILLISECOND, lambda: self._stopped_early.discard(request_id))

    async def any_of(self, ids: Sequence[str], timeout: int, request_id: str) -> list[str]:
        """Resumes in the turn that brings one to rest, with all that came to rest before it resumed.

        No id may be given twice.
        """
        if request_id in self._stopped_early:
            return []
        if self._count + len(ids) > MOST_WATCHED:
            limit = f"the namespace's callers may wait for {MOST_WATCHED:,} ids at once"
            raise Refused("RESOURCE_EXHAUSTED", f"{limit}, and this wait would pass that: retry after a pause")
        waiter = self._by_request[request_id] = Waiter()
        self._add(waiter, ids)
        timer = self._scheduler.call_later(timeout, waiter.set)
        try:
            await waiter
        finally:
            timer.cancel()
            self._remove(waiter, ids)
            self._by_request.pop(request_id, None)
        return waiter.woken_by

    def _add(self, waiter: Waiter, ids: Sequence[str]) -> None:
        self._count += len(ids)
        for watched_id in ids:
            waiting = self._watched.setdefault(watched_id, waiter)
            if isinstance(waiting, dict):
                waiting[waiter] = None
            elif waiting is not waiter:
                self._watched[watched_id] = {waiting: None, waiter: None}

    def _remove(self, waiter: Waiter, ids: Sequence[str]) -> None:
        self._count -= len(ids)
        for watched_id in ids:
            waiting = self._watched[watched_id]
            if isinstance(waiting, dict) and len(waiting) > 1:
                del waiting[waiter]
            else:
                del self._watched[watched_id]
