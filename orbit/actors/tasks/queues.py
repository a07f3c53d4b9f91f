"""The parent of a namespace's queues. It keeps their settings and the namespace's, and purges their finished tasks."""

from contextlib import suppress
from operator import attrgetter

from msgspec import json

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, ConfigureNamespace, ListNeeds, Purge, Restore
from orbit.actors.runtime.actor import Child, Ref, ask
from orbit.actors.storage.purging import without_a_workflow, without_those_needed
from orbit.actors.tasks.messages import (
    ConfigureQueue,
    EnsureQueues,
    ForgetDebounceKeys,
    GetNamespace,
    SetMemoryFull,
    SetNamespace,
    SetQueue,
)
from orbit.actors.tasks.queue import QueueActor
from orbit.actors.tasks.restoring import restore_started, restore_waiting
from orbit.domain import values
from orbit.domain.base import Refused
from orbit.domain.settings import DEFAULT_QUEUE, MAX_QUEUES, NamespaceSettings, QueueSettings, updated
from orbit.domain.tasks import debouncing
from orbit.domain.tasks.records import attempt_id, purgeable_from, without_outcome
from orbit.store.tables import ATTEMPTS, BLOBS, OPEN_TASKS, QUEUES, SETTINGS, TASK_KEYS, TASKS
from orbit_sdk.wire.queues import NeededHandler, UpdateQueue


class QueuesActor(NamespaceMember):
    writes = (SETTINGS, QUEUES, *QueueActor.writes)

    def __init__(self, context: NamespaceContext, refs: dict[str, Ref]) -> None:
        super().__init__(context)
        self._refs, self._queues = refs, dict[str, Child]()
        self._namespace = NamespaceSettings()
        self._settings: dict[str, QueueSettings] = {}

    def children(self) -> list[tuple[str, Child]]:
        return list(self._queues.items())

    async def on_restore(self, message: Restore) -> None:
        records = self.context.records
        self._configure_namespace(await records.get(SETTINGS, self._namespace.id) or self._namespace)
        for settings in await records.everything_or_raise(QUEUES):
            self._configure(settings)
        if DEFAULT_QUEUE not in self._settings:
            self._save(QueueSettings(DEFAULT_QUEUE))
        await restore_waiting(self.context)
        await restore_started(self.context)

    def on_begin(self, message: Begin) -> None:
        for queue in self.context.queues.values():
            queue.tell(AlarmFired())

    def on_set_queue(self, message: SetQueue) -> None:
        values.check_name(message.queue, "queue_id")
        if message.queue not in self._settings and len(self._settings) >= MAX_QUEUES:
            raise Refused("RESOURCE_EXHAUSTED", f"the namespace is at its limit of {MAX_QUEUES} queues")
        self._save(updated(self._settings.get(message.queue) or QueueSettings(message.queue), message.update))
        self.context.audit(message.by, "queue.update", message.queue, json.encode(message.update).decode())

    def on_ensure_queues(self, message: EnsureQueues) -> None:
        for queue in message.queues:
            if queue not in self._settings:
                with suppress(Refused):  # The worker is warned of each queue that does not exist.
                    self.on_set_queue(SetQueue(queue, UpdateQueue(), message.by))

    def on_set_memory_full(self, message: SetMemoryFull) -> None:
        self.context.backlog.is_memory_full = message.is_full

    def on_get_namespace(self, message: GetNamespace) -> NamespaceSettings:
        return self._namespace

    def on_set_namespace(self, message: SetNamespace) -> NamespaceSettings:
        self._configure_namespace(updated(self._namespace, message.update))
        self.writer(SETTINGS).put(self._namespace)
        self.context.audit(message.by, "namespace.update", self.context.name, json.encode(message.update).decode())
        return self._namespace

    async def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        return [need for queue in list(self._refs.values()) for need in await ask(queue, message)]

    async def on_purge(self, message: Purge) -> None:
        cutoff, keys, debounced = message.cutoff, list[str](), list[tuple[str, str]]()
        with self.context.records.reading() as reading:
            tasks = await without_a_workflow(reading, TASKS, message.ids, attrgetter("spec.origin"), without_outcome)
            tasks = [task for task in tasks if (purgeable_from(task) or cutoff) < cutoff]
            tasks = await without_those_needed(reading, tasks)
        for task in tasks:
            spec, generations = task.spec, range(1, task.attempt_count + (task.attempt is None))
            self.writer(TASKS).delete(task.id)
            self.writer(ATTEMPTS).delete(*(attempt_id(task.id, generation) for generation in generations))
            if task.state == "FAILED":
                self.writer(OPEN_TASKS).delete(task.id)
            if spec.debounce_key is not None:
                debounced.append((debouncing.key_id(spec), task.id))
            if isinstance(spec.input, int) or spec.debounce_key is not None:  # An earlier input may have been large.
                self.writer(BLOBS).delete(task.id)
            if spec.idempotency_key is not None and spec.origin.kind in ("caller", "retry"):
                keys.append(spec.idempotency_key)
        self.context.refs["admission"].tell(Purge(TASK_KEYS, tuple(keys), cutoff))
        if debounced:
            self.context.refs["admission"].tell(ForgetDebounceKeys(tuple(debounced)))

    def _configure_namespace(self, settings: NamespaceSettings) -> None:
        self._namespace = settings
        for name in ("permits", "retention"):
            self.context.refs[name].tell(ConfigureNamespace(settings))

    def _save(self, settings: QueueSettings) -> None:
        self.writer(QUEUES).put(settings)
        self._configure(settings)

    def _configure(self, settings: QueueSettings) -> None:
        self._settings[settings.id] = settings
        if settings.id not in self._queues:
            queue = self._queues[settings.id] = QueueActor(self.context, settings)
            self._refs[settings.id] = queue.actor_ref
        self.context.backlog.set_limit(settings.id, settings.max_backlog)
        for ref in (self._refs[settings.id], self.context.refs["permits"]):
            ref.tell(ConfigureQueue(settings))
