"""What the task and workflow routes share: batches whose items fail alone, waits on many ids, and page sizes."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import msgspec

from orbit.actors.namespace.context import NamespaceContext
from orbit.domain.base import MILLISECOND, Refused
from orbit.net.api.call import Call
from orbit.net.api.routing import decoded
from orbit.net.http import api_error
from orbit.store.queries import PAGE_BYTES
from orbit.store.table import Corrupt, R, Table
from orbit.store.tables import BLOBS
from orbit_sdk.wire.common import MAX_BATCH, Outcome, Outcomes, Receipt, Receipts, WaitMany

T = TypeVar("T")


def check_size(items: Sequence[object], field: str) -> None:
    if len(items) > MAX_BATCH:
        raise Refused("TOO_LARGE", f"`{field}` has {len(items)} items, over the batch limit of {MAX_BATCH}: split it")


async def admit_each(
    call: Call,
    items: list[msgspec.Raw],
    decoder: "msgspec.json.Decoder[T]",
    check: Callable[[T], None] | None,
    admit: Callable[[tuple[T, ...]], Awaitable[Sequence[tuple[Any, bytes, bool] | Refused]]],
) -> Receipts:
    requests, refused = list[T](), dict[int, Refused]()
    for index, item in enumerate(items):
        try:
            request = decoded(decoder, item)
            if check is not None:
                check(request)
            requests.append(request)
        except Refused as refusal:
            refused[index] = refusal.bare()
    results = list(await admit(tuple(requests))) if requests else []
    for index, early in refused.items():
        results.insert(index, early)
    return Receipts(
        [
            Receipt(error=api_error(result, call.id))
            if isinstance(result, Refused)
            else Receipt(result[0].id, not result[2])
            for result in results
        ]
    )


def made(call: Call, result: tuple[T, bytes, bool] | Refused) -> tuple[T, bytes]:
    """The one thing that a request made, or found that its key had made already."""
    if isinstance(result, Refused):
        raise result
    if not result[2]:
        call.status = 200
    return result[:2]


def not_found(noun: str, missing_id: str) -> Refused:
    return Refused("NOT_FOUND", f"there is no {noun} {missing_id} in this namespace: it may be past its retention")


async def wait_for_any(
    call: Call, noun: str, table: Table[R], body: WaitMany, outcome_of: Callable[[R], Outcome | None]
) -> Outcomes:
    """`outcome_of` gives None for one that is not at rest, and refuses one that the caller may not see."""
    check_size(body.ids, "ids")
    ids = list(dict.fromkeys(body.ids))

    def outcome(each: str, record: R | Corrupt | None) -> Outcome | None:
        try:
            if record is None or isinstance(record, Corrupt):
                raise record or not_found(noun, each)
            return outcome_of(record)
        except Refused as refusal:
            return Outcome(each, refused=api_error(refusal, call.id))

    async def look(context: NamespaceContext) -> Outcomes:
        asked, wait = ids, body.wait_ms * MILLISECOND
        while True:
            found, size = list[Outcome](), 0
            with context.records.reading() as reading:
                await reading.fetch(table, asked)
                for each in asked:
                    if size < PAGE_BYTES and (ready := outcome(each, reading.get(table, each))):
                        found.append(ready)
                        size += len(ready.result)
            if found or not wait:
                return Outcomes(found)
            asked, wait = await context.waiters.any_of(ids, wait), 0

    return await call.read(look)


async def wait_for_one(
    call: Call, noun: str, table: Table[R], wanted_id: str, wait_ms: int, at_rest: Callable[[R], bool]
) -> R:
    async def look(context: NamespaceContext) -> R:
        record = await context.records.get(table, wanted_id)
        if record is not None and not at_rest(record) and wait_ms:
            await context.waiters.any_of([wanted_id], wait_ms * MILLISECOND)
            record = await context.records.get(table, wanted_id)
        if record is None:
            raise not_found(noun, wanted_id)
        return record

    return await call.read(look)


async def inputs_of(call: Call, owners: Sequence[tuple[str, bytes | int]]) -> list[bytes]:
    """The inputs of as many of these as fit a page."""
    fitting, size = list[tuple[str, bytes | int]](), 0
    for owner in owners:
        if size < PAGE_BYTES:
            fitting.append(owner)
            size += owner[1] if isinstance(owner[1], int) else 0
    if not size:
        return [stored for _, stored in fitting if isinstance(stored, bytes)]

    async def look(context: NamespaceContext) -> list[bytes]:
        with context.records.reading() as reading:
            await reading.fetch(BLOBS, [owner_id for owner_id, stored in fitting if isinstance(stored, int)])
            return [reading.input_of(*owner) for owner in fitting]

    return await call.read(look)
