"""How actors read records: the tail first, then the tables. What they get is current in the turn that gets it."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler
from orbit.actors.storage.group_commit import GroupCommit
from orbit.actors.storage.lookups import Lookups
from orbit.actors.storage.persistence import Storage
from orbit.domain.base import under
from orbit.domain.tasks.records import Task, without_outcome
from orbit.domain.values import Blob
from orbit.domain.workflows.records import without_output
from orbit.store import queries
from orbit.store.queries import Slice
from orbit.store.selection import Selection
from orbit.store.sql import Cell, Connection
from orbit.store.table import Corrupt, R, Table
from orbit.store.tables import BLOBS, INSTANCES, TASKS
from orbit.store.tail import FIRST_GENERATED, LAST_GENERATED

T = TypeVar("T")
Read = Callable[[Connection, int], Awaitable[T]]


class Records:
    def __init__(self, scheduler: Scheduler, group_commit: GroupCommit, storage: Storage, namespace: int) -> None:
        self.lookups = Lookups(
            scheduler, lambda table, keys: self.look_up(partial(queries.fetch_some, table=table, keys=keys))
        )
        self.group_commit = group_commit
        self.tail = group_commit.tail.of
        self._storage, self._namespace = storage, namespace
        self._is_for_callers = False

    def for_callers(self) -> Self:
        """Its queries wait apart from the namespace's own, and only they are refused when there are too many."""
        records = copy(self)
        records._is_for_callers = True
        return records

    def reading(self) -> "Reading":
        return Reading(self)

    async def get(self, table: Table[R], key: str) -> R | None:
        with Reading(self) as reading:
            await reading.fetch(table, (key,))
            return reading.get_or_raise(table, key)

    async def inputs_of(self, owners: Sequence[tuple[str, bytes | int]]) -> list[bytes | None]:
        """None for one that has been deleted since it was read, or has dropped its input."""
        with Reading(self) as reading:
            dropped = await reading.fetch_inputs(owners)
            return [None if owner[0] in dropped else reading.input_of(*owner) for owner in owners]

    async def select(self, selection: Selection[R]) -> Slice[R]:
        """Sees everything that was recorded before the call."""
        await self.group_commit.flushed()
        return await self.query(lambda connection, namespace: queries.select(connection, namespace, selection))

    async def everything(
        self, table: Table[R], above: str | None = None, below: str | None = None, **where: Cell | tuple[Cell, ...]
    ) -> Slice[R]:
        whole = Slice(list[R](), [], None)

        async def take(page: Slice[R]) -> None:
            whole.records.extend(page.records)
            whole.corrupt.extend(page.corrupt)

        await self.scan(Selection(table, 1000, dict(where), above, below), take)
        return whole

    async def scan(self, selection: Selection[R], take: Callable[[Slice[R]], Awaitable[None]]) -> None:
        """Holds one page at a time."""
        await self.group_commit.flushed()
        while True:
            page = await self.query(partial(queries.select, selection=selection))
            await take(page)
            if page.resume_at is None:
                return
            selection = replace(selection, above=page.resume_at)

    async def scan_headers(
        self,
        table: Table[R],
        state: str,
        kind: type[T],
        take: Callable[[list[T]], None],
        derive: Callable[[Slice[R]], list[T]],
        plausible: Callable[[list[T]], bool] = lambda headers: True,
    ) -> None:
        """Gives `take` the header of every row in `state`. Near a damaged one, `derive` makes them from the records."""
        read = partial(queries.headers, table=table, state=state, kind=kind)
        above, reading = None, self.query(partial(read, above=None))
        while True:
            headers, last = await reading
            if last is None:
                return
            reading = self.query(partial(read, above=last))  # The database works while this turn does.
            if headers is None or not plausible(headers):
                headers = derive(await self.everything(table, above, under(last)[1], state=state))
            take(headers)
            above = last

    async def everything_or_raise(self, table: Table[R]) -> list[R]:
        found = await self.everything(table)
        if found.corrupt:
            raise found.corrupt[0]
        return found.records

    async def learn_ceiling(self, table: Table[Any]) -> None:
        """Call it while rebuilding, before any key is written."""
        newest = Selection(table, 1, above=FIRST_GENERATED, below=LAST_GENERATED, newest_first=True)
        found = await self.query(lambda connection, namespace: queries.ids(connection, namespace, newest))
        self.tail(table).ceiling = found[0] if found else FIRST_GENERATED

    def look_up(self, read: Read[T]) -> Promise[T]:
        return self._storage.look_up(lambda connection: read(connection, self._namespace))

    def query(self, read: Read[T]) -> Promise[T]:
        sender = self._namespace, self._is_for_callers
        return self._storage.query(lambda connection: read(connection, self._namespace), sender, self._is_for_callers)


