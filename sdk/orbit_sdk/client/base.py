"""A client's settings, its life cycle and the typed request that every route is built on."""

import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from copy import copy
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, urlencode

import msgspec

from orbit_sdk import codec
from orbit_sdk.building import refuse_in_workflow
from orbit_sdk.client.runtimes import Runtime
from orbit_sdk.client.seen import Seen
from orbit_sdk.client.session import Session
from orbit_sdk.client.transport.pool import CLOSED, read
from orbit_sdk.client.transport.state import ClientState
from orbit_sdk.credentials import Credentials, load_credentials
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.errors import ClientClosed, InvalidArgument, OrbitError
from orbit_sdk.wire.common import MAX_PAGE, Page

T = TypeVar("T")
Query = Mapping[str, Any]


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        queue_id: str | None = None,
        credentials_file: str | os.PathLike[str] | None = None,
        credentials: Credentials | None = None,
        timeout: Duration = 10,
        retries: int | None = None,
        retry_for: Duration = 30,
        merge: bool = True,
        max_connections: int = 128,
    ) -> None:
        """What is not given comes from the environment or the credentials file. Nothing connects until the first call.

        `timeout` bounds one HTTP exchange. A call is retried for `retry_for` after its first failure, and at most
        `retries` times. Without `merge`, each submit and start is a request of its own. `max_connections` bounds
        unmerged requests; merged submits and waits share a few more, and each stream that is read has its own.
        """
        timeout_ms = to_ms(timeout, "timeout")
        if not timeout_ms or max_connections < 1 or (retries is not None and retries < 0):
            raise ValueError("timeout and max_connections must be above zero, and retries must not be negative")
        self.credentials = credentials or load_credentials(url, token, queue_id, credentials_file)
        self.queue_id = self.credentials.queue_id
        self._state = ClientState(
            self.credentials, timeout_ms / 1000, retries, to_ms(retry_for, "retry_for") / 1000, merge, max_connections
        )
        self._sessions: dict[tuple[int, object], Session] = {}
        self._versions: dict[object, int] = {}
        self._seen = Seen()
        self._result_type: Any = Any  # Set in a handle's copy of the client: the type of that handle's result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {','.join(self.credentials.urls)}>"

    def _for_handle(self, result_type: Any) -> Self:
        """A copy that shares the connections, and has its own record of what the caller has seen."""
        client = copy(self)
        client._seen, client._result_type = Seen(self._seen), result_type
        return client

    def _current_loop(self) -> tuple[object, Callable[[], Runtime]]:
        """The loop that the caller runs on, if any, and the runtime for it."""
        raise NotImplementedError

    def _session(self) -> Session:
        """Sockets, locks and futures cannot cross a fork or a loop, so each of those has a session of its own."""
        check_not_in_workflow()
        if self._state.closed:
            raise ClientClosed(CLOSED)
        loop, make_runtime = self._current_loop()
        key = os.getpid(), loop
        if session := self._sessions.get(key):
            return session
        for other_key, other in list(self._sessions.items()):
            if other_key[0] == key[0] and other.pool.runtime.has_ended():
                self._sessions.pop(other_key, None)
        return self._sessions.setdefault(key, Session(self._state, make_runtime()))

    def _close(self) -> None:
        self._state.closed = True
        here, _ = self._current_loop()
        for (pid, loop), session in list(self._sessions.items()):
            if pid == os.getpid():  # The others are a parent's, which still uses them.
                if loop is here:
                    session.pool.close()
                else:
                    session.pool.runtime.call(session.pool.close)

    async def _request(
        self,
        method: str,
        path: str,
        reply_type: type[T],
        body: object = None,
        *,
        query: Query | None = None,
        repeatable: bool | None = None,
        takes_slot: bool = True,
    ) -> T:
        if not (method.isalpha() and path.startswith("/") and path.isprintable() and " " not in path):
            raise InvalidArgument(f"Cannot send {method!r} to {path!r}: build the path with orbit_sdk.client.path.")
        key = getattr(body, "idempotency_key", None)
        if repeatable is None:
            repeatable = method in ("GET", "PUT") or key is not None
        given = {name: _as_text(value) for name, value in (query or {}).items() if value is not None}
        target = f"{path}?{urlencode(given, quote_via=quote)}" if given else path
        data = b"" if body is None else codec.encode(body)
        wait = int(given.get("wait_ms", 0)) / 1000
        session = self._session()
        try:
            reply = await session.send(method, target, data, repeatable=repeatable, wait=wait, takes_slot=takes_slot)
        except OrbitError as error:
            if key is not None:
                session.attach_key(error, key)
            raise
        return cast(T, read(reply, reply_type) if reply.body else None)

    def _list(
        self,
        path: str,
        item_type: type[T],
        query: Query | None = None,
        limit: int | None = None,
        on_item: Callable[[T], object] = lambda item: None,
    ) -> "Items[T]":
        async def fetch(cursor: str | None, count: int) -> Page[T]:
            page_type = cast(Any, Page)[item_type]
            paging = {"cursor": cursor, "limit": count}
            return cast(Page[T], await self._request("GET", path, page_type, query={**(query or {}), **paging}))

        return Items(fetch, limit, on_item)


class Items(AsyncIterator[T]):
    """The items of a list, fetched a page at a time. Unlike a generator, it may be left half-way without clean-up."""

    def __init__(
        self, fetch: Callable[[str | None, int], Awaitable[Page[T]]], limit: int | None, on_item: Callable[[T], object]
    ) -> None:
        self._fetch, self._on_item = fetch, on_item
        self._wanted = float("inf") if limit is None else limit
        self._ready: deque[T] = deque()
        self._cursor: str | None = None

    async def __anext__(self) -> T:
        while not self._ready:
            if self._wanted <= 0:
                raise StopAsyncIteration
            page = await self._fetch(self._cursor, int(min(self._wanted, MAX_PAGE)))
            self._ready.extend(page.items)
            self._cursor = page.next_cursor
            self._wanted = 0 if page.next_cursor is None else self._wanted - len(page.items)
        self._on_item(self._ready[0])
        return self._ready.popleft()


def check_not_in_workflow() -> None:
    if refuse := refuse_in_workflow.get():
        refuse("A client would repeat its call at each replay: use run.step, run.child, run.start or run.send")


def path(template: str, *segments: str) -> str:
    """Fills each `{}` of a route with a percent-encoded segment."""
    if not all(segments):
        raise InvalidArgument(f"An id or name in {template} is empty.")
    return template.format(*(quote(segment, safe="") for segment in segments))


def as_raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(codec.encode(value))


def _as_text(value: object) -> str:
    plain = msgspec.to_builtins(value)
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
