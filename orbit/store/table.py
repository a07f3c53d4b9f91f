"""How a kind of record maps to the rows of its table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar
from zlib import crc32

import msgspec
import zstandard
from msgspec import Struct

from orbit.domain.base import Record, Refused
from orbit.store.compression import compress, decompress
from orbit.store.sql import Cell, Dialect, literal

R = TypeVar("R", bound=Record)

STATEMENT_BYTES = 128 << 10
KEYS_PER_DELETE = 2000
# A large record is stored as a byte that MessagePack never uses, its size in four more, and a zstd frame.
COMPRESSED_FROM = 4 << 10
COMPRESSED = b"\xc1"
HEAD_BYTES = 5
REFERS = COMPRESSED  # Within the frame, it begins a `Referring`.

encode = msgspec.msgpack.Encoder().encode


class Corrupt(Refused):
    def __init__(self, table: str, key: str) -> None:
        super().__init__("UNAVAILABLE", f"row {key[:80]!r} of {table} is corrupt")
        self.key = key


class Referring(Struct, frozen=True, array_like=True):
    """A record without its value, which the record `id` of `table` has. `orbit.store.references` explains it."""

    table: str
    id: str
    checksum: int
    record: bytes


_decode_referring = msgspec.msgpack.Decoder(Referring).decode


class Packing(Struct, Generic[R], frozen=True):
    """Which of a table's records are stored many to a row. `orbit.store.pages` explains it.

    `cells` gives the values of the `columns` that all records of a page share, or None for a record that needs a row.
    Ids that agree in their first `period_length` characters were made in the same second or so.
    """

    name: str
    period_length: int
    cells: Callable[[R], tuple[Cell, ...] | None]
    columns: tuple[str, ...] = ()
    completed_at: Callable[[R], int | None] = lambda record: None


class Table(Generic[R]):
    def __init__(
        self,
        name: str,
        kind: type[R],
        *,
        named: bool = False,
        columns: Sequence[str] = (),
        cells: Callable[[R], tuple[Cell, ...]] | None = None,
        indexes: Sequence[tuple[str, ...]] = (),
        states: tuple[str, ...] = (),
        holds_values: bool = False,
        packing: Packing[R] | None = None,
        shared: str = "",
    ) -> None:
        """Ids are hex, unless the table is `named`. `indexes` lists each one's columns, the most selective first.

        A table that `holds_values` has users' inputs or results, so a row may take a megabyte or more.
        `shared` is the field whose value other records may have too.
        """
        self.name, self.kind, self.named, self.holds_values = name, kind, named, holds_values
        self.columns, self.cells, self.indexes, self.states = columns, cells, indexes, states
        self.packing, self.shared = packing, shared
        self.decode = msgspec.msgpack.Decoder(kind).decode

    def key_literal(self, key: str) -> str:
        return f"X'{key.encode().hex() if self.named else key}'"

    def key_of(self, stored: bytes) -> str:
        return stored.decode(errors="replace") if self.named else stored.hex()

    def open(self, namespace: int, key: str, sealed: bytes) -> R | Referring | Corrupt:
        """The checksum covers the namespace and id, so a row that has been moved is as corrupt as a damaged one."""
        body = sealed[:-4]
        if crc32(body, crc32(key.encode(), namespace)) == int.from_bytes(sealed[-4:]):
            try:
                return self.read(body)
            except (msgspec.DecodeError, zstandard.ZstdError):
                pass
        return Corrupt(self.name, key)

    def read(self, body: bytes) -> R | Referring:
        if body.startswith(COMPRESSED) and (body := decompress(body[HEAD_BYTES:])).startswith(REFERS):
            return _decode_referring(body[len(REFERS) :])
        return self.decode(body)

    def upserts(self, dialect: Dialect, namespace: int, entries: Iterable[tuple[R, bytes]]) -> Iterator[str]:
        head, tail = f"INSERT INTO {self.name} VALUES ", dialect.overwrite([*self.columns, "body"])
        named, cells, binary = self.named, self.cells, dialect.binary
        rows: list[str] = []
        size = 0
        for record, body in entries:
            key = record.id.encode()
            others = ",".join(map(literal, cells(record))) + "," if cells else ""
            if len(body) > COMPRESSED_FROM and not body.startswith(COMPRESSED):
                body = compressed(body, len(body))
            sealed = binary(body + crc32(body, crc32(key, namespace)).to_bytes(4))
            rows.append(f"({namespace},X'{key.hex() if named else record.id}',{others}{sealed})")
            size += len(rows[-1])
            if size > STATEMENT_BYTES:
                yield head + ",".join(rows) + tail
                rows, size = [], 0
        if rows:
            yield head + ",".join(rows) + tail

    def deletes(self, namespace: int, keys: Sequence[str]) -> Iterator[str]:
        for start in range(0, len(keys), KEYS_PER_DELETE):
            yield f"DELETE FROM {self.name} WHERE {self.where_keys(namespace, keys[start : start + KEYS_PER_DELETE])}"

    def where_keys(self, namespace: int, keys: Iterable[str]) -> str:
        return f"namespace={namespace} AND id IN ({','.join(map(self.key_literal, keys))})"


def compressed(body: bytes, size: int) -> bytes:
    return COMPRESSED + size.to_bytes(HEAD_BYTES - 1) + compress(body)


def size_of(length: int, head: bytes) -> int:
    """Of a record once it has been read, given the length of its row's body and how that begins."""
    return int.from_bytes(head[1:HEAD_BYTES]) if head.startswith(COMPRESSED) else length
