"""Messages to `tallies`."""

from orbit.actors.runtime.messages import Ask
from orbit.domain.access import Token
from orbit.domain.tallies.counts import Series
from orbit.domain.tallies.rollups import Figures
from orbit_sdk.wire.tallies import Tallies, TalliesQuery

ByName = dict[tuple[str, str], int]


class GetTallies(Ask[Tallies], frozen=True):
    """From a route, for the history of the queues that the token reaches."""

    query: TalliesQuery
    token: Token


class GetRecent(Ask[dict[str, dict[str, Figures]]], frozen=True):
    """From a route that explains queues, for the figures of the last few minutes, by queue and then handler."""


class GetTotals(Ask[tuple[list[Series], ByName, ByName]], frozen=True):
    """From the metrics, for the tasks, finished workflows and skipped ticks counted since the namespace was loaded."""
