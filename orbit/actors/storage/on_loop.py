"""A MySQL session on the node's own thread. Handing a commit to another thread and back costs as much as it does."""

import asyncio
from collections import deque
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from orbit.actors.runtime.actor import Link, LoopActor
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import ActorInfo, Message
from orbit.actors.runtime.promise import Promise, resolved
from orbit.actors.runtime.scheduler import Scheduler
from orbit.actors.storage.guest_loop import GuestLoop
from orbit.actors.storage.persistence import Urgent, outcome_of, restarting
from orbit.store.database import Session
from orbit.store.sql import Job

T = TypeVar("T")


class RunNext(Message, frozen=True):
    """From the actor itself, when it has jobs and none is under way."""


class PersistenceActor(LoopActor):
    def __init__(self, scheduler: Scheduler, session: Session, link: Link) -> None:
        super().__init__(Dispatcher(scheduler, scheduler.now), link)
        self._session, self._guest = session, GuestLoop(scheduler.hurry)
        self._jobs: deque[tuple[Job[Any], Promise[Any]]] = deque()  # The first is under way.
        self._running: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    def run(self, job: Job[T]) -> Promise[T]:
        answer = Promise[Any]()
        if not self.alive:
            answer.fail(restarting())
            return answer
        if not self._jobs:
            self.actor_ref.tell(RunNext())
        self._jobs.insert(1 if isinstance(job, Urgent) else len(self._jobs), (job, answer))
        return answer

    def on_run_next(self, message: RunNext) -> None:
        self._running = self._guest.loop.create_task(self._run_first())
        self._guest.run_ready()

    def shut_down(self) -> Promise[None]:
        if not self._jobs:
            return resolved(None)
        finished = Promise[None]()
        self._jobs[-1][1].when_done(finished.set)
        return finished

    def on_stop(self) -> None:
        if self._running is not None:
            self._running.cancel()
        self._session.close()
        self._guest.close()
        while self._jobs:
            self._jobs.popleft()[1].fail(restarting())

    def describe(self, name: str) -> ActorInfo:
        return replace(super().describe(name), mailbox=self.waiting)

    async def _run_first(self) -> None:
        outcome = await outcome_of(self._session, self._jobs[0][0])
        if self.alive:
            self.dispatcher.scheduler.call_soon(partial(self._jobs.popleft()[1].settle, *outcome))
            if self._jobs:
                self.actor_ref.tell(RunNext())
