"""Probes for load balancers and orchestrators."""

from orbit.domain.base import Refused
from orbit.net.api.call import OpenCall
from orbit.net.api.routing import route

NO_LEASE = "has not renewed its lease: its database is down, cut off or suddenly slow"


@route("GET", "/healthz", None)
async def check_health(call: OpenCall) -> dict[str, str]:
    """Answers while the process is alive."""
    return {"status": "ok"}


@route("GET", "/readyz", None)
async def check_readiness(call: OpenCall) -> dict[str, str]:
    """Answers 200 while the node reaches its database and serves its namespaces, or `degraded` if some are parked."""
    node_state = call.node_state
    is_any_parked = any(node_state.is_parked(each.name) for each in node_state.ownerships.values())
    if not node_state.is_ready():
        cause = "has a parked namespace" if is_any_parked else "is loading a namespace"
        raise Refused("UNAVAILABLE", f"the node {cause if node_state.holds_lease() else NO_LEASE}")
    return {"status": "degraded" if is_any_parked else "ready"}
