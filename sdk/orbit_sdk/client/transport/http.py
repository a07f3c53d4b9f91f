"""One HTTP/1.1 exchange, without I/O. A general-purpose client would cost more CPU than the node does."""

from typing import NamedTuple
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

# Room for a page of 100 tasks, each with the largest input and result.
MAX_REPLY_BYTES = 256 << 20


class Address(NamedTuple):
    url: str
    host: str
    port: int
    secure: bool
    prefix: str
    authority: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        parts = urlsplit(url)
        secure = parts.scheme == "https"
        return cls(url, parts.hostname or "", parts.port or (443 if secure else 80), secure, parts.path, parts.netloc)


def format_request(address: Address, token: str, method: str, target: str, body: bytes) -> bytes:
    return (
        f"{method} {address.prefix}{target} HTTP/1.1\r\nHost: {address.authority}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    ).encode() + body


class Reply:
    """Feed it what arrives until it says that it is complete."""

    __slots__ = (
        "_chunks",
        "_framed",
        "_parser",
        "_size",
        "body",
        "forwarded",
        "keep_alive",
        "moved",
        "owner_is_elsewhere",
        "retry_after",
        "status",
    )

    def __init__(self) -> None:
        self.status = 0
        self.body = b""
        self.keep_alive = False
        self.moved = False  # The namespace moved to another node during the request. This node is healthy.
        self.forwarded = self.owner_is_elsewhere = False
        self.retry_after: float | None = None
        self._chunks: list[bytes] = []
        self._size = 0
        self._framed = False
        self._parser = HttpResponseParser(self)

    def feed(self, data: bytes) -> bool:
        """Empty `data` is the end of the stream. Raises `ConnectionError`."""
        self._size += len(data)
        if self._size > MAX_REPLY_BYTES:
            raise ConnectionError("the reply is too large")
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            raise ConnectionError("the reply is not HTTP") from None
        if not data:
            if self._framed or not self._chunks:
                raise ConnectionError("the connection closed before the reply was complete")
            self.on_message_complete()
        if self.status < 200:
            return False
        # The parser refers back to this reply, and the cycle would keep the body until the next collection.
        del self._parser
        return True

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._framed = True
        elif name == b"retry-after" and value.isdigit():
            self.retry_after = float(value)
        elif name == b"orbit-moved":
            self.moved = True
        elif name == b"orbit-forwarded":
            self.forwarded = True
        elif name == b"orbit-redial":
            self.owner_is_elsewhere = value == b"elsewhere"

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self.keep_alive = self._framed and self._parser.should_keep_alive()
        self.body = b"".join(self._chunks)
