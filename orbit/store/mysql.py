"""One connection to MySQL 8.4 or MariaDB, through aiomysql."""

import asyncio
import os
import ssl
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeVar

import aiomysql
from pymysql import MySQLError
from pymysql.constants import CLIENT, CR, ER

from orbit.store.mysql_packets import SMALLEST_PACKET_LIMIT, packets
from orbit.store.mysql_url import Host, MySqlUrl, Tls
from orbit.store.sql import (
    RECORD_KEY,
    Dialect,
    Disconnected,
    NullRejected,
    Row,
    StoreError,
    TableDefinition,
    Transient,
)

T = TypeVar("T")

CONNECT_SECONDS = 3
PREPARE_SECONDS = 10
PACKET_HEADER_BYTES = 16
# MariaDB cannot put together a value that is larger than a packet.
SMALLEST_MARIADB_PACKET_LIMIT = 16 << 20
UNLIMITED = 2**64 - 1
SERVER = "/*!80014 @@server_uuid */ /*M! MD5(CONCAT_WS(' ', @@server_id, @@hostname, @@port)) */"

# The statement itself is wrong, so no server would take it. Any error not listed here may pass.
WRONG_STATEMENT = {
    ER.PARSE_ERROR,
    ER.BAD_FIELD_ERROR,
    ER.WRONG_VALUE_COUNT_ON_ROW,
    ER.DUP_ENTRY,
    ER.DATA_TOO_LONG,
    ER.WARN_DATA_OUT_OF_RANGE,
}
# These leave the connection sound: a lock was held (the third under NOWAIT), or a query took too long.
CONTENTION = {ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, 3572, ER.QUERY_TIMEOUT, ER.STATEMENT_TIMEOUT}
FIXES = {
    ER.ACCESS_DENIED_ERROR: "check the URL's user and password, and its TLS options if the user requires TLS",
    ER.BAD_DB_ERROR: "create it, or correct the URL",
    3159: "add ssl-ca=FILE to the URL",
}


class MySqlDialect:
    begin = "BEGIN"
    now = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"
    lock_rows = " FOR UPDATE NOWAIT"
    is_primary = "(CONCAT(@@read_only) IN ('0', 'OFF') AND NOT @@innodb_read_only)"  # MariaDB gives words.
    tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
    foreign_keys = (
        "SELECT table_name, referenced_table_name FROM information_schema.referential_constraints"
        " WHERE constraint_schema = DATABASE()"
    )

    def __init__(self, packet_limit: int = SMALLEST_PACKET_LIMIT) -> None:
        self._longest_binary = packet_limit // 4  # Only a hex literal can be sent in parts.

    def binary(self, data: bytes) -> str:
        """Half the size of hex. A doubled quote ends no literal, under any SQL mode."""
        if len(data) > self._longest_binary:
            return f"X'{data.hex()}'"
        escaped = data.replace(b"\\", b"\\\\").replace(b"'", b"''")
        return f"_binary'{escaped.decode('latin-1')}'"

    def is_server(self, server: str) -> str:
        return f"{SERVER}='{server}'"

    def overwrite(self, columns: Sequence[str], key: str = RECORD_KEY) -> str:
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


class MariaDbDialect(MySqlDialect):
    def overwrite(self, columns: Sequence[str], key: str = RECORD_KEY) -> str:
        return " ON DUPLICATE KEY UPDATE " + ",".join(f"{column}=VALUES({column})" for column in columns)


class Cursor(aiomysql.Cursor):  # type: ignore[misc]
    async def _show_warnings(self, conn: object) -> None:
        """The base class spends a round trip on them."""


class Driver(aiomysql.Connection):  # type: ignore[misc]
    prefers_tls = False
    _ssl_context: ssl.SSLContext | None

    async def _request_authentication(self) -> None:
        """The base class goes on to log in without TLS when the server offers none."""
        offered = self.server_capabilities & CLIENT.SSL
        if self._ssl_context and not offered:
            raise StoreError("the database URL asks for TLS, which this MySQL does not offer")
        if self.prefers_tls and offered and not self._ssl_context:
            self._ssl_context = Tls("REQUIRED").context()
            self.client_flag |= CLIENT.SSL
        await super()._request_authentication()


