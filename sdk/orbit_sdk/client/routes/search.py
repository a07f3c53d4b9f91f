"""Finding work by a key, and the open failures in groups."""

from collections.abc import AsyncIterator

from orbit_sdk.client.base import BaseClient
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.wire.search import FailureGroup, SearchResult


class SearchRoutes(BaseClient):
    @operation
    async def search(self, key: str, /) -> SearchResult:
        """The tasks and workflows with this id, idempotency key, business key or correlation key, and retries."""
        return await self._request("GET", "/v1/search", SearchResult, query={"q": key})

    @listing
    def list_task_failures(self, *, limit: int | None = None) -> AsyncIterator[FailureGroup]:
        """The tasks that need attention, by handler and error. A group's `id` is a `failure_group` for filters."""
        return self._list("/v1/tasks/failures", FailureGroup, limit=limit)

    @listing
    def list_workflow_failures(self, *, limit: int | None = None) -> AsyncIterator[FailureGroup]:
        """The workflows that are open failures, by definition and error."""
        return self._list("/v1/workflows/failures", FailureGroup, limit=limit)
