"""SQLite, for one node. Its coroutines never suspend, so they need no event loop."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence

from orbit.store.sql import Dialect, NullRejected, Row, StoreError, TableDefinition, Transient


class SqliteDialect:
    begin = "BEGIN IMMEDIATE"
    now = "orbit_now()"
    lock_rows = ""
    is_primary = "1"
    tables = "SELECT name FROM sqlite_schema WHERE type = 'table'"
    foreign_keys = 'SELECT s.name, k."table" FROM sqlite_schema s, pragma_foreign_key_list(s.name) k'

    def overwrite(self, columns: Sequence[str]) -> str:
        return " ON CONFLICT DO UPDATE SET " + ",".join(f"{column}=excluded.{column}" for column in columns)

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
        self.closed = False
        try:
            self._raw = sqlite3.connect(
                path, timeout=3, isolation_level=None, check_same_thread=False, cached_statements=0, uri=True
            )
            self._raw.executescript(
                f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-32000;"
                f" PRAGMA query_only={int(read_only)}"
            )
        except sqlite3.Error as error:
            raise StoreError(f"SQLite cannot open {path}: {error}") from error
        self._raw.text_factory = bytes
        self._raw.create_function("orbit_now", 0, wall_clock)

    async def query(self, statement: str) -> Sequence[Row]:
        try:
            return self._raw.execute(statement).fetchall()
        except sqlite3.Error as error:
            self._raw.rollback()
            raise _translate(error) from error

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
    code = error.sqlite_errorcode
    if code == sqlite3.SQLITE_CONSTRAINT_NOTNULL:
        return NullRejected(f"SQLite: {error}")
    passing = code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return (Transient if passing else StoreError)(f"SQLite: {error}")
