"""The actor that finds rows whose retention has passed, a few at a time, and asks their owners to purge them."""

import logging
from functools import partial
from typing import Any

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, ConfigureNamespace, Purge
from orbit.actors.runtime.actor import Alarm, Ref, ask
from orbit.actors.runtime.messages import Overloaded
from orbit.actors.runtime.promise import sleep
from orbit.domain.base import MILLISECOND, SECOND, first_id_at
from orbit.domain.tasks.records import FINISHED
from orbit.store import queries
from orbit.store.selection import Selection
from orbit.store.sql import Transient
from orbit.store.table import Table
from orbit.store.tables import (
    AUDIT,
    DEBOUNCED,
    FIRINGS,
    GAPS,
    INSTANCES,
    PURGED_INSTANCES,
    STREAMS,
    TASKS,
)

log = logging.getLogger(__name__)

PURGE_ROWS = 2000
SHORTEST_PAUSE = SECOND
LONGEST_PAUSE = 10 * SECOND
# A large purge leaves most of the time to other work. One that lasts stops resting, or it might never catch up.
REST_PER_ROUND = 3
RESTS_FOR = 3600 * SECOND

# Each table with its owner. Ids begin with a time, and nothing finishes before it is made, so only old ids are read.
PURGED: list[tuple[Table[Any], str]] = [
    (INSTANCES, "workflow"),
    (PURGED_INSTANCES, "workflow"),
    (DEBOUNCED, "admission"),
    (TASKS, "queues"),
    (STREAMS, "streams"),
    (FIRINGS, "schedule"),
    (GAPS, "subscription"),
    (AUDIT, "audit"),
]


class RetentionActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._alarm = Alarm(self, AlarmFired(), routine=True)
        self._retention = self._rests_until = 0
        self._begun = self._purging = False

    def on_begin(self, message: Begin) -> None:
        self._begun = True
        self._alarm.fire_by(self.dispatcher.now + SHORTEST_PAUSE)

    def on_configure_namespace(self, message: ConfigureNamespace) -> None:
        self._retention = message.settings.retention_ms * MILLISECOND
        self._alarm.fire_by(self.dispatcher.now if self._begun else None)

    def on_stop(self) -> None:
        self._alarm.cancel()

    async def on_alarm_fired(self, message: AlarmFired) -> None:
        if self._purging:
            return
        self._purging, self._rests_until = True, self.dispatcher.now + RESTS_FOR
        try:
            for table, owner in PURGED:
                if table is PURGED_INSTANCES and self.context.records.tail(table).latest:
                    await self.context.records.group_commit.flushed()  # Their tasks wait until these have gone.
                await self._purge(table, self.context.refs[owner], self._cutoff())
        except (Transient, Overloaded) as error:
            log.warning("retention will try again: %r", error)
        self._purging = False
        self._alarm.fire_by(self.dispatcher.now + max(SHORTEST_PAUSE, min(self._retention // 10, LONGEST_PAUSE)))

    def _cutoff(self) -> int:
        return self.dispatcher.now - self._retention

    async def _purge(self, table: Table[Any], owner: Ref, cutoff: int) -> None:
        newest_first = table is TASKS  # A task waits for later ones whose input is its result.
        for state in FINISHED if table.states else (None,):
            above, below = None, first_id_at(cutoff)
            while True:
                began = self.dispatcher.now
                old = Selection(
                    table,
                    PURGE_ROWS,
                    {"state": state} if state else {},
                    above,
                    below,
                    newest_first,
                    completed_before=cutoff if state else None,
                )
                ids = await self.context.records.query(partial(queries.ids, selection=old))
                if self._cutoff() < cutoff:  # The retention has been lengthened meanwhile.
                    return
                if ids:
                    await ask(owner, Purge(table, tuple(ids), cutoff))
                if len(ids) < PURGE_ROWS:
                    break
                above, below = (None, ids[-1]) if newest_first else (ids[-1], below)
                await self.context.committed()
                if (now := self.dispatcher.now) < self._rests_until:
                    await sleep(self.dispatcher.scheduler, REST_PER_ROUND * (now - began))
