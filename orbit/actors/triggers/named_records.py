"""A namespace's schedules, or its subscriptions: records that have a name and are all kept in memory."""

import logging
from typing import Generic, TypeVar

from orbit.actors.storage.records import Records
from orbit.domain import values
from orbit.domain.access import Token
from orbit.domain.base import Refused
from orbit.domain.triggers.schedules import Schedule
from orbit.domain.triggers.subscriptions import Subscription
from orbit.store.table import Corrupt, Table

log = logging.getLogger(__name__)

N = TypeVar("N", Schedule, Subscription)


class NamedRecords(Generic[N]):
    """Only the actor named like `noun` changes it."""

    def __init__(self, noun: str, records: Records, table: Table[N], limit: int) -> None:
        self.by_name: dict[str, N] = {}
        self._noun, self._records, self._limit = noun, records, limit
        self._table: Table[N] = table
        self._damaged: set[str] = set()

    async def load(self) -> None:
        found = await self._records.everything(self._table)
        self.by_name.update((record.id, record) for record in found.records)
        for corrupt in found.corrupt:
            log.error("%s, so that %s does nothing: save it again with PUT", corrupt, self._noun)
            self._damaged.add(corrupt.key)

    def find(self, name: str, token: Token) -> N:
        record = self.by_name.get(name)
        if name in self._damaged:
            raise Corrupt(self._table.name, name)
        if record is None:
            raise Refused("NOT_FOUND", f"there is no {self._noun} {name[:255]!r} in this namespace")
        if not record.is_open_to(token):
            raise Refused("PERMISSION_DENIED", f"{self._noun} {name!r} uses a queue that the token has no access to")
        return record

    def replaced_by(self, drafted: N, token: Token, overwrite: bool) -> N | None:
        """Checks that `drafted` may be saved, and gives the record that has its name now."""
        values.check_name(drafted.id, "name")
        if drafted.id not in self.by_name:
            if len(self.by_name) >= self._limit:
                raise Refused("RESOURCE_EXHAUSTED", f"the namespace is at its limit of {self._limit} {self._noun}s")
            return None
        current = self.find(drafted.id, token)
        if not overwrite and not values.same(current.text, drafted.text):
            raise Refused("CONFLICT", f"{self._noun} {drafted.id!r} exists with other settings: replace it with PUT")
        return current

    def put(self, record: N) -> None:
        self.by_name[record.id] = record
        self._damaged.discard(record.id)
        self._records.shelf(self._table).put(record)

    def delete(self, name: str, token: Token) -> N:
        record = self.find(name, token)
        del self.by_name[name]
        self._records.shelf(self._table).delete(name)
        return record
