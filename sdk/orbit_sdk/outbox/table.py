"""The outbox table, and every statement on it. Values are hex literals, which suit any driver and character set."""

from collections.abc import Coroutine, Sequence
from datetime import UTC, datetime
from typing import Any, Protocol

from msgspec import Struct

SCHEMA = """\
CREATE TABLE IF NOT EXISTS orbit_outbox (
  id BIGINT NOT NULL AUTO_INCREMENT COMMENT 'The row id, which says nothing about the order of commits',
  kind ENUM('task', 'workflow') NOT NULL COMMENT 'What the row makes',
  idempotency_key VARBINARY(255) NOT NULL COMMENT 'Makes a repeated hand-over harmless, in UTF-8',
  request LONGBLOB NOT NULL COMMENT 'The JSON body of POST /v1/tasks or POST /v1/workflows',
  definition LONGBLOB COMMENT 'JSON of a workflow to publish first, with its children',
  created_at DATETIME(6) NOT NULL DEFAULT (UTC_TIMESTAMP(6)) COMMENT 'When it was written, in UTC',
  due_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)) COMMENT 'When to hand it over, in UTC, or NULL if it is set aside',
  error BLOB COMMENT 'Why it was put off or set aside, in UTF-8',
  PRIMARY KEY (id),
  KEY orbit_outbox_due (due_at, id)
) ENGINE=InnoDB"""

_CURSOR_HINT = (
    "The outbox needs a DB-API cursor that is not async, such as `connection.cursor()` of PyMySQL or Django. "
    "With SQLAlchemy, pass `session.connection().connection.cursor()`, inside `run_sync` if the session is async"
)


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def execute(self, statement: str, /) -> object: ...


class ReadingCursor(Protocol):
    """It may give text as bytes."""

    def execute(self, statement: str, /) -> object: ...

    def fetchall(self) -> Sequence[Any]: ...


class Row(Struct, frozen=True):
    id: int
    kind: str
    idempotency_key: bytes
    request: bytes
    definition: bytes | None


class AsideRow(Struct, frozen=True):
    id: int
    kind: str
    idempotency_key: str
    created_at: datetime
    error: str


class Status(Struct, frozen=True):
    """`put_off` counts those of the waiting rows that Orbit could not take at the last try."""

    waiting: int
    put_off: int
    set_aside: int
    oldest_waiting_at: datetime | None


def insert(cursor: Cursor, kind: str, key: str, request: bytes, definition: bytes | None) -> None:
    """Returns only if the driver has confirmed the row."""
    if not hasattr(cursor, "rowcount"):
        raise TypeError(f"{type(cursor).__name__} is not a cursor. {_CURSOR_HINT}")
    cells = f"'{kind}', {_hex(key.encode())}, {_hex(request)}, {_hex(definition) if definition else 'NULL'}"
    result = cursor.execute(f"INSERT INTO orbit_outbox (kind, idempotency_key, request, definition) VALUES ({cells})")
    # Drivers return nothing, a count or a cursor. Otherwise the cursor's count may be an earlier statement's.
    counted = cursor if result is None or isinstance(result, int) else result
    if getattr(counted, "rowcount", None) == 1:
        return
    if isinstance(result, Coroutine):
        result.close()
    elif hasattr(result, "add_done_callback") and hasattr(result, "cancel"):  # A future, of asyncio or of threads
        result.cancel()
    raise TypeError(f"{type(cursor).__name__} did not confirm that it wrote the row, so roll back. {_CURSOR_HINT}")


