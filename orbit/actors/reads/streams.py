"""Reads a stream's chunks from its record and its pages."""

from msgspec import Raw

from orbit.actors.storage.records import Reading
from orbit.domain.streams import PAGE_CHUNKS, StoredChunk, Stream, page_id
from orbit.store.table import Corrupt
from orbit.store.tables import CHUNKS, STREAMS
from orbit_sdk.wire.streams import Chunk, Chunks

# An answer stops at the first of these, which bounds what a slow reader holds.
MOST_CHUNKS = 1024
MOST_BYTES = 256 << 10


async def chunks_after(reading: Reading, stream_id: str, after: int) -> Chunks:
    """The stream must have been fetched. With no chunk to give, this does not suspend, so a wait misses nothing."""
    stream = reading.get_or_raise(STREAMS, stream_id) or Stream(stream_id)
    found, size = list[Chunk[Raw]](), 0
    start = await _start_of_page(reading, stream, after)
    while start < stream.count and len(found) < MOST_CHUNKS and size < MOST_BYTES:
        chunks = await _page_at(reading, stream, start)
        for offset, chunk in enumerate(chunks, start + 1):
            if offset > after:
                found.append(_shown(chunk, offset, stream.is_truncated and offset == stream.count))
                size += len(chunk.value)
        start += len(chunks)
    return Chunks(found, stream.count)


async def _start_of_page(reading: Reading, stream: Stream, after: int) -> int:
    """How many chunks come before a page from which to walk on. It also fetches the pages that are likely to follow."""
    if after >= stream.in_pages:
        return stream.in_pages
    first = after - after % PAGE_CHUNKS
    likely = min(MOST_CHUNKS, MOST_BYTES * stream.count // stream.size)
    starts = {after, *range(first, min(stream.in_pages, first + likely), PAGE_CHUNKS)}
    await reading.fetch_some(CHUNKS, [page_id(stream.id, start) for start in sorted(starts)])
    return after if reading.get(CHUNKS, page_id(stream.id, after)) else first


async def _page_at(reading: Reading, stream: Stream, start: int) -> tuple[StoredChunk, ...]:
    if start == stream.in_pages:
        return stream.recent
    if reading.get(CHUNKS, key := page_id(stream.id, start)) is None:
        await reading.fetch(CHUNKS, [key])
    if (page := reading.get_or_raise(CHUNKS, key)) is None:
        raise Corrupt(CHUNKS.name, key)
    return page.chunks


def _shown(chunk: StoredChunk, offset: int, truncated: bool) -> Chunk[Raw]:
    if (by := chunk.emitter) is None:
        return Chunk(offset, Raw(chunk.value), truncated=truncated)
    return Chunk(offset, Raw(chunk.value), by.step, by.generation, by.task_id, truncated)