class Reading:
    """While it is open, `get` stays current for every key that it has fetched, however many turns pass."""

    __slots__ = ("_found", "_records", "_was_cut")

    def __init__(self, records: Records) -> None:
        self._records = records
        self._found: defaultdict[Table[Any], dict[str, Any]] = defaultdict(dict)
        self._was_cut = False  # It then asks alone, or other callers' large rows could fill every answer.

    def __enter__(self) -> Self:
        self._records.group_commit.pin(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._records.group_commit.unpin(self)

    async def fetch(self, table: Table[R], keys: Sequence[str], trim: Callable[[R], R] | None = None) -> None:
        """`trim` drops the large parts that the caller does not need, as rows arrive. Never store what it gives."""
        while keys := await self.fetch_some(table, keys, trim):
            pass

    async def fetch_some(self, table: Table[R], keys: Sequence[str], trim: Callable[[R], R] | None = None) -> list[str]:
        """Reads about a page of bytes at most, shared with other callers, and gives back the keys that are left."""
        found, tail = self._found[table], self._records.tail(table)
        if self._records.group_commit.has_unretired_checkpoints():
            found.update((key, entry[0]) for key in keys if (entry := tail.latest.get(key)))
        if not (missing := tail.unknown(keys)):
            return []
        rows, unread = await self._records.lookups.find(table, missing, alone=self._was_cut)
        self._was_cut |= bool(unread)
        for key in rows.keys() & missing:
            found[key] = rows[key] if trim is None or isinstance(rows[key], Corrupt) else trim(rows[key])
        return [key for key in missing if key in unread] if unread else []

    async def fetch_inputs(self, owners: Sequence[tuple[str, bytes | int]]) -> set[str]:
        """For owners that were read before this reading. Gives those that have let their blob go meanwhile."""
        large = [owner_id for owner_id, stored in owners if isinstance(stored, int)]
        await self.fetch(BLOBS, large)
        asked = set[str]()
        while missing := [each for each in large if each not in asked and self.get(BLOBS, each) is None]:
            await self.fetch(TASKS, missing, without_outcome)
            await self.fetch(INSTANCES, missing, without_output)
            asked.update(missing)
        return {each for each in asked if not self._needs_blob(each)}

    def _needs_blob(self, owner_id: str) -> bool:
        owner = self.get(TASKS, owner_id) or self.get(INSTANCES, owner_id)
        return isinstance(owner.spec.input, int) if isinstance(owner, Task) else owner is not None

    def assume(self, table: Table[R], record: R) -> None:
        """Takes the place of a fetch, for a record that is known to be current."""
        self._found[table][record.id] = record

    def get(self, table: Table[R], key: str) -> R | Corrupt | None:
        entry = self._records.tail(table).latest.get(key)
        return self._found[table].get(key) if entry is None else entry[0]

    async def load(self, table: Table[R], keys: Sequence[str], trim: Callable[[R], R] | None = None) -> list[R]:
        """Leaves out those that are missing or corrupt."""
        await self.fetch(table, keys, trim)
        return [record for record in self.present(table, keys) if not isinstance(record, Corrupt)]

    def present(self, table: Table[R], keys: Iterable[str]) -> list[R | Corrupt]:
        latest, found = self._records.tail(table).latest, self._found[table]
        known = (self.get(table, key) for key in keys if key in latest or key in found)
        return [record for record in known if record is not None]

    def get_or_raise(self, table: Table[R], key: str) -> R | None:
        record = self.get(table, key)
        if isinstance(record, Corrupt):
            raise record
        return record

    def input_of(self, owner_id: str, stored: bytes | int) -> bytes:
        """If `stored` is a size, the owner's blob must have been fetched."""
        if isinstance(stored, bytes):
            return stored
        blob = self.get(BLOBS, owner_id)
        if not isinstance(blob, Blob):
            raise Corrupt(BLOBS.name, owner_id)
        return blob.value