class MySqlConnection:
    dialect: Dialect = MySqlDialect()

    def __init__(self, raw: Any, host: Host) -> None:
        self._raw, self._timeout, self._packet_limit = raw, float(PREPARE_SECONDS), SMALLEST_PACKET_LIMIT
        self.host, self.server, self.writable = host, "", False

    @classmethod
    async def open(
        cls, url: MySqlUrl, host: Host, read_only: bool, timeout: float, idle_seconds: int, prefer_tls: bool
    ) -> Self:
        raw = Driver(
            host=host.name,
            port=host.port,
            user=url.user,
            password=url.password.decode("latin-1"),  # aiomysql encodes it as Latin-1.
            db=url.database,
            ssl=url.tls and url.tls.context(),
            autocommit=None,  # The driver would trust the greeting, which comes before the server's `init_connect`.
            use_unicode=False,
            charset="utf8mb4",
            program_name="orbit",
        )
        raw.prefers_tls = prefer_tls
        connection = cls(raw, host)
        try:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await raw._connect()
            except StoreError:
                raise
            except Exception as error:  # The driver raises anything at a greeting that it cannot parse.
                raise _translate(error, host) from error
            await connection._prepare(read_only, timeout, idle_seconds)
        except BaseException:
            connection.close()
            raise
        return connection

    async def query(self, statement: str) -> Sequence[Row]:
        rows: Sequence[Row] = ()
        for packet, _ in packets([statement], self._packet_limit - PACKET_HEADER_BYTES):
            rows = await self._run(packet)
        return rows

    async def execute(self, *statements: str) -> None:
        await self.stream(statements)

    async def stream(self, statements: Iterable[str], meanwhile: Callable[[], None] | None = None) -> None:
        rest = packets(statements, self._packet_limit - PACKET_HEADER_BYTES)
        packet, more = next(rest)
        while more:
            packet, more = await self._run_beside(packet, rest.__next__)
        await (self.query(packet) if meanwhile is None else self._run_beside(packet, meanwhile))

    async def concerns(self) -> list[str]:
        [(flush, binary_log, sync_binlog, log_format)] = await self.query(
            "SELECT @@innodb_flush_log_at_trx_commit, @@log_bin, @@sync_binlog, @@binlog_format"
        )
        if binary_log and log_format == b"STATEMENT":
            raise StoreError("MySQL's binlog_format is STATEMENT, which cannot log Orbit's writes: set it to ROW")
        if isinstance(self.dialect, MariaDbDialect) and self._packet_limit < SMALLEST_MARIADB_PACKET_LIMIT:
            raise StoreError("MariaDB's max_allowed_packet is too small for Orbit: set it to 16M or more")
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

    async def _run(self, packet: str) -> Sequence[Row]:
        try:
            return await self._exchange(packet)
        except StoreError:
            if not self.closed:
                await self._exchange("ROLLBACK")  # A lock time-out leaves the earlier statements in place.
            raise

    async def _exchange(self, packet: str) -> Sequence[Row]:
        """Gives the rows of the last statement."""
        cursor = Cursor(self._raw)
        try:
            async with asyncio.timeout(self._timeout):
                await cursor.execute(packet.encode("latin-1"))
                while await cursor.nextset():
                    pass
                rows: Sequence[Row] = await cursor.fetchall()
                return rows
        except (MySQLError, OSError) as error:
            translated = _translate(error, self.host)
            if isinstance(error, OSError) or isinstance(translated, Disconnected):
                self.close()
            raise translated from error

    async def _prepare(self, read_only: bool, timeout: float, idle_seconds: int) -> None:
        """Sets all that Orbit relies on, whatever the server's defaults and its `init_connect` have set.

        Only MySQL runs what is in /*!80014 */, and only MariaDB what is in /*M! */.
        """
        self._timeout = min(timeout, PREPARE_SECONDS)
        [(version, server, writable, self._packet_limit)] = await self._exchange(
            "ROLLBACK AND NO CHAIN NO RELEASE; SET NAMES utf8mb4;"
            " SET SESSION character_set_client=binary, autocommit=1, completion_type='NO_CHAIN',"
            " sql_mode='STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',"
            f" time_zone='+00:00', timestamp=DEFAULT, sql_safe_updates=0, sql_select_limit={UNLIMITED},"
            f" max_join_size={UNLIMITED}, sql_auto_is_null=0, unique_checks=1, max_sort_length=1024,"
            f" group_concat_max_len={1 << 30}, innodb_lock_wait_timeout=1, lock_wait_timeout=3,"
            f" wait_timeout={idle_seconds}, net_read_timeout={min(idle_seconds, 30)}, net_write_timeout=60"
            f" /*M! , max_statement_time={timeout}, idle_transaction_timeout=0, idle_write_transaction_timeout=0 */"
            f" /*!80014 , max_execution_time={int(timeout * 1000)},"
            # Otherwise a group's new primary answers before it has applied the old one's commits, which then look lost.
            " group_replication_consistency=IF(@@group_replication_consistency='EVENTUAL',"
            " 'BEFORE_ON_PRIMARY_FAILOVER', @@group_replication_consistency) */;"
            f" SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ {'ONLY' if read_only else 'WRITE'};"
            f" SELECT VERSION(), {SERVER},"
            f" {self.dialect.is_primary}, @@max_allowed_packet"
        )
        self._timeout, self.server, self.writable = timeout, server.decode(), bool(writable)
        self.dialect = (MariaDbDialect if b"MariaDB" in version else MySqlDialect)(self._packet_limit)
        if self._packet_limit < SMALLEST_PACKET_LIMIT:
            raise StoreError("MySQL's max_allowed_packet is too small for Orbit: set it to 64M")


def error_code(error: BaseException | None) -> int:
    """MySQL's number for one of the driver's errors, or 0."""
    return error.args[0] if isinstance(error, MySQLError) and error.args and isinstance(error.args[0], int) else 0


def _translate(error: Exception, host: Host) -> StoreError:
    if isinstance(error, TimeoutError):
        return Transient("MySQL did not answer in time")
    if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
        return Disconnected(
            f"MySQL's certificate was refused ({cause.verify_message}): ssl-ca must be the authority that signed it,"
            " and one that does not name the host needs ssl-mode=VERIFY_CA"
        )
    code = error_code(error)
    if code == CR.CR_CONN_HOST_ERROR and isinstance(cause, OSError):  # The driver's text has no port and no reason.
        reason = os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else cause
        return Disconnected(f"cannot connect to MySQL at {host}: {reason}")
    message = f"MySQL: {error.args[-1] if error.args else type(error).__name__}"[:300]
    if code == ER.BAD_NULL_ERROR:
        return NullRejected(message)
    if code in WRONG_STATEMENT:
        return StoreError(message)
    if code in CONTENTION:
        return Transient(message)
    return Disconnected(f"{message}: {FIXES[code]}" if code in FIXES else message)
