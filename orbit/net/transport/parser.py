"""HTTP/1.1 on the wire, without a socket: httptools, and Orbit's limits."""

import re
import time
from collections import deque
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import httptools

from orbit.domain.base import Refused
from orbit.net.http import Request, Response
from orbit_sdk.wire.common import MAX_REQUEST_BYTES
from orbit_sdk.wire.worker import WORKER_PATH

MAX_HEAD_BYTES = 32 << 10
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
_SCHEME_AND_HOST = re.compile(rb"^https?://[^/?]*/?", re.IGNORECASE)


class RequestParser:
    """Collects each request with whether its connection may be kept. An upgrade is the last one.

    Only a worker's WebSocket is an upgrade. Any other offer, such as that of HTTP/2, is ignored.
    """

    def __init__(self) -> None:
        self.requests: deque[tuple[Request, bool]] = deque()
        self.refusal: Refused | None = None
        self.in_body = False
        self.expects_continue = False
        self.upgraded: bytes | None = None  # What followed the head of an upgrade
        self._parser = httptools.HttpRequestParser(self)
        self._plain_head = b""  # The current head without its offer of an upgrade, to be parsed again
        self._target = b""
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._head_size = self._body_size = self._unparsed = 0

    def feed(self, data: bytes) -> None:
        self._unparsed += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError as error:
            self.refusal = self.refusal or Refused("INVALID_ARGUMENT", f"the request is not valid HTTP/1.1: {error}")
        if self._unparsed > MAX_HEAD_BYTES + len(data):  # httptools buffers a header until it ends.
            self.refusal = self.refusal or _head_too_large()

    def forget(self) -> None:
        """Frees what has been read, once no request will be answered."""
        self.requests.clear()
        self._headers, self._body = {}, []

    def close(self) -> None:
        """httptools refers back to this object, and the cycle would keep a half-sent body until the next collection."""
        del self._parser

    def _parse(self, data: bytes | memoryview) -> None:
        while True:
            try:
                return self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = memoryview(data)[upgrade.args[0] :]
            if not self._plain_head:
                self.upgraded = bytes(data)
                return None
            # httptools skips the body of any request that offers an upgrade, and cannot be told to decline.
            head, self._plain_head = self._plain_head, b""
            self._parser = httptools.HttpRequestParser(self)
            self._parser.feed_data(head)

    def on_message_begin(self) -> None:
        self._target, self._headers, self._body = b"", {}, []
        self._head_size = self._body_size = 0

    def on_url(self, part: bytes) -> None:
        self._target += part
        self._count_head(len(part))

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.in_body:  # Trailers are not headers.
            self._headers[name.lower()] = value
        self._count_head(len(name) + len(value) + 4)

    def on_headers_complete(self) -> None:
        self.in_body, self._unparsed = True, 0
        self._check_body(int(self._headers.get(b"content-length", 0)))
        self.expects_continue = b"expect" in self._headers and self._parser.get_http_version() != "1.0"
        if not self._target.startswith(b"/"):
            self._target = _SCHEME_AND_HOST.sub(b"/", self._target)
        if b"upgrade" in self._headers and self._declines_upgrade():
            del self._headers[b"upgrade"]
            version = self._parser.get_http_version().encode()
            self._plain_head = _render_head(self._parser.get_method(), self._target, version, self._headers)

    def on_body(self, part: bytes) -> None:
        self._body.append(part)
        self._body_size += len(part)
        self._unparsed = 0
        self._check_body(self._body_size)

    def on_message_complete(self) -> None:
        self.in_body = self.expects_continue = False
        if self._plain_head:
            return
        request = Request(self._parser.get_method().decode(), self._target, self._headers, b"".join(self._body))
        self._body = []
        self.requests.append((request, self._parser.should_keep_alive()))

    def _declines_upgrade(self) -> bool:
        """To httptools a CONNECT is an upgrade whatever its headers, so it cannot be declined."""
        from_worker = self._target.partition(b"?")[0] == WORKER_PATH.encode()
        return self._parser.should_upgrade() and not from_worker and self._parser.get_method() != b"CONNECT"

    def _count_head(self, size: int) -> None:
        self._head_size += size
        if self._head_size > MAX_HEAD_BYTES:
            self.refusal = _head_too_large()
            raise self.refusal

    def _check_body(self, size: int) -> None:
        if size > MAX_REQUEST_BYTES:
            self.refusal = Refused("TOO_LARGE", "the request is over the limit of 16 MiB: split it")
            raise self.refusal


def _head_too_large() -> Refused:
    return Refused("TOO_LARGE", "the URL and headers are over the limit of 32 KiB")


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def render_response(response: Response, request_id: str, keep_alive: bool) -> bytes:
    head = (
        f"{_STATUS_LINES[response.status]}Content-Type: {response.content_type}\r\n"
        f"Content-Length: {len(response.body)}\r\nX-Request-Id: {request_id}\r\nDate: {_date(int(time.time()))}\r\n"
    )
    for name, value in response.headers:
        head += f"{name}: {value}\r\n"
    head += "Connection: keep-alive\r\n\r\n" if keep_alive else "Connection: close\r\n\r\n"
    return head.encode() + response.body


def without_body(response: bytes) -> bytes:
    return response[: response.index(b"\r\n\r\n") + 4]


def render_request(request: Request, extra: dict[bytes, bytes]) -> bytes:
    dropped = (b"transfer-encoding", b"expect", b"content-length")
    headers = {name: value for name, value in request.headers.items() if name not in dropped} | extra
    if request.body or request.method != "GET":
        headers[b"content-length"] = b"%d" % len(request.body)
    return _render_head(request.method.encode(), request.target, b"1.1", headers) + request.body


def _render_head(method: bytes, target: bytes, version: bytes, headers: dict[bytes, bytes]) -> bytes:
    return b"\r\n".join([b"%b %b HTTP/%b" % (method, target, version), *map(b": ".join, headers.items()), b"", b""])
