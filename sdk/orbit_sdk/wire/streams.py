"""Streams: the values that a task or workflow emits as it runs."""

from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Raw

from orbit_sdk.wire.common import MAX_WAIT_MS, Count, Request, View

T = TypeVar("T")

MAX_STREAM_CHUNKS = 250_000
MAX_STREAM_BYTES = 32 << 20


def is_over_limit(chunks: int, size: int) -> bool:
    return chunks > MAX_STREAM_CHUNKS or size > MAX_STREAM_BYTES


class Chunk(View, Generic[T], frozen=True):
    """`offset` counts from 1. `task_id`, `generation` and `step` name the attempt that emitted it, if one did.

    A stream that reaches its limit gets one last chunk, which is `truncated` and whose value is null.
    """

    offset: int
    value: T
    step: str | None = None
    generation: int | None = None
    task_id: str | None = None
    truncated: bool = False


class Chunks(View, frozen=True):
    """`count` is how many the stream has. `ended` is the state of work that has ended, once no chunk is left."""

    items: list[Chunk[Raw]]
    count: int
    ended: str | None = None


class StreamQuery(Request, frozen=True):
    after: Count = 0


class ChunksQuery(StreamQuery, frozen=True):
    wait_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] = 0
