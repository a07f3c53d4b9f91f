"""Plain JSON over HTTP, for looking at a node without the SDK in between."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from orbit_sdk.credentials import context_trusting


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Api:
    """`request` returns any reply. `get`, `post` and `put` return the decoded body, and raise on an error status."""

    url: str
    token: str | None = None
    ca_file: Path | None = None

    def __repr__(self) -> str:
        return f"Api({self.url!r})"

    def request(self, method: str, path: str, body: object = None, headers: Mapping[str, str] = {}) -> Reply:
        """A `body` of bytes is sent as it is; any other as JSON."""
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(self._connection()) as connection:
            connection.request(method, path, content, {"Content-Type": "application/json", **authorization, **headers})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get(self, path: str, **query: object) -> Any:
        return self._succeed("GET", f"{path}?{urlencode(query)}" if query else path, None)

    def post(self, path: str, body: object = None) -> Any:
        return self._succeed("POST", path, body)

    def put(self, path: str, body: object) -> Any:
        return self._succeed("PUT", path, body)

    def items(self, path: str, **query: object) -> Iterator[Any]:
        """Every item of a list, page after page."""
        query = {"limit": 100, **query}
        while True:
            page = self.get(path, **query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def _succeed(self, method: str, path: str, body: object) -> Any:
        reply = self.request(method, path, body)
        if reply.status >= 300:
            raise AssertionError(f"{method} {path} gave {reply.status}: {reply.body[:1000]!r}")
        return reply.json

    def _connection(self) -> HTTPConnection:
        parts = urlsplit(self.url)
        if parts.scheme == "https":
            return HTTPSConnection(parts.netloc, timeout=90, context=context_trusting(self.ca_file))
        return HTTPConnection(parts.netloc, timeout=90)
