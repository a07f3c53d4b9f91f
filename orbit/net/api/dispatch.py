"""Turns a request into a response. It touches no socket, so tests and simulations drive it directly."""

import logging
from random import Random

import orbit.net.api.routes  # noqa: F401 (fills the route table)
from orbit.actors.node.inspector import InspectorActor
from orbit.actors.node.state import Moved, NodeState
from orbit.actors.runtime.messages import Overloaded, Stopped
from orbit.actors.runtime.supervisor import Supervisor
from orbit.domain.base import Refused
from orbit.net.api import routing
from orbit.net.api.authentication import Authenticator
from orbit.net.api.call import Call, NodeCall, OpenCall
from orbit.net.api.metrics.scrape import Metrics
from orbit.net.http import Forward, Request, Response, error_response, json_response
from orbit.store.sql import StoreError

log = logging.getLogger(__name__)

UNKNOWN = "the outcome may be unknown: repeat the request, with the same idempotency key if it has one"


class Api:
    def __init__(self, node_state: NodeState, root: Supervisor) -> None:
        self.node_state, self.authenticator = node_state, Authenticator(node_state)
        self._root = root
        self._inspector = InspectorActor(node_state, root, root.crash).actor_ref
        self._metrics = Metrics(node_state, self._inspector)
        self._random = Random(node_state.entropy(16))

    def request_id(self) -> str:
        return self._random.randbytes(16).hex()

    async def handle(self, request: Request, request_id: str, avoid: str | None = None) -> Response | Forward:
        """`avoid` is an owner's address that has just failed to answer."""
        try:
            path, _, query = request.target.decode(errors="replace").partition("?")
            route, parameters = routing.find(request.method, path)
            status = 201 if route.creates else 200
            if route.scope is None:
                call = OpenCall(self.node_state, self._root, request, request_id, status)
            elif route.reach != "realm":
                entered = await self.authenticator.admit_to_node(request, avoid, route.reach == "holder")
                if isinstance(entered, Forward):
                    return entered
                call = NodeCall(self.node_state, self._root, request, request_id, status)
                (call.token, call.ownership), call.inspector, call.metrics = entered, self._inspector, self._metrics
                call.token.require(route.scope)
                call.token.require_all_queues()
            else:
                admitted = await self.authenticator.admit(request, avoid)
                if isinstance(admitted, Forward):
                    return admitted
                call = Call(self.node_state, self._root, request, request_id, status)
                call.token, call.context = admitted
                call.token.require(route.scope)
            reply = await route.handler(call, **route.arguments(parameters, query, request.body))
            return reply if isinstance(reply, Response) else json_response(reply, call.status)
        except Exception as error:
            return error_response(as_refusal(error, request_id), request_id)


def as_refusal(error: Exception, request_id: str) -> Refused:
    if isinstance(error, Refused):
        return error
    if isinstance(error, Overloaded):
        return Refused("RESOURCE_EXHAUSTED", "the node is overloaded, and did nothing: retry after a pause")
    if isinstance(error, Stopped):
        return Moved(f"the namespace restarted, so {UNKNOWN}")
    if isinstance(error, StoreError):
        return Refused("UNAVAILABLE", f"the database failed ({error}), so {UNKNOWN}")
    log.error("a request failed", exc_info=error, extra={"request_id": request_id})
    return Refused("UNAVAILABLE", f"the node failed and logged why, so {UNKNOWN}")
