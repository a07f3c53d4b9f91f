"""SQLite, for one node. Its coroutines never suspend, so they need no event loop."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence

from orbit.store.sql import RECORD_KEY, Dialect, Disconnected, NullRejected, Row, StoreError, TableDefinition, Transient

OLDEST_VERSION = (3, 34)
# The statement itself is wrong. Any error not listed here may pass.
WRONG_STATEMENT = {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG}
CONTENTION = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED}


class SqliteDialect:
    begin = "BEGIN IMMEDIATE"
    now = "orbit_now()"
    lock_rows = ""
    is_primary = "1"
    tables = "SELECT name FROM sqlite_schema WHERE type = 'table'"
    foreign_keys = 'SELECT s.name, k."table" FROM sqlite_schema s, pragma_foreign_key_list(s.name) k'

    def overwrite(self, columns: Sequence[str], key: str = RECORD_KEY) -> str:
        return f" ON CONFLICT ({key}) DO UPDATE SET " + ",".join(f"{column}=excluded.{column}" for column in columns)

    def binary(self, data: bytes) -> str:
        return f"X'{data.hex()}'"

    def is_server(self, server: str) -> str:
        return "1"

    def use_index(self, name: str) -> str:
        return f" INDEXED BY {name}"

    def created_at(self, table: str) -> str:
        return "SELECT 0 WHERE 0"

    def create_table(self, table: TableDefinition) -> list[str]:
        columns = "".join(
            f"\n  {name} {'INTEGER' if 'INT' in kind else 'BLOB'}{' NOT NULL' * ('NOT NULL' in kind)}, -- {comment}"
            for name, kind, comment in table.columns
        )
        return [
            f"CREATE TABLE IF NOT EXISTS {table.name} ({columns}\n  PRIMARY KEY ({table.primary_key})) WITHOUT ROWID",
            *(f"CREATE INDEX IF NOT EXISTS {name} ON {table.name} ({on})" for name, on in table.indexes.items()),
        ]


class SqliteConnection:
    dialect: Dialect = SqliteDialect()
    server = "sqlite"

    def __init__(self, path: str, read_only: bool, wall_clock: Callable[[], int]) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and Orbit needs 3.34 or later: use a Python with a"
                " newer one, or give a MySQL URL"
            )
        self.closed = False
        try:
            self._raw = sqlite3.connect(
                path, timeout=3, isolation_level=None, check_same_thread=False, cached_statements=0, uri=True
            )
            # On macOS, only `fullfsync` makes the drive write out its cache. Other systems ignore it.
            self._raw.executescript(
                f"PRAGMA fullfsync=ON; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-32000;"
                f" PRAGMA query_only={int(read_only)}"
            )
        except sqlite3.Error as error:
            raise Transient(f"SQLite cannot open {path}: {error}") from error
        self._raw.text_factory = bytes
        self._raw.create_function("orbit_now", 0, wall_clock)

    async def query(self, statement: str) -> Sequence[Row]:
        try:
            return self._raw.execute(statement).fetchall()
        except sqlite3.Error as error:
            translated = _translate(error)
            if isinstance(translated, Disconnected):
                self.close()
            else:
                self._raw.rollback()
            raise translated from error

    async def execute(self, *statements: str) -> None:
        await self.stream(statements)

    async def stream(self, statements: Iterable[str], meanwhile: Callable[[], None] | None = None) -> None:
        for statement in statements:
            await self.query(statement)

    async def concerns(self) -> list[str]:
        return []

    def close(self) -> None:
        self.closed = True
        self._raw.close()


def _translate(error: sqlite3.Error) -> StoreError:
    code, message = getattr(error, "sqlite_errorcode", 0), f"SQLite: {error}"  # Python's own errors have no code.
    if code == sqlite3.SQLITE_CONSTRAINT_NOTNULL:
        return NullRejected(message)
    if code & 0xFF in WRONG_STATEMENT:
        return StoreError(message)
    return Transient(message) if code & 0xFF in CONTENTION else Disconnected(message)
