"""A database and nodes with no threads, sockets or real time. Everything above the sockets is the production code."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from orbit.actors.node.state import NodeState
from orbit.actors.runtime.actor import Link
from orbit.actors.runtime.messages import ActorInfo
from orbit.actors.runtime.promise import Promise, resolved, spawn
from orbit.actors.runtime.scheduler import SECOND, VirtualScheduler
from orbit.actors.storage.persistence import DatabaseWorker, Role
from orbit.node import Node, session_for
from orbit.store import migrations, provisioning
from orbit.store.database import Database, Session, system_time
from orbit.store.sql import Connection, Job, Row, Transient
from orbit.store.sqlite import SqliteConnection
from orbit_sdk.wire.access import SCOPES

T = TypeVar("T")

# Runs a coroutine that does real I/O to its end. SQLite's never suspend, and need none.
Runner = Callable[[Any], Any]


def run_inline(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("this database needs an event loop: give the machine a `runner`")


class InlineDatabaseWorker:
    """Runs each job whole, in a callback of its own, while virtual time stands still."""

    def __init__(self, scheduler: VirtualScheduler, session: Session, runner: Runner) -> None:
        self.waiting = 0
        self._scheduler, self._session, self._runner = scheduler, session, runner
        self._alive = True

    def run(self, job: Job[T]) -> Promise[T]:
        promise: Promise[T] = Promise()
        self.waiting += 1
        self._scheduler.call_soon(partial(self._run, job, promise))
        return promise

    def shut_down(self) -> Promise[None]:
        return resolved(None)

    def kill(self) -> None:
        self._alive = False
        self._session.close()

    def describe(self, name: str) -> ActorInfo:
        return ActorInfo(name, type(self).__name__, mailbox=self.waiting)

    def _run(self, job: Job[T], promise: Promise[T]) -> None:
        self.waiting -= 1
        try:
            if not self._alive:
                raise Transient("the database session is restarting")
            value = self._runner(self._session.run(job))
        except Exception as error:
            promise.fail(error)
        else:
            promise.set(value)


class VirtualDatabase(Database):
    """Makes MySQL's clock follow virtual time, as SQLite's does."""

    async def connect(self, read_only: bool, timeout: float, idle_seconds: int) -> Connection:
        connection = await super().connect(read_only, timeout, idle_seconds)
        if not isinstance(connection, SqliteConnection):
            query, shown = connection.query, None

            async def on_time(statement: str) -> Sequence[Row]:
                nonlocal shown
                if shown != (now := self._wall_clock()):
                    await query(f"SET timestamp={now // SECOND}.{now % SECOND:06}")
                    shown = now
                return await query(statement)

            connection.query = on_time  # type: ignore[method-assign]
        return connection


class Machine:
    def __init__(
        self,
        url: str,
        start_time: int | None = None,
        entropy: Callable[[int], bytes] = os.urandom,
        runner: Runner = run_inline,
    ) -> None:
        """`start_time` is in Unix microseconds. The database's clock follows virtual time."""
        self.scheduler = VirtualScheduler()
        self.url, self.entropy, self._runner = url, entropy, runner
        self._start_time = system_time() if start_time is None else start_time
        if self.run_job(migrations.version) < migrations.LATEST:
            self.run_job(migrations.migrate)

    def now(self) -> int:
        return self._start_time + self.scheduler.now()

    def database(self) -> Database:
        return VirtualDatabase(self.url, self.now)

    def run_job(self, job: Job[T]) -> T:
        session = Session(self.database())
        try:
            result: T = self._runner(session.run(job))
            return result
        finally:
            session.close()

    def bootstrap(self, namespace: str = "default", scopes: Sequence[str] = SCOPES) -> str:
        """Gives the secret of a new token."""
        return self.run_job(
            partial(provisioning.bootstrap, namespace=namespace, name="test", scopes=scopes, entropy=self.entropy)
        )

    def start_node(self, address: str = "http://node", lease: int = 30 * SECOND) -> Node:
        """A node that reuses a dead one's address takes over at once. Crash one with `node.root.kill()`."""
        node_state, database = NodeState(self.scheduler, self.entropy, address, lease), self.database()

        def start_database_worker(role: Role, link: Link) -> DatabaseWorker:
            return InlineDatabaseWorker(self.scheduler, session_for(database, node_state, role), self._runner)

        return Node(node_state, start_database_worker)

    def wait(self, promise: Promise[T], within: int = 120 * SECOND) -> T:
        """Lets virtual time pass only if the promise needs it to."""
        if not self.scheduler.run_until(lambda: promise.done, within):
            raise TimeoutError(f"no answer came in {within // SECOND} s of virtual time")
        return promise.get()

    def run(self, coroutine: Any) -> Any:
        return self.wait(spawn(self.scheduler, coroutine))
