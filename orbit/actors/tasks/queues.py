"""The parent of a namespace's queues. It keeps their settings, and rebuilds their tasks from the database."""

import sys
from collections import Counter, defaultdict
from functools import partial
from operator import attrgetter

from msgspec import json

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Adopt, AlarmFired, Begin, Changed, Configure, ListNeeds, Reinstate, Restore
from orbit.actors.runtime.actor import Child, ask
from orbit.actors.runtime.messages import Ask
from orbit.actors.tasks.queue import QueueActor
from orbit.domain import values
from orbit.domain.access import Operator
from orbit.domain.base import Refused
from orbit.domain.settings import DEFAULT_QUEUE, MAX_QUEUES, NamespaceSettings, QueueSettings, updated
from orbit.domain.tasks.records import FINISHED, Hold, Task, Ticket, level_of, ticket_of
from orbit.store import queries
from orbit.store.table import Corrupt
from orbit.store.tables import HOLDS, QUARANTINE, QUEUES, SETTINGS, TASKS
from orbit_sdk.wire.queues import NeededHandler, UpdateNamespace, UpdateQueue


class SetQueue(Ask[None], frozen=True):
    queue: str
    update: UpdateQueue
    by: Operator


class SetNamespace(Ask[NamespaceSettings], frozen=True):
    update: UpdateNamespace
    by: Operator


class QueuesActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._queues: dict[str, QueueActor] = {}
        self._settings: dict[str, QueueSettings] = {}

    def children(self) -> list[tuple[str, Child]]:
        return list(self._queues.items())

    async def on_restore(self, message: Restore) -> None:
        context, records = self.context, self.context.records
        context.settings = await records.get(SETTINGS, context.settings.id) or context.settings
        for settings in await records.all_sound(QUEUES):
            self._configure(settings)
        if DEFAULT_QUEUE not in self._settings:
            self._save(QueueSettings(DEFAULT_QUEUE))
        context.quarantined.update((entry.id, entry) for entry in await records.all_sound(QUARANTINE))
        locked = tuple((entry.mutex_key, entry.id) for entry in context.quarantined.values() if entry.mutex_key)
        context.refs["permits"].tell(Changed(locked=locked))
        await self._restore_waiting()
        await self._restore_started()

    def on_begin(self, message: Begin) -> None:
        for queue in self.context.queues.values():
            queue.tell(AlarmFired())

    def on_set_queue(self, message: SetQueue) -> None:
        values.check_name(message.queue, "queue_id")
        if message.queue not in self._settings and len(self._settings) >= MAX_QUEUES:
            raise Refused("RESOURCE_EXHAUSTED", f"the namespace is at its limit of {MAX_QUEUES} queues")
        self._save(updated(self._settings.get(message.queue) or QueueSettings(message.queue), message.update))
        self.context.audit(message.by, "queue.update", message.queue, json.encode(message.update).decode())

    def on_set_namespace(self, message: SetNamespace) -> NamespaceSettings:
        context = self.context
        context.settings = updated(context.settings, message.update)
        context.records.shelf(SETTINGS).put(context.settings)
        context.refs["permits"].tell(Configure(None))
        context.refs["retention"].tell(Configure(None))
        context.audit(message.by, "namespace.update", context.name, json.encode(message.update).decode())
        return context.settings

    async def on_reinstate(self, message: Reinstate) -> None:
        task = await self.context.records.get(TASKS, message.id)
        if task is not None:
            await self.context.records.input_of(task.id, task.spec.input)
        if entry := self.context.quarantined.pop(message.id, None):
            if task is not None and task.state not in FINISHED:
                self.context.queues[task.spec.queue].tell(Adopt((task,), (), from_quarantine=True))
                self.context.queues[task.spec.queue].tell(AlarmFired())
            if entry.mutex_key is not None:
                self.context.refs["permits"].tell(Changed(unlocked=((entry.mutex_key, entry.id),)))

    async def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        return [need for queue in list(self.context.queues.values()) for need in await ask(queue, message)]

    def _save(self, settings: QueueSettings) -> None:
        self.context.records.shelf(QUEUES).put(settings)
        self._configure(settings)

    def _configure(self, settings: QueueSettings) -> None:
        context = self.context
        self._settings[settings.id] = settings
        if settings.id not in self._queues:
            self._queues[settings.id] = QueueActor(context, settings)
            context.queues[settings.id] = self._queues[settings.id].actor_ref
        context.backlog.set_limit(settings.id, settings.max_backlog)
        context.queues[settings.id].tell(Configure(settings))
        context.refs["permits"].tell(Configure(settings))

    async def _restore_waiting(self) -> None:
        context = self.context

        def take(headers: list[Ticket]) -> None:
            tickets = tuple(_shared(header) for header in headers if header.id not in context.quarantined)
            for queue, size in Counter([ticket.queue for ticket in tickets]).items():
                context.backlog.adjust(queue, size)
            context.refs["permits"].tell(Changed(waiting=tickets))

        def plausible(headers: list[Ticket]) -> bool:
            places = set(map(attrgetter("queue", "level"), headers))
            return all(queue in self._settings and level == level_of(level) for queue, level in places)

        await context.records.scan_headers(
            TASKS, "QUEUED", Ticket, take, lambda found: list(map(ticket_of, context.sound("task", found))), plausible
        )

    async def _restore_started(self) -> None:
        records = self.context.records
        tasks: defaultdict[str, list[Task]] = defaultdict(list)
        holds: defaultdict[str, list[Hold]] = defaultdict(list)
        for state in ("RUNNING", "RECONCILING"):
            found = await records.everything(TASKS, state=state)
            for corrupt in found.corrupt:
                await self._set_aside_started(corrupt)
            for task in self.context.sound("task", found):
                tasks[task.spec.queue].append(task)
        for hold in (await records.everything(HOLDS)).records:
            holds[hold.ticket.queue].append(hold)
        for queue in sorted({*tasks, *holds}):
            self.context.queues[queue].tell(Adopt(tuple(tasks[queue]), tuple(holds[queue])))

    async def _set_aside_started(self, corrupt: Corrupt) -> None:
        """Its handler may have run, or still be running, so it keeps the mutex key that its header names."""
        context = self.context
        if corrupt.key not in context.quarantined:
            ticket = await context.records.query(partial(queries.header, table=TASKS, key=corrupt.key, kind=Ticket))
            mutex_key = ticket.mutex_key if ticket else None
            context.set_aside("task", corrupt.key, corrupt, mutex_key)
            if mutex_key is not None:
                context.refs["permits"].tell(Changed(locked=((mutex_key, corrupt.key),)))


def _shared(ticket: Ticket) -> Ticket:
    """A million tickets should not each have their own copy of the same names."""
    intern, fairness_key = sys.intern, ticket.fairness_key
    return Ticket(
        ticket.due_at,
        ticket.id,
        intern(ticket.queue),
        intern(ticket.handler_key),
        ticket.level,
        fairness_key and intern(fairness_key),
        ticket.mutex_key,
        ticket.expires_at,
    )
