"""Hands committed rows to Orbit. It takes no lock: a row's key makes a repeat harmless, whoever sends it."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from orbit_sdk import codec
from orbit_sdk.client import Client
from orbit_sdk.client.routes.workflows import DEFINITIONS, with_children
from orbit_sdk.errors import (
    Conflict,
    InvalidArgument,
    NotFound,
    OrbitError,
    PermissionDenied,
    ResourceExhausted,
    TooLarge,
    Unavailable,
    Unreachable,
)
from orbit_sdk.outbox.table import Row, Table
from orbit_sdk.outbox.writing import REQUESTS, Family
from orbit_sdk.wire.common import Receipt
from orbit_sdk.wire.definitions import DefinitionView

log = logging.getLogger("orbit.relay")

BATCH_ROWS = 500
BATCH_BYTES = 4 << 20
PUT_OFF_SECONDS = 2

# Sending the same again would get the same answer.
REFUSALS = (InvalidArgument, NotFound, Conflict, TooLarge, PermissionDenied)


class Relay:
    def __init__(self, client: Client, patient_with: tuple[type[OrbitError], ...] = ()) -> None:
        """Make the client with `retries=0`, so that a full queue holds no other row up.

        A row that gets one of the refusals in `patient_with` is put off, and not set aside.
        """
        self._client = client
        self._passing: tuple[type[OrbitError], ...] = (ResourceExhausted, Unavailable, *patient_with)
        self._version_of = lru_cache(maxsize=256)(lambda family: self._publish(codec.decode(family, Family)))

    def relay_batch(self, table: Table) -> int:
        """Gives how many rows were due. Raises an error that is no row's fault, and leaves such rows as they are."""
        rows = table.due(BATCH_ROWS, BATCH_BYTES)
        self.relay_rows(table, rows)
        return len(rows)

    def relay_rows(self, table: Table, rows: list[Row]) -> None:
        accepted, fault = list[int](), None
        deferred: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)
        for row, answer in self._hand_over(rows):
            if isinstance(answer, Receipt):
                accepted.append(row.id)
            elif isinstance(answer, self._passing) and not isinstance(answer, Unreachable):
                deferred[f"{answer.code}: {answer.message}", PUT_OFF_SECONDS].append(row.id)
            elif isinstance(answer, REFUSALS):
                log.error("Outbox row %d is set aside: %r. See `orbit outbox list`", row.id, answer.message)
                deferred[f"{answer.code}: {answer.message}", None].append(row.id)
            else:
                fault = answer
        table.delete(accepted)
        for (reason, seconds), ids in deferred.items():
            table.defer(ids, reason, seconds)
            if seconds is not None:
                log.warning("%d outbox rows are put off: %r", len(ids), reason)
        if fault is not None:
            raise fault

    def _hand_over(self, rows: list[Row]) -> Iterator[tuple[Row, Receipt | OrbitError]]:
        batches: dict[str, dict[Row, Any]] = {kind: {} for kind in REQUESTS}
        unpublished: dict[bytes | None, OrbitError] = {}
        for row in rows:
            try:
                if row.definition in unpublished:
                    yield row, unpublished[row.definition]
                else:
                    batches[row.kind][row] = self._request_of(row)
            except OrbitError as error:
                unpublished[row.definition] = error
                yield row, error
            except (codec.DecodeError, UnicodeDecodeError) as error:
                yield row, InvalidArgument(f"the row is malformed: {error}")
        for kind, send in (("task", self._client.submit_batch), ("workflow", self._client.start_batch)):
            yield from zip(batches[kind], send(batches[kind].values()), strict=True)

    def _request_of(self, row: Row) -> Any:
        request = codec.decode(row.request, REQUESTS[row.kind])
        if row.kind == "workflow" and row.definition is not None:
            request = replace(request, version=self._version_of(row.definition))
        return replace(request, idempotency_key=row.idempotency_key.decode())

    def _publish(self, family: Family) -> int:
        versions = {child.definition.name: self._publish(child) for child in family.children}
        # The row may be older than the last deploy, and must not bring its version back for everyone else.
        definition, query = with_children(family.definition, versions), {"current": False}
        return self._client.request(
            "POST", DEFINITIONS, DefinitionView, definition, query=query, repeatable=True
        ).version
