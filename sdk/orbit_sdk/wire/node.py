"""A live node and its actors, as one namespace's token may see them."""

from typing import Annotated, Literal

from msgspec import Meta

from orbit_sdk.wire.common import Reason, Request, Time, View

MAX_TRACE_MESSAGES = 1000
MAX_TRACE_MS = 30_000

# The path of the token's own namespace. The paths of the actors inside it leave this out.
NAMESPACE_ACTOR = "namespace"

NamespaceState = Literal["serving", "loading", "parked", "halted", "elsewhere"]


class NodeView(View, frozen=True):
    """`state` is the namespace's, and `halted` says why it is halted."""

    address: str
    ready: bool
    clock_alarm: bool
    other_nodes: int
    namespace: str
    state: NamespaceState
    halted: str | None


class ActorView(View, frozen=True):
    """A branch of the supervision tree. Of many children it has the busiest, and `omitted` counts the rest."""

    name: str
    path: str
    kind: str
    state: str
    mailbox: int
    handled: int
    restarts: int
    uptime_ms: int
    children: tuple["ActorView", ...] = ()
    omitted: int = 0


class ActorDetail(View, frozen=True):
    """`holds` gives the size of each collection in the actor's state, and never what is in one."""

    actor: ActorView
    holds: dict[str, int]


class TraceQuery(Request, frozen=True):
    """The trace ends after `count` messages or `wait_ms`, whichever comes first."""

    count: Annotated[int, Meta(ge=1, le=MAX_TRACE_MESSAGES)] = 20
    wait_ms: Annotated[int, Meta(ge=0, le=MAX_TRACE_MS)] = 5000


class TracedMessage(View, frozen=True):
    """`to` is the kind of actor. `size` counts the items, such as tasks or reports, that the message carries."""

    at: Time
    to: str
    type: str
    size: int


class Trace(View, frozen=True):
    items: list[TracedMessage]


class RestartActor(Request, frozen=True):
    """With `kill`, the actors stop as in a crash, and do not first commit what is open."""

    kill: bool = False
    reason: Reason | None = None


class CrashView(View, frozen=True):
    """An error's text may quote data, so only its type and place are here. The node's log has the rest."""

    at: Time
    actor: str
    error: str
    place: str | None


class Crashes(View, frozen=True):
    """Newest first."""

    items: list[CrashView]


class CommitView(View, frozen=True):
    """`checkpoint_rows` were moved from the journal to their tables in the same transaction."""

    batch: int
    bytes: int
    duration_ms: float
    checkpoint_rows: int


class Commits(View, frozen=True):
    """The namespace's last 1,000 on this node, newest first."""

    items: list[CommitView]
