"""Submits and starts, one at a time or in batches whose items fail alone."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from orbit.actors.runtime.promise import Promise
from orbit.domain.base import Refused
from orbit.net.api.call import Call, Work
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
    decoder: "msgspec.json.Decoder[Work]",
    check: Callable[[Work], None] | None,
    admit: Callable[[tuple[Work, ...]], Promise[list[Any]]],
) -> Receipts:
    requests, refused = list[Work](), dict[int, Refused]()
    for index, item in enumerate(items):
        try:
            request = decoded(decoder, item)
            if check is not None:
                check(request)
            requests.append(request)
        except Refused as refusal:
            refused[index] = refusal.bare()
    alike, size = (call.context, call.token.id, decoder), len(call.request.body)
    results = await call.merger.admit(alike, call.traced(*requests), size, admit) if requests else []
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