class Table:
    """For the relay and its operator. The cursor's connection is in autocommit, at READ COMMITTED."""

    # A scan would wait for the lock on every row that an application has yet to commit.
    _BY_ID = "orbit_outbox FORCE INDEX (PRIMARY)"
    _BY_DUE = "orbit_outbox FORCE INDEX (orbit_outbox_due)"
    _DELETE = f"DELETE orbit_outbox FROM {_BY_ID}"
    _IN_SECONDS = "UTC_TIMESTAMP(6) + INTERVAL {:d} SECOND"

    def __init__(self, cursor: ReadingCursor) -> None:
        self._cursor = cursor

    def create(self) -> None:
        self._cursor.execute(SCHEMA)

    def due(self, most_rows: int, most_bytes: int) -> list[Row]:
        """There is no watermark for a late commit to fall behind: a row stays until it is handed over."""
        ids = []
        for row_id, size in self._query(
            "SELECT id, LENGTH(request) + COALESCE(LENGTH(definition), 0) "
            f"FROM {self._BY_DUE} WHERE due_at <= {self._IN_SECONDS.format(0)} ORDER BY due_at, id LIMIT {most_rows}"
        ):
            if most_bytes > 0:
                ids.append(row_id)
                most_bytes -= size
        return self.rows(ids)

    def rows(self, ids: Sequence[int]) -> list[Row]:
        query = f"SELECT {', '.join(Row.__struct_fields__)} FROM {self._BY_ID} WHERE {_among(ids)} ORDER BY id"
        return [Row(row_id, _text(kind), *rest) for row_id, kind, *rest in self._query(query)] if ids else []

    def delete(self, ids: Sequence[int]) -> None:
        if ids:
            self._cursor.execute(f"{self._DELETE} WHERE {_among(ids)}")

    def defer(self, ids: Sequence[int], error: str, seconds: int | None) -> None:
        """Puts rows off, or with no `seconds` sets them aside."""
        due_at = "NULL" if seconds is None else self._IN_SECONDS.format(seconds)
        reason = _hex(error[:2000].encode(errors="replace"))
        self._cursor.execute(f"UPDATE {self._BY_ID} SET due_at = {due_at}, error = {reason} WHERE {_among(ids)}")

    def status(self) -> Status:
        [(waiting, put_off, total, oldest)] = self._query(
            "SELECT COUNT(due_at), COUNT(IF(due_at IS NULL, NULL, error)), COUNT(*), "
            "MIN(IF(due_at IS NULL, NULL, created_at)) FROM orbit_outbox"
        )
        return Status(waiting, put_off, total - waiting, oldest and oldest.replace(tzinfo=UTC))

    def set_aside(self, limit: int | None = None, ids: Sequence[int] = ()) -> list[AsideRow]:
        rows = self._query(
            "SELECT id, kind, idempotency_key, created_at, error FROM orbit_outbox WHERE due_at IS NULL"
            f"{f' AND {_among(ids)}' if ids else ''} ORDER BY id{f' LIMIT {limit:d}' if limit else ''}"
        )
        return [
            AsideRow(row_id, _text(kind), _text(key), created_at.replace(tzinfo=UTC), _text(error))
            for row_id, kind, key, created_at, error in rows
        ]

    def _query(self, statement: str) -> Sequence[Any]:
        self._cursor.execute(statement)
        return self._cursor.fetchall()


class SqliteTable(Table):
    """For an application that is developed or tested on SQLite. It has what the relay needs."""

    _BY_ID = _BY_DUE = "orbit_outbox"
    _DELETE = "DELETE FROM orbit_outbox"
    _IN_SECONDS = "datetime('now', '{:d} seconds')"

    def create(self) -> None:
        # Without AUTOINCREMENT an id is used again, and a second relay could delete a new row for an old one.
        self._cursor.execute(
            "CREATE TABLE IF NOT EXISTS orbit_outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, "
            "idempotency_key BLOB NOT NULL, request BLOB NOT NULL, definition BLOB, "
            "created_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, due_at TEXT DEFAULT CURRENT_TIMESTAMP, error BLOB)"
        )
        self._cursor.execute("CREATE INDEX IF NOT EXISTS orbit_outbox_due ON orbit_outbox (due_at, id)")


def _hex(data: bytes) -> str:
    return f"X'{data.hex()}'"


def _text(data: str | bytes | None) -> str:
    return data if isinstance(data, str) else (data or b"").decode(errors="replace")


def _among(ids: Sequence[int]) -> str:
    return f"id IN ({','.join(f'{row_id:d}' for row_id in ids)})"
