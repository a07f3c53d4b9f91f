"""Everything that the actors of one namespace have in common, apart from messages.

Each view here shows the state of one actor, named beside it, and only that actor has the object that can be changed.
Any actor may read any table through `records`. Only the actor that lists a table in its `writes` changes it.

Four things are really shared, because a message for each task or record would cost more than the work itself:

- `backlog`, the count of each queue's unfinished tasks. Whoever makes a task takes a place in the same step that checks
  for room, and its queue gives the place back.
- `counts`, to which an actor adds when a task or workflow ends or a tick is skipped. `tallies` stores and reports them.
- `ids`, so that ids and fencing numbers rise across all actors.
- The open batch, to which each owner adds its own records, so that a whole turn commits together.
"""

import logging
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

from orbit.actors.namespace.messages import Begin, Purge, Restore, WorkEnded
from orbit.actors.operations.messages import Audit, SetAside
from orbit.actors.runtime.actor import Link, LoopActor, Ref, ask, tell
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.promise import Promise
from orbit.actors.storage.group_commit import Effect
from orbit.actors.storage.records import Records
from orbit.actors.tasks.messages import Enqueue
from orbit.domain import memory
from orbit.domain.access import AuditEntry, Operator, Quarantined
from orbit.domain.base import Ended, IdSource, cut, grouped
from orbit.domain.definitions.library import Library
from orbit.domain.receipts import Receipts
from orbit.domain.settings import Backlog
from orbit.domain.tallies.counts import Counts
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.policies import Declarations
from orbit.domain.workflows.run import Environment
from orbit.store.queries import Slice
from orbit.store.table import R, Table
from orbit.store.tail import TableTail

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class NamespaceHandle:
    """The part that routes and connections get: addresses and views. It has no `records`."""

    name: str
    opened_at: int
    lease: int  # The length of a worker's lease
    clock: Callable[[], int]
    owned: Callable[[], bool]
    refs: Mapping[str, Ref]  # The supervisor: its actors by name. `WorkEnded` goes to `refs[origin.kind]`.
    queues: Mapping[str, Ref]  # `queues`
    declarations: Declarations  # `workers`
    library: Library  # `definitions`
    unfinished: Mapping[tuple[str, int], int]  # `workflow`: how many instances, by definition and version
    quarantined: Mapping[str, Quarantined]  # `quarantine`
    revoked: Container[str]  # `tokens`


@dataclass(frozen=True, slots=True, eq=False)
class NamespaceContext(NamespaceHandle):
    """It lasts for one claim. A failed batch or a crash discards it whole, and a new one is built from the database."""

    sessions: Mapping[str, Ref]  # `workers`
    watched: Container[str]  # `reads`: the ids that callers are waiting for
    listeners: Sized  # `subscription`: while there are any, it is told of every change of state
    dispatcher: Dispatcher
    records: Records
    ids: IdSource
    backlog: Backlog
    counts: Counts
    receipts: Receipts
    namespaces_on_node: Callable[[], int]
    after_commit: Callable[[Effect], None]
    halt: Callable[[str], Awaitable[None]]
    link: Link

    def new_id(self) -> str:
        return self.ids.id(self.dispatcher.now)

    def memory_use(self) -> int:
        other_bytes = self.library.size + self.backlog.other_bytes
        return memory.use_of(sum(self.backlog.sizes.values()), sum(self.unfinished.values()), other_bytes)

    def committed(self) -> Promise[None]:
        done: Promise[None] = Promise()
        self.after_commit(done.set)
        return done

    def environment(self) -> Environment:
        return Environment(
            self.library, self.declarations, self.unfinished, self.backlog.room, self.ids.id, self.queues
        )

    def audit(self, by: Operator, action: str, target: str, detail: str | None = None) -> None:
        self.refs["audit"].tell(Audit(AuditEntry(self.new_id(), self.dispatcher.now, by, action, target, detail)))

    def set_aside(
        self, kind: Literal["task", "workflow"], item_id: str, error: Exception, mutex_key: str | None = None
    ) -> Promise[None]:
        """It shows in `quarantined` later in this turn, when the promise settles."""
        # A node that has been replaced can misread the new owner's rows, and its decision will never commit.
        self.after_commit(partial(log.error, "%s is quarantined", kind, exc_info=error, extra={f"{kind}_id": item_id}))
        reason = cut(f"{type(error).__name__}: {error}", 1024)
        return ask(
            self.refs["quarantine"], SetAside(Quarantined(item_id, kind, reason, self.dispatcher.now, mutex_key))
        )

    def usable(self, kind: Literal["task", "workflow"], found: Slice[R]) -> list[R]:
        """Quarantines the corrupt rows, and gives the records that are not in quarantine."""
        for corrupt in found.corrupt:
            if corrupt.key not in self.quarantined:
                self.set_aside(kind, corrupt.key, corrupt)
        return [record for record in found.records if record.id not in self.quarantined]

    def enqueue(self, tasks: Iterable[Admitted]) -> None:
        """Hands new tasks to their queues. Each must have a place in the backlog already."""
        for queue, batch in grouped((admitted[0].spec.queue, admitted) for admitted in tasks):
            self.queues[queue].tell(Enqueue(batch))

    def announce(self, endings: Iterable[Ended]) -> None:
        for maker, batch in grouped((ended.origin.kind, ended) for ended in endings):
            tell(self.refs[maker], WorkEnded(batch))


class NamespaceMember(LoopActor):
    """A crash leaves a turn half done, so it restarts every actor of the namespace."""

    writes: ClassVar[tuple[Table[Any], ...]] = ()

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context.dispatcher, context.link)
        self.context = context

    def writer(self, table: Table[R]) -> TableTail[R]:
        assert table in self.writes, f"{type(self).__name__} does not own {table.name}"
        return self.context.records.tail(table)

    async def on_restore(self, message: Restore) -> None:
        """An actor with no stored state has nothing to load."""

    def on_begin(self, message: Begin) -> None:
        """An actor with no alarms has nothing to set."""

    async def on_purge(self, message: Purge) -> None:
        self.writer(message.table).delete(*message.ids)
