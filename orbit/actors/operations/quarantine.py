"""The actor that keeps the tasks and instances that have been set aside, until an operator releases them."""

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Restore
from orbit.actors.operations.messages import Release, SetAside
from orbit.actors.tasks.messages import Adopt, Changed
from orbit.actors.workflows.loading import load_runs
from orbit.actors.workflows.messages import Reinstate
from orbit.domain.access import Quarantined
from orbit.domain.base import Refused
from orbit.domain.tasks.records import FINISHED
from orbit.store.table import Corrupt
from orbit.store.tables import INSTANCES, QUARANTINE, TASKS


class QuarantineActor(NamespaceMember):
    writes = (QUARANTINE,)

    def __init__(self, context: NamespaceContext, entries: dict[str, Quarantined]) -> None:
        super().__init__(context)
        self._entries = entries

    async def on_restore(self, message: Restore) -> None:
        self._entries.update((entry.id, entry) for entry in await self.context.records.everything_or_raise(QUARANTINE))
        locked = tuple((entry.mutex_key, entry.id) for entry in self._entries.values() if entry.mutex_key)
        self.context.refs["permits"].tell(Changed(locked=locked))

    def on_set_aside(self, message: SetAside) -> None:
        self._entries[message.entry.id] = message.entry
        self.writer(QUARANTINE).put(message.entry)

    async def on_release(self, message: Release) -> Quarantined:
        entry = self._entries.get(message.id)
        if entry is None:
            raise Refused("NOT_FOUND", f"{message.id} is not in quarantine")
        try:
            await (self._release_task(entry) if entry.kind == "task" else self._release_instance(entry))
        except Corrupt as corrupt:
            raise Refused("CONFLICT", f"{corrupt}: put the row back from a backup, then release it") from None
        self.context.audit(message.by, "quarantine.release", entry.id)
        return entry

    async def _release_task(self, entry: Quarantined) -> None:
        context = self.context
        if task := await context.records.get(TASKS, entry.id):
            await context.records.inputs_of([(task.id, task.spec.input)])
        if self._remove(entry):
            if task is not None and task.state not in FINISHED:
                context.queues[task.spec.queue].tell(Adopt((task,), (), from_quarantine=True))
                context.queues[task.spec.queue].tell(AlarmFired())
            if entry.mutex_key is not None:
                context.refs["permits"].tell(Changed(unlocked=((entry.mutex_key, entry.id),)))

    async def _release_instance(self, entry: Quarantined) -> None:
        run = (await load_runs(self.context, [entry.id])).get(entry.id)
        if isinstance(run, Exception):
            raise run if isinstance(run, Corrupt) else Corrupt(INSTANCES.name, entry.id)
        if self._remove(entry):
            self.context.refs["workflow"].tell(Reinstate(entry.id))

    def _remove(self, entry: Quarantined) -> bool:
        """Says no if another request has released it meanwhile."""
        self.writer(QUARANTINE).delete(entry.id)
        return self._entries.pop(entry.id, None) is not None
