"""Idempotency keys, for tasks and instances alike."""

from collections.abc import Callable
from typing import Generic

from orbit.actors.storage.records import Reading
from orbit.domain.base import Refused
from orbit.domain.tasks.records import Key
from orbit.store.table import R, Table
from orbit.store.tables import BLOBS
from orbit.store.tail import TableTail
from orbit_sdk.wire.common import MAX_REQUEST_BYTES


class Originals(Generic[R]):
    """What the keys of one request have made: in the tables, in batches not yet there, or earlier in the request."""

    def __init__(
        self, reading: Reading, keys: TableTail[Key], made: Table[R], input_of: Callable[[R], bytes | int]
    ) -> None:
        self._reading, self._keys, self._made, self._input_of = reading, keys.table, made, input_of
        self._writer, self._store = keys, keys.add
        self._unread: set[str] = set()  # Originals whose inputs were left in the database
        self.new: dict[str, tuple[R, bytes]] = {}

    async def fetch(self, keys: list[str], trim: Callable[[R], R]) -> bool:
        """Tells whether any key is a repeat. What is recorded during a wait stays in the tail, so nothing is missed."""
        reading = self._reading
        await reading.fetch(self._keys, keys)
        if found := reading.present(self._keys, keys):
            self._store = self._writer.put  # A key may be there, and name something that has been purged.
            targets = [key.target for key in found if isinstance(key, Key)]
            made = await reading.load(self._made, targets, trim if len(keys) > 1 else None)  # A batch gives only ids.
            await reading.fetch(BLOBS, self._inputs_to_read(made))
        return bool(found) or len(set(keys)) < len(keys)

    def get(self, key: str | None) -> tuple[R, bytes] | None:
        known = self._reading.get_or_raise(self._keys, key) if key else None
        if known is None:
            return None
        if known.target in self.new:
            return self.new[known.target]
        if known.target in self._unread:
            raise Refused(
                "TOO_LARGE",
                f"`idempotency_key` already made {known.target}, and this batch's keys name over 16 MiB of inputs, "
                "which is too much to compare: send this item alone",
            )
        record = self._reading.get_or_raise(self._made, known.target)
        return None if record is None else (record, self._reading.input_of(record.id, self._input_of(record)))

    def add(self, key: str | None, made: tuple[R, bytes]) -> tuple[R, bytes, bool]:
        record, value = self.new[made[0].id] = made
        if key is not None:
            self._store(Key(key, record.id))
        return record, value, True

    def _inputs_to_read(self, made: list[R]) -> list[str]:
        """A true repeat carries its inputs again, so theirs are no larger in all than a request."""
        sizes = {record.id: size for record in made if isinstance(size := self._input_of(record), int)}
        room = MAX_REQUEST_BYTES
        for made_id in sorted(sizes, key=sizes.__getitem__):
            if (room := room - sizes[made_id]) < 0:
                self._unread.add(made_id)
        return [made_id for made_id in sizes if made_id not in self._unread]
