"""Messages to the inspector. Each is about one namespace, given by its id."""

from collections import Counter

from orbit.actors.node.tracing import Traced
from orbit.actors.runtime.messages import Ask
from orbit.actors.runtime.supervisor import Crash
from orbit.domain.access import Operator
from orbit_sdk.wire.node import ActorDetail, ActorView, NamespaceState


class GetTree(Ask[ActorView], frozen=True):
    """From a route, for the supervision tree without other namespaces."""

    namespace: int


class Inspect(Ask[ActorDetail], frozen=True):
    """From a route, for one actor and the sizes of what it holds."""

    namespace: int
    path: str


class TraceActor(Ask[list[Traced]], frozen=True):
    """From a route, for the next messages to an actor."""

    namespace: int
    path: str
    count: int
    duration: int


class ListCrashes(Ask[list[tuple[str, Crash]]], frozen=True):
    """From a route, for each crash with its actor's path, newest first."""

    namespace: int


class GetStates(Ask[tuple[dict[int, NamespaceState], Counter[str]]], frozen=True):
    """From a route or the metrics, for every namespace's state, and restarts by the path of each supervised actor."""

    namespace: int


class Restart(Ask[ActorView], frozen=True):
    """From a route, when an operator restarts or kills an actor."""

    namespace: int
    path: str
    kill: bool
    by: Operator
