"""What has come for instances that are not in memory. It is stored, and memory keeps only each entry's id and size."""

from collections.abc import Sequence

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.storage.records import Reading
from orbit.actors.workflows.messages import Advance
from orbit.domain.workflows.kept import bytes_of_error
from orbit.domain.workflows.records import ID_LENGTH, InboxEntry
from orbit.store import queries
from orbit.store.queries import Slice
from orbit.store.selection import Selection
from orbit.store.table import Corrupt
from orbit.store.tables import INBOX

ENTRY_BYTES = 400


class Inbox:
    def __init__(self, actor: NamespaceMember) -> None:
        self._context, self._stored = actor.context, actor.writer(INBOX)
        self.waiting: dict[str, list[tuple[str, int]]] = {}  # By instance, oldest first

    async def load(self) -> list[InboxEntry]:
        """Gives the withdrawals that the last owner did not finish."""
        withdrawals = list[InboxEntry]()

        async def take(page: Slice[InboxEntry]) -> None:
            for corrupt in page.corrupt:
                self._context.set_aside("workflow", corrupt.key[:ID_LENGTH], corrupt)
            for entry in page.records:
                (withdrawals.append if entry.withdrawal else self._note)(entry)

        await self._context.records.scan(Selection(INBOX, 1000), take)
        return withdrawals

    def add(self, instance_id: str, message: Advance) -> None:
        for ended, order in (*((each, None) for each in message.endings), *((None, each) for each in message.orders)):
            entry = InboxEntry(instance_id + self._context.new_id(), ended, order)
            self._stored.put(entry)
            self._note(entry)

    def page_bytes(self, instance_id: str) -> int:
        return self._page(instance_id)[1]

    async def fetch(self, reading: Reading, instance_ids: Sequence[str]) -> None:
        """Reads the first page of each. What is added while `reading` is open needs no read."""
        await reading.fetch(INBOX, [key for each in instance_ids for key in self._page(each)[0]])

    def take(self, instance_id: str, reading: Reading) -> Advance | Corrupt:
        """The first page, which must have been fetched."""
        keys, entries = self._page(instance_id)[0], list[InboxEntry]()
        for key in keys:
            if not isinstance(entry := reading.get(INBOX, key), InboxEntry):
                return Corrupt(INBOX.name, key)
            entries.append(entry)
        self._stored.delete(*keys)
        if rest := self.waiting.pop(instance_id, [])[len(keys) :]:
            self.waiting[instance_id] = rest
        return Advance(
            tuple(entry.ended for entry in entries if entry.ended),
            tuple(entry.order for entry in entries if entry.order),
            has_more=bool(rest),
        )

    def _note(self, entry: InboxEntry) -> None:
        size = ENTRY_BYTES
        if ended := entry.ended:
            size += len(ended.output) + len(ended.turn or b"") + (bytes_of_error(ended.error) if ended.error else 0)
        elif signal := entry.order and entry.order.signal:
            size += len(signal.payload) + len(signal.start or b"")
        self.waiting.setdefault(entry.id[:ID_LENGTH], []).append((entry.id, size))

    def _page(self, instance_id: str) -> tuple[list[str], int]:
        keys, total = list[str](), 0
        for key, size in self.waiting.get(instance_id, ()):
            if total >= queries.PAGE_BYTES:
                break
            keys.append(key)
            total += size
        return keys, total
