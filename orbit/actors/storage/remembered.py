"""Spares the database when the same rows are read many times a second, as the work of a busy stream is."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic

from orbit.actors.storage.records import Reading, Records
from orbit.store.table import Corrupt, R, Table

MOST_REMEMBERED = 2000


class Remembered(Generic[R]):
    """A record that was current in some batch still is, if that batch is in the tail and no newer record is."""

    def __init__(self, records: Records, table: Table[R], trim: Callable[[R], R]) -> None:
        self._group_commit, self._table, self._trim = records.group_commit, table, trim
        self._known: OrderedDict[str, tuple[R, int]] = OrderedDict()  # With its batch, oldest first

    async def fetch(self, reading: Reading, keys: Sequence[str]) -> None:
        """As `reading.fetch`, with the records trimmed."""
        known, commits = self._known, self._group_commit
        while known and (len(known) > MOST_REMEMBERED or commits.is_in_tables(next(iter(known.values()))[1])):
            known.popitem(last=False)
        unknown = []
        for key in keys:
            if key in known and key not in commits.tail.of(self._table).latest:
                reading.assume(self._table, known[key][0])
            else:
                unknown.append(key)
        if unknown:
            await reading.fetch(self._table, unknown, self._trim)
        for key in keys:
            last, record = known.pop(key, None), reading.get(self._table, key)
            if record is not None and not isinstance(record, Corrupt):
                known[key] = record if last and last[0] is record else self._trim(record), commits.tail.open_number
