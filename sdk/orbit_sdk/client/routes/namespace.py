"""Queues, namespace settings, workers, tokens, the audit and quarantine."""

from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from typing import Any, TypedDict, Unpack

from orbit_sdk.client.base import BaseClient, Items, path
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.client.requests import given
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.wire.access import AuditView, CreateToken, QuarantineView, Role, Scope, TokenView
from orbit_sdk.wire.common import Control, Explanation, Page
from orbit_sdk.wire.forecasts import Forecast, WorkKind
from orbit_sdk.wire.queues import (
    Holdup,
    NamespaceView,
    NeededHandler,
    NeededHandlers,
    QueueView,
    UpdateNamespace,
    UpdateQueue,
    WorkerView,
)
from orbit_sdk.wire.tallies import Span, Tallies


class QueueSettings(TypedDict, total=False):
    max_concurrency: int | None
    max_starts_per_second: float | None
    max_backlog: int
    paused: bool
    ageing: Duration | None
    ageing_ms: int | None


class NamespaceSettings(TypedDict, total=False):
    max_concurrency: int | None
    retention: Duration
    retention_ms: int


class AuditFilters(TypedDict, total=False):
    action: str | None
    target: str | None
    token_name: str | None
    created_after: datetime | None
    created_before: datetime | None


class NamespaceRoutes(BaseClient):
    @listing
    def list_queues(self, *, limit: int | None = None) -> AsyncIterator[QueueView]:
        return self._list("/v1/queues", QueueView, limit=limit)

    @operation
    async def get_queue(self, queue_id: str | None = None) -> QueueView:
        """By default, the client's own queue."""
        return await self._request("GET", self._queue_path(queue_id), QueueView)

    @operation
    async def update_queue(self, queue_id: str | None = None, **settings: Unpack[QueueSettings]) -> QueueView:
        """Creates the queue if need be. A setting that is left out stays, and None lifts a limit."""
        body = UpdateQueue(**_in_ms({**settings}, "ageing"))
        return await self._request("PUT", self._queue_path(queue_id), QueueView, body)

    @operation
    async def explain_queue(self, queue_id: str | None = None) -> Explanation:
        """What holds the queue's permits, and why its tasks wait."""
        return await self._request("GET", f"{self._queue_path(queue_id)}/explain", Explanation)

    @listing
    def list_holdups(self, *, limit: int | None = None) -> AsyncIterator[Holdup]:
        """Every queue that is held up, failing, full or without its worker, with the causes."""
        return self._list("/v1/holdups", Holdup, limit=limit)

    @operation
    async def get_tallies(
        self, span: Span = "day", *, queue_id: str | None = None, handler: str | None = None
    ) -> Tallies:
        """What became of tasks in the last hour, day or week. By default it covers every queue."""
        query = {"span": span, "queue_id": queue_id, "handler": handler}
        return await self._request("GET", "/v1/tallies", Tallies, query=query)

    @operation
    async def get_namespace(self) -> NamespaceView:
        return await self._request("GET", "/v1/namespace", NamespaceView)

    @operation
    async def update_namespace(self, **settings: Unpack[NamespaceSettings]) -> NamespaceView:
        """A setting that is left out stays, and None lifts a limit."""
        body = UpdateNamespace(**_in_ms({**settings}, "retention"))
        return await self._request("PUT", "/v1/namespace", NamespaceView, body)

    @listing
    def list_workers(self, *, limit: int | None = None) -> AsyncIterator[WorkerView]:
        return self._list("/v1/workers", WorkerView, limit=limit)

    @operation
    async def needed_handlers(self) -> list[NeededHandler]:
        """The handlers that unfinished work, its future steps, schedules and subscriptions will call."""
        return (await self._request("GET", "/v1/handlers/needed", NeededHandlers)).items

    @listing
    def list_forecasts(self, kind: WorkKind, *, queue_id: str | None = None) -> AsyncIterator[Forecast]:
        """The calls that waiting work of one kind can still make, with their inputs. `queue_id` is for tasks."""

        async def fetch(cursor: str | None, count: int) -> Page[Forecast]:
            query = {"cursor": cursor, "queue_id": queue_id}
            return await self._request("GET", path("/v1/forecasts/{}s", kind), Page[Forecast], query=query)

        return Items(fetch, None, lambda item: None)

    @operation
    async def get_own_token(self) -> TokenView:
        """The name, role, scopes and queues of this client's token. Any valid token may ask."""
        return await self._request("GET", "/v1/token", TokenView)

    @listing
    def list_tokens(self, *, limit: int | None = None) -> AsyncIterator[TokenView]:
        return self._list("/v1/tokens", TokenView, limit=limit)

    @operation
    async def create_token(
        self,
        name: str,
        scopes: Iterable[Scope] = (),
        *,
        role: Role | None = None,
        queues: Iterable[str] | None = None,
        expires_at: datetime | None = None,
    ) -> TokenView:
        """It gets the scopes of `role`, and `scopes`. Only this reply has the secret, as `token`."""
        if isinstance(scopes, str) or isinstance(queues, str):
            raise TypeError("scopes and queues are lists, also when they have one item")
        body = CreateToken(name, tuple(scopes), None if queues is None else tuple(queues), expires_at, role)
        return await self._request("POST", "/v1/tokens", TokenView, body)

    @operation
    async def revoke_token(self, token_id: str, *, reason: str | None = None) -> TokenView:
        route = path("/v1/tokens/{}/revoke", token_id)
        return await self._request("POST", route, TokenView, Control(reason), repeatable=True)

    @listing
    def list_audit(self, *, limit: int | None = None, **filters: Unpack[AuditFilters]) -> AsyncIterator[AuditView]:
        return self._list("/v1/audit", AuditView, given(filters, AuditFilters), limit)

    @listing
    def list_quarantine(self, *, limit: int | None = None) -> AsyncIterator[QuarantineView]:
        return self._list("/v1/quarantine", QuarantineView, limit=limit)

    @operation
    async def release_quarantined(self, id: str, *, reason: str | None = None) -> QuarantineView:
        return await self._request("POST", path("/v1/quarantine/{}/release", id), QuarantineView, Control(reason))

    def _queue_path(self, queue_id: str | None) -> str:
        return path("/v1/queues/{}", self.queue_id if queue_id is None else queue_id)


def _in_ms(settings: dict[str, Any], name: str) -> dict[str, Any]:
    if name in settings:
        duration = settings.pop(name)
        settings[f"{name}_ms"] = None if duration is None else to_ms(duration, name)
    return settings
