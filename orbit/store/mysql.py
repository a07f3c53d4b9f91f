"""MySQL 8.4 through aiomysql."""

import asyncio
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import SplitResult, parse_qs, unquote, unquote_to_bytes

import aiomysql
from pymysql import MySQLError
from pymysql.constants import CLIENT

from orbit.store.sql import Dialect, Disconnected, NullRejected, Row, StoreError, TableDefinition, Transient

T = TypeVar("T")

PACKET_BYTES = 256 << 10
SHORT_STATEMENT_BYTES = 200
SMALLEST_PACKET_LIMIT = 32 << 20
CONNECT_SECONDS = 3

NULL_REJECTED = 1048
LOCK_CONFLICTS = {1205, 1213, 3572}
QUERY_TIMED_OUT = 3024
TOO_MANY_CONNECTIONS = {1040, 1203, 1226}
NO_LINK = {0, *range(1152, 1162), *range(2000, 2100)}
# The rest: shutting down, offline, out of space, killed, read-only, or idle too long.
UNUSABLE = TOO_MANY_CONNECTIONS | NO_LINK | {1021, 1053, 1114, 1180, 1290, 1317, 1792, 1836, 1927, 3032, 4031}


class MySqlDialect:
    begin = "BEGIN"
    now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    lock_rows = " FOR UPDATE NOWAIT"
    is_primary = "NOT @@read_only"
    tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
    foreign_keys = (
        "SELECT table_name, referenced_table_name FROM information_schema.referential_constraints"
        " WHERE constraint_schema = DATABASE()"
    )

    def overwrite(self, columns: Sequence[str]) -> str:
        return " AS new ON DUPLICATE KEY UPDATE " + ",".join(f"{column}=new.{column}" for column in columns)

    def use_index(self, name: str) -> str:
        return f" FORCE INDEX ({name})"

    def created_at(self, table: str) -> str:
        return (
            "SELECT UNIX_TIMESTAMP(create_time) * 1000000 FROM information_schema.tables"
            f" WHERE table_schema = DATABASE() AND table_name = '{table}' AND create_time IS NOT NULL"
        )

    def create_table(self, table: TableDefinition) -> list[str]:
        parts = [f"{name} {kind} COMMENT '{comment}'" for name, kind, comment in table.columns]
        parts += [f"PRIMARY KEY ({table.primary_key})", *(f"KEY {name} ({on})" for name, on in table.indexes.items())]
        return [f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(parts)}) ENGINE=InnoDB"]


class Cursor(aiomysql.Cursor):  # type: ignore[misc]
    async def _show_warnings(self, conn: object) -> None:
        """The base class spends a round trip on them."""


class Driver(aiomysql.Connection):  # type: ignore[misc]
    async def _request_authentication(self) -> None:
        """The base class goes on to log in without TLS when the server offers none."""
        if self._ssl_context and not self.server_capabilities & CLIENT.SSL:
            raise StoreError("the database URL asks for TLS, which this MySQL does not offer")
        await super()._request_authentication()


