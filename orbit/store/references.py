"""A large value that several of a workflow's records have is stored once, with a task. The others refer to that.

A step's result is also its output, and often the next step's input or the workflow's output. Actors put and read whole
records, and only say which task has a value. A reference is made only in the batch that writes that task's row, which
is therefore in its table first. It is also purged last: a workflow's tasks outlive the workflow, and `Task.shared_with`
names the other tasks that must go before it.
"""

from typing import Any
from zlib import crc32

from msgspec.structs import replace

from orbit.store.table import REFERS, Corrupt, R, Referring, Table, compressed, encode

Source = tuple[Table[Any], str]  # A table, and the id of the record that has the value


def stored_without_value(table: Table[R], record: R, source: Source, size: int) -> bytes:
    """It gives its `size` as that of the whole record, so that readers who count bytes count what they will hold."""
    value, rest = getattr(record, table.shared), encode(replace(record, **{table.shared: b""}))
    return compressed(REFERS + encode(Referring(source[0].name, source[1], crc32(value), rest)), size)


def made_whole(table: Table[R], key: str, referring: Referring, source: Table[Any], holder: object) -> R | Corrupt:
    value = getattr(holder, source.shared, None)
    if value is None or crc32(value) != referring.checksum:
        return Corrupt(table.name, key)
    return replace(table.decode(referring.record), **{table.shared: value})
