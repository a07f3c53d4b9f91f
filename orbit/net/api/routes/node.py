"""The node that holds the caller's namespace, and its actors. These answer for a parked or halted namespace too."""

from orbit.actors.node.messages import GetStates, GetTree, Inspect, ListCrashes, Restart, TraceActor
from orbit.domain.base import MILLISECOND
from orbit.net.api import views
from orbit.net.api.call import NodeCall
from orbit.net.api.routing import route
from orbit_sdk.wire.node import (
    ActorDetail,
    ActorView,
    Commits,
    CommitView,
    Crashes,
    CrashView,
    NodeView,
    RestartActor,
    Trace,
    TracedMessage,
    TraceQuery,
)


@route("GET", "/v1/node", "node:read", reach="holder")
async def get_node(call: NodeCall) -> NodeView:
    """Says which node holds the namespace, and how both are."""
    node_state, ownership = call.node_state, call.ownership
    states, _ = await call.inspect(GetStates(ownership.id))
    return NodeView(
        node_state.member.address,
        node_state.is_ready(),
        node_state.clock_alarm,
        len(node_state.nodes),
        ownership.name,
        states.get(ownership.id, "elsewhere"),
        ownership.halted,
    )


@route("GET", "/v1/node/actors", "node:read", reach="holder")
async def get_actor_tree(call: NodeCall) -> ActorView:
    """Gives the supervision tree, without other namespaces."""
    return await call.inspect(GetTree(call.ownership.id))


@route("GET", "/v1/node/actors/{actor}", "node:read", reach="holder")
async def get_actor(call: NodeCall, actor: str) -> ActorDetail:
    """Gives one actor by its path, with its children and the sizes of what it holds."""
    return await call.inspect(Inspect(call.ownership.id, actor))


@route("GET", "/v1/node/actors/{actor}/trace", "node:read", reach="holder")
async def trace_actor(call: NodeCall, actor: str, query: TraceQuery) -> Trace:
    """Gives the types and sizes of the next messages to an actor, or to all of `namespace`."""
    traced = await call.inspect(TraceActor(call.ownership.id, actor, query.count, query.wait_ms * MILLISECOND))
    return Trace([TracedMessage(views.time(each.at), each.to, each.type, each.size) for each in traced])


@route("POST", "/v1/node/actors/{actor}/restart", "node:write", reach="holder")
async def restart_actor(call: NodeCall, actor: str, body: RestartActor) -> ActorView:
    """Restarts an actor together with the rest of its namespace, or revives a parked namespace."""
    return await call.inspect(Restart(call.ownership.id, actor, body.kill, call.operator(body.reason)))


@route("GET", "/v1/node/crashes", "node:read", reach="holder")
async def list_crashes(call: NodeCall) -> Crashes:
    """Lists the recent crashes of the namespace and of the node's own actors."""
    crashes = await call.inspect(ListCrashes(call.ownership.id))
    epoch = call.node_state.clock.now() - call.node_state.scheduler.now()  # Supervisors keep monotonic time.
    return Crashes([CrashView(views.time(epoch + crash.at), path, crash.kind, crash.place) for path, crash in crashes])


@route("GET", "/v1/node/commits", "node:read", reach="holder")
async def list_commits(call: NodeCall) -> Commits:
    """Lists the size and time of the namespace's recent commits."""
    return Commits(
        [
            CommitView(commit.number, commit.size, commit.duration / MILLISECOND, commit.checkpoint_rows)
            for commit in reversed(call.ownership.commits)
        ]
    )
