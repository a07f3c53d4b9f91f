"""How large rows are, for a reader that must know before it loads them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from orbit.store.queries import spans
from orbit.store.sql import Connection
from orbit.store.table import Table


async def bytes_under_each(
    connection: Connection, namespace: int, table: Table[Any], prefixes: Sequence[str]
) -> Counter[str]:
    """The size of the rows whose ids extend each of `prefixes`, which are all of one length."""
    sizes = Counter[str]()
    for query in spans(namespace, table, "MIN(id), CAST(SUM(LENGTH(body)) AS SIGNED)", prefixes):
        for first, size in await connection.query(query):
            if first is not None:
                sizes[first.hex()[: len(prefixes[0])]] = size
    return sizes