class MySqlConnection:
    dialect: Dialect = MySqlDialect()

    def __init__(self, raw: Any, timeout: float) -> None:
        self._raw, self._timeout = raw, timeout
        self.server = ""

    @classmethod
    async def open(cls, url: SplitResult, read_only: bool, timeout: float, idle_seconds: int) -> "MySqlConnection":
        raw = Driver(
            host=url.hostname,
            port=url.port or 3306,
            user=unquote(url.username or ""),
            password=unquote_to_bytes(url.password or "").decode("latin-1"),  # aiomysql encodes it as Latin-1.
            db=unquote(url.path[1:]),
            ssl=tls_for(url),
            autocommit=True,
            use_unicode=False,
            charset="utf8mb4",
            program_name="orbit",
        )
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await raw._connect()
        except (MySQLError, OSError) as error:
            raise _translate(error) from error
        connection = cls(raw, timeout)
        try:
            await connection._prepare(read_only, idle_seconds)
        except StoreError:
            connection.close()
            raise
        return connection

    async def query(self, statement: str) -> Sequence[Row]:
        try:
            return await self._exchange(statement)
        except StoreError:
            if not self.closed:
                await self._exchange("ROLLBACK")  # A lock time-out leaves the earlier statements in place.
            raise

    async def execute(self, *statements: str) -> None:
        await self.stream(statements)

    async def stream(self, statements: Iterable[str], meanwhile: Callable[[], None] | None = None) -> None:
        packets = _packets(statements)
        packet, more = next(packets)
        while more:
            packet, more = await self._run_beside(packet, packets.__next__)
        await (self.query(packet) if meanwhile is None else self._run_beside(packet, meanwhile))

    async def concerns(self) -> list[str]:
        [(flush, binary_log, sync_binlog, log_format, packet_limit)] = await self.query(
            "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog, @@binlog_format, @@max_allowed_packet"
        )
        if binary_log and log_format == b"STATEMENT":
            raise StoreError("MySQL's binlog_format is STATEMENT, which cannot log Orbit's writes: set it to ROW")
        if packet_limit < SMALLEST_PACKET_LIMIT:
            raise StoreError("MySQL's max_allowed_packet is too small for Orbit: set it to 32M or more")
        weak = {"innodb_flush_log_at_trx_commit": flush != 1, "sync_binlog": binary_log and sync_binlog != 1}
        return [f"MySQL's {name} is not 1, so a power cut can lose acknowledged work" for name in weak if weak[name]]

    @property
    def closed(self) -> bool:
        return bool(self._raw.closed)

    def close(self) -> None:
        self._raw.close()

    async def _run_beside(self, packet: str, work: Callable[[], T]) -> T:
        running = asyncio.ensure_future(self.query(packet))
        await asyncio.sleep(0)  # It is sent, and MySQL runs it while this thread works.
        try:
            return work()
        finally:
            await running

    async def _exchange(self, packet: str) -> Sequence[Row]:
        cursor = Cursor(self._raw)
        try:
            async with asyncio.timeout(self._timeout):
                await cursor.execute(packet)
                rows: Sequence[Row] = await cursor.fetchall()
                while await cursor.nextset():
                    pass
                return rows
        except (MySQLError, OSError) as error:
            translated = _translate(error)
            if isinstance(error, OSError) or isinstance(translated, Disconnected):
                self.close()
            raise translated from error

    async def _prepare(self, read_only: bool, idle_seconds: int) -> None:
        await self.execute(
            "SET SESSION sql_mode='STRICT_ALL_TABLES', transaction_isolation='READ-COMMITTED',"
            f" transaction_read_only={int(read_only)}, innodb_lock_wait_timeout=1, lock_wait_timeout=3,"
            f" wait_timeout={idle_seconds}, net_read_timeout={min(idle_seconds, 30)}, group_concat_max_len={1 << 30},"
            f" max_execution_time={int(self._timeout * 1000)}"
        )
        [(server, primary)] = await self.query(f"SELECT @@server_uuid, {self.dialect.is_primary}")
        self.server = server.decode()
        if not primary:
            raise Transient("MySQL is read-only: the URL must lead to the primary")


def tls_for(url: SplitResult) -> ssl.SSLContext | None:
    options = parse_qs(url.query, keep_blank_values=True)
    if unknown := options.keys() - {"ssl-ca"}:
        raise StoreError(f"the database URL has unknown option {min(unknown)!r}: the only one is ssl-ca=FILE|system")
    if not options:
        return None
    if not (authority := options["ssl-ca"][0]):
        raise StoreError("the database URL's ssl-ca is empty: give ssl-ca=FILE|system")
    try:
        return ssl.create_default_context(cafile=None if authority == "system" else authority)
    except OSError as error:
        raise StoreError(f"cannot load ssl-ca {authority!r}: {error}") from error


def _packets(statements: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each with whether more follow. Most transactions fit one, so they hold no lock while a node is frozen."""
    packet: list[str] = []
    size = 0
    for statement in statements:
        if size > PACKET_BYTES and len(statement) > SHORT_STATEMENT_BYTES:
            yield ";".join(packet), True
            packet, size = [], 0
        packet.append(statement)
        size += len(statement)
    yield ";".join(packet), False


def _translate(error: Exception) -> StoreError:
    if isinstance(error, TimeoutError):
        return Transient("MySQL did not answer in time")
    if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
        return Disconnected(f"MySQL's certificate was refused ({cause.verify_message}): check the host and ssl-ca")
    code = error.args[0] if isinstance(error, MySQLError) and error.args and isinstance(error.args[0], int) else 0
    message = f"MySQL: {error.args[-1] if error.args else type(error).__name__}"[:300]
    if code in UNUSABLE:
        return Disconnected(message)
    if code in LOCK_CONFLICTS or code == QUERY_TIMED_OUT:
        return Transient(message)
    return NullRejected(message) if code == NULL_REJECTED else StoreError(message)
