"""Turns a request into a response. It touches no socket, so tests and simulations drive it directly."""

from random import Random

import orbit.net.api.routes  # noqa: F401 (fills the route table)
from orbit.actors.node.inspector import InspectorActor
from orbit.actors.node.refusals import as_refusal
from orbit.actors.node.state import NodeState
from orbit.actors.runtime.supervisor import Supervisor
from orbit.domain.access import Token
from orbit.net.api import routing
from orbit.net.api.authentication import Authenticator
from orbit.net.api.call import Call, NodeCall, OpenCall
from orbit.net.api.merging import Merger
from orbit.net.api.metrics.scrape import Metrics
from orbit.net.http import Forward, Request, Response, error_response, json_response


class Api:
    def __init__(self, node_state: NodeState, root: Supervisor) -> None:
        self.node_state, self.authenticator = node_state, Authenticator(node_state)
        self._root = root
        self._inspector = InspectorActor(node_state, root, root.crash).actor_ref
        self._metrics = Metrics(node_state, self._inspector)
        self._merger = Merger(node_state.scheduler)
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
            elif route.reach != "serving":
                entered = await self.authenticator.admit_to_node(request, avoid, route.reach == "holder")
                if isinstance(entered, Forward):
                    return entered
                call = NodeCall(self.node_state, self._root, request, request_id, status)
                (call.token, call.ownership), call.inspector, call.metrics = entered, self._inspector, self._metrics
                _require(call.token, route.scope)
                call.token.require_all_queues()
            else:
                admitted = await self.authenticator.admit(request, avoid)
                if isinstance(admitted, Forward):
                    return admitted
                call = Call(self.node_state, self._root, request, request_id, status)
                (call.token, call.context), call.merger = admitted, self._merger
                _require(call.token, route.scope)
            reply = await route.handler(call, **route.arguments(parameters, query, request.body))
            return reply if isinstance(reply, Response) else json_response(reply, call.status)
        except Exception as error:
            return error_response(as_refusal(error, request_id), request_id)


def _require(token: Token, scope: routing.Needs) -> None:
    if scope is not None and scope != "any":
        token.require(scope)
