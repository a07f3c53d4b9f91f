"""The actor that records what operators did."""

from collections import Counter

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.operations.messages import Audit, BeginBulk, EndBulk
from orbit.domain.access import AuditEntry, counted
from orbit.store.tables import AUDIT


class AuditActor(NamespaceMember):
    writes = (AUDIT,)

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        # The actions by filter that are under way: each one's filter, its entry so far, and its number of requests.
        self._bulk: dict[str, tuple[dict[str, str], AuditEntry | None]] = {}
        self._requests: Counter[str] = Counter()

    async def on_begin_bulk(self, message: BeginBulk) -> None:
        stored = await self.context.records.get(AUDIT, message.entry_id)
        self._bulk.setdefault(message.entry_id, (message.filter, stored))
        self._requests[message.entry_id] += 1

    def on_end_bulk(self, message: EndBulk) -> None:
        self._requests[message.entry_id] -= 1
        if not self._requests[message.entry_id]:
            del self._requests[message.entry_id], self._bulk[message.entry_id]

    def on_audit(self, message: Audit) -> None:
        entry = message.entry
        if (entry_id := entry.by.bulk_entry) in self._bulk:
            chosen, so_far = self._bulk[entry_id]
            entry = counted(so_far, entry, chosen)
            if entry.id == entry_id:
                self._bulk[entry_id] = chosen, entry
        self.writer(AUDIT).put(entry)
