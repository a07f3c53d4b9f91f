"""The tail: records that are newer than their tables, kept in memory.

A batch commits as one journal row. Its records reach their tables with a later checkpoint, and only if nothing has
replaced them by then, so a task that is admitted, granted and finished within moments costs one row and no update.
A read by id therefore looks in the tail first, and asks the table only about what is not there.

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

from orbit.store import tables
from orbit.store.table import R, Table, encode
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX

# Generated keys sort between these, until the year 2112.
FIRST_GENERATED, LAST_GENERATED = GENERATED_KEY_PREFIX, GENERATED_KEY_PREFIX + "1"

# Encoded records by table and id. None deletes.
Changes = dict[str, dict[str, bytes | None]]

_decode_changes = msgspec.msgpack.Decoder(Changes).decode


class Entry(Struct, frozen=True):
    """A batch whose records may not be in their tables yet."""

    number: int
    at: int
    changes: Changes
    rows: int
    size: int


class Checkpoint(Struct, frozen=True):
    """What the batches up to `through` leave in the tables."""

    after: int
    through: int
    saved: list[tuple[Table[Any], list[tuple[Any, bytes]]]]
    deleted: list[tuple[Table[Any], list[str]]]


class TableTail(Generic[R]):
    """One table's part of the tail."""

    __slots__ = ("_tail", "ceiling", "changed", "latest", "table")

    def __init__(self, tail: "Tail", table: Table[R]) -> None:
        self._tail, self.table = tail, table
        self.latest: dict[str, tuple[R | None, bytes | None, int]] = {}
        self.changed: dict[str, bytes | None] = {}
        # No generated key above this one has left the tail, so the table need not be asked about it.
        self.ceiling = LAST_GENERATED

    def unknown(self, keys: Iterable[str]) -> list[str]:
        """Those of `keys` that only the table can tell about."""
        latest, ceiling = self.latest, self.ceiling
        return [key for key in keys if key not in latest and not ceiling < key < LAST_GENERATED]

    def put(self, record: R) -> None:
        tail = self._tail
        body = self.changed[record.id] = encode(record)
        self.latest[record.id] = (record, body, tail.open_number)
        tail.open_size += len(body)

    def delete(self, *keys: str) -> None:
        for key in keys:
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
        self._checkpointed = 0
        self._parts = {name: TableTail(self, table) for name, table in tables.ALL.items()}

    def of(self, table: Table[R]) -> TableTail[R]:
        return self._parts[table.name]

    def replay(self, journal: Sequence[tuple[int, bytes]]) -> None:
        for number, encoded in journal:
            changes = _decode_changes(encoded)
            for name, bodies in changes.items():
                part = self._parts[name]
                for key, body in bodies.items():
                    part.latest[key] = (None if body is None else part.table.decode(body), body, number)
            self._append(number, 0, changes, len(encoded))

    def seal(self, now: int) -> tuple[int, bytes]:
        """Closes the open batch, and gives its number and journal row."""
        changes: Changes = {}
        for name, part in self._parts.items():
            if part.changed:
                changes[name], part.changed = part.changed, {}
        number, encoded = self.open_number, encode(changes)
        if changes:
            self._append(number, now, changes, len(encoded))
        self.open_number += 1
        self.open_size = 0
        return number, encoded

    def checkpoint(self, wanted: Callable[[int, int], bool]) -> Checkpoint:
        """Takes the oldest batches while they are `wanted`, given the rows and bytes taken so far.

        Call it with no batch open, so that every record that it leaves out as replaced is in the journal.
        """
        saved: dict[str, list[tuple[Any, bytes]]] = {}
        deleted: dict[str, list[str]] = {}
        after, rows, size = self._checkpointed, self.rows, self.size
        while self.entries and wanted(rows - self.rows, size - self.size):
            entry = self.entries.popleft()
            number = self._checkpointed = entry.number
            self.rows -= entry.rows
            self.size -= entry.size
            for name, bodies in entry.changes.items():
                latest, kept = self._parts[name].latest, saved.setdefault(name, [])
                for key in bodies:
                    record, body, changed_in = latest[key]
                    if changed_in == number:
                        if body is None:
                            deleted.setdefault(name, []).append(key)
                        else:
                            kept.append((record, body))
        return Checkpoint(
            after,
            self._checkpointed,
            [(tables.ALL[name], entries) for name, entries in saved.items()],
            [(tables.ALL[name], keys) for name, keys in deleted.items()],
        )

    def retire(self, checkpoint: Checkpoint) -> None:
        """Forgets what a committed checkpoint wrote, except records that have changed again."""
        written = [(table, [record.id for record, _ in entries]) for table, entries in checkpoint.saved]
        through = checkpoint.through
        for table, keys in (*written, *checkpoint.deleted):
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
