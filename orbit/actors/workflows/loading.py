"""Reads instances back from the store, many at a time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.storage.records import Records
from orbit.domain.base import under
from orbit.domain.code.run import new_run
from orbit.domain.workflows.records import ID_LENGTH, Activation, Instance, without_output
from orbit.domain.workflows.run import Run
from orbit.domain.workflows.sizes import size_to_load
from orbit.store import queries
from orbit.store.selection import Selection
from orbit.store.table import Corrupt, Table
from orbit.store.tables import ACTIVATIONS, BLOBS, INSTANCES, ITEMS, SIGNALS

PARTS: tuple[Table[Any], ...] = (ACTIVATIONS, SIGNALS, ITEMS)


async def load_runs(context: NamespaceContext, ids: Sequence[str]) -> dict[str, Run | Exception]:
    """Leaves out instances that do not exist. Nothing else may change these instances meanwhile."""
    records, environment = context.records, context.environment()
    # An instance's record is always its newest, so if that is in the tables then all of them are.
    if len(records.tail(INSTANCES).unknown(ids)) < len(ids):
        await records.group_commit.flushed()
    parts: defaultdict[tuple[Table[Any], str], list[Any]] = defaultdict(list)

    async def gather(table: Table[Any], owners: list[str]) -> None:
        for part in await records.look_up(partial(queries.under_each, table=table, prefixes=owners)) if owners else ():
            parts[table, (part.key if isinstance(part, Corrupt) else part.id)[:ID_LENGTH]].append(part)

    with records.reading() as reading:
        await reading.fetch(INSTANCES, ids)
        found = {each: record for each in ids if (record := reading.get(INSTANCES, each))}
        instances = [record for record in found.values() if isinstance(record, Instance)]
        await reading.fetch(BLOBS, [instance.id for instance in instances if isinstance(instance.input, int)])
        # Several are loaded together only if they are small. One alone may be many pages.
        if len(instances) == 1 and size_to_load(instances[0]) > queries.PAGE_BYTES:
            for table in (ACTIVATIONS, SIGNALS) if _has_all_signals(instances[0]) else (ACTIVATIONS,):
                parts[table, instances[0].id] = await _in_pages(records, table, instances[0].id)
        else:
            await gather(ACTIVATIONS, [instance.id for instance in instances])
            await gather(SIGNALS, [instance.id for instance in instances if _has_all_signals(instance)])
        open_signals = [each.id + own for each in instances if each.code for own in each.code.signals]
        for signal in await reading.load(SIGNALS, open_signals):
            parts[SIGNALS, signal.id[:ID_LENGTH]].append(signal)
        for instance in instances:
            for step in parts[ACTIVATIONS, instance.id]:
                if isinstance(step, Activation) and step.state == "ACTIVE" and step.map_progress is not None:
                    in_flight = await records.everything(
                        ITEMS, *under(instance.id + step.map_progress.id), state="ACTIVE"
                    )
                    parts[ITEMS, instance.id] += [*in_flight.records, *in_flight.corrupt]

        def build(instance: Instance | Corrupt) -> Run | Exception:
            if isinstance(instance, Corrupt):
                return instance
            stored = [parts[table, instance.id] for table in PARTS]
            try:
                _check_whole(instance, *stored)
                run = new_run(
                    environment, instance, reading.input_of(instance.id, instance.input), context.dispatcher.now
                )
                run.restore(*stored)
            except Exception as error:
                return error
            return run

        return {each: build(instance) for each, instance in found.items()}


def _has_all_signals(instance: Instance) -> bool:
    """A code workflow keeps only those that are open."""
    return instance.signals > 0 and instance.code is None


async def _in_pages(records: Records, table: Table[Any], instance_id: str) -> list[Any]:
    """Unlike `Records.everything`, it waits for no checkpoint."""
    rows, (first, below) = list[Any](), under(instance_id)
    above: str | None = first
    while above is not None:
        page = await records.look_up(partial(queries.select, selection=Selection(table, 1000, {}, above, below)))
        rows += (*page.records, *page.corrupt)
        above = page.resume_at
    return rows


def _check_whole(instance: Instance, *stored: list[Any]) -> None:
    """A lost activation would pass for a step that has not run, and a lost item would never end."""
    for part in (part for rows in stored for part in rows):
        if isinstance(part, Corrupt):
            raise part
    in_flight = sum(step.map_progress.in_flight for step in stored[0] if step.map_progress)
    signals = instance.signals if instance.code is None else len(instance.code.signals)
    for table, rows, count in zip(PARTS, stored, (instance.activations, signals, in_flight), strict=True):
        if len(rows) != count:
            raise Corrupt(table.name, instance.id)


async def stored_sizes(context: NamespaceContext, ids: Sequence[str]) -> dict[str, int]:
    """The database is not asked to add up the rows, since MySQL would read all of them to tell their lengths."""
    with context.records.reading() as reading:
        instances = await reading.load(INSTANCES, ids, without_output)
    return dict.fromkeys(ids, 0) | {instance.id: size_to_load(instance) for instance in instances}
