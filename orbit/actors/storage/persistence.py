"""A node's database sessions: the persistence actor, which runs every write transaction in turn, and the readers."""

from collections import deque
from collections.abc import Hashable
from functools import partial
from typing import Any, Literal, Protocol, TypeVar

from orbit.actors.runtime.actor import Child
from orbit.actors.runtime.messages import Overloaded
from orbit.actors.runtime.promise import Promise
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


class Urgent(partial[T]):
    """A job that overtakes those that wait, so that busy namespaces cannot cost the node its lease."""


def restarting() -> Transient:
    return Transient("the database session is restarting")


async def outcome_of(session: Session, job: Job[Any]) -> tuple[Any, Exception | None]:
    try:
        return await session.run(job), None
    except Exception as error:
        if not isinstance(error, StoreError):
            session.close()  # The job may have left a transaction open.
        return None, error
