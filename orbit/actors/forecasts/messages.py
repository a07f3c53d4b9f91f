"""Messages to `forecasts`."""

from typing import Literal

from msgspec import Struct

from orbit.actors.runtime.messages import Ask
from orbit.domain.access import Token
from orbit.domain.forecasts.forecast import Position
from orbit_sdk.wire.forecasts import Forecast
from orbit_sdk.wire.queues import NeededHandler

# The id or name of the work to go on with, and the position in it. With no position, that work is done.
Mark = tuple[str, Position | None]
Subject = Literal["tasks", "workflows", "schedules", "subscriptions"]


class GetForecasts(Ask[tuple[list[Forecast], Mark | None]], frozen=True):
    """From a route, for a page of what waiting work can still call, and the next page's mark. `queues` limits tasks."""

    subject: Subject
    token: Token
    limit: int
    after: Mark | None
    queues: tuple[str, ...] | None


class WantedHandlers(Struct, frozen=True):
    """`served` has the name, version and queue of each handler that a connected worker has."""

    token: Token
    served: frozenset[tuple[str, int, str]]
    only_if_served: bool | None

    def has(self, handler: str, version: int, queue: str) -> bool:
        return self.token.allows(queue) and self.only_if_served in (None, (handler, version, queue) in self.served)


class ListWorkflowNeeds(Ask[list[NeededHandler]], frozen=True):
    """From a route, for the handlers that unfinished instances can still call, among those that it wants."""

    wanted: WantedHandlers
