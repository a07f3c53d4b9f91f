"""One SQLite in memory, reached as a remote server is: slowly, out of order, and sometimes not at all."""

import sqlite3
from collections import Counter, deque
from contextlib import suppress
from functools import partial

import msgspec
from pymysql import OperationalError

from orbit.actors.runtime.messages import ActorInfo
from orbit.actors.runtime.promise import Promise, sleep, spawn
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.workflows import workflows
from orbit.store import migrations, mysql, queries, references, tables
from orbit.store.compression import decompress
from orbit.store.database import Database
from orbit.store.mysql_url import Host
from orbit.store.sql import Disconnected, StoreError, Transient
from orbit.store.sqlite import SqliteConnection
from orbit.store.table import COMPRESSED, encode, size_of
from orbit.store.tail import IN_TABLE
from orbit.testing.machine import run_inline
from tests.simulation.handlers import LARGE_VALUE

TIMEOUT = 5 * SECOND
# What a switch of primary, a full disk, a changed password and a blocked host give, and codes that MySQL has yet to use
UNKNOWN_CODES = [4094, 3100, 3101, 1030, 1041, 1045, 1129, 1040, 9999, 54321]
WITNESS = (
    "CREATE TRIGGER witness AFTER INSERT ON orbit_journal BEGIN"
    " SELECT witness(NEW.namespace, NEW.batch, NEW.body, node) FROM orbit_namespaces WHERE id=NEW.namespace; END"
)


class InMemory(SqliteConnection):
    """It keeps prepared statements, since much of a run is heartbeats."""

    def __init__(self, now, witness):
        self._raw = sqlite3.connect(":memory:", isolation_level=None, cached_statements=256)
        self._raw.text_factory = bytes
        self._raw.create_function("orbit_now", 0, now)
        self._raw.create_function("witness", 4, witness)


class Server:
    def __init__(self, world):
        self.world = world
        self.sqlite = InMemory(world.now, lambda *row: self._journalled.append(row))
        self.on_commit = self.on_claim = None
        self.write_faults = self.read_faults = 0.0
        self.delayed_writes = 0
        self.commit_time = self.read_time = 0
        self.refusing = {}  # An error code by what gets it: "reader", "writer" or "commit"
        self._journalled = []
        self.run(migrations.migrate)
        self.query(WITNESS)

    def run(self, job):
        return run_inline(job(self.sqlite))

    def query(self, statement):
        return run_inline(self.sqlite.query(statement))

    def execute(self, writer, statements):
        """A batch is one call, so it has been committed exactly if this does not raise."""
        self._journalled = []
        run_inline(self.sqlite.execute(*statements))
        if len(self._journalled) > 1:
            self.world.note("shared commit", len(self._journalled))
        for namespace, number, body, owner in self._journalled:
            try:
                self.on_commit(namespace, number, self._whole(namespace, body), writer, owner and owner.decode())
            except Exception as error:
                self.world.crashed("the witness", error)

    def _whole(self, namespace, body):
        """A batch's changes, with the large records that it wrote straight to their tables, and what they refer to."""
        changes = msgspec.msgpack.decode(decompress(body))
        for name, bodies in changes.items():
            if large := [key for key, each in bodies.items() if each == IN_TABLE]:
                stored = self.run(partial(queries.fetch, namespace=namespace, table=tables.ALL[name], keys=large))
                bodies.update((key, encode(stored[key])) for key in large)
            for key in [key for key, each in bodies.items() if each and each.startswith(COMPRESSED)]:
                self.world.note("shared value")
                referring = tables.ALL[name].read(bodies[key])
                source = tables.ALL[referring.table]
                holder = self.run(partial(queries.fetch, namespace=namespace, table=source, keys=[referring.id]))
                bodies[key] = encode(
                    references.made_whole(tables.ALL[name], key, referring, source, holder[referring.id])
                )
        return encode(changes)

    def error(self, code):
        """What the production code makes of this error from the driver."""
        self.world.note("unknown error", code)
        return mysql._translate(OperationalError(code, f"error {code}"), Host("database", 3306))

    def execute_later(self, writer, statements):
        def arrive():
            self.delayed_writes -= 1
            with suppress(StoreError):
                self.execute(writer, statements)
                self.world.note("late write landed")

        self.delayed_writes += 1
        self.world.scheduler.call_later(self.world.leases(0, self.world.random.choice([0.001, 0.05, 1])), arrive)


class Route(Database):
    """One node's way to the server."""

    def __init__(self, server, process):
        super().__init__("sqlite:///:memory:")
        self.server, self.process = server, process
        self.member_id = None
        self.down_until = 0
        self.silent = False  # An outage swallows packets, rather than refusing them.

    async def connect(self, read_only, timeout, idle_seconds):
        await self.check(Transient, read_only)
        return Connection(self, read_only)

    async def check(self, refusal, is_reader):
        if code := self.server.refusing.get("reader" if is_reader else "writer"):
            raise self.server.error(code)
        if self.server.world.now() < self.down_until:
            if self.silent:
                await sleep(self.process, min(TIMEOUT, self.down_until - self.server.world.now()))
                raise Transient("the database did not answer in time")
            raise refusal("the database is down")


