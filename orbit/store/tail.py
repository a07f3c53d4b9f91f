"""The tail: records that are newer than their tables, kept in memory.

A batch commits as one journal row. Its records reach their tables with a later checkpoint, and only if nothing has
replaced them by then, so a task that is admitted, granted and finished within moments costs one row and no update.
A read by id therefore looks in the tail first, and asks the table only about what is not there.

A large record skips the journal, since writing it twice would cost more than all else. Its batch writes it straight to
its table, and the journal only says so, which voids the record's earlier versions there.

Pins. A query takes time. It may read a row just before a checkpoint writes a newer one, and if that record had left the
tail by the time that the answer came, the reader would take the old row for current. So a reader pins the tail while it
is open, and a checkpoint is retired, which removes its records from the tail, only when every earlier pin is gone.
One case is left. A checkpoint may have committed before reader B opened, and be kept only by an earlier reader A. B
finds a record in the tail and so does not ask the table; then A closes, and the record leaves. So B copies its finds.

The key ceiling. Nearly every submit has a new idempotency key, and proving that would cost a query each time. The SDK's
generated keys rise with time, so each table of keys remembers the highest generated key that has ever left the tail. A
key above that ceiling can only be in the tail, and the table is not asked.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

import msgspec
from msgspec import Struct

from orbit.domain.workflows.records import ID_LENGTH
from orbit.store import references, tables
from orbit.store.references import Source
from orbit.store.table import R, Referring, Table, encode
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX

# Generated keys sort between these, until the year 2112.
FIRST_GENERATED, LAST_GENERATED = GENERATED_KEY_PREFIX, GENERATED_KEY_PREFIX + "1"

LARGE_RECORD_BYTES = 4 << 10
IN_TABLE = b""

# Encoded records by table and id. None deletes, and `IN_TABLE` stands for a large record.
Changes = dict[str, dict[str, bytes | None]]

_ABSENT = (None, None, -1)
_decode_changes = msgspec.msgpack.Decoder(Changes).decode


class Entry(Struct, frozen=True):
    """A batch whose records may not be in their tables yet."""

    number: int
    at: int
    changes: Changes
    rows: int
    size: int


class Writes(Struct, frozen=True):
    """What goes to one table. Records that are `new` have never been in it."""

    table: Table[Any]
    saved: list[tuple[Any, bytes]] = []
    deleted: list[str] = []
    new: set[str] = set()


class Checkpoint(Struct, frozen=True):
    """What the batches up to `through` leave in the tables. `covered` are the ids whose last change is in those."""

    after: int
    through: int
    writes: list[Writes]
    covered: list[tuple[Table[Any], list[str]]]


class TableTail(Generic[R]):
    """One table's part of the tail."""

    __slots__ = ("_tail", "ahead", "ceiling", "changed", "large", "latest", "new", "table")

    def __init__(self, tail: "Tail", table: Table[R]) -> None:
        self._tail, self.table = tail, table
        self.latest: dict[str, tuple[R | None, bytes | None, int]] = {}
        self.changed: dict[str, bytes | None] = {}
        self.ahead: dict[str, R] = {}  # Read from the table before they are needed, and not changed since
        self.large: set[str] = set()  # Among those that have changed
        self.new: set[str] = set()  # Known never to have been in the table
        # No generated key above this one has left the tail, so the table need not be asked about it.
        self.ceiling = LAST_GENERATED

    def unknown(self, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that only the table can tell about."""
        latest, ceiling = self.latest, self.ceiling
        return [key for key in keys if key not in latest and not ceiling < key < LAST_GENERATED]

    def put(self, record: R) -> None:
        tail = self._tail
        if self.ahead:
            self.ahead.pop(record.id, None)
        body = self.changed[record.id] = encode(record)
        self.latest[record.id] = (record, body, tail.open_number)
        tail.open_size += (size := len(body))
        if size > LARGE_RECORD_BYTES:
            self.large.add(record.id)

    def add(self, record: R) -> None:
        """As `put`, for an id that the table does not have. That spares the table a later delete."""
        if record.id not in self.latest:
            self.new.add(record.id)
        self.put(record)

    def share(self, key: str, value: bytes, owner_id: str) -> None:
        """If the open batch writes this record, those of that task or workflow may refer to it for `value`."""
        if key in self.large and len(value) > LARGE_RECORD_BYTES:
            self._tail.sources[owner_id, value] = self.table, key

    def sharer_of(self, value: bytes, owner_id: str) -> R | None:
        """This table's record that `share` has named for these."""
        table, key = self._tail.sources.get((owner_id, value), (None, ""))
        return self.latest[key][0] if table is self.table else None

    def writes_for(self, keys: list[str]) -> Writes:
        entries = [self.latest[key] for key in keys]
        saved = [(record, body) for record, body, _ in entries if body]
        new = self.new.intersection(keys)
        self.new -= new
        if len(saved) == len(keys):
            return Writes(self.table, saved, [], new)
        deleted = [key for key, entry in zip(keys, entries, strict=True) if entry[1] is None and key not in new]
        return Writes(self.table, saved, deleted, new)

    def take_large(self) -> tuple[list[tuple[R, bytes]], int]:
        """Those that stay large when they refer to what they can, and the size of all."""
        taken, size, table = [], 0, self.table
        for key in sorted(self.large):
            record, body, number = self.latest[key]
            if record is None or body is None or len(body) <= LARGE_RECORD_BYTES:
                continue
            size += len(body)
            source = table.shared and self._tail.sources.get((key[:ID_LENGTH], getattr(record, table.shared)))
            if source and source[1] != key:
                stored = references.stored_without_value(table, record, source, len(body))
            else:
                taken.append((record, body))
                stored = IN_TABLE
                self.new.discard(key)
            self.changed[key], self.latest[key] = stored, (record, stored, number)
        self.large.clear()
        return taken, size

    def delete(self, *keys: str) -> None:
        for key in keys:
            self.ahead.pop(key, None)
            self.changed[key] = None
            self.latest[key] = (None, None, self._tail.open_number)
            self._tail.open_size += len(key)


class Tail:
    def __init__(self, committed: int) -> None:
        self.open_number = committed + 1
        self.open_size = 0
        self.newest = 0
        self.entries: deque[Entry] = deque()
        self.rows = 0
        self.size = 0
        self.sources: dict[tuple[str, bytes], Source] = {}  # Of the open batch, by owner and value
        self._checkpointed = 0
        self._parts = {name: TableTail(self, table) for name, table in tables.ALL.items()}

    def of(self, table: Table[R]) -> TableTail[R]:
        return self._parts[table.name]

    def replay(self, journal: Sequence[tuple[int, bytes]]) -> None:
        """A record that refers to a value is without it here, so checkpoint all of them before anything is read."""
        for number, encoded in journal:
            changes = _decode_changes(encoded)
            for name, bodies in changes.items():
                part = self._parts[name]
                for key, body in bodies.items():
                    if body == IN_TABLE:
                        part.latest.pop(key, None)
                        continue
                    record = None if body is None else part.table.read(body)
                    if isinstance(record, Referring):
                        record = part.table.decode(record.record)
                    part.latest[key] = (record, body, number)
            self._append(number, 0, changes, len(encoded))

    def seal(self, now: int) -> tuple[int, bytes, list[Writes]]:
        """Closes the open batch, and gives its number, its journal row and its large records."""
        changes: Changes = {}
        large, large_size = list[Writes](), 0
        for name, part in self._parts.items():
            if part.changed:
                if part.large:
                    taken, size = part.take_large()
                    large += [Writes(part.table, taken)] if taken else []
                    large_size += size
                changes[name], part.changed = part.changed, {}
        number, encoded = self.open_number, encode(changes)
        if changes:
            self._append(number, now, changes, len(encoded) + large_size)
        self.sources.clear()
        self.open_number += 1
        self.open_size = 0
        return number, encoded, large

    def checkpoint(self, wanted: Callable[[int, int], bool]) -> Checkpoint:
        """Takes the oldest batches while they are `wanted`, given the rows and bytes taken so far.

        Call it with no batch open, so that every record that it leaves out as replaced is in the journal.
        """
        covered: dict[str, list[str]] = {}
        after, rows, size = self._checkpointed, self.rows, self.size
        while self.entries and wanted(rows - self.rows, size - self.size):
            entry = self.entries.popleft()
            number = self._checkpointed = entry.number
            self.rows -= entry.rows
            self.size -= entry.size
            for name, bodies in entry.changes.items():
                latest = self._parts[name].latest
                covered.setdefault(name, []).extend([key for key in bodies if latest.get(key, _ABSENT)[2] == number])
        writes = [self._parts[name].writes_for(keys) for name, keys in covered.items()]
        return Checkpoint(
            after, self._checkpointed, writes, [(tables.ALL[name], keys) for name, keys in covered.items()]
        )

    def retire(self, checkpoint: Checkpoint) -> None:
        """Forgets what a committed checkpoint wrote, except records that have changed again."""
        through = checkpoint.through
        for table, keys in checkpoint.covered:
            part = self._parts[table.name]
            latest = part.latest
            if table.named:
                part.ceiling = max([part.ceiling, *(key for key in keys if key < LAST_GENERATED)])
            for key in keys:
                if latest[key][2] <= through:
                    del latest[key]

    def _append(self, number: int, at: int, changes: Changes, size: int) -> None:
        entry = Entry(number, at, changes, sum(map(len, changes.values())), size)
        self.entries.append(entry)
        self.newest = number
        self.rows += entry.rows
        self.size += size
