"""Probes for load balancers and orchestrators."""

from orbit.domain.base import Refused
from orbit.net.api.call import OpenCall
from orbit.net.api.routing import route


@route("GET", "/healthz", None)
async def check_health(call: OpenCall) -> dict[str, str]:
    """Answers while the process is alive."""
    return {"status": "ok"}


@route("GET", "/readyz", None)
async def check_readiness(call: OpenCall) -> dict[str, str]:
    """Answers 200 while the node reaches its database and serves every namespace that is its own."""
    if not call.node_state.is_ready():
        raise Refused("UNAVAILABLE", "the node is loading a namespace, or cannot reach its database")
    return {"status": "ready"}
