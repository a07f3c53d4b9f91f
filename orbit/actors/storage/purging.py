"""Which finished tasks and instances may be deleted, and how the rows that belong to them are."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.storage.records import Reading
from orbit.domain.base import Origin
from orbit.domain.tasks.records import Task, without_outcome
from orbit.domain.workflows.records import Instance, without_output
from orbit.store import queries
from orbit.store.table import Corrupt, Table
from orbit.store.tables import INSTANCES, PURGED_INSTANCES, TASKS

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
    kept = {maker for maker in makers.values() if reading.get(INSTANCES, maker)}
    if table is TASKS:  # What is left of a purged instance may refer to its tasks' values.
        gone = sorted(set(makers.values()) - kept)
        kept.update(each.id for each in await reading.load(PURGED_INSTANCES, gone))
    free = [each for each in origins if makers.get(each) not in kept]
    return [work for work in reading.present(table, free) if not isinstance(work, Corrupt)]


async def without_those_needed(reading: Reading, tasks: list[Task]) -> list[Task]:
    """A task whose result is another's input goes with that one, or after it."""
    if not (later := {each for task in tasks for each in task.shared_with}):
        return tasks
    await reading.fetch(TASKS, sorted(later - {task.id for task in tasks}), without_outcome)
    going: dict[str, Task] = {}
    for task in sorted(tasks, key=attrgetter("id"), reverse=True):
        if all(each in going or reading.get(TASKS, each) is None for each in task.shared_with):
            going[task.id] = task
    # One that has changed meanwhile is looked at again next time, with those that it needs.
    return list(going.values()) if all(reading.get(TASKS, key) is task for key, task in going.items()) else []


async def delete_under(owner: NamespaceMember, table: Table[Any], ids: Sequence[str]) -> None:
    """Deletes the rows whose ids extend one of these."""
    records = owner.context.records
    while True:
        keys = await records.query(partial(queries.ids_under_each, table=table, prefixes=ids, limit=PARTS_PER_ROUND))
        owner.writer(table).delete(*keys)
        if len(keys) < PARTS_PER_ROUND:
            return
        await records.group_commit.flushed()
