"""Commits a batch behind its fence, and reads back the batches that are not in the tables yet."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, groupby
from operator import itemgetter
from threading import get_ident

import zstandard
from msgspec import Struct

from orbit.store import cluster
from orbit.store.cluster import Fence, Fenced
from orbit.store.sql import Connection, Dialect, NullRejected, StoreError
from orbit.store.tail import Checkpoint

PART_BYTES = 1 << 20
AHEAD_BYTES = 400 << 10
KEYS_PER_DELETE = 2000


class Batch(Struct, frozen=True):
    """`direct` builds statements for rows that bypass the journal."""

    fence: Fence
    number: int
    changes: bytes
    clock: int
    direct: tuple[Callable[[Dialect], str], ...]
    checkpoint: Checkpoint | None = None


class Script:
    """A batch's statements, of which the first can be built ahead, while the batch before it commits."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._begun: Iterator[str] | None = None

    def begin(self, dialect: Dialect) -> None:
        rest, first, size = _statements(dialect, self.batch), list[str](), 0
        while size < AHEAD_BYTES and (statement := next(rest, None)):
            first.append(statement)
            size += len(statement)
        self._begun = chain(first, rest)

    def take(self, dialect: Dialect) -> Iterator[str]:
        begun, self._begun = self._begun, None
        return begun or _statements(dialect, self.batch)


async def commit(connection: Connection, script: Script, following: Script | None = None) -> None:
    """Safe to repeat after a lost reply: the fence admits each number once, and the row tells whether it landed."""
    dialect, batch, fence = connection.dialect, script.batch, script.batch.fence
    try:
        await connection.stream(script.take(dialect), partial(following.begin, dialect) if following else None)
    except NullRejected:
        rows = await connection.query(
            f"SELECT batch, {fence.matches()} FROM orbit_namespaces WHERE id={fence.namespace}{dialect.lock_rows}"
        )
        found, ours = rows[0] if rows else (0, False)
        if found < batch.number - 1:
            raise Fenced(await cluster.halt(connection, fence.namespace, batch.number - 1, found)) from None
        if not ours:
            raise Fenced("the namespace has another owner") from None
        if found != batch.number:
            raise


async def commit_together(connection: Connection, batches: Sequence[Batch]) -> None:
    """Commits all of them or none, each behind its own fence. After an error, only `commit` tells how each stands."""
    await connection.stream(_statements(connection.dialect, *batches))


async def read(connection: Connection, namespace: int) -> list[tuple[int, bytes]]:
    rows = await connection.query(
        f"SELECT batch, body FROM orbit_journal WHERE namespace={namespace} ORDER BY batch, part"
    )
    batches = [(number, b"".join(body for _, body in parts)) for number, parts in groupby(rows, itemgetter(0))]
    try:
        return [(number, zstandard.decompress(packed)) for number, packed in batches]
    except zstandard.ZstdError as error:
        raise StoreError(f"the journal is corrupt, so restore the database from a backup: {error}") from None


@lru_cache(maxsize=1)
def _compressor(thread: int) -> zstandard.ZstdCompressor:
    """The records of a batch are much alike, and each byte costs MySQL more than it costs to squeeze out."""
    return zstandard.ZstdCompressor(level=1, write_checksum=True)


def _statements(dialect: Dialect, *batches: Batch) -> Iterator[str]:
    yield dialect.begin
    for batch in batches:
        yield from _batch_statements(dialect, batch)
    yield "COMMIT"


def _batch_statements(dialect: Dialect, batch: Batch) -> Iterator[str]:
    namespace, number = batch.fence.namespace, batch.number
    # If the fence does not match, this is NULL and the first INSERT fails.
    owner = f"(SELECT id FROM orbit_namespaces WHERE {batch.fence.matches()} AND batch={number - 1}{dialect.lock_rows})"
    packed = _compressor(get_ident()).compress(batch.changes)
    for part, start in enumerate(range(0, len(packed), PART_BYTES)):
        body = packed[start : start + PART_BYTES].hex()
        yield f"INSERT INTO orbit_journal VALUES ({namespace if part else owner},{number},{part},X'{body}')"
    yield f"UPDATE orbit_namespaces SET batch={number}, clock={batch.clock} WHERE id={namespace}"
    for build in batch.direct:
        yield build(dialect)
    if batch.checkpoint:
        yield from checkpoint_statements(dialect, namespace, batch.checkpoint)


def checkpoint_statements(dialect: Dialect, namespace: int, checkpoint: Checkpoint) -> Iterator[str]:
    for table, entries in checkpoint.saved:
        yield from table.upserts(dialect, namespace, entries)
    for table, keys in checkpoint.deleted:
        for start in range(0, len(keys), KEYS_PER_DELETE):
            chosen = table.where_keys(namespace, keys[start : start + KEYS_PER_DELETE])
            yield f"DELETE FROM {table.name} WHERE {chosen}"
    span = f"batch>{checkpoint.after} AND batch<={checkpoint.through}"
    yield f"DELETE FROM orbit_journal WHERE namespace={namespace} AND {span}"
