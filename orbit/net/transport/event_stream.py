"""Joins the parts that `orbit.net.events` describes into one response, which ends when its connection closes."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from orbit.actors.runtime.promise import Promise
from orbit.net.events import CONTINUES, LAST_EVENT_ID, NEXT_AFTER, event
from orbit.net.http import EVENT_STREAM, FORWARDED, Request, Response

_IS_STREAM = re.compile(rb"/v1/(tasks|workflows)/[^/?]+/stream(\?|$)").match
_NEXT_AFTER = re.compile(rb"\r\n%b: (\d+)" % NEXT_AFTER.encode()).search


class Part(NamedTuple):
    events: bytes
    next_after: bytes | None
    is_error: bool


def is_wanted(request: Request) -> bool:
    """A node that forwards is given single parts, and joins them itself."""
    return bool(_IS_STREAM(request.target)) and request.method == "GET" and FORWARDED not in request.headers


def head(request_id: str) -> bytes:
    """`X-Accel-Buffering` makes nginx pass each event on at once."""
    return (
        f"HTTP/1.1 200 OK\r\nContent-Type: {EVENT_STREAM}\r\nCache-Control: no-store\r\nX-Accel-Buffering: no\r\n"
        f"X-Request-Id: {request_id}\r\nConnection: close\r\n\r\n"
    ).encode()


def part_of(reply: Response | bytes) -> Part:
    """Bytes are another node's whole response."""
    if isinstance(reply, Response):
        is_error, body = reply.status != 200, reply.body
        next_after = dict(reply.headers).get(NEXT_AFTER, "").encode() or None
    else:
        headers, _, body = reply.partition(b"\r\n\r\n")
        is_error, next_after = not headers.startswith(b"HTTP/1.1 200"), (found := _NEXT_AFTER(headers)) and found[1]
    return Part(event(b"event: error", body) if is_error else body, next_after, is_error)


def request_for_next(first: Request, after: bytes, abandoned: Promise[None]) -> Request:
    return replace(first, headers=first.headers | {LAST_EVENT_ID: after, CONTINUES: b"1"}, abandoned=abandoned)
