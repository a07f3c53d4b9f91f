"""The actor that admits tasks, and owns their idempotency keys."""

from collections.abc import Iterable

from orbit.actors.messages import Enqueue, Restore
from orbit.actors.realm import Realm, RealmActor
from orbit.actors.records import Reading
from orbit.actors.runtime.messages import Ask
from orbit.domain import admission
from orbit.domain.access import Operator
from orbit.domain.admission import Admitted
from orbit.domain.base import Origin, Refused
from orbit.domain.tasks import Key, Task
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
    def __init__(self, realm: Realm) -> None:
        super().__init__(realm)
        self._keys = realm.records.shelf(TASK_KEYS)

    async def on_restore(self, message: Restore) -> None:
        await self.realm.records.learn_ceiling(TASK_KEYS)

    async def on_submit(self, message: Submit) -> list[Admission]:
        results, new = list[Admission](), dict[str, Admitted]()
        with self.realm.records.reading() as reading:
            keys = [request.idempotency_key for request in message.requests if request.idempotency_key]
            repeats = await self._fetch_originals(reading, keys)
            now, origin, mint = self.dispatcher.now, message.origin, self.realm.mint
            for request in message.requests:
                try:
                    if repeats and (original := self._original(reading, request.idempotency_key, new)):
                        admission.check_repeat(request, *original)
                        results.append((*original, False))
                    else:
                        results.append(self._take(admission.admit(request, origin, mint.id(now), now), new))
                except Refused as refusal:
                    results.append(refusal)
        enqueue(self.realm, new.values())
        return results

    async def on_retry(self, message: Retry) -> list[Admission]:
        results, new, realm = list[Admission](), dict[str, Admitted](), self.realm
        with realm.records.reading() as reading:
            await reading.fetch(BLOBS, [task.id for task, _ in message.originals if isinstance(task.spec.input, int)])
            await self._fetch_originals(reading, [key for _, key in message.originals if key])
            for task, key in message.originals:
                try:
                    if copy := self._original(reading, key, new):
                        if copy[0].spec.origin != Origin("retry", task.id):
                            raise admission.key_conflict(f"task {copy[0].id}")
                        results.append((*copy, False))
                    else:
                        value = reading.input_of(task.id, task.spec.input)
                        copy = admission.retry_of(task, value, realm.new_id(), key, self.dispatcher.now)
                        results.append(self._take(copy, new))
                        realm.audit(message.by, "task.retry", task.id, copy[0].id)
                except Refused as refusal:
                    results.append(refusal)
        enqueue(realm, new.values())
        return results

    async def _fetch_originals(self, reading: Reading, keys: list[str]) -> bool:
        """Fetches the tasks that these keys have made, and tells whether any key is a repeat.

        A key that turns up during a wait was recorded while the reading was open, so its task is in the tail.
        """
        await reading.fetch(TASK_KEYS, keys)
        found = reading.present(TASK_KEYS, keys)
        await reading.fetch(TASKS, [key.target for key in found if isinstance(key, Key)])
        tasks = reading.present(TASKS, [key.target for key in found if isinstance(key, Key)])
        await reading.fetch(
            BLOBS, [task.id for task in tasks if isinstance(task, Task) and type(task.spec.input) is int]
        )
        return bool(found) or len(set(keys)) < len(keys)

    def _original(self, reading: Reading, key: str | None, new: dict[str, Admitted]) -> Admitted | None:
        known = reading.sound(TASK_KEYS, key) if key else None
        if known is None:
            return None
        if known.target in new:
            return new[known.target]
        task = reading.sound(TASKS, known.target)
        return None if task is None else (task, reading.input_of(task.id, task.spec.input))

    def _take(self, admitted: Admitted, new: dict[str, Admitted]) -> Admission:
        task, value = admitted
        self.realm.backlog.take(task.spec.queue)
        new[task.id] = admitted
        if task.spec.idempotency_key is not None:
            self._keys.put(Key(task.spec.idempotency_key, task.id))
        return task, value, True
