"""Fills in the facts that format 2 keeps on records and format 1 did not. Every step is safe to repeat.

It reads no work that has succeeded, except the instances of definitions that have correlation keys.
"""

from collections.abc import AsyncIterator, Sequence

from msgspec.structs import replace

from orbit.domain.base import MILLISECOND
from orbit.domain.failures import is_open_instance, is_open_task, open_instance, open_task
from orbit.domain.settings import NamespaceSettings
from orbit.domain.tasks.records import Key, Task
from orbit.domain.triggers.schedules import trigger_key_id
from orbit.domain.workflows.records import correlations_in
from orbit.store import cluster, journal, queries
from orbit.store.selection import Selection
from orbit.store.sql import Cell, Connection
from orbit.store.table import R, Table, encode
from orbit.store.tables import (
    ACTIVATIONS,
    AUDIT,
    CORRELATIONS,
    DEFINITIONS,
    FIRINGS,
    INSTANCES,
    OPEN_INSTANCES,
    OPEN_TASKS,
    SCHEDULES,
    SETTINGS,
    SIGNALS,
    TASKS,
    TRIGGER_KEYS,
)
from orbit.store.tail import Tail


async def upgrade(connection: Connection) -> None:
    for place in await cluster.placements(connection):
        await _empty_journal(connection, place.id)
        await _link_retries(connection, place.id)
        await _list_open_failures(connection, place.id)
        await _index_correlation_keys(connection, place.id)
        await _mark_purged_ticks(connection, place.id)
        await _move_trigger_keys(connection, place.id)


async def _empty_journal(connection: Connection, namespace: int) -> None:
    """Otherwise the next owner would write the journal's records over those that are changed here."""
    tail = Tail(0)
    tail.replay(await journal.read(connection, namespace))
    statements = journal.checkpoint_statements(connection.dialect, namespace, tail.checkpoint(lambda rows, size: True))
    await connection.execute(connection.dialect.begin, *statements, "COMMIT")


async def _link_retries(connection: Connection, namespace: int) -> None:
    """The audit entry of a retry is always kept for longer than the task that was retried."""
    async for entries in _pages(connection, namespace, AUDIT):
        copies = {entry.target: entry.detail for entry in entries if entry.action == "task.retry"}
        found = await queries.fetch(connection, namespace, TASKS, list(copies))
        tasks = [replace(task, retried_as=copies[task.id]) for task in found.values() if isinstance(task, Task)]
        await _save(connection, namespace, TASKS, tasks)


async def _list_open_failures(connection: Connection, namespace: int) -> None:
    async for tasks in _pages(connection, namespace, TASKS, state=("RECONCILING", "FAILED", "CANCELLED")):
        await _save(connection, namespace, OPEN_TASKS, [open_task(each) for each in tasks if is_open_task(each)])
    async for instances in _pages(connection, namespace, INSTANCES, state=("FAILED", "CANCELLED")):
        await _save(
            connection, namespace, OPEN_INSTANCES, [open_instance(each) for each in instances if is_open_instance(each)]
        )


async def _index_correlation_keys(connection: Connection, namespace: int) -> None:
    names = set[str]()
    async for definitions in _pages(connection, namespace, DEFINITIONS):
        names.update(each.name for each in definitions if b'"correlation_key"' in each.text)
    for name in sorted(names):
        async for instances in _pages(connection, namespace, INSTANCES, definition=name):
            ids = [each.id for each in instances]
            parts = [
                *await queries.under_each(connection, namespace, ACTIVATIONS, ids),
                *await queries.under_each(connection, namespace, SIGNALS, ids),
            ]
            await _save(connection, namespace, CORRELATIONS, correlations_in(parts))


async def _mark_purged_ticks(connection: Connection, namespace: int) -> None:
    settings = NamespaceSettings()
    stored = (await queries.fetch(connection, namespace, SETTINGS, [settings.id])).get(settings.id)
    [(now,)] = await connection.query(f"SELECT {connection.dialect.now}")
    cutoff = now - (stored if isinstance(stored, NamespaceSettings) else settings).retention_ms * MILLISECOND
    async for schedules in _pages(connection, namespace, SCHEDULES):
        old = [replace(each, purged=(0, cutoff)) for each in schedules if each.started and each.created_at < cutoff]
        await _save(connection, namespace, SCHEDULES, old)


async def _move_trigger_keys(connection: Connection, namespace: int) -> None:
    async for schedules in _pages(connection, namespace, SCHEDULES):
        firings = [
            replace(firing, key_id=trigger_key_id(each, key)) for each in schedules for key, firing in each.triggers
        ]
        await _save(connection, namespace, FIRINGS, firings)
        await _save(connection, namespace, TRIGGER_KEYS, [Key(each.key_id or "", each.id) for each in firings])
        await _save(
            connection, namespace, SCHEDULES, [replace(each, triggers=()) for each in schedules if each.triggers]
        )


async def _pages(
    connection: Connection, namespace: int, table: Table[R], **where: Cell | tuple[Cell, ...]
) -> AsyncIterator[list[R]]:
    above = None
    while True:
        found = await queries.select(connection, namespace, Selection(table, 1000, dict(where), above))
        yield found.records
        if (above := found.resume_at) is None:
            return


async def _save(connection: Connection, namespace: int, table: Table[R], records: Sequence[R]) -> None:
    if records:
        entries = [(record, encode(record)) for record in records]
        await connection.execute(*table.upserts(connection.dialect, namespace, entries))
