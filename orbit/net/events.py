"""Server-sent events.

A route answers with one part of a stream, and says where the next begins. The reader's connection asks for part after
part, each as an ordinary request. So each is authorized, waits for its commit, and goes to the owner of that moment.
"""

from orbit.net.http import EVENT_STREAM, EventStream, encode
from orbit_sdk.wire.streams import Chunks

LAST_EVENT_ID = b"last-event-id"
CONTINUES = b"orbit-continues"  # On a request for a part that is not the first, which may therefore wait
NEXT_AFTER = "Orbit-Next-After"  # On every part but the last
QUIET_MS = 15_000  # After this long a comment is sent, so that proxies keep the connection.


def event(field: bytes, data: bytes) -> bytes:
    """In JSON, a line break can only be spacing."""
    return b"%b\ndata: %b\n\n" % (field, data.replace(b"\n", b" ").replace(b"\r", b" "))


def part(chunks: Chunks, after: int) -> EventStream:
    body = b"".join(event(b"id: %d" % chunk.offset, encode(chunk)) for chunk in chunks.items)
    if chunks.ended is not None:
        return EventStream(200, body + event(b"event: end", encode({"state": chunks.ended})), EVENT_STREAM)
    next_after = chunks.items[-1].offset if chunks.items else after
    return EventStream(200, body or b":\n\n", EVENT_STREAM, ((NEXT_AFTER, str(next_after)),))