class Connection:
    """Other sessions run between any two calls, except within a transaction, which stands for its row locks."""

    server = "simulated"

    def __init__(self, route, is_reader):
        self._is_reader = is_reader
        self._route, self._server, self._world = route, route.server, route.server.world
        self.dialect = self._server.sqlite.dialect
        self.closed = self._in_transaction = False

    def close(self):
        self.closed = True

    async def query(self, statement):
        if self._in_transaction:
            return self._server.query(statement)
        await self._send()
        if self._world.stormy and self._world.chance(self._server.read_faults):
            self._break("failed read")
        rows = self._server.query(statement)
        if self._is_reader:
            self._check_size(statement, rows)
        if self._is_reader and self._server.read_time:
            await sleep(self._route.process, self._server.read_time)
        await self._travel()
        return rows

    async def stream(self, statements, meanwhile=None):
        if meanwhile:
            meanwhile()
        await self.execute(*statements)

    async def execute(self, *statements):
        world, server, writer = self._world, self._server, self._route.member_id
        fault = None
        if world.stormy and world.chance(server.write_faults):
            fault = world.random.choice(["failed write", "lost commit reply", "delayed write"])
        if "commit" in server.refusing and statements != (self.dialect.begin,):
            fault = "failed write"
        if self._in_transaction:
            self._in_transaction = False
            if fault == "failed write":
                server.execute(writer, ["ROLLBACK"])
                self._break(fault)
        else:
            await self._send()
            if statements == (self.dialect.begin,):
                self._in_transaction = True
                return server.execute(writer, statements)
            if fault == "delayed write":
                server.execute_later(writer, statements)
            if fault in ("failed write", "delayed write"):
                self._break(fault)
        server.execute(writer, statements)
        if "SET node=X" in statements[0]:
            server.on_claim(self._route.process.name)
        await self._travel()
        if server.commit_time:
            await sleep(self._route.process, server.commit_time)
        if fault:
            self._break("lost commit reply")
        return await self._check()

    def _check_size(self, statement, rows):
        """A read may pass its budget by one task or instance, which is read whole. One for a few keys has no budget."""
        by_owner = Counter()
        for row in rows:
            if len(row) == 2 and type(row[1]) is bytes and (size := size_of(len(row[1]), row[1])) >= LARGE_VALUE:
                by_owner[row[0][:16]] += size
                self._world.counts["large row read"] += 1
        large = list(by_owner.values())
        loads_instances = " id>" in statement or any(
            f"FROM orbit_{each} " in statement for each in ("inbox", "signals")
        )
        budget = max(queries.PAGE_BYTES, workflows.LOAD_BYTES if loads_instances else 0)
        holds = len(large) <= queries.FEW_KEYS or sum(large) - max(large) < budget
        self._world.require(holds, "a read keeps to its budget of bytes", large, statement[:200])

    async def _send(self):
        await self._travel()
        await self._check()

    async def _travel(self):
        if self._world.chance(0.35 if self._world.stormy else 0.03):
            await sleep(self._route.process, self._world.latency())

    async def _check(self):
        try:
            await self._route.check(Disconnected, self._is_reader)
        except StoreError:
            self.closed = True
            raise

    def _break(self, fault):
        self.closed = True
        self._world.note(fault, self._route.process.name)
        if self._world.chance(0.5):
            raise self._server.error(self._server.refusing.get("commit") or self._world.random.choice(UNKNOWN_CODES))
        raise self._world.random.choice([Disconnected, Transient])(fault)


class DatabaseWorker:
    """Like the persistence thread, it works through its queue even after it is killed, though nobody hears."""

    def __init__(self, process, session, link):
        self.link = link
        self._process, self._session = process, session
        self._jobs = deque()
        self._alive = True

    @property
    def waiting(self):
        return len(self._jobs)

    def run(self, job):
        promise = Promise()
        if not self._alive:
            promise.fail(Transient("the database session is restarting"))
            return promise
        self._jobs.append((job, promise))
        if len(self._jobs) == 1:
            self._process.call_soon(self._start)
        return promise

    def shut_down(self):
        finished = Promise()
        if self._jobs:
            self._jobs[-1][1].when_done(finished.set)
        else:
            finished.set()
        return finished

    def kill(self):
        self._alive = False
        for _, promise in list(self._jobs):
            promise.fail(Transient("the database session is restarting"))

    def describe(self, name):
        return ActorInfo(name, "DatabaseWorker", mailbox=self.waiting)

    def _start(self):
        outcome = spawn(self._process, self._session.run(self._jobs[0][0]))
        outcome.when_done(partial(self._finish, outcome))

    def _finish(self, outcome):
        _, promise = self._jobs.popleft()
        if self._jobs:
            self._process.call_soon(self._start)
        promise.settle(None if outcome.error else outcome.get(), outcome.error)
