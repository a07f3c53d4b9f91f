"""Reads of the tables. None scans more rows than it returns, unless filters are combined."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from orbit.domain.base import under
from orbit.store import pages, references, tables
from orbit.store.selection import MOST_BRANCHES, Selection, each_of
from orbit.store.sql import Connection, Row, literal, row
from orbit.store.table import COMPRESSED, HEAD_BYTES, Corrupt, R, Referring, Table, size_of

T = TypeVar("T")

KEYS_PER_QUERY = 1000
SPANS_PER_QUERY = 100
HEADERS_PER_QUERY = 20_000
PAGE_BYTES = 8 << 20
FEW_KEYS = 8
LARGE_ROW_BYTES = 8 << 10
LARGE_ROWS_PER_QUERY = 64  # MySQL reads a whole row to tell its length, so it is asked about few beyond the page.
SIZES = f"id, LENGTH(body) AS size, SUBSTR(body, 1, {HEAD_BYTES}) AS head"
NO_SIZES = "id, 0 AS size, X'' AS head"


class Slice(Struct, Generic[R], frozen=True):
    """`resume_at` is the last id that was looked at, if there may be more."""

    records: list[R]
    corrupt: list[Corrupt]
    resume_at: str | None


async def fetch(connection: Connection, namespace: int, table: Table[R], keys: Sequence[str]) -> dict[str, R | Corrupt]:
    found: dict[str, R | Corrupt] = {}
    for start in range(0, len(keys), KEYS_PER_QUERY):
        chosen = table.where_keys(namespace, keys[start : start + KEYS_PER_QUERY])
        rows = await connection.query(f"SELECT id, body FROM {table.name} WHERE {chosen}")
        found |= await _opened(connection, namespace, table, rows)
    if table.packing is not None and (missing := [key for key in keys if key not in found]):
        found |= await pages.fetch(connection, namespace, table, missing)
    return found


async def fetch_some(
    connection: Connection, namespace: int, table: Table[R], keys: Sequence[str]
) -> tuple[dict[str, R | Corrupt], set[str]]:
    """Takes the lowest keys whose large rows fit PAGE_BYTES, and also gives the keys that it has left."""
    left, size = set[str](), 0
    if table.holds_values and len(keys) > FEW_KEYS:
        for count, (last, length) in enumerate(await _first_large(connection, namespace, table, keys), 1):
            size += length
            if size >= PAGE_BYTES or count == LARGE_ROWS_PER_QUERY:
                left = {key for key in keys if key > last}
                break
    return await fetch(connection, namespace, table, [key for key in keys if key not in left]), left


async def select(connection: Connection, namespace: int, selection: Selection[R]) -> Slice[R]:
    """Stops early at PAGE_BYTES. An index only proposes rows: each must match by its own content."""
    table = selection.table
    is_short = selection.limit <= 2 * LARGE_ROWS_PER_QUERY
    rows = await _first(connection, namespace, selection, SIZES if is_short else NO_SIZES, selection.limit + 1)
    keys, size = list[str](), 0
    for key, length in rows[: selection.limit]:
        if size < PAGE_BYTES:
            keys.append(key)
            size += length
    if not is_short:
        keys = await _first_page(connection, namespace, selection, keys)
    found = await fetch(connection, namespace, table, keys)
    ordered = [found[key] for key in keys if key in found]
    return Slice(
        [record for record in ordered if not isinstance(record, Corrupt) and _matches(selection, record)],
        [record for record in ordered if isinstance(record, Corrupt)],
        keys[-1] if len(keys) < len(rows) else None,
    )


async def ids(connection: Connection, namespace: int, selection: Selection[Any]) -> list[str]:
    return [key for key, _ in await _first(connection, namespace, selection, NO_SIZES, selection.limit)]


async def existing(connection: Connection, namespace: int, table: Table[Any], keys: Sequence[str]) -> set[str]:
    rows = await connection.query(f"SELECT id FROM {table.name} WHERE {table.where_keys(namespace, keys)}")
    found = {table.key_of(stored) for (stored,) in rows}
    return found.union(await pages.fetch(connection, namespace, table, [key for key in keys if key not in found]))


async def under_each(
    connection: Connection, namespace: int, table: Table[R], prefixes: Sequence[str]
) -> list[R | Corrupt]:
    """Every row whose id extends one of `prefixes`, in order."""
    rows = [row for query in spans(namespace, table, "id, body", prefixes) for row in await connection.query(query)]
    return [record for _, record in sorted((await _opened(connection, namespace, table, rows)).items())]


async def ids_under_each(
    connection: Connection, namespace: int, table: Table[Any], prefixes: Sequence[str], limit: int
) -> list[str]:
    found: list[str] = []
    for query in spans(namespace, table, "id", prefixes):
        if len(found) < limit:
            found += (stored.hex() for (stored,) in await connection.query(f"{query} LIMIT {limit - len(found)}"))
    return found


def spans(namespace: int, table: Table[Any], columns: str, prefixes: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(prefixes), SPANS_PER_QUERY):
        yield " UNION ALL ".join(
            f"SELECT {columns} FROM {table.name} WHERE namespace={namespace} AND id>X'{above}' AND id<X'{below}'"
            for above, below in map(under, prefixes[start : start + SPANS_PER_QUERY])
        )


async def failure_groups(
    connection: Connection, namespace: int, table: Table[R], queues: Sequence[str] | None, skip: int, limit: int
) -> list[tuple[R, int, int, int]]:
    """Each group's newest record, its count, and its first and last times. Uncertain and then large ones are first."""
    chosen = "" if queues is None else f" AND queue IN {row(queues)}"
    rows = await connection.query(
        f"SELECT MAX(id), COUNT(*), MIN(failed_at), MAX(failed_at)"
        f" FROM {table.name}{connection.dialect.use_index(f'{table.name}_times')}"
        f" WHERE namespace={namespace}{chosen} GROUP BY failure_group"
        f" ORDER BY SUBSTR(failure_group, 1, 1), COUNT(*) DESC, failure_group LIMIT {limit} OFFSET {skip}"
    )
    groups, examples = [], await fetch(connection, namespace, table, [newest.hex() for newest, *_ in rows])
    for newest, count, first_at, last_at in rows:
        if isinstance(example := examples.get(newest.hex()), Corrupt):
            raise example
        if example is not None:  # Otherwise it has been closed since the first query.
            groups.append((example, count, first_at, last_at))
    return groups


