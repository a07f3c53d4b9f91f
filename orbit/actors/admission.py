"""The actor that admits tasks, and owns their idempotency keys."""

from collections.abc import Iterable

from orbit.actors.idempotency import Originals
from orbit.actors.messages import Enqueue, Restore
from orbit.actors.realm import Realm, RealmActor
from orbit.actors.records import Reading
from orbit.actors.runtime.messages import Ask
from orbit.domain import admission
from orbit.domain.access import Operator
from orbit.domain.admission import Admitted
from orbit.domain.base import Origin, Refused
from orbit.domain.tasks import Task
from orbit.store.tables import BLOBS, TASK_KEYS, TASKS
from orbit_sdk.wire.tasks import SubmitTask

# A task, its input, and whether it is new.
Admission = tuple[Task, bytes, bool] | Refused


class Submit(Ask[list[Admission]], frozen=True):
    requests: tuple[SubmitTask, ...]
    origin: Origin

    def weight(self) -> int:
        return len(self.requests)


class Retry(Ask[list[Admission]], frozen=True):
    """Makes a linked copy of each finished task. With a key, a repeat gives the same copy."""

    originals: tuple[tuple[Task, str | None], ...]
    by: Operator

    def weight(self) -> int:
        return len(self.originals)


def enqueue(realm: Realm, tasks: Iterable[Admitted]) -> None:
    """Hands new tasks to their queues. Each must have a place in the backlog already."""
    by_queue: dict[str, list[Admitted]] = {}
    for admitted in tasks:
        by_queue.setdefault(admitted[0].spec.queue, []).append(admitted)
    for queue, batch in by_queue.items():
        realm.queues[queue].tell(Enqueue(tuple(batch)))


class AdmissionActor(RealmActor):
    async def on_restore(self, message: Restore) -> None:
        await self.realm.records.learn_ceiling(TASK_KEYS)

    async def on_submit(self, message: Submit) -> list[Admission]:
        results, realm = list[Admission](), self.realm
        with realm.records.reading() as reading:
            originals = self._originals(reading)
            repeats = await originals.fetch([each.idempotency_key for each in message.requests if each.idempotency_key])
            now, origin, new_id, take = self.dispatcher.now, message.origin, realm.mint.id, realm.backlog.take
            for request in message.requests:
                try:
                    if repeats and (original := originals.get(request.idempotency_key)):
                        admission.check_repeat(request, *original)
                        results.append((*original, False))
                    else:
                        admitted = admission.admit(request, origin, new_id(now), now)
                        take(request.queue_id)
                        results.append(originals.add(request.idempotency_key, admitted))
                except Refused as refusal:
                    results.append(refusal.bare())
        enqueue(realm, originals.new.values())
        return results

    async def on_retry(self, message: Retry) -> list[Admission]:
        results, realm = list[Admission](), self.realm
        with realm.records.reading() as reading:
            originals = self._originals(reading)
            await reading.fetch(BLOBS, [task.id for task, _ in message.originals if isinstance(task.spec.input, int)])
            await originals.fetch([key for _, key in message.originals if key])
            for task, key in message.originals:
                try:
                    if copy := originals.get(key):
                        if copy[0].spec.origin != admission.retry_origin(task):
                            raise admission.key_conflict(f"task {copy[0].id}")
                        results.append((*copy, False))
                    else:
                        value = reading.input_of(task.id, task.spec.input)
                        copy = admission.retry_of(task, value, realm.new_id(), key, self.dispatcher.now)
                        realm.backlog.take(task.spec.queue)
                        results.append(originals.add(key, copy))
                        realm.audit(message.by, "task.retry", task.id, copy[0].id)
                except Refused as refusal:
                    results.append(refusal.bare())
        enqueue(realm, originals.new.values())
        return results

    def _originals(self, reading: Reading) -> Originals[Task]:
        return Originals(self.realm.records, reading, TASK_KEYS, TASKS, lambda task: task.spec.input)
