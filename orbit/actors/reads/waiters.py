"""Callers who wait for tasks or instances to come to rest."""

from collections.abc import Sequence

from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler

# By id, each waiting caller's promise and the ids that have woken it.
Watched = dict[str, dict[Promise[None], list[str]]]


class Waiters:
    def __init__(self, scheduler: Scheduler, watched: Watched) -> None:
        self._scheduler, self.watched = scheduler, watched

    def wake(self, watched_id: str) -> None:
        for promise, woken in self.watched.get(watched_id, {}).items():
            woken.append(watched_id)
            promise.set()

    async def any_of(self, ids: Sequence[str], timeout: int) -> list[str]:
        """Resumes in the turn that brings one to rest, with all that came to rest before it resumed."""
        promise, woken = Promise[None](), list[str]()
        for watched_id in ids:
            self.watched.setdefault(watched_id, {})[promise] = woken
        timer = self._scheduler.call_later(timeout, promise.set)
        try:
            await promise
        finally:
            timer.cancel()
            for watched_id in ids:
                waiting = self.watched[watched_id]
                del waiting[promise]
                if not waiting:
                    del self.watched[watched_id]
        return woken
