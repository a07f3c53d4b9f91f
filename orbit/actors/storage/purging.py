"""Which finished tasks and instances may be deleted, and how the rows that belong to them are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.storage.records import Reading
from orbit.domain.base import Origin
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Instance, without_output
from orbit.store import queries
from orbit.store.table import Corrupt, Table
from orbit.store.tables import INSTANCES

Work = TypeVar("Work", Task, Instance)

PARTS_PER_ROUND = 10_000


async def without_a_workflow(
    reading: Reading,
    table: Table[Work],
    ids: Sequence[str],
    origin_of: Callable[[Work], Origin],
    trim: Callable[[Work], Work],
) -> list[Work]:
    """A workflow's tasks and children are kept for as long as it is, so they are all purged after their root."""
    origins = {work.id: origin_of(work) for work in await reading.load(table, ids, trim)}
    makers = {work_id: origin.id for work_id, origin in origins.items() if origin.kind == "workflow"}
    await reading.fetch(INSTANCES, sorted(set(makers.values())), without_output)
    free = [each for each in origins if each not in makers or reading.get(INSTANCES, makers[each]) is None]
    return [work for work in reading.present(table, free) if not isinstance(work, Corrupt)]


async def delete_under(owner: NamespaceMember, table: Table[Any], ids: Sequence[str]) -> None:
    """Deletes the rows whose ids extend one of these."""
    records = owner.context.records
    while True:
        keys = await records.query(partial(queries.ids_under_each, table=table, prefixes=ids, limit=PARTS_PER_ROUND))
        owner.writer(table).delete(*keys)
        if len(keys) < PARTS_PER_ROUND:
            return
        await records.group_commit.flushed()