async def headers(
    connection: Connection, namespace: int, table: Table[Any], state: str, above: str | None, kind: type[Any]
) -> tuple[list[Any] | None, str | None]:
    """The next headers, or None if one is corrupt, and the last id. The database joins them: that is far faster."""
    chosen = Selection(table, HEADERS_PER_QUERY, {"state": state}, above)
    inner = _ordered(connection, namespace, chosen, "id, header", chosen.limit)
    [(last, count, joined)] = await connection.query(f"SELECT MAX(id), COUNT(*), GROUP_CONCAT(header) FROM ({inner}) h")
    try:
        decoded = msgspec.json.decode(b"[%b]" % (joined or b""), type=list[kind])  # type: ignore[valid-type]
    except (msgspec.DecodeError, UnicodeDecodeError):
        decoded = None
    return decoded if decoded is not None and len(decoded) == count else None, last and table.key_of(last)


async def header(connection: Connection, namespace: int, table: Table[Any], key: str, kind: type[T]) -> T | None:
    """One row's header, unless it has none or that is corrupt."""
    rows = await connection.query(f"SELECT header FROM {table.name} WHERE {table.where_keys(namespace, [key])}")
    try:
        return msgspec.json.decode(rows[0][0], type=kind) if rows and rows[0][0] else None
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


