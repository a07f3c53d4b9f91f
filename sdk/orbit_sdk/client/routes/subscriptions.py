"""Subscriptions."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, TypedDict, Unpack

from orbit_sdk.client.base import BaseClient, path
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.client.requests import given
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.schedules import task_fields
from orbit_sdk.wire.subscriptions import EventFilter, EventKind, EventState, GapView, SubscriptionView
from orbit_sdk.wire.tasks import Level, Policy

SUBSCRIPTIONS = "/v1/subscriptions"


class SubscriptionOptions(TypedDict, total=False):
    """The first six pick events, and the others shape deliveries. None is the same as leaving an option out."""

    kind: EventKind | None
    states: Sequence[EventState] | None
    of_handler: Handler[Any, Any] | str | None
    of_workflow: Workflow[Any, Any] | str | None
    of_queue: str | None
    business_key: str | None
    queue: str | None
    version: int | None
    priority: int | Level | None
    policy: Policy | None
    max_backlog: int | None


_FILTERS = {"of_handler": "handler", "of_workflow": "definition", "of_queue": "queue_id"}
_WIRE_NAMES = {"queue": "queue_id", "version": "handler_version"}


class SubscriptionRoutes(BaseClient):
    @operation
    async def create_subscription(
        self, name: str, handler: Handler[Any, Any] | str, **options: Unpack[SubscriptionOptions]
    ) -> SubscriptionView:
        """`handler` gets a `StateEvent` for each later match. Raises `Conflict` if the name has other settings."""
        body = {"name": name, **self._subscription_settings(handler, options)}
        return await self._request("POST", SUBSCRIPTIONS, SubscriptionView, body, repeatable=True)

    @operation
    async def put_subscription(
        self, name: str, handler: Handler[Any, Any] | str, **options: Unpack[SubscriptionOptions]
    ) -> SubscriptionView:
        """Creates a subscription, or replaces all of its settings."""
        body = self._subscription_settings(handler, options)
        return await self._request("PUT", _subscription(name), SubscriptionView, body)

    @operation
    async def get_subscription(self, name: str) -> SubscriptionView:
        return await self._request("GET", _subscription(name), SubscriptionView)

    @listing
    def list_subscriptions(self, *, limit: int | None = None) -> AsyncIterator[SubscriptionView]:
        return self._list(SUBSCRIPTIONS, SubscriptionView, limit=limit)

    @listing
    def list_gaps(self, name: str, *, limit: int | None = None) -> AsyncIterator[GapView]:
        """The runs of events that a subscription dropped, newest first."""
        return self._list(_subscription(name) + "/gaps", GapView, limit=limit)

    @operation
    async def delete_subscription(self, name: str) -> SubscriptionView:
        return await self._request("DELETE", _subscription(name), SubscriptionView)

    def _subscription_settings(self, handler: Handler[Any, Any] | str, options: SubscriptionOptions) -> dict[str, Any]:
        settings, chosen = {"queue_id": self.queue_id, **task_fields(handler)}, dict[str, Any]()
        for option, value in given(options, SubscriptionOptions).items():
            if option in _FILTERS or option in EventFilter.__struct_fields__:
                chosen[_FILTERS.get(option, option)] = value.name if isinstance(value, Handler | Workflow) else value
            else:
                settings[_WIRE_NAMES.get(option, option)] = value
        return {**settings, "filter": chosen}


def _subscription(name: str) -> str:
    return path(SUBSCRIPTIONS + "/{}", name)
