"""Reads instances for a look at them. Unlike loading, it wakes none and lets them move on meanwhile."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from orbit.actors.namespace.context import NamespaceContext
from orbit.domain.base import under
from orbit.domain.forecasts.forecast import ItemsWanted
from orbit.domain.forecasts.outlook import Snapshot
from orbit.domain.workflows.records import ID_LENGTH, Activation, Instance, item_id
from orbit.domain.workflows.sizes import size_to_load
from orbit.store import queries
from orbit.store.queries import PAGE_BYTES
from orbit.store.selection import Selection
from orbit.store.table import Corrupt
from orbit.store.tables import ACTIVATIONS, BLOBS, INSTANCES, ITEMS

ITEMS_PER_READ = 1000
READ_BYTES = 32 << 10  # What one more read counts as, so that many small ones reach a limit too


class Snapshots:
    """`size` counts about how many bytes it has read."""

    def __init__(self, context: NamespaceContext) -> None:
        self.size = 0
        self._records, self._library, self._quarantined = context.records, context.library, context.quarantined

    async def of(self, instances: Sequence[Instance]) -> dict[str, Snapshot | Corrupt | None]:
        """Of as many as fit a page, in order. One that has been purged meanwhile is None."""
        records, fitting, limit = self._records, list[Instance](), self.size + PAGE_BYTES
        for instance in instances:
            if self.size < limit:
                fitting.append(instance)
                self.size += size_to_load(instance)
        ids = [instance.id for instance in fitting]
        with records.reading() as reading:
            await reading.fetch(INSTANCES, ids)
            await reading.fetch(BLOBS, [instance.id for instance in fitting if isinstance(instance.input, int)])
            rows: defaultdict[str, dict[str, Activation | Corrupt]] = defaultdict(dict)
            for row in await records.query(partial(queries.under_each, table=ACTIVATIONS, prefixes=ids)):
                key = row.key if isinstance(row, Corrupt) else row.id
                rows[key[:ID_LENGTH]][key] = row
            # An instance's record is always its newest, so only those in the tail can have activations there.
            if moving := set(ids).difference(records.tail(INSTANCES).unknown(ids)):
                for key, (recent, _, _) in records.tail(ACTIVATIONS).latest.items():
                    if recent is not None and key[:ID_LENGTH] in moving:
                        rows[key[:ID_LENGTH]][key] = recent
                    elif key[:ID_LENGTH] in moving:  # The code has had its outcome.
                        rows[key[:ID_LENGTH]].pop(key, None)

            def snapshot(instance_id: str) -> Snapshot | Corrupt | None:
                try:
                    instance = reading.get_or_raise(INSTANCES, instance_id)
                    if instance is None:
                        return None
                    if instance_id in self._quarantined:
                        raise Corrupt(INSTANCES.name, instance_id)
                    return _whole(instance, reading.input_of(instance_id, instance.input), rows[instance_id])
                except Corrupt as corrupt:
                    return corrupt

            return {instance_id: snapshot(instance_id) for instance_id in ids}

    async def add_work_in_flight(self, snapshot: Snapshot, limit: int | None = None) -> None:
        """Adds what its children and maps have done so far, as much as fits a page."""
        limit, instance = self.size + PAGE_BYTES if limit is None else limit, snapshot.instance
        plan = self._library.plan(self._library.find(instance.definition, instance.version))
        for name, step in () if plan.definition.code else snapshot.steps.items():
            node = plan.nodes[name]
            if self.size >= limit or node.job is None or step.state in node.passes:
                continue
            if step.map_progress and step.map_progress.succeeded and node.items:
                wanted = ItemsWanted(instance.id + step.map_progress.id, ("SUCCEEDED",), 0)
                await self.fill(wanted)
                snapshot.results[name] = list(dict.fromkeys(item.output for item in wanted.items))
            elif step.busy and step.job and node.job.child and not step.map_progress:
                self.size += READ_BYTES
                found = await self._records.get(INSTANCES, step.job)
                if found and isinstance(child := (await self.of([found]))[found.id], Snapshot):
                    snapshot.children[name] = child
                    await self.add_work_in_flight(child, limit)

    async def fill(self, wanted: ItemsWanted) -> None:
        above, below = item_id(wanted.prefix, wanted.start - 1), under(wanted.prefix)[1]
        found = await self._records.select(Selection(ITEMS, ITEMS_PER_READ, {"state": wanted.states}, above, below))
        if found.corrupt:
            raise found.corrupt[0]
        wanted.items = found.records
        if found.resume_at is not None:
            wanted.next = int(found.resume_at[len(wanted.prefix) :], 16) - int(item_id("", 0), 16) + 1
        self.size += READ_BYTES + sum(len(item.value) + len(item.output) for item in found.records)


def _whole(instance: Instance, value: bytes, rows: dict[str, Activation | Corrupt]) -> Snapshot:
    """A lost activation would pass for a step that has not run."""
    if len(rows) < instance.activations:
        raise Corrupt(ACTIVATIONS.name, instance.id)
    snapshot = Snapshot(instance, value, {}, {})
    for _, row in sorted(rows.items()):
        if isinstance(row, Corrupt):
            raise row
        (snapshot.undos if row.undo else snapshot.steps)[row.name] = row
    return snapshot