async def _opened(
    connection: Connection, namespace: int, table: Table[R], rows: Sequence[Row]
) -> dict[str, R | Corrupt]:
    """The records of these ids and bodies, with the values that they refer to."""
    found, referring = dict[str, R | Corrupt](), dict[str, dict[str, Referring]]()
    for stored, body in rows:
        key = table.key_of(stored)
        if isinstance(record := table.open(namespace, key, body), Referring):
            referring.setdefault(record.table, {})[key] = record
        else:
            found[key] = record
    for name, those in referring.items():
        source = tables.ALL[name]
        holders = await fetch(connection, namespace, source, sorted({each.id for each in those.values()}))
        # A purge between the two queries has taken both.
        lost = [key for key, each in those.items() if each.id not in holders]
        purged = set(lost) - await existing(connection, namespace, table, lost) if lost else ()
        for key, each in those.items():
            if key not in purged:
                found[key] = references.made_whole(table, key, each, source, holders.get(each.id))
    return found


async def _first(
    connection: Connection, namespace: int, selection: Selection[Any], columns: str, limit: int
) -> list[tuple[str, int]]:
    """The first ids, in rows or on pages, each with the size of its row."""
    rows = await connection.query(_ordered(connection, namespace, selection, columns, limit))
    sizes = {selection.table.key_of(stored): size_of(length, head) for stored, length, head in rows}
    if packed := await pages.ids(connection, namespace, selection, limit):
        return sorted((dict.fromkeys(packed, 0) | sizes).items(), reverse=selection.newest_first)[:limit]
    return list(sizes.items())


async def _first_large(
    connection: Connection, namespace: int, table: Table[Any], keys: Sequence[str], highest_first: bool = False
) -> list[tuple[str, int]]:
    """The keys and lengths of the first few large rows among these."""
    rows = await connection.query(
        f"SELECT {SIZES} FROM {table.name} WHERE {table.where_keys(namespace, keys)}"
        f" AND (LENGTH(body) > {LARGE_ROW_BYTES} OR SUBSTR(body, 1, 1) = {literal(COMPRESSED)})"
        f" ORDER BY id{' DESC' * highest_first} LIMIT {LARGE_ROWS_PER_QUERY}"
    )
    return [(table.key_of(stored), size_of(length, head)) for stored, length, head in rows]


async def _first_page(connection: Connection, namespace: int, selection: Selection[Any], keys: list[str]) -> list[str]:
    """Those of a selection's keys whose large rows fit PAGE_BYTES."""
    size, rest = 0, keys
    while rest:
        large = await _first_large(connection, namespace, selection.table, rest, selection.newest_first)
        for key, length in large:
            if (size := size + length) >= PAGE_BYTES:
                return keys[: keys.index(key) + 1]
        rest = keys[keys.index(large[-1][0]) + 1 :] if len(large) == LARGE_ROWS_PER_QUERY else []
    return keys


def _ordered(connection: Connection, namespace: int, selection: Selection[Any], columns: str, limit: int) -> str:
    table, where = selection.table, selection.where
    index = next((on for on in table.indexes if on[0] in where and len(each_of(where[on[0]])) <= MOST_BRANCHES), ())
    # An index is in order of id only for one value of each of its columns, so each combination is asked in turn.
    choices = [[f" AND {name}={literal(cell)}" for cell in each_of(where.get(name, table.states))] for name in index]
    terms = selection.conditions(namespace, leaving_out=index)
    if selection.above is not None:
        terms.append(f"id>{table.key_literal(selection.above)}")
    if selection.below is not None:
        terms.append(f"id<{table.key_literal(selection.below)}")
    hint = connection.dialect.use_index(f"{table.name}_{index[0]}") if index else ""
    query = f"SELECT {columns} FROM {table.name}{hint} WHERE {' AND '.join(terms)}"
    order = f" ORDER BY id{' DESC' * selection.newest_first} LIMIT {limit}"
    branches = [query + "".join(chosen) + order for chosen in product(*choices)]
    if len(branches) == 1:
        return branches[0]
    return " UNION ALL ".join(f"SELECT * FROM ({each}) s" for each in branches) + order


def _matches(selection: Selection[R], record: R) -> bool:
    table = selection.table
    if not selection.where or table.cells is None:
        return True
    cells = dict(zip(table.columns, table.cells(record), strict=True))
    return all(
        cells[name] in wanted if isinstance(wanted, tuple) else cells[name] == wanted
        for name, wanted in selection.where.items()
    )
