"""The actor that appends to streams, and deletes those whose work is gone."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Purge, Restore
from orbit.actors.reads.messages import CameToRest
from orbit.actors.storage.purging import delete_under
from orbit.actors.storage.records import Reading
from orbit.actors.storage.remembered import Remembered
from orbit.actors.streams.messages import AppendFromAttempts, AppendFromCode, AppendPending
from orbit.domain import streams, values
from orbit.domain.code.calls import shown_name
from orbit.domain.streams import Emitter, PendingChunks, Stream
from orbit.domain.tasks.records import Task, without_outcome
from orbit.domain.workflows.records import Activation, Instance, without_output
from orbit.store import queries
from orbit.store.table import Corrupt, Table
from orbit.store.tables import ACTIVATIONS, CHUNKS, INSTANCES, PENDING_CHUNKS, STREAMS, TASKS
from orbit_sdk.wire.worker import Emitted

WORK: tuple[Table[Any], ...] = (TASKS, INSTANCES)


class StreamsActor(NamespaceMember):
    """It keeps no stream in memory: a busy one is in the tail. One whose record is corrupt takes no more chunks."""

    writes = (STREAMS, CHUNKS, PENDING_CHUNKS)

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._pending: dict[str, list[PendingChunks]] = {}  # By stream, oldest first
        self._tasks = Remembered(context.records, TASKS, without_outcome)
        self._instances = Remembered(context.records, INSTANCES, without_output)

    async def on_restore(self, message: Restore) -> None:
        for pending in (await self.context.records.everything(PENDING_CHUNKS)).records:
            self._pending.setdefault(pending.stream_id, []).append(pending)
        await self._append_pending(list(self._pending))

    async def on_append_from_code(self, message: AppendFromCode) -> None:
        pending = PendingChunks(self.context.new_id(), message.instance_id, message.values)
        self.writer(PENDING_CHUNKS).put(pending)
        self._pending.setdefault(pending.stream_id, []).append(pending)
        await self._append_pending([pending.stream_id])

    async def on_append_pending(self, message: AppendPending) -> None:
        if message.stream_id in self._pending:
            await self._append_pending([message.stream_id])

    async def on_append_from_attempts(self, message: AppendFromAttempts) -> None:
        for value in (value for attempt in message.attempts for value in attempt.values):
            values.checked(value, "values")
        with self.context.records.reading() as reading:
            await self._tasks.fetch(reading, task_ids := [attempt.task_id for attempt in message.attempts])
            tasks = [task for task in reading.present(TASKS, task_ids) if isinstance(task, Task)]
            steps = [task for task in tasks if task.spec.origin.kind == "workflow"]
            instance_ids = list(dict.fromkeys(task.spec.origin.id for task in steps))
            await reading.fetch(STREAMS, [*(task.id for task in tasks), *instance_ids])
            await self._instances.fetch(reading, instance_ids)
            unnamed = [task for task in steps if reading.get(STREAMS, task.id) is None]
            await reading.fetch(ACTIVATIONS, [_activation_id(task) for task in unnamed])
            for attempt in message.attempts:
                task = reading.get(TASKS, attempt.task_id)
                if isinstance(task, Task) and streams.may_emit(task, attempt.token):
                    self._take(reading, task, attempt)

    async def on_purge(self, message: Purge) -> None:
        """Streams look for their work, so that purging work which has no stream costs nothing more."""
        records, gone = self.context.records, list(message.ids)
        for table in WORK:
            with records.reading():
                stored = await records.query(partial(queries.existing, table=table, keys=gone))
                gone = [each for each in gone if each not in stored and each not in records.tail(table).latest]
            if not gone:
                return
        await records.group_commit.flushed()
        await delete_under(self, CHUNKS, gone)
        self.writer(STREAMS).delete(*gone)

    def _take(self, reading: Reading, task: Task, attempt: Emitted) -> None:
        if (stream := self._current(reading, task.id)) is None:
            return
        assert task.attempt is not None
        step = stream.emitter.step if stream.emitter else _step_of(reading, task)
        emitter = Emitter(task.id, task.attempt.generation, step)
        taken = stream.taken if emitter == stream.emitter else 0
        if not (new := [bytes(value) for value in attempt.values[max(0, taken - attempt.after) :]]):
            return
        self._append(replace(stream, emitter=emitter, taken=attempt.after + len(attempt.values)), new, emitter)
        instance = reading.get(INSTANCES, task.spec.origin.id) if task.spec.origin.kind == "workflow" else None
        is_running = isinstance(instance, Instance) and instance.completed_at is None
        if is_running and (stream := self._current(reading, task.spec.origin.id)):
            self._append(stream, new, emitter)

    async def _append_pending(self, stream_ids: Sequence[str]) -> None:
        with self.context.records.reading() as reading:
            await reading.fetch(STREAMS, stream_ids)
            for stream_id in stream_ids:
                self._current(reading, stream_id)

    def _current(self, reading: Reading, stream_id: str) -> Stream | None:
        """Whoever has read a stream first appends what is pending, so that nothing overtakes that."""
        stored = reading.get(STREAMS, stream_id)
        stream = None if isinstance(stored, Corrupt) else stored or Stream(stream_id)
        for pending in self._pending.pop(stream_id, ()):
            self.writer(PENDING_CHUNKS).delete(pending.id)
            stream = stream and self._append(stream, pending.values, None)
        return stream

    def _append(self, stream: Stream, new: Iterable[bytes], emitter: Emitter | None) -> Stream:
        stream, pages = streams.append(stream, new, emitter)
        self.writer(STREAMS).put(stream)
        for page in pages:
            self.writer(CHUNKS).put(page)
        if (key := streams.growth_key(stream.id)) in self.context.watched:
            self.context.refs["reads"].tell(CameToRest((key,)))
        return stream


def _activation_id(task: Task) -> str:
    return task.spec.origin.id + task.spec.origin.step


def _step_of(reading: Reading, task: Task) -> str | None:
    if task.spec.origin.kind != "workflow":
        return None
    activation = reading.get(ACTIVATIONS, _activation_id(task))
    if not isinstance(activation, Activation):
        return None
    instance = reading.get(INSTANCES, task.spec.origin.id)
    return shown_name(activation.name) if isinstance(instance, Instance) and instance.code else activation.name
