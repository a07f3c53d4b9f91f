"""Deletes finished instances. An instance goes first and its other rows later, so that nothing loads a part of one."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.namespace.messages import Purge
from orbit.actors.storage.purging import delete_under, without_a_workflow
from orbit.domain.failures import is_open_instance
from orbit.domain.workflows.records import PurgedInstance, purgeable_from, without_output
from orbit.store.table import Table
from orbit.store.tables import (
    ACTIVATIONS,
    BLOBS,
    CORRELATIONS,
    EVENTS,
    HISTORY,
    INSTANCE_KEYS,
    INSTANCES,
    ITEMS,
    OPEN_INSTANCES,
    PURGED_INSTANCES,
    SIGNAL_KEYS,
    SIGNALS,
    STATES,
)

PARTS: tuple[Table[Any], ...] = (ACTIVATIONS, EVENTS, SIGNALS, ITEMS, HISTORY, SIGNAL_KEYS, CORRELATIONS)


async def purge_instances(owner: NamespaceMember, message: Purge, is_in_use: Callable[[str], bool]) -> None:
    with owner.context.records.reading() as reading:
        instances = await without_a_workflow(reading, INSTANCES, message.ids, attrgetter("origin"), without_output)
    stored, cutoff, keys = owner.writer(INSTANCES), message.cutoff, list[str]()
    for instance in instances:
        if (
            (purgeable_from(instance) or cutoff) < cutoff
            and not is_in_use(instance.id)
            and instance.id not in stored.latest
        ):
            stored.delete(instance.id)
            owner.writer(PURGED_INSTANCES).put(PurgedInstance(instance.id))
            if is_open_instance(instance):
                owner.writer(OPEN_INSTANCES).delete(instance.id)
            if isinstance(instance.input, int):
                owner.writer(BLOBS).delete(instance.id)
            if instance.code is not None and instance.code.has_state:
                owner.writer(STATES).delete(instance.id)
            if instance.idempotency_key is not None and instance.origin.kind == "caller":
                keys.append(instance.idempotency_key)
    owner.context.refs["definitions"].tell(Purge(INSTANCE_KEYS, tuple(keys), cutoff))


async def purge_parts(owner: NamespaceMember, ids: Sequence[str]) -> None:
    for table in PARTS:
        await delete_under(owner, table, ids)
    owner.writer(PURGED_INSTANCES).delete(*ids)
