"""The actor that reads records for routes. As every reply does, its own wait for the commit of all that they show."""

from typing import Any

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.reads.messages import (
    CameToRest,
    Find,
    FindAtRest,
    Get,
    GetInputs,
    MakeId,
    Select,
    SelectUnder,
    StopWaiting,
)
from orbit.actors.reads.waiters import Waiters, Watched
from orbit.actors.storage.records import Reading
from orbit.domain.access import Token
from orbit.domain.base import Record, Refused, under
from orbit.domain.tasks.records import Task
from orbit.domain.values import how_many_fit
from orbit.domain.workflows.records import Instance
from orbit.store import tables
from orbit.store.queries import PAGE_BYTES, Selection
from orbit.store.table import Corrupt, R, Table

TABLES: dict[type, Table[Any]] = {table.kind: table for table in tables.ALL.values()}


class ReadsActor(NamespaceMember):
    def __init__(self, context: NamespaceContext, watched: Watched) -> None:
        super().__init__(context)
        self._records, self._waiters = context.records, Waiters(context.dispatcher.scheduler, watched)

    async def on_select(self, message: Select[R]) -> tuple[list[R], str | None]:
        where: dict[str, Any] = {name: value for name, value in message.where.items() if value is not None}
        found = await self._records.select(
            Selection(TABLES[message.kind], message.limit, where, message.above, message.below, message.newest_first)
        )
        # One that is in quarantine is known and listed there. Any other must not pass for a complete page.
        for corrupt in found.corrupt:
            if corrupt.key not in self.context.quarantined:
                raise corrupt
        return found.records, found.resume_at

    async def on_select_under(self, message: SelectUnder[R]) -> list[R]:
        found = await self._records.everything(TABLES[message.kind], *under(message.instance_id))
        if found.corrupt and not message.skip_corrupt:
            raise found.corrupt[0]
        return found.records

    async def on_get(self, message: Get[R]) -> list[R]:
        table = TABLES[message.kind]
        with self._records.reading() as reading:
            records = await reading.load(table, message.ids)
        if missing := set(message.ids).difference(record.id for record in records):
            raise Corrupt(table.name, min(missing))
        return records

    async def on_get_inputs(self, message: GetInputs) -> list[bytes]:
        return await self._records.inputs_of(message.owners[: how_many_fit(stored for _, stored in message.owners)])

    async def on_find(self, message: Find[R]) -> R | None:
        record: R | None = await self._records.get(TABLES[message.kind], message.id)
        if record is not None and not self._is_at_rest(record, message.token) and message.wait:
            await self._waiters.any_of([message.id], message.wait, message.request_id)
            record = await self._records.get(TABLES[message.kind], message.id)
        return record

    async def on_find_at_rest(self, message: FindAtRest[R]) -> list[tuple[str, R | Refused | None]]:
        table, ids, wait = TABLES[message.kind], list(message.ids), message.wait
        while True:
            with self._records.reading() as reading:
                unread = await reading.fetch_some(table, ids)
                while not (found := self._at_rest_among(reading, message, ids, set(unread))) and unread:
                    unread = await reading.fetch_some(table, unread)
            if found or not wait:
                return found
            del reading  # A wait is long, and must not keep the records.
            ids, wait = await self._waiters.any_of(ids, wait, message.request_id), 0

    def on_stop_waiting(self, message: StopWaiting) -> None:
        self._waiters.stop(message.request_id)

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
                        size += len(record.result if type(record) is Task else record.output) if record else 0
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
        assert isinstance(work, Instance)
        if token is not None and token.queues is not None:
            token.require_reach(self.context.library.find(work.definition, work.version).guard)
        return work.completed_at is not None
