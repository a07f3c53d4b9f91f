"""The actor that purges finished work once its retention has passed, a little at a time."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, Configure, PurgedTicks, PurgeInstances
from orbit.actors.runtime.actor import Alarm, ask
from orbit.actors.runtime.messages import Overloaded
from orbit.actors.runtime.promise import Promise, resolved
from orbit.actors.storage.records import Reading
from orbit.domain.base import MILLISECOND, SECOND, Origin, first_id_at
from orbit.domain.tasks.records import FINISHED, Task, attempt_id, purgeable_from
from orbit.domain.triggers.schedules import Firing
from orbit.store import queries
from orbit.store.queries import Selection
from orbit.store.sql import Transient
from orbit.store.table import Table
from orbit.store.tables import (
    ACTIVATIONS,
    ATTEMPTS,
    AUDIT,
    BLOBS,
    EVENTS,
    FIRINGS,
    GAPS,
    INSTANCES,
    ITEMS,
    REMAINS,
    SIGNALS,
    TASK_KEYS,
    TASKS,
    TRIGGER_KEYS,
)

log = logging.getLogger(__name__)

PURGE_ROWS = 2000
SHORTEST_PAUSE = SECOND
LONGEST_PAUSE = 10 * SECOND

PARTS: list[Table[Any]] = [ACTIVATIONS, EVENTS, SIGNALS, ITEMS]

# Purges what it may of these ids, given the time before which work must have finished.
Purge = Callable[[NamespaceContext, list[str], int], Awaitable[None]]


def committed(context: NamespaceContext) -> Promise[None]:
    done: Promise[None] = Promise()
    context.after_commit(done.set)
    return done


async def purge_tasks(context: NamespaceContext, ids: list[str], cutoff: int) -> None:
    shelf = context.records.shelf
    with context.records.reading() as reading:
        await reading.fetch(TASKS, ids)
        await fetch_makers(
            reading, [task.spec.origin for task in reading.present(TASKS, ids) if isinstance(task, Task)]
        )
        tasks = [task for task in reading.present(TASKS, ids) if isinstance(task, Task)]
        old = [task for task in tasks if not has_maker(reading, task.spec.origin)]
    for task in old:
        spec = task.spec
        if (purgeable_from(task) or cutoff) < cutoff:
            shelf(TASKS).delete(task.id)
            if isinstance(spec.input, int):
                shelf(BLOBS).delete(task.id)
            for generation in range(1, task.attempt_count + (task.attempt is None)):
                shelf(ATTEMPTS).delete(attempt_id(task.id, generation))
            if spec.idempotency_key is not None and spec.origin.kind in ("caller", "retry"):
                shelf(TASK_KEYS).delete(spec.idempotency_key)


async def fetch_makers(reading: Reading, origins: list[Origin]) -> None:
    await reading.fetch(INSTANCES, list({origin.id: None for origin in origins if origin.kind == "workflow"}))


def has_maker(reading: Reading, origin: Origin) -> bool:
    """A workflow's tasks and children are kept for as long as it is, so a whole family goes with its root."""
    return origin.kind == "workflow" and reading.get(INSTANCES, origin.id) is not None


async def purge_instances(context: NamespaceContext, ids: list[str], cutoff: int) -> None:
    await ask(context.refs["workflow"], PurgeInstances(tuple(ids), cutoff))


async def purge_remains(context: NamespaceContext, ids: list[str], cutoff: int) -> None:
    records = context.records
    for table in PARTS:
        while True:
            read = partial(queries.ids_under_each, table=table, prefixes=ids, limit=5 * PURGE_ROWS)
            keys = await records.query(read)
            for key in keys:
                records.shelf(table).delete(key)
            if len(keys) < 5 * PURGE_ROWS:
                break
            await records.group_commit.flushed()
    await purge_rows(REMAINS)(context, ids, cutoff)


async def purge_firings(context: NamespaceContext, ids: list[str], cutoff: int) -> None:
    """Their schedules are told, so that a backfill does not take these ticks for ones that never ran."""
    with context.records.reading() as reading:
        await reading.fetch(FIRINGS, ids)
        firings = [each for each in reading.present(FIRINGS, ids) if isinstance(each, Firing)]
    context.refs["schedule"].tell(PurgedTicks(tuple(each for each in firings if each.is_started_tick)))
    await purge_rows(TRIGGER_KEYS)(context, [each.key_id for each in firings if each.key_id], cutoff)
    await purge_rows(FIRINGS)(context, ids, cutoff)


def purge_rows(table: Table[Any]) -> Purge:
    async def purge(context: NamespaceContext, ids: list[str], cutoff: int) -> None:
        for row_id in ids:
            context.records.shelf(table).delete(row_id)

    return purge


# Ids begin with a time, and nothing finishes before it is made, so only old ids need a look.
PURGES: list[tuple[Table[Any], Purge]] = [
    (INSTANCES, purge_instances),
    (REMAINS, purge_remains),
    (TASKS, purge_tasks),
    (FIRINGS, purge_firings),
    (GAPS, purge_rows(GAPS)),
    (AUDIT, purge_rows(AUDIT)),
]


class RetentionActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._alarm = Alarm(self, AlarmFired(), routine=True)
        self._sweeping = False

    def on_begin(self, message: Begin) -> None:
        self._alarm.fire_by(self.dispatcher.now + SHORTEST_PAUSE)

    def on_configure(self, message: Configure) -> None:
        self._alarm.fire_by(self.dispatcher.now)

    def on_stop(self) -> None:
        self._alarm.cancel()

    async def on_alarm_fired(self, message: AlarmFired) -> None:
        if self._sweeping:
            return
        self._sweeping = True
        try:
            for table, purge in PURGES:
                await self._sweep(table, purge, self._cutoff())
        except (Transient, Overloaded) as error:
            log.warning("retention will try again: %r", error)
        self._sweeping = False
        pause = self.context.settings.retention_ms * MILLISECOND // 10
        self._alarm.fire_by(self.dispatcher.now + max(SHORTEST_PAUSE, min(pause, LONGEST_PAUSE)))

    def _cutoff(self) -> int:
        return self.dispatcher.now - self.context.settings.retention_ms * MILLISECOND

    async def _sweep(self, table: Table[Any], purge: Purge, cutoff: int) -> None:
        for state in FINISHED if table.states else (None,):
            above, last_round = None, resolved(None)
            while True:
                old = Selection(
                    table,
                    PURGE_ROWS,
                    {"state": state} if state else {},
                    above,
                    first_id_at(cutoff),
                    completed_before=cutoff if state else None,
                )
                ids = await self.context.records.query(partial(queries.ids, selection=old))
                if self._cutoff() < cutoff:  # The retention has been lengthened meanwhile.
                    return
                if ids:
                    await purge(self.context, ids, cutoff)
                if len(ids) < PURGE_ROWS:
                    break
                above = ids[-1]
                await last_round  # One round commits while the next is read.
                last_round = committed(self.context)
