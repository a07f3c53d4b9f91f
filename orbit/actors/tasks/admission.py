"""The actor that admits tasks, and owns their idempotency and debounce keys."""

from collections.abc import Sequence

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.namespace.messages import Purge, Restore
from orbit.actors.storage.idempotency import Originals
from orbit.actors.storage.records import Reading
from orbit.actors.tasks.debouncer import Debouncer
from orbit.actors.tasks.messages import Admission, ForgetDebounceKeys, LinkRetry, Retry, Submit
from orbit.domain.base import Refused
from orbit.domain.tasks import admission, controls
from orbit.domain.tasks.records import Key, Task, without_outcome
from orbit.store.table import Table
from orbit.store.tables import BLOBS, DEBOUNCE_KEYS, DEBOUNCED, TASK_KEYS, TASKS


class AdmissionActor(NamespaceMember):
    writes = (TASK_KEYS, DEBOUNCE_KEYS, DEBOUNCED)

    async def on_restore(self, message: Restore) -> None:
        await self.context.records.learn_ceiling(TASK_KEYS)

    async def on_submit(self, message: Submit) -> list[Admission]:
        results, context = list[Admission](), self.context
        with context.records.reading() as reading:
            originals = self._originals(reading)
            keys = [each.idempotency_key for each in message.requests if each.idempotency_key]
            debouncer = Debouncer(self, reading, originals)
            if any(each.debounce_key for each in message.requests):
                await debouncer.fetch(message.requests)
            repeats = await originals.fetch(keys, without_outcome)
            now, origin, new_id, take = self.dispatcher.now, message.origin, context.ids.id, context.backlog.take
            for request in message.requests:
                try:
                    if repeats and (original := originals.get(request.idempotency_key)):
                        if request.debounce_key is None:
                            admission.check_repeat(request, *original)
                        else:
                            debouncer.check_repeat(request, original[0])
                        results.append((*original, False))
                    else:
                        declared = context.declarations.find(request.queue_id, request.handler, request.handler_version)
                        admitted = admission.admit(request, origin, new_id(now), now, declared)
                        if request.debounce_key is None:
                            take(request.queue_id)
                            results.append(originals.add(request.idempotency_key, admitted))
                        else:
                            results.append(debouncer.admit(request, admitted))
                except Refused as refusal:
                    results.append(refusal.bare())
        debouncer.send()
        context.enqueue(originals.new.values())
        return results

    async def on_purge(self, message: Purge) -> None:
        if message.table is DEBOUNCED:
            with self.context.records.reading() as reading:
                submits = await reading.load(DEBOUNCED, message.ids)
            await self._forget(TASK_KEYS, [(each.key, each.task_id) for each in submits])
        await super().on_purge(message)

    async def on_forget_debounce_keys(self, message: ForgetDebounceKeys) -> None:
        await self._forget(DEBOUNCE_KEYS, message.tasks)

    async def _forget(self, table: Table[Key], keys: Sequence[tuple[str, str]]) -> None:
        """Deletes each key unless it has passed to another task."""
        with self.context.records.reading() as reading:
            found = {(key.id, key.target) for key in await reading.load(table, [key for key, _ in keys])}
        self.writer(table).delete(*(key for key, target in keys if (key, target) in found))

    async def on_retry(self, message: Retry) -> list[tuple[Task, Admission]]:
        results, ids = list[tuple[Task, Admission]](), [task_id for task_id, _ in message.originals]
        with self.context.records.reading() as reading:
            originals = self._originals(reading)
            tasks = await reading.load(TASKS, ids)
            await reading.fetch(BLOBS, [task.id for task in tasks if isinstance(task.spec.input, int)])
            await originals.fetch([key for _, key in message.originals if key], without_outcome)
            for task_id, key in message.originals:
                if isinstance(task := reading.get(TASKS, task_id), Task):
                    try:
                        results.append(self._retry(task, key, message, reading, originals))
                    except Refused as refusal:
                        results.append((task, refusal.bare()))
        self.context.enqueue(originals.new.values())
        return results

    def _retry(
        self, task: Task, key: str | None, message: Retry, reading: Reading, originals: Originals[Task]
    ) -> tuple[Task, Admission]:
        context = self.context
        if copy := originals.get(key):
            if copy[0].spec.origin != controls.retry_origin(task):
                raise admission.key_conflict(f"task {copy[0].id}")
            return task, (*copy, False)
        if reason := controls.why_not_retry(task, message.bulk, message.as_of):
            raise Refused("CONFLICT", reason)
        value, declared = reading.input_of(task.id, task.spec.input), context.declarations.of_task(task.spec)
        copy = controls.retry_of(task, value, declared, context.new_id(), key, self.dispatcher.now)
        context.backlog.take(task.spec.queue)
        context.queues[task.spec.queue].tell(LinkRetry(task, copy[0].id, message.by))
        context.audit(message.by, "task.retry", task.id, copy[0].id)
        return replace(task, retried_as=copy[0].id), originals.add(key, copy)

    def _originals(self, reading: Reading) -> Originals[Task]:
        return Originals(reading, self.writer(TASK_KEYS), TASKS, lambda task: task.spec.input)
