"""Requests and responses, apart from any socket."""

from typing import Any

import msgspec
from msgspec import Struct

from orbit.actors.node.refusals import Misdirected, Moved
from orbit.actors.runtime.promise import Promise
from orbit.domain.base import Refused
from orbit_sdk.wire.common import FORWARDED_HEADER, HTTP_STATUS, REDIAL_HEADER, ApiError, ErrorReply, Redial

FORWARDED = FORWARDED_HEADER.lower().encode()
MOVED, MISDIRECTED = "Orbit-Moved", "misdirected"
JSON = "application/json"
EVENT_STREAM = "text/event-stream"

encode = msgspec.json.Encoder().encode


class Request(Struct, frozen=True):
    """Header names are in lower case. A request that waits has `abandoned`, which is set if its client leaves."""

    method: str
    target: bytes
    headers: dict[bytes, bytes]
    body: bytes = b""
    abandoned: Promise[None] | None = None


class Response(Struct, frozen=True):
    status: int
    body: bytes
    content_type: str = JSON
    headers: tuple[tuple[str, str], ...] = ()


class EventStream(Response, frozen=True):
    """One part of a stream of server-sent events, as `orbit.net.events` explains."""


class Forward(Struct, frozen=True):
    """Another node owns the namespace."""

    namespace: int
    address: str


class DialAgain(Moved):
    """For a worker that would rather look for the namespace's owner than be forwarded to it."""

    def __init__(self, where: Redial) -> None:
        super().__init__("another node owns the namespace: dial again")
        self.where = where


def json_response(value: Any, status: int = 200) -> Response:
    return Response(status, encode(value))


def api_error(refusal: Refused, request_id: str) -> ApiError:
    return ApiError(refusal.code, refusal.message, request_id)


def error_response(refusal: Refused, request_id: str) -> Response:
    status = HTTP_STATUS[refusal.code]
    headers = [("WWW-Authenticate", "Bearer")] if status == 401 else []
    if status in (429, 503):
        headers.append(("Retry-After", str(refusal.retry_after)))
    if isinstance(refusal, Moved):  # Tells a client that this node is well, and there is no need to try another.
        headers.append((MOVED, MISDIRECTED if isinstance(refusal, Misdirected) else "1"))
    if isinstance(refusal, DialAgain):
        headers.append((REDIAL_HEADER, refusal.where))
    return Response(status, encode(ErrorReply(api_error(refusal, request_id))), JSON, tuple(headers))
