"""A database URL, and sessions on it that reconnect by themselves."""

import os
import time
from collections.abc import Callable
from math import ceil
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, unquote_to_bytes

from orbit.store.mysql_url import Host, MySqlUrl
from orbit.store.sql import Connection, Disconnected, Job, StoreError, Transient
from orbit.store.sqlite import SqliteConnection

T = TypeVar("T")

SQLITE = "sqlite:///"
IN_MEMORY = ":memory:"
URL_FORMS = "give mysql://user:password@host:port/name or sqlite:///PATH"
REST_AFTER_FAILURE = 100_000
PATIENT_FOR = 60_000_000
# Firewalls forget idle connections without a word, and the next query would wait out its whole time-out.
LONGEST_IDLE = 60_000_000


def system_time() -> int:
    return time.time_ns() // 1000


def sqlite_url(path: Path) -> str:
    return SQLITE + quote(bytes(path))


def _sqlite_name(url: str) -> str | None:
    """What SQLite is asked to open: an absolute path, or one of its own `file:` URIs, which it decodes itself."""
    written = url.removeprefix(SQLITE)
    if written == url or not written or "%00" in written:
        return None
    if written.startswith("file:") or written == IN_MEMORY:
        return written
    return str(Path(os.fsdecode(unquote_to_bytes(os.fsencode(written)))).absolute())


class Database:
    def __init__(self, url: str, wall_clock: Callable[[], int] = system_time) -> None:
        """`wall_clock` is SQLite's idea of the time. MySQL has its own."""
        self._wall_clock = wall_clock
        try:
            self._place = _sqlite_name(url) or MySqlUrl.parse(url)
        except ValueError:
            raise StoreError(
                f"the database URL is not valid: {URL_FORMS}, with special characters percent-encoded"
            ) from None
        # The server that the writer uses. A reader elsewhere is on a demoted primary, whose rows are out of date.
        self.primary: str | None = None
        self._writer_host: Host | None = None
        # What broke the writer's connection has most likely broken the readers' too, and may have left them open.
        self.writer_breaks = 0

    @property
    def blocks(self) -> bool:
        """Whether its statements hold up the thread that runs them."""
        return isinstance(self._place, str)

    async def connect(self, read_only: bool, timeout: float, idle_seconds: int) -> Connection:
        if self._place == IN_MEMORY:
            raise StoreError(f"each connection to {IN_MEMORY} gets a database of its own: give the path of a file")
        if isinstance(self._place, str):
            return SqliteConnection(self._place, read_only, self._wall_clock)
        from orbit.store import mysql_hosts  # Slow to import, and SQLite needs none of it.

        only = self._writer_host if read_only else None
        connection = await mysql_hosts.connect(self._place, read_only, timeout, idle_seconds, only=only)
        if not read_only:
            self._writer_host = connection.host
        return connection


class Session:
    """Runs jobs one at a time. Every job must be safe to run twice."""

    def __init__(
        self,
        database: Database,
        read_only: bool = False,
        timeout: float = 5,
        idle_seconds: int = 600,
        monotonic: Callable[[], int] = lambda: time.monotonic_ns() // 1000,
    ) -> None:
        self._database, self._read_only, self._monotonic = database, read_only, monotonic
        self._timeout, self._idle_seconds = timeout, idle_seconds
        self._connection: Connection | None = None
        self._outage: tuple[int, str] | None = None
        self._writer_breaks = self._used_at = 0
        self._patient_until: int | None = None

    async def run(self, job: Job[T]) -> T:
        if self._patient_until is not None and self._monotonic() > self._patient_until:
            self._patient_until = None
            self.close()
        connection, now = self._connection, self._monotonic()
        doubtful = self._read_only and (
            self._writer_breaks != self._database.writer_breaks or now > self._used_at + LONGEST_IDLE
        )
        self._used_at = now
        if connection and not (doubtful or connection.closed) and connection.server == self._database.primary:
            try:
                return await self._run_on(connection, job)
            except Transient as error:
                self._database.writer_breaks += connection.closed and not self._read_only
                if not isinstance(error, Disconnected):
                    raise
        return await self._run_on(await self._reconnect(), job)

    async def _run_on(self, connection: Connection, job: Job[T]) -> T:
        began = self._monotonic()
        try:
            return await job(connection)
        except Disconnected:
            # A reply that is slow on its way looks to MySQL like an idle client, so the next connection allows more.
            if self._monotonic() - began >= self._idle_seconds * 1_000_000:
                self._patient_until = self._monotonic() + PATIENT_FOR
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    async def _reconnect(self) -> Connection:
        self.close()
        # Jobs that queued up behind a slow failure fail at once, and do not each wait for their own.
        if self._outage is not None and self._monotonic() < self._outage[0]:
            raise Transient(self._outage[1])
        try:
            idle_seconds = max(self._idle_seconds, 0 if self._patient_until is None else ceil(self._timeout))
            connection = self._connection = await self._database.connect(self._read_only, self._timeout, idle_seconds)
        except Transient as error:
            self._outage = (self._monotonic() + REST_AFTER_FAILURE, str(error))
            raise
        self._writer_breaks = self._database.writer_breaks
        if not self._read_only or self._database.primary is None:
            self._database.primary = connection.server
        elif connection.server != self._database.primary:
            raise Transient("the database's primary is changing")
        return connection
