"""Commits a batch behind its fence, and reads back the batches that are not in the tables yet.

Most batches are one INSERT that commits by itself, and leave the namespace's row as it is. The number of the last batch
is therefore that row's `batch`, called the anchor, plus the count of the journal's later batches. The INSERT reads the
row under a lock, and fails unless it still has this owner's fence and the anchor that this connection last saw. Every
other batch, such as a checkpoint, moves the anchor to its own number. So a batch that is sent twice fails on the
journal's key while its row is there, and on the anchor after that. A connection that has not itself committed the batch
before first asks which is the last, and so finds a database that has lost commits.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from weakref import WeakKeyDictionary

import zstandard
from msgspec import Struct

from orbit.store import cluster, pages
from orbit.store.cluster import Fence, Fenced
from orbit.store.compression import compress, decompress
from orbit.store.sql import Connection, Dialect, Disconnected, NullRejected, StoreError, Transient
from orbit.store.tail import Checkpoint, Writes

PART_BYTES = 1 << 20
SINGLE_STATEMENT_BYTES = 200 << 10
AHEAD_BYTES = 400 << 10

# For each connection and namespace: the fence and number of its last commit, and the anchor after it.
_last_commits: WeakKeyDictionary[Connection, dict[int, tuple[Fence, int, int]]] = WeakKeyDictionary()


class Batch(Struct, frozen=True):
    """`large` records and `direct` statements bypass the journal."""

    fence: Fence
    number: int
    changes: bytes
    large: list[Writes]
    clock: int
    direct: tuple[Callable[[Dialect], str], ...]
    checkpoint: Checkpoint | None = None

    @property
    def moves_anchor(self) -> bool:
        return bool(self.large or self.direct or self.checkpoint) or len(self.changes) > SINGLE_STATEMENT_BYTES


class Script:
    """A batch's writes to tables, of which the first can be built ahead, while the batch before it commits."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._begun: Iterator[str] | None = None

    def begin(self, dialect: Dialect) -> None:
        rest, first, size = _table_statements(dialect, self.batch), list[str](), 0
        while size < AHEAD_BYTES and (statement := next(rest, None)):
            first.append(statement)
            size += len(statement)
        self._begun = chain(first, rest)

    async def statements(self, connection: Connection, anchor: int) -> Iterable[str]:
        batch, begun, self._begun = self.batch, self._begun, None
        journalled = _journal_statements(connection, batch, anchor)
        if not batch.moves_anchor:
            return journalled
        namespace, removals = batch.fence.namespace, list[str]()
        for writes in batch.checkpoint.writes if batch.checkpoint else ():
            if writes.deleted:
                removals += await pages.removals(connection, namespace, writes.table, writes.deleted)
        moved = f"UPDATE orbit_namespaces SET batch={batch.number}, clock={batch.clock} WHERE id={namespace}"
        return chain(journalled, [moved], removals, begun or _table_statements(connection.dialect, batch))


async def commit(connection: Connection, script: Script, following: Script | None = None) -> None:
    """Safe to repeat after a lost reply: the fence admits each number once, and the rows tell whether it landed."""
    dialect, batch = connection.dialect, script.batch
    if (anchor := await _anchor_before(connection, batch)) is None:
        return
    statements = await script.statements(connection, anchor)
    if batch.moves_anchor:
        statements = chain([dialect.begin], statements, ["COMMIT"])
    try:
        await connection.stream(statements, partial(following.begin, dialect) if following else None)
    except Transient:
        raise
    except StoreError as error:
        if await _anchor_before(connection, batch) is None:
            return
        if isinstance(error, NullRejected):
            connection.close()
            raise Disconnected("the connection has been moved to another database server") from None
        raise
    _remember(connection, batch, anchor)


async def commit_together(connection: Connection, batches: Sequence[Batch]) -> None:
    """Commits all of them or none, each behind its own fence. After an error, only `commit` tells how each stands."""
    anchors = [(batch, anchor) for batch in batches if (anchor := await _anchor_before(connection, batch)) is not None]
    each = [await Script(batch).statements(connection, anchor) for batch, anchor in anchors]
    await connection.stream(chain([connection.dialect.begin], *each, ["COMMIT"]))
    for batch, anchor in anchors:
        _remember(connection, batch, anchor)


async def read(connection: Connection, namespace: int) -> list[tuple[int, bytes]]:
    rows = await connection.query(
        f"SELECT batch, body FROM orbit_journal WHERE namespace={namespace} ORDER BY batch, part"
    )
    batches = [(number, b"".join(body for _, body in parts)) for number, parts in groupby(rows, itemgetter(0))]
    try:
        return [(number, decompress(packed)) for number, packed in batches]
    except zstandard.ZstdError as error:
        raise StoreError(f"the journal is corrupt, so restore the database from a backup: {error}") from None


def checkpoint_statements(dialect: Dialect, namespace: int, checkpoint: Checkpoint) -> Iterator[str]:
    for writes in checkpoint.writes:
        yield from pages.store(dialect, namespace, writes.table, checkpoint.through, writes.saved, writes.new)
        yield from writes.table.deletes(namespace, writes.deleted)
    span = f"batch>{checkpoint.after} AND batch<={checkpoint.through}"
    yield f"DELETE FROM orbit_journal WHERE namespace={namespace} AND {span}"


async def _anchor_before(connection: Connection, batch: Batch) -> int | None:
    """None if the batch has been committed already. It forgets the last commit, so after any error it asks again."""
    fence, before = batch.fence, batch.number - 1
    known = _last_commits.setdefault(connection, {}).pop(fence.namespace, None)
    if known is not None and known[:2] == (fence, before):
        return known[2]
    rows = await connection.query(
        f"SELECT batch, {cluster.LAST_BATCH}, {fence.matches()} FROM orbit_namespaces"
        f" WHERE id={fence.namespace}{connection.dialect.lock_rows}"
    )
    anchor, last, ours = rows[0] if rows else (0, 0, False)
    if last < before:
        raise Fenced(await cluster.halt(connection, fence.namespace, before, last))
    if not ours:
        raise Fenced("the namespace has another owner")
    if last > batch.number:
        raise StoreError(f"the database has batch {last}, and its owner is only at {batch.number}")
    return None if last == batch.number else int(anchor)


def _remember(connection: Connection, batch: Batch, anchor: int) -> None:
    after = batch.number if batch.moves_anchor else anchor
    _last_commits[connection][batch.fence.namespace] = batch.fence, batch.number, after


def _journal_statements(connection: Connection, batch: Batch, anchor: int) -> Iterator[str]:
    dialect, namespace = connection.dialect, batch.fence.namespace
    # If the fence does not match, this is NULL and the first INSERT fails.
    owner = (
        f"(SELECT id FROM orbit_namespaces WHERE {batch.fence.matches()} AND batch={anchor}"
        f" AND {dialect.is_server(connection.server)}{dialect.lock_rows})"
    )
    packed = compress(batch.changes) + batch.clock.to_bytes(cluster.CLOCK_BYTES)
    for part, start in enumerate(range(0, len(packed), PART_BYTES)):
        body = dialect.binary(packed[start : start + PART_BYTES])
        yield f"INSERT INTO orbit_journal VALUES ({namespace if part else owner},{batch.number},{part},{body})"


def _table_statements(dialect: Dialect, batch: Batch) -> Iterator[str]:
    for build in batch.direct:
        yield build(dialect)
    if batch.checkpoint:
        yield from checkpoint_statements(dialect, batch.fence.namespace, batch.checkpoint)
    for writes in batch.large:
        yield from writes.table.upserts(dialect, batch.fence.namespace, writes.saved)
