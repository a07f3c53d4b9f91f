"""Which handlers unfinished instances can still call. The work is bounded, since the console keeps asking."""

from collections import Counter, defaultdict
from collections.abc import Callable

from orbit.actors.forecasts.snapshots import READ_BYTES, Snapshots
from orbit.actors.namespace.context import NamespaceContext
from orbit.domain.forecasts.forecast import Forecaster, ItemsWanted
from orbit.domain.forecasts.outlook import Plans, Snapshot
from orbit.domain.workflows.records import UNFINISHED
from orbit.store.queries import PAGE_BYTES
from orbit.store.selection import Selection
from orbit.store.table import Corrupt
from orbit.store.tables import INSTANCES
from orbit_sdk.wire.forecasts import FutureCall
from orbit_sdk.wire.queues import NeededHandler

MOST_ENTRIES = 10_000
INSTANCES_PER_READ = 100

# A definition's version, then a handler's name, version and queue.
Need = tuple[int, str, int, str]
# It is never seen, so the reading goes on. A code workflow's definition does not list its steps.
ANY_OTHER: Need = 0, "", 0, ""


class WorkflowNeeds:
    def __init__(self, context: NamespaceContext) -> None:
        self._context, self._plans, self._snapshots = context, Plans(context.library), Snapshots(context)
        self._entries, self._seen = 0, set[Need]()

    async def among(self, is_wanted: Callable[[str, int, str], bool]) -> list[NeededHandler]:
        """A handler is left out only once every instance that has it is known to be past it."""
        context, candidates, counts = self._context, defaultdict[str, list[Need]](list), defaultdict[str, int](int)
        code = set[str]()
        for (name, version), count in (+Counter(context.unfinished)).items():
            counts[name] += count
            if self._plans.plan(name, version).definition.code:
                code.add(name)
            candidates[name] += (
                (version, *each) for each in context.library.find(name, version).handlers if is_wanted(*each)
            )
        needs = list[NeededHandler]()
        # A crowded one must not use up the others' share, and nor must code, of which every instance is read.
        for name in sorted(candidates, key=lambda name: (name in code, counts[name])):
            unseen, self._seen = set(candidates[name]), set()
            if name in code:
                unseen.add(ANY_OTHER)
            read_all = await self._strike_off(name, unseen)
            others = sorted(need for need in self._seen.difference(candidates[name]) if is_wanted(*need[1:]))
            for need in (*candidates[name], *others):
                if need not in unseen or not read_all:
                    doubt = ", unless all are past it" if need in unseen else ""
                    needed_by = f"unfinished workflows of {name!r} version {need[0]}{doubt}"
                    needs.append(NeededHandler(*need[1:], needed_by, False))
        return needs

    async def _strike_off(self, name: str, unseen: set[Need]) -> bool:
        """Removes those that an instance can still call. Tells whether it is sure of the rest."""
        below, is_sure = None, True
        while unseen:
            if self._is_spent():
                return False
            self._snapshots.size += READ_BYTES
            chosen = Selection(
                INSTANCES, INSTANCES_PER_READ, {"definition": name, "state": UNFINISHED}, None, below, True
            )
            found = await self._context.records.select(chosen)
            snapshots = await self._snapshots.of(found.records) if found.records else {}
            is_sure = is_sure and not found.corrupt
            for snapshot in snapshots.values():
                if unseen and snapshot is not None:
                    is_sure &= isinstance(snapshot, Snapshot) and await self._look_at(snapshot, unseen)
            below = found.resume_at if len(snapshots) == len(found.records) else min(snapshots)
            if below is None:
                break
        return is_sure

    async def _look_at(self, snapshot: Snapshot, unseen: set[Need]) -> bool:
        if self._is_spent():
            return False
        for _, entry in Forecaster(self._plans.outlook(snapshot)).entries():
            self._entries += 1
            if not unseen or self._is_spent():
                return False
            if isinstance(entry, FutureCall):
                need = snapshot.instance.version, entry.handler, entry.handler_version, entry.queue_id
                unseen.discard(need)
                self._seen.add(need)
            elif isinstance(entry, ItemsWanted):
                try:
                    await self._snapshots.fill(entry)
                except Corrupt:
                    return False
        return True

    def _is_spent(self) -> bool:
        return self._entries >= MOST_ENTRIES or self._snapshots.size >= 2 * PAGE_BYTES
