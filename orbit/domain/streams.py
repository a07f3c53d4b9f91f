"""What is stored about a stream, and how chunks are added to it.

A stream has the id of its task or instance. Its newest chunks are in its own record, so that an append changes one row,
and they move to a page once there are enough.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from orbit.domain.base import Record, Stored
from orbit.domain.tasks import evidence
from orbit.domain.tasks.records import Task, is_drive
from orbit.domain.values import NULL
from orbit_sdk.wire.streams import is_over_limit

# A page begins at every multiple of this, so that one can be found from an offset. Large chunks make more pages.
PAGE_CHUNKS = 16
PAGE_BYTES = 4096


class Emitter(Stored, frozen=True):
    """The attempt that a chunk came from."""

    task_id: str
    generation: int
    step: str | None


class StoredChunk(Stored, frozen=True):
    value: bytes
    emitter: Emitter | None = None


class Stream(Record, frozen=True):
    """Of its `count` chunks, the last are `recent`. A task's has `taken` so many from the attempt `emitter`."""

    count: int = 0
    size: int = 0
    recent: tuple[StoredChunk, ...] = ()
    is_truncated: bool = False
    emitter: Emitter | None = None
    taken: int = 0

    @property
    def in_pages(self) -> int:
        return self.count - len(self.recent)


class ChunkPage(Record, frozen=True):
    chunks: tuple[StoredChunk, ...]


class PendingChunks(Record, frozen=True):
    """Values that a workflow's code has emitted. They commit with its turn, while its stream may have to be read."""

    stream_id: str
    values: tuple[bytes, ...]


def page_id(stream_id: str, chunks_before: int) -> str:
    return f"{stream_id}{chunks_before:08x}"


def growth_key(stream_id: str) -> str:
    """What a reader waits for, as a caller waits for the id itself."""
    return stream_id + "+"


def may_emit(task: Task, token: str) -> bool:
    """A lost attempt may until another starts, since its late report can still end the task."""
    return task.completed_at is None and evidence.is_latest(task, token) and not is_drive(task)


def append(stream: Stream, values: Iterable[bytes], emitter: Emitter | None) -> tuple[Stream, list[ChunkPage]]:
    """Also gives the pages that have filled."""
    count, size, is_truncated = stream.count, stream.size, stream.is_truncated
    recent, pages = list(stream.recent), list[ChunkPage]()
    recent_size = sum(len(chunk.value) for chunk in recent)
    for value in values:
        if is_truncated:
            break
        count, size, recent_size = count + 1, size + len(value), recent_size + len(value)
        is_truncated = is_over_limit(count, size)
        recent.append(StoredChunk(NULL if is_truncated else value, emitter))
        if count % PAGE_CHUNKS == 0 or recent_size >= PAGE_BYTES:
            pages.append(ChunkPage(page_id(stream.id, count - len(recent)), tuple(recent)))
            recent, recent_size = [], 0
    return replace(stream, count=count, size=size, recent=tuple(recent), is_truncated=is_truncated), pages
