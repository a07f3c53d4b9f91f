"""The actor that reads records for routes. As every reply does, its own wait for the commit of all that they show."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import astuple, replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.reads.messages import (
    CameToRest,
    Find,
    FindAtRest,
    Get,
    GetAny,
    GetByKey,
    GetInputs,
    GetWorkStates,
    GroupFailures,
    MakeId,
    ReadStream,
    Select,
    SelectUnder,
    StopWaiting,
)
from orbit.actors.reads.streams import chunks_after
from orbit.actors.reads.waiters import Waiters, Watched
from orbit.actors.runtime.actor import ask
from orbit.actors.storage.records import Reading
from orbit.actors.storage.remembered import Remembered
from orbit.actors.storage.room import Room
from orbit.actors.streams.messages import AppendPending
from orbit.domain import memory
from orbit.domain.access import Token
from orbit.domain.base import Record, Refused, under
from orbit.domain.failures import OpenFailure
from orbit.domain.streams import growth_key
from orbit.domain.tasks.records import Task, without_outcome
from orbit.domain.values import how_many_fit
from orbit.domain.workflows.records import Activation, Instance, Signal, without_output
from orbit.store import tables
from orbit.store.queries import PAGE_BYTES, Slice, failure_groups
from orbit.store.selection import Selection
from orbit.store.table import Corrupt, R, Table
from orbit.store.tables import INSTANCES, TASKS
from orbit_sdk.wire.streams import Chunks
from orbit_sdk.wire.tasks import TaskState
from orbit_sdk.wire.workflows import WorkflowState

T = TypeVar("T")

SMALL_BYTES = 64 << 10
TABLES: dict[type, Table[Any]] = {table.kind: table for table in tables.ALL.values()}


class ReadsActor(NamespaceMember):
    def __init__(self, context: NamespaceContext, watched: Watched) -> None:
        super().__init__(context)
        self._records, self._waiters = context.records, Waiters(context.dispatcher.scheduler, watched)
        self._room = Room(lambda: memory.share_of(memory.ANSWERS, context.namespaces_on_node()))
        self._streaming: dict[type, Remembered[Any]] = {
            Task: Remembered(self._records, tables.TASKS, without_outcome),
            Instance: Remembered(self._records, tables.INSTANCES, without_output),
        }

    async def on_select(self, message: Select[R]) -> tuple[list[R], str | None]:
        where: dict[str, Any] = {name: value for name, value in message.where.items() if value is not None}
        chosen = Selection(
            TABLES[message.kind], message.limit, where, message.above, message.below, message.newest_first
        )
        found = await self._counted(partial(self._records.select, chosen), lambda page: _bytes_in(page.records))
        # One that is in quarantine is known and listed there. Any other must not pass for a complete page.
        for corrupt in found.corrupt:
            if corrupt.key not in self.context.quarantined:
                raise corrupt
        return found.records, found.resume_at

    async def on_select_under(self, message: SelectUnder[R]) -> list[R]:
        records = list[Any]()

        async def take(page: Slice[Any]) -> None:
            if page.corrupt and not message.skip_corrupt:
                raise page.corrupt[0]
            records.extend(replace(each, output=None) if type(each) is Activation else each for each in page.records)

        await self._records.scan(Selection(TABLES[message.kind], 1000, {}, *under(message.instance_id)), take)
        return records

    async def on_get(self, message: Get[R]) -> list[R]:
        table = TABLES[message.kind]
        ids = message.ids
        with self._records.reading() as reading:
            if message.is_page and (unread := await reading.fetch_some(table, ids)):
                ids = ids[: ids.index(unread[0]) or 1]
            records = await reading.load(table, ids)
        if missing := set(ids).difference(record.id for record in records):
            raise Corrupt(table.name, min(missing))
        return records

    async def on_get_any(self, message: GetAny[R]) -> tuple[list[R], int]:
        return await self._counted(partial(self._get_any, message), lambda found: _bytes_in(found[0]))

    async def _get_any(self, message: GetAny[R]) -> tuple[list[R], int]:
        table, ids = TABLES[message.kind], message.ids
        with self._records.reading() as reading:
            if unread := await reading.fetch_some(table, ids):
                ids = ids[: ids.index(unread[0]) or 1]
                await reading.fetch(table, ids[:1])
            found = (reading.get_or_raise(table, each) for each in ids if each not in self.context.quarantined)
            return [record for record in found if record is not None], len(ids)

    async def on_get_by_key(self, message: GetByKey) -> list[str]:
        with self._records.reading() as reading:
            keys = await reading.load(tables.TASK_KEYS if message.kind is Task else tables.INSTANCE_KEYS, message.keys)
        return [key.target for key in keys]

    async def on_group_failures(self, message: GroupFailures) -> list[tuple[OpenFailure, int, int, int]]:
        await self._records.group_commit.flushed()
        chosen = TABLES[message.kind], message.queues, message.skip, message.limit
        return await self._records.query(lambda connection, namespace: failure_groups(connection, namespace, *chosen))

    async def on_get_work_states(self, message: GetWorkStates) -> dict[str, TaskState | WorkflowState]:
        with self._records.reading() as reading:
            tasks = await reading.load(TASKS, message.task_ids, without_outcome)
            instances = await reading.load(INSTANCES, message.instance_ids, lambda each: replace(each, output=b""))
        return {each.id: each.state for each in tasks} | {each.id: each.state for each in instances}

    async def on_get_inputs(self, message: GetInputs) -> list[bytes | None]:
        owners = message.owners[: how_many_fit(stored for _, stored in message.owners)]
        read = partial(self._records.inputs_of, owners)
        return await self._counted(read, lambda inputs: sum(len(each) for each in inputs if each))

    async def on_find(self, message: Find[R]) -> R | None:
        read = partial(self._records.get, TABLES[message.kind], message.id)
        record: R | None = await self._counted(read, _bytes_of_outcome)
        if record is not None and not self._is_at_rest(record, message.token) and message.wait:
            await self._waiters.any_of([message.id], message.wait, message.request_id)
            record = await self._counted(read, _bytes_of_outcome)
        return record

    async def on_find_at_rest(self, message: FindAtRest[R]) -> list[tuple[str, R | Refused | None]]:
        ids, wait = list(message.ids), message.wait
        while True:
            found = await self._counted(
                partial(self._page_at_rest, message, ids), lambda page: sum(_bytes_of_outcome(work) for _, work in page)
            )
            if found or not wait:
                return found
            ids, wait = await self._waiters.any_of(ids, wait, message.request_id), 0

    async def on_read_stream(self, message: ReadStream) -> Chunks | None:
        chunks = await self._counted(partial(self._read_stream, message), _bytes_of_chunks)
        if chunks is not None and not chunks.items and not chunks.ended and message.wait:
            woken_by = await self._waiters.any_of(
                (message.id, growth_key(message.id)), message.wait, message.request_id
            )
            read = self._read_chunks if woken_by == [growth_key(message.id)] else self._read_stream
            chunks = await self._counted(partial(read, message), _bytes_of_chunks)
        return chunks

    async def _read_chunks(self, message: ReadStream) -> Chunks | None:
        with self._records.reading() as reading:
            await reading.fetch(tables.STREAMS, [message.id])
            return await chunks_after(reading, message.id, message.after)

    async def _read_stream(self, message: ReadStream) -> Chunks | None:
        table = TABLES[message.kind]
        with self._records.reading() as reading:
            await self._streaming[message.kind].fetch(reading, [message.id])
            await reading.fetch(tables.STREAMS, [message.id])
            if (work := reading.get_or_raise(table, message.id)) is None:
                return None
            self._is_at_rest(work, message.token)
            if work.completed_at is not None:
                await ask(self.context.refs["streams"], AppendPending(message.id))
            chunks = await chunks_after(reading, message.id, message.after)
        is_last = work.completed_at is not None and message.after + len(chunks.items) >= chunks.count
        return replace(chunks, ended=work.state) if is_last else chunks

    def on_stop_waiting(self, message: StopWaiting) -> None:
        self._waiters.stop(message.request_id)

    async def _counted(self, read: Callable[[], Awaitable[T]], bytes_of: Callable[[T], int]) -> T:
        """An answer stays in memory until the next commit. A large one that has no room is read again when it has."""
        answer = await read()
        if (size := bytes_of(answer)) <= SMALL_BYTES:
            return answer
        taker = object()
        try:
            if not self._room.take(taker, size):
                del answer
                await self._room.take_in_turn(taker, size)
                answer = await read()
        finally:
            self.context.after_commit(partial(self._room.give_back, taker, size))
        return answer

    async def _page_at_rest(self, message: FindAtRest[R], ids: list[str]) -> list[tuple[str, R | Refused | None]]:
        with self._records.reading() as reading:
            unread = await reading.fetch_some(TABLES[message.kind], ids)
            while not (found := self._at_rest_among(reading, message, ids, set(unread))) and unread:
                unread = await reading.fetch_some(TABLES[message.kind], unread)
        return found

    def _at_rest_among(
        self, reading: Reading, message: FindAtRest[R], ids: list[str], unread: set[str]
    ) -> list[tuple[str, R | Refused | None]]:
        found, size, table = list[tuple[str, R | Refused | None]](), 0, TABLES[message.kind]
        for each in ids:
            if size < PAGE_BYTES and each not in unread:
                try:
                    record = reading.get_or_raise(table, each)
                    if record is None or self._is_at_rest(record, message.token):
                        found.append((each, record))
                        size += _bytes_of_outcome(record)
                except Refused as refusal:
                    found.append((each, refusal.bare()))
        return found

    def on_came_to_rest(self, message: CameToRest) -> None:
        for each in message.ids:
            self._waiters.wake(each)

    def on_make_id(self, message: MakeId) -> str:
        return self.context.new_id()

    def _is_at_rest(self, work: Record, token: Token | None) -> bool:
        """Refuses a token that does not reach it."""
        if isinstance(work, Task):
            if token is not None:
                token.require_queues(work.spec.queue)
            return work.state not in ("QUEUED", "RUNNING")
        if isinstance(work, Signal):
            return not work.is_open
        assert isinstance(work, Instance)
        if token is not None and token.queues is not None:
            token.require_reach(self.context.library.find(work.definition, work.version).guard)
        return work.completed_at is not None


def _bytes_of_outcome(work: object) -> int:
    return len(work.result) if type(work) is Task else len(work.output) if type(work) is Instance else 0


def _bytes_of_chunks(chunks: Chunks | None) -> int:
    return sum(len(chunk.value) for chunk in chunks.items) if chunks else 0


def _bytes_in(records: Iterable[Record]) -> int:
    return sum(len(field) for record in records for field in astuple(record) if type(field) is bytes)
