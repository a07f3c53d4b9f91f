"""A database session on a thread of its own."""

import asyncio
import queue
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

import pykka

from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.messages import ActorInfo, Message
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler
from orbit.actors.storage.persistence import Urgent, outcome_of, restarting
from orbit.store.database import Session
from orbit.store.sql import Job

T = TypeVar("T")


class RunJob(Message, frozen=True):
    """From the scheduler's thread. A job is one transaction or query, and touches no actor's state."""

    number: int
    job: Job[Any]


class Jobs(queue.Queue[Any]):
    def _put(self, envelope: Any) -> None:
        urgent = isinstance(envelope.message, RunJob) and isinstance(envelope.message.job, Urgent)
        self.queue.insert(0 if urgent else len(self.queue), envelope)


class PersistenceActor(pykka.ThreadingActor):
    """Has a thread and an asyncio loop of its own, since SQLite blocks and a large answer takes long to read."""

    use_daemon_thread = True

    def __init__(self, session: Session, done: Callable[[int, Any, Exception | None], None], crashed: Link) -> None:
        super().__init__()
        self._session, self._done, self._crashed = session, done, crashed
        self._loop = asyncio.new_event_loop()

    @staticmethod
    def _create_actor_inbox() -> Jobs:
        return Jobs()

    def on_receive(self, message: RunJob) -> None:
        self._done(message.number, *self._loop.run_until_complete(outcome_of(self._session, message.job)))

    def on_failure(self, exception_type: Any, exception_value: Any, traceback: Any) -> None:
        self.on_stop()
        self._crashed(exception_value)

    def on_stop(self) -> None:
        self._session.close()
        self._loop.run_until_complete(asyncio.sleep(0))  # Lets the transport close its socket.
        self._loop.close()


class ThreadedDatabaseWorker:
    """The scheduler's side of a `PersistenceActor`."""

    def __init__(self, scheduler: Scheduler, session: Session, link: Link) -> None:
        self._ref = PersistenceActor.start(
            session,
            lambda *outcome: scheduler.call_from_thread(partial(self._settle, *outcome)),
            lambda error: scheduler.call_from_thread(partial(link, error)),
        )
        self._waiting: dict[int, Promise[Any]] = {}
        self._numbers = count()
        self._handled = 0
        self._started = time.monotonic()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def run(self, job: Job[T]) -> Promise[T]:
        number = next(self._numbers)
        promise = self._waiting[number] = Promise[Any]()
        try:
            self._ref.tell(RunJob(number, job))
        except pykka.ActorDeadError:
            self._abandon(number)
        return promise

    def shut_down(self) -> Promise[None]:
        finished: Promise[None] = Promise()
        if self._waiting:
            next(reversed(self._waiting.values())).when_done(finished.set)
        else:
            finished.set()
        return finished

    def kill(self) -> None:
        self._ref.stop(block=False)
        for number in list(self._waiting):
            self._abandon(number)

    def describe(self, name: str) -> ActorInfo:
        uptime_ms = int((time.monotonic() - self._started) * 1000)
        return ActorInfo(name, "PersistenceActor", mailbox=self.waiting, handled=self._handled, uptime_ms=uptime_ms)

    def _abandon(self, number: int) -> None:
        self._settle(number, None, restarting())

    def _settle(self, number: int, value: object, error: Exception | None) -> None:
        self._handled += 1
        if promise := self._waiting.pop(number, None):
            promise.settle(value, error)
