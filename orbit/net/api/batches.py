"""Submits and starts, one at a time or in batches whose items fail alone."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import msgspec

from orbit.domain.base import Refused
from orbit.net.api.call import Call
from orbit.net.api.routing import decoded
from orbit.net.http import api_error
from orbit_sdk.wire.common import MAX_BATCH, Receipt, Receipts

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
