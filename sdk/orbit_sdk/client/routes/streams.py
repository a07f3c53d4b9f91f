"""Reading the streams of tasks and workflows."""

import math
from collections import deque
from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk import codec
from orbit_sdk.client.base import BaseClient, path
from orbit_sdk.client.operations import listing
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.errors import WaitTimeout
from orbit_sdk.wire.streams import Chunk, Chunks

_LONGEST_WAIT = 30.0


class StreamRoutes(BaseClient):
    @listing
    def stream_task(
        self, task_id: str, /, after: int = 0, *, type: object = Any, timeout: Duration | None = None
    ) -> AsyncIterator[Chunk[Any]]:
        """The chunks whose offset is above `after`, as they come, until the task ends. Each value is read as `type`.

        Raises `WaitTimeout` if `timeout` passes with no chunk.
        """
        return _Reader(self, path("/v1/tasks/{}/chunks", task_id), after, type, timeout)

    @listing
    def stream_workflow(
        self, workflow_id: str, /, after: int = 0, *, type: object = Any, timeout: Duration | None = None
    ) -> AsyncIterator[Chunk[Any]]:
        """`stream_task` for a workflow, whose stream has its own chunks and those of its steps."""
        return _Reader(self, path("/v1/workflows/{}/chunks", workflow_id), after, type, timeout)

    async def _next_chunks(self, route: str, after: int, timeout_ms: int | None) -> Chunks | None:
        """Waits until there is a chunk or the stream has ended, and gives None if the time passes first."""
        deadline = math.inf if timeout_ms is None else monotonic() + timeout_ms / 1000
        while True:
            wait_ms = max(0, math.ceil(min(_LONGEST_WAIT, deadline - monotonic()) * 1000))
            if (chunks := await self._get_chunks(route, after, wait_ms)) or not wait_ms:
                return chunks

    async def _get_chunks(self, route: str, after: int, wait_ms: int) -> Chunks | None:
        query = {"after": after, "wait_ms": wait_ms}
        chunks = await self._request("GET", route, Chunks, query=query, takes_slot=False)
        return chunks if chunks.items or chunks.ended else None


class _Reader(AsyncIterator[Chunk[Any]]):
    """Unlike a generator, it may be left half-way without clean-up, and goes on after an error."""

    def __init__(self, client: StreamRoutes, route: str, after: int, type: object, timeout: Duration | None) -> None:
        self._client, self._route, self._after, self._type = client, route, after, type
        self._timeout_ms = None if timeout is None else to_ms(timeout, "timeout")
        self._ready: deque[Chunk[Raw]] = deque()
        self._has_ended = False

    async def __anext__(self) -> Chunk[Any]:
        while not self._ready:
            if self._has_ended:
                raise StopAsyncIteration
            if (chunks := await self._client._next_chunks(self._route, self._after, self._timeout_ms)) is None:
                raise WaitTimeout(f"No chunk came after offset {self._after}, and the work has not ended")
            self._ready.extend(chunks.items)
            self._has_ended = chunks.ended is not None
        chunk = self._ready.popleft()
        self._after = chunk.offset
        return replace(chunk, value=None if chunk.truncated else codec.decode(chunk.value, self._type))
