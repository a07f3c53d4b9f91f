"""What the actors for schedules and subscriptions have in common: records that have a name, all kept in memory."""

import logging
from heapq import nsmallest
from operator import attrgetter
from typing import Generic, TypeVar

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Restore
from orbit.actors.triggers.messages import DeleteNamed, FindNamed, ListNamed
from orbit.domain import values
from orbit.domain.access import Token
from orbit.domain.base import Refused
from orbit.domain.triggers.schedules import Schedule
from orbit.domain.triggers.subscriptions import Subscription
from orbit.store.table import Corrupt, Table

log = logging.getLogger(__name__)

N = TypeVar("N", Schedule, Subscription)


class NamedRecordsActor(NamespaceMember, Generic[N]):
    def __init__(self, context: NamespaceContext, noun: str, table: Table[N], limit: int) -> None:
        super().__init__(context)
        self.by_name: dict[str, N] = {}
        self._noun, self._limit = noun, limit
        self._table: Table[N] = table
        self._damaged: set[str] = set()

    async def on_restore(self, message: Restore) -> None:
        found = await self.context.records.everything(self._table)
        self.by_name.update((record.id, record) for record in found.records)
        self.context.backlog.other_bytes += sum(map(self.bytes_of, found.records))
        for corrupt in found.corrupt:
            log.error("%s, so that %s does nothing: save it again with PUT", corrupt, self._noun)
            self._damaged.add(corrupt.key)

    def on_find_named(self, message: FindNamed[N]) -> N:
        return self.find(message.name, message.token)

    def on_list_named(self, message: ListNamed[N]) -> list[N]:
        ahead = (each for name, each in self.by_name.items() if name >= message.first)
        visible = (each for each in ahead if message.token is None or each.is_open_to(message.token))
        return nsmallest(message.limit, visible, key=attrgetter("id"))

    def on_delete_named(self, message: DeleteNamed[N]) -> N:
        record = self.find(message.name, message.token)
        del self.by_name[record.id]
        self.context.backlog.other_bytes -= self.bytes_of(record)
        self.writer(self._table).delete(record.id)
        self.context.audit(message.by, f"{self._noun}.delete", record.id)
        return record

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

    def bytes_of(self, record: N) -> int:
        return len(record.text)

    def put(self, record: N) -> None:
        old = self.by_name.get(record.id)
        self.context.backlog.other_bytes += self.bytes_of(record) - (self.bytes_of(old) if old else 0)
        self.by_name[record.id] = record
        self._damaged.discard(record.id)
        self.writer(self._table).put(record)
