"""A blocking cursor for the outbox's commands, on a connection that is found and set up as a node's is."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from orbit.store import mysql_hosts
from orbit.store.mysql import MySqlConnection
from orbit.store.mysql_url import MySqlUrl
from orbit.store.sql import Row, Transient

TIMEOUT_SECONDS = 30
IDLE_SECONDS = 8 * 3600


class BlockingCursor:
    def __init__(self, loop: asyncio.AbstractEventLoop, connection: MySqlConnection) -> None:
        self._loop, self._connection = loop, connection
        self._rows: Sequence[Row] = ()
        self.host = connection.host

    def execute(self, statement: str) -> None:
        self._rows = self._loop.run_until_complete(self._connection.query(statement))

    def fetchall(self) -> Sequence[Row]:
        return self._rows

    def require_writable(self) -> None:
        self.execute(f"SELECT {self._connection.dialect.is_primary}")
        if not self._rows[0][0]:
            raise Transient(f"MySQL at {self.host} has turned read-only")


@contextmanager
def open_cursor(url: MySqlUrl, or_replica: bool = False) -> Iterator[BlockingCursor]:
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        connecting = mysql_hosts.connect(
            url, False, TIMEOUT_SECONDS, IDLE_SECONDS, or_replica=or_replica, prefer_tls=True
        )
        with closing(loop.run_until_complete(connecting)) as connection:
            yield BlockingCursor(loop, connection)
