"""Records that will hardly change again, stored many to a row and compressed together.

A row with its index entries costs a database far more than its bytes. So a checkpoint puts the succeeded tasks of one
queue and handler into pages, and the keys that the SDK made up too. Only the store knows: actors put and read records.

- A page's ids are all from one period of about a second, and its row has the lowest and the highest. So only a short
  range of pages can have an id.
- A record's own row overrides any page, and a later page overrides an earlier one.
- A record only ever moves from a row to a page. A reader that asks the rows first and the pages second cannot miss it.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any
from zlib import crc32

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from orbit.store.compression import compress, decompress
from orbit.store.selection import MOST_BRANCHES, Selection, each_of
from orbit.store.sql import Cell, Connection, Dialect, literal
from orbit.store.table import Corrupt, Packing, R, Table, encode
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX

FEWEST_RECORDS = 8
MOST_RECORDS = 100
LARGEST_RECORD = 2048
PAGES_PER_QUERY = 32
PERIODS_PER_QUERY = 100

_decode = msgspec.msgpack.Decoder(dict[str, bytes]).decode


class Page(Struct, frozen=True):
    """`bodies` are its encoded records by id, or None if it is corrupt."""

    highest: str
    batch: int
    lowest: str
    bodies: dict[str, bytes] | None


def store(
    dialect: Dialect, namespace: int, table: Table[R], batch: int, entries: list[tuple[R, bytes]], new: set[str]
) -> Iterator[str]:
    """The statements that save these records, in pages where they can. Those that are `new` have no row yet."""
    packing, rows = table.packing, list[tuple[R, bytes]]()
    if packing is None or len(entries) < FEWEST_RECORDS:
        yield from table.upserts(dialect, namespace, entries)
        return
    groups: defaultdict[tuple[str, tuple[Cell, ...]], list[tuple[R, bytes]]] = defaultdict(list)
    cells_of, length, moved = packing.cells, packing.period_length, list[str]()
    for entry in entries:
        cells = cells_of(entry[0]) if len(entry[1]) <= LARGEST_RECORD else None
        (rows if cells is None else groups[entry[0].id[:length], cells]).append(entry)
    for (_, cells), group in groups.items():
        if len(group) < FEWEST_RECORDS:
            rows += group
            continue
        group.sort(key=lambda entry: entry[0].id)
        count = -(-len(group) // MOST_RECORDS)
        for number in range(count):
            part = group[number * len(group) // count : (number + 1) * len(group) // count]
            bodies, highest, lowest = {record.id: body for record, body in part}, part[-1][0].id, part[0][0].id
            completed_at = max(packing.completed_at(record) or 0 for record, _ in part)
            others = "".join(f"{literal(cell)}," for cell in cells)
            yield (
                f"INSERT INTO {packing.name} VALUES ({namespace},{table.key_literal(highest)},{batch},"
                f"{table.key_literal(lowest)},{completed_at},{others}"
                f"{dialect.binary(_sealed(namespace, highest, bodies))})"
            )
            moved += sorted(bodies.keys() - new)
    yield from table.deletes(namespace, moved)
    yield from table.upserts(dialect, namespace, rows)


async def removals(connection: Connection, namespace: int, table: Table[Any], keys: Sequence[str]) -> list[str]:
    """The statements that take these records off their pages. Only the writer may ask, just before it runs them."""
    statements, emptied, gone = list[str](), list[Page](), set(keys)
    if table.packing is None:
        return statements
    async for page in _covering(connection, namespace, table, table.packing, sorted(gone)):
        if page.bodies is not None and not gone.isdisjoint(page.bodies):
            if kept := {key: body for key, body in page.bodies.items() if key not in gone}:
                body = connection.dialect.binary(_sealed(namespace, page.highest, kept))
                statements.append(
                    f"UPDATE {table.packing.name} SET body={body} WHERE {_these(namespace, table, [page])}"
                )
            else:
                emptied.append(Page(page.highest, page.batch, page.lowest, None))
    for start in range(0, len(emptied), PAGES_PER_QUERY):
        chosen = _these(namespace, table, emptied[start : start + PAGES_PER_QUERY])
        statements.append(f"DELETE FROM {table.packing.name} WHERE {chosen}")
    return statements


async def fetch(connection: Connection, namespace: int, table: Table[R], keys: Sequence[str]) -> dict[str, R | Corrupt]:
    found, doubtful, wanted = dict[str, R | Corrupt](), set[str](), sorted(set(keys))
    if table.packing is None:
        return found
    async for page in _covering(connection, namespace, table, table.packing, wanted):
        covered = _between(wanted, page.lowest, page.highest)
        if page.bodies is None:
            doubtful.update(covered)
        else:
            found.update((key, table.decode(page.bodies[key])) for key in page.bodies.keys() & covered)
    return {key: Corrupt(table.packing.name, key) for key in doubtful} | found


async def ids(connection: Connection, namespace: int, selection: Selection[Any], limit: int) -> list[str]:
    """The first that match, in order. A corrupt page is stood for by its highest id, which reads as corrupt."""
    table, packing, found = selection.table, selection.table.packing, list[str]()
    if packing is None or not _may_match(packing, selection):
        return found
    where, above, below, backwards = selection.where, selection.above, selection.below, selection.newest_first
    few = (name for name in ("handler", "queue") if name in where and len(each_of(where[name])) <= MOST_BRANCHES)
    if (index := next(few, None)) and isinstance(cells := where[index], tuple):
        for cell in cells:  # An index is in order of id only for one value.
            found += await ids(connection, namespace, replace(selection, where=where | {index: cell}), limit)
        return sorted(set(found), reverse=backwards)[:limit]
    source = packing.name + (connection.dialect.use_index(f"{packing.name}_{index}") if index else "")
    order, after, count = " DESC" * backwards, "", 2
    while True:
        terms = selection.conditions(namespace)
        if above is not None:
            terms.append(f"highest>{table.key_literal(above)}")
        if below is not None:
            terms.append(f"lowest<{table.key_literal(below)} AND highest<={_end_of_period(table, packing, below)}")
        rows = await connection.query(
            f"SELECT highest, batch, lowest, body FROM {source} WHERE {' AND '.join(terms)}{after}"
            f" ORDER BY highest{order}, batch{order} LIMIT {count}"
        )
        for page in (_opened(namespace, table, *row) for row in rows):
            keys = [page.highest] if page.bodies is None else page.bodies
            found += (key for key in keys if (above is None or key > above) and (below is None or key < below))
        found = sorted(set(found), reverse=backwards)[:limit]
        if len(rows) < count:
            return found
        if len(found) == limit:  # Only a page that reaches into what has been found can change it.
            above, below = (found[-1], below) if backwards else (above, found[-1])
        beyond, highest = "<" if backwards else ">", literal(rows[-1][0])
        after = f" AND highest{beyond}={highest} AND (highest{beyond}{highest} OR batch{beyond}{rows[-1][1]})"
        count = min(4 * count, PAGES_PER_QUERY)


def _may_match(packing: Packing[Any], selection: Selection[Any]) -> bool:
    where = selection.where
    return where.keys() <= set(packing.columns) and "SUCCEEDED" in each_of(where.get("state", "SUCCEEDED"))


async def _covering(
    connection: Connection, namespace: int, table: Table[Any], packing: Packing[Any], keys: list[str]
) -> AsyncIterator[Page]:
    """The pages whose range has any of these sorted keys, the earlier first."""
    periods = [list(group) for _, group in groupby(keys, lambda key: key[: packing.period_length])]
    if table.named:  # Most users' keys have no time in them.
        periods = [group for group in periods if group[0].startswith(GENERATED_KEY_PREFIX)]
    chosen = list[Page]()
    for start in range(0, len(periods), PERIODS_PER_QUERY):
        ranges = " UNION ALL ".join(
            f"SELECT highest, batch, lowest FROM {packing.name} WHERE namespace={namespace}"
            f" AND highest BETWEEN {table.key_literal(group[0])} AND {_end_of_period(table, packing, group[0])}"
            f" AND lowest<={table.key_literal(group[-1])}"
            for group in periods[start : start + PERIODS_PER_QUERY]
        )
        for highest, batch, lowest in await connection.query(ranges):
            page = Page(table.key_of(highest), batch, table.key_of(lowest), None)
            if _between(keys, page.lowest, page.highest):
                chosen.append(page)
    chosen.sort(key=lambda page: page.batch)
    for start in range(0, len(chosen), PAGES_PER_QUERY):
        these = _these(namespace, table, chosen[start : start + PAGES_PER_QUERY])
        rows = await connection.query(f"SELECT highest, batch, lowest, body FROM {packing.name} WHERE {these}")
        for row in sorted(rows, key=lambda row: row[1]):
            yield _opened(namespace, table, *row)


def _between(keys: list[str], lowest: str, highest: str) -> list[str]:
    return keys[bisect_left(keys, lowest) : bisect_right(keys, highest)]


def _end_of_period(table: Table[Any], packing: Packing[Any], key: str) -> str:
    return table.key_literal(key[: packing.period_length].ljust(64 if table.named else 32, "f"))


def _these(namespace: int, table: Table[Any], pages: Iterable[Page]) -> str:
    each = (
        f"(namespace={namespace} AND highest={table.key_literal(page.highest)} AND batch={page.batch})"
        for page in pages
    )
    return " OR ".join(each)


def _sealed(namespace: int, highest: str, bodies: dict[str, bytes]) -> bytes:
    packed = compress(encode(bodies))
    return packed + crc32(packed, crc32(highest.encode(), namespace)).to_bytes(4)


def _opened(namespace: int, table: Table[Any], highest: bytes, batch: int, lowest: bytes, sealed: bytes) -> Page:
    packed, bodies = sealed[:-4], None
    if crc32(packed, crc32(table.key_of(highest).encode(), namespace)) == int.from_bytes(sealed[-4:]):
        with suppress(zstandard.ZstdError, msgspec.DecodeError):
            bodies = _decode(decompress(packed))
    return Page(table.key_of(highest), batch, table.key_of(lowest), bodies)
