"""Audit entries for a namespace that may have no group commit running."""

from orbit.domain.access import AuditEntry
from orbit.store.sql import Connection
from orbit.store.table import encode
from orbit.store.tables import AUDIT


async def append(connection: Connection, namespace: int, entry: AuditEntry) -> None:
    """It needs no fence: the row is new, and no actor keeps the audit in memory."""
    await connection.execute(*AUDIT.upserts(connection.dialect, namespace, [(entry, encode(entry))]))
