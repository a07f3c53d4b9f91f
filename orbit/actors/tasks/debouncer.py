"""The part of admission that takes submits with a `debounce_key`."""

from collections.abc import Sequence

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.storage.idempotency import Originals
from orbit.actors.storage.records import Reading
from orbit.actors.tasks.messages import Admission, ReplaceInputs
from orbit.domain.base import grouped
from orbit.domain.tasks import admission, debouncing
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.debouncing import DebouncedSubmit
from orbit.domain.tasks.records import Key, Task
from orbit.store.tables import DEBOUNCE_KEYS, DEBOUNCED, TASK_KEYS, TASKS
from orbit_sdk.wire.tasks import SubmitTask


class Debouncer:
    """For one request. A task starts only in another turn, so one that waits now still does when its queue hears."""

    def __init__(self, actor: NamespaceMember, reading: Reading, originals: Originals[Task]) -> None:
        self._context, self._writer, self._reading, self._originals = actor.context, actor.writer, reading, originals
        self._replaced: list[str] = []

    async def fetch(self, requests: Sequence[SubmitTask]) -> None:
        reading, ids = self._reading, [debouncing.key_id(each) for each in requests if each.debounce_key]
        await reading.fetch(DEBOUNCE_KEYS, ids)
        await reading.fetch(TASKS, [key.target for key in reading.present(DEBOUNCE_KEYS, ids) if isinstance(key, Key)])

    def check_repeat(self, request: SubmitTask, original: Task) -> None:
        key = self._reading.get_or_raise(TASK_KEYS, request.idempotency_key or "")
        if key is None or key.digest != debouncing.digest_of(request):
            raise admission.key_conflict(f"task {original.id}")

    def admit(self, request: SubmitTask, admitted: Admitted) -> Admission:
        """`admitted` is the task that the submit makes if none is waiting."""
        (task, value), key_id, key = admitted, debouncing.key_id(request), request.idempotency_key
        waiting = self._waiting(key_id)
        if waiting is None:
            self._context.backlog.take(request.queue_id)
            task = debouncing.limited(task, request.debounce_max_wait_ms)
            self._writer(DEBOUNCE_KEYS).put(Key(key_id, task.id))
        else:
            if key is not None:
                self._writer(DEBOUNCED).put(DebouncedSubmit(task.id, key, waiting.id))
            task = debouncing.replaced(waiting, task.spec, request.debounce_max_wait_ms)
            if task.id not in self._originals.new:
                self._replaced.append(task.id)
        self._originals.new[task.id] = task, value
        if key is not None:
            self._writer(TASK_KEYS).put(Key(key, task.id, debouncing.digest_of(request)))
        return task, value, waiting is None

    def send(self) -> None:
        """Takes the tasks that are not new out of the request's own, and tells their queues."""
        replaced = map(self._originals.new.pop, self._replaced)
        for queue, tasks in grouped((each[0].spec.queue, each) for each in replaced):
            self._context.queues[queue].tell(ReplaceInputs(tasks))

    def _waiting(self, key_id: str) -> Task | None:
        key = self._reading.get(DEBOUNCE_KEYS, key_id)
        if not isinstance(key, Key) or key.target in self._context.quarantined:
            return None
        known = self._originals.new.get(key.target)
        task = known[0] if known else self._reading.get(TASKS, key.target)
        return task if isinstance(task, Task) and debouncing.can_be_replaced(task) else None
