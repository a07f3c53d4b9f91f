"""What has come for instances that are not in memory. It is stored, so a restart before they load loses nothing."""

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.workflows.messages import Advance
from orbit.domain.workflows.records import ID_LENGTH, InboxEntry
from orbit.store.tables import INBOX


class Inbox:
    def __init__(self, actor: NamespaceMember) -> None:
        self._context, self._stored = actor.context, actor.writer(INBOX)
        self.waiting: dict[str, list[InboxEntry]] = {}  # By instance

    async def load(self) -> list[InboxEntry]:
        """Gives the withdrawals that the last owner did not finish."""
        found = await self._context.records.everything(INBOX)
        for corrupt in found.corrupt:
            self._context.set_aside("workflow", corrupt.key[:ID_LENGTH], corrupt)
        for entry in found.records:
            if entry.withdrawal is None:
                self.waiting.setdefault(entry.id[:ID_LENGTH], []).append(entry)
        return [entry for entry in found.records if entry.withdrawal]

    def add(self, instance_id: str, message: Advance) -> None:
        for ended, order in (*((each, None) for each in message.endings), *((None, each) for each in message.orders)):
            entry = InboxEntry(instance_id + self._context.new_id(), ended, order)
            self._stored.put(entry)
            self.waiting.setdefault(instance_id, []).append(entry)

    def take(self, instance_id: str) -> Advance:
        entries = self.waiting.pop(instance_id, ())
        self._stored.delete(*(entry.id for entry in entries))
        return Advance(
            tuple(entry.ended for entry in entries if entry.ended),
            tuple(entry.order for entry in entries if entry.order),
        )
