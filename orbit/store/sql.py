"""What the store needs of a database. Everything else in the store is the same for MySQL and SQLite.

Statements carry no parameters. Users' keys and names go in as hex literals, which need no escaping, mean the same in
both dialects and compare byte for byte. Records go in through `Dialect.binary`. A statement is text in which each
character stands for one byte.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Cell = int | str | bytes | None
Row = tuple[Any, ...]

RECORD_KEY = "namespace, id"


class StoreError(Exception):
    """Unless it is `Transient`, trying again cannot work: a statement is wrong, or the data is not fit for use."""


class Transient(StoreError):
    """Trying again may work. A write may or may not have landed."""


class Disconnected(Transient):
    """The connection broke, or was closed over an error that Orbit does not know. A new one may work at once."""


class NullRejected(StoreError):
    """A NOT NULL column was given NULL, which is how a failed fence aborts its transaction."""


class Dialect(Protocol):
    begin: str
    now: str
    lock_rows: str
    is_primary: str
    tables: str
    foreign_keys: str

    def overwrite(self, columns: Sequence[str], key: str = RECORD_KEY) -> str:
        """Follows INSERT ... VALUES, and makes it an upsert. `key` is the table's primary key."""

    def binary(self, data: bytes) -> str:
        """A literal."""

    def is_server(self, server: str) -> str:
        """A condition that fails if a proxy has moved the connection to another server."""

    def use_index(self, name: str) -> str: ...

    def created_at(self, table: str) -> str:
        """A query for when this server made the table, in Unix microseconds. It gives no row if that is not known."""

    def create_table(self, table: "TableDefinition") -> list[str]: ...


class Connection(Protocol):
    dialect: Dialect
    server: str

    @property
    def closed(self) -> bool: ...

    async def query(self, statement: str) -> Sequence[Row]:
        """Text comes back as bytes."""

    async def execute(self, *statements: str) -> None:
        """Runs them in order. The first error stops them, and rolls back any open transaction."""

    async def stream(self, statements: Iterable[str], meanwhile: Callable[[], None] | None = None) -> None:
        """As `execute`, for statements that take time to build. `meanwhile` runs only if there is a wait to fill."""

    async def concerns(self) -> list[str]:
        """Settings of the server that weaken Orbit's promises."""

    def close(self) -> None: ...


Job = Callable[[Connection], Awaitable[T]]


class TableDefinition:
    def __init__(
        self,
        name: str,
        primary_key: str,
        columns: Sequence[tuple[str, str, str]],
        indexes: dict[str, str] | None = None,
    ) -> None:
        """A column is its name, its MySQL type and its comment."""
        self.name, self.primary_key, self.columns, self.indexes = name, primary_key, columns, indexes or {}


def literal(value: Cell) -> str:
    if type(value) is str:
        return f"X'{value.encode().hex()}'"
    if value is None:
        return "NULL"
    return f"X'{value.hex()}'" if isinstance(value, bytes) else str(int(value))


def row(values: Iterable[Cell]) -> str:
    return f"({','.join(map(literal, values))})"
