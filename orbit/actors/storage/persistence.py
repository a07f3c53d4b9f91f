"""The persistence actor, which runs every write transaction of a node in turn, and the readers beside it."""

import asyncio
import queue
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from typing import Any, Literal, Protocol, TypeVar

import pykka

from orbit.actors.runtime.actor import Child, Link
from orbit.actors.runtime.messages import ActorInfo, Message, Overloaded
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler
from orbit.actors.storage.shared_commits import SharedCommits
from orbit.store.database import Session
from orbit.store.sql import Job, StoreError, Transient

T = TypeVar("T")

# Look-ups have a reader to themselves, so that a slow list never delays a start.
Role = Literal["persistence", "lookups", "queries-1", "queries-2"]
QUERY_ROLES: tuple[Role, ...] = ("queries-1", "queries-2")
ROLES: tuple[Role, ...] = ("persistence", "lookups", *QUERY_ROLES)
MOST_WAITING_QUERIES = 500


class DatabaseWorker(Child, Protocol):
    """Runs jobs on one database session, in order."""

    @property
    def waiting(self) -> int: ...

    def run(self, job: Job[T]) -> Promise[T]: ...


class Storage:
    """The node's current database workers. The supervisor replaces one when it restarts it."""

    def __init__(self) -> None:
        self.database_workers: dict[Role, DatabaseWorker] = {}
        self.namespaces = 1  # How many share it
        self.shared_commits = SharedCommits(self.write)
        self._queries: dict[Hashable, deque[tuple[Job[Any], Promise[Any]]]] = {}  # By sender, served longest ago first
        self._running: dict[Role, Hashable] = {}
        self._starting = False

    def write(self, job: Job[T]) -> Promise[T]:
        return self.database_workers["persistence"].run(job)

    def look_up(self, job: Job[T]) -> Promise[T]:
        return self.database_workers["lookups"].run(job)

    def query(self, job: Job[T], sender: Hashable, may_refuse: bool) -> Promise[T]:
        """Senders take turns, and none gets both connections if it would keep another namespace waiting."""
        waiting, answer = self._queries.setdefault(sender, deque()), Promise[Any]()
        if may_refuse and len(waiting) >= MOST_WAITING_QUERIES:
            raise Overloaded("too many reads are waiting")
        waiting.append((job, answer))
        self._start_queries()
        return answer

    def _start_queries(self) -> None:
        if self._starting:  # A dead connection fails a job at once, which comes back here.
            return
        self._starting = True
        while free := [role for role in QUERY_ROLES if role not in self._running]:
            busy = self._running.values() if self.namespaces > 1 else ()
            if (sender := next((each for each in self._queries if each not in busy), None)) is None:
                break
            waiting = self._queries.pop(sender)
            job, answer = waiting.popleft()
            if waiting:
                self._queries[sender] = waiting
            self._running[free[0]] = sender
            outcome = self.database_workers[free[0]].run(job)
            outcome.when_done(partial(self._end_query, free[0], outcome, answer))
        self._starting = False

    def _end_query(self, role: Role, outcome: Promise[Any], answer: Promise[Any]) -> None:
        del self._running[role]
        answer.settle(None if outcome.error else outcome.get(), outcome.error)
        self._start_queries()


class RunJob(Message, frozen=True):
    """From the scheduler's thread. A job is one transaction or query, and touches no actor's state."""

    number: int
    job: Job[Any]


class Urgent(partial[T]):
    """A job that overtakes those that wait, so that busy namespaces cannot cost the node its lease."""


class Jobs(queue.Queue[Any]):
    def _put(self, envelope: Any) -> None:
        urgent = isinstance(envelope.message, RunJob) and isinstance(envelope.message.job, Urgent)
        self.queue.insert(0 if urgent else len(self.queue), envelope)


class PersistenceActor(pykka.ThreadingActor):
    """Has a thread and an asyncio loop of its own, since aiomysql needs one and SQLite blocks."""

    use_daemon_thread = True

    def __init__(self, session: Session, done: Callable[[int, Any, Exception | None], None], crashed: Link) -> None:
        super().__init__()
        self._session, self._done, self._crashed = session, done, crashed
        self._loop = asyncio.new_event_loop()

    @staticmethod
    def _create_actor_inbox() -> Jobs:
        return Jobs()

    def on_receive(self, message: RunJob) -> None:
        try:
            value = self._loop.run_until_complete(self._session.run(message.job))
        except Exception as error:
            if not isinstance(error, StoreError):
                self._session.close()  # The job may have left a transaction open.
            self._done(message.number, None, error)
        else:
            self._done(message.number, value, None)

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
        self._settle(number, None, Transient("the database session is restarting"))

    def _settle(self, number: int, value: object, error: Exception | None) -> None:
        self._handled += 1
        if promise := self._waiting.pop(number, None):
            promise.settle(value, error)
