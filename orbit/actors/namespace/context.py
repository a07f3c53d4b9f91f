"""What the actors of one owned namespace share: the open batch, the clock, and each other's addresses."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import Literal

from orbit.actors.namespace.messages import Begin, Restore, WorkEnded
from orbit.actors.namespace.waiters import Waiters
from orbit.actors.runtime.actor import Link, LoopActor, Ref, tell
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.storage.records import Records
from orbit.actors.triggers.named_records import NamedRecords
from orbit.domain.access import AuditEntry, Operator, Quarantined
from orbit.domain.base import Ended, IdSource, cut
from orbit.domain.definitions.library import Library
from orbit.domain.receipts import Receipts
from orbit.domain.settings import Backlog, NamespaceSettings
from orbit.domain.tasks.policies import Declarations
from orbit.domain.workflows.records import InboxEntry
from orbit.store.queries import Slice
from orbit.store.table import R
from orbit.store.tables import AUDIT, QUARANTINE, SCHEDULES, SUBSCRIPTIONS

log = logging.getLogger(__name__)


class NamespaceContext:
    """It lasts for one claim. A failed batch or a crash discards it whole, and a new one is built from the database."""

    def __init__(
        self,
        name: str,
        dispatcher: Dispatcher,
        records: Records,
        ids: IdSource,
        lease: int,
        owned: Callable[[], bool],
        halt: Callable[[str], Awaitable[None]],
        link: Link,
    ) -> None:
        self.name, self.dispatcher, self.records, self.ids = name, dispatcher, records, ids
        self.owned, self.halt, self.link = owned, halt, link
        self.lease = lease  # The workers'
        self.overlap = 0  # How much longer the last owner may go on renewing workers' leases
        self.opened_at = dispatcher.scheduler.now()
        self.after_commit = records.group_commit.hold
        self.settings = NamespaceSettings()
        self.backlog = Backlog()
        self.library = Library()
        self.declarations = Declarations()
        self.receipts = Receipts((), 0)  # Replaced before any actor starts
        self.schedules = NamedRecords("schedule", records, SCHEDULES, limit=100_000)
        self.subscriptions = NamedRecords("subscription", records, SUBSCRIPTIONS, limit=100)
        self.unfinished: Counter[tuple[str, int]] = Counter()  # Instances, by definition and version
        self.letters: dict[str, list[InboxEntry]] = {}  # The whole inbox, by instance
        self.waiters = Waiters(dispatcher.scheduler)
        self.progress: dict[str, bytes] = {}  # By task, progress that is not in its record yet
        self.quarantined: dict[str, Quarantined] = {}
        self.revoked: set[str] = set()
        # The fixed actors by name. One named like a kind of `Origin` hears when what it made ends.
        self.refs: dict[str, Ref] = {}
        self.queues: dict[str, Ref] = {}
        self.sessions: dict[str, Ref] = {}
        # Set only while there are subscriptions. It hears of every change of state.
        self.subscriber: Ref | None = None

    def new_id(self) -> str:
        return self.ids.id(self.dispatcher.now)

    def audit(self, by: Operator, action: str, target: str, detail: str | None = None) -> None:
        self.records.shelf(AUDIT).put(AuditEntry(self.new_id(), self.dispatcher.now, by, action, target, detail))

    def set_aside(
        self, kind: Literal["task", "workflow"], item_id: str, error: Exception, mutex_key: str | None = None
    ) -> None:
        log.error("%s is quarantined", kind, exc_info=error, extra={f"{kind}_id": item_id})
        reason = cut(f"{type(error).__name__}: {error}", 1024)
        entry = self.quarantined[item_id] = Quarantined(item_id, kind, reason, self.dispatcher.now, mutex_key)
        self.records.shelf(QUARANTINE).put(entry)

    def sound(self, kind: Literal["task", "workflow"], found: Slice[R]) -> list[R]:
        """Quarantines the corrupt rows, and gives the records that are not in quarantine."""
        for corrupt in found.corrupt:
            if corrupt.key not in self.quarantined:
                self.set_aside(kind, corrupt.key, corrupt)
        return [record for record in found.records if record.id not in self.quarantined]

    def announce(self, news: Iterable[Ended]) -> None:
        by_maker: dict[str, list[Ended]] = {}
        for ended in news:
            by_maker.setdefault(ended.origin.kind, []).append(ended)
        for kind, endings in by_maker.items():
            tell(self.refs[kind], WorkEnded(tuple(endings)))


class NamespaceMember(LoopActor):
    """A crash leaves a turn half done, so it restarts every actor of the namespace."""

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context.dispatcher, context.link)
        self.context = context

    async def on_restore(self, message: Restore) -> None:
        """Loads state. Fixed actors restore one at a time, in order, and set no alarm until `Begin`."""

    def on_begin(self, message: Begin) -> None:
        """The whole namespace is restored."""
