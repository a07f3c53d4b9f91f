"""Finds the token behind a request, and the namespace that it belongs to."""

from orbit.actors.namespace.context import NamespaceHandle
from orbit.actors.node.state import LOCATE_WITHIN, NodeState, Ownership
from orbit.actors.node.token_cache import TokenCache
from orbit.actors.runtime.scheduler import SECOND
from orbit.domain.access import Token
from orbit.domain.base import Refused
from orbit.net.http import FORWARDED, Forward, Request

# Revoking does not wait for this: the owner remembers what it revoked, and a new owner looks every token up again.
CACHE_FOR = 60 * SECOND


class Authenticator:
    def __init__(self, node_state: NodeState) -> None:
        self._node_state, self._tokens = node_state, TokenCache(node_state)

    async def admit(self, request: Request, avoid: str | None = None) -> tuple[Token, NamespaceHandle] | Forward:
        secret = _secret_of(request)
        token = await self._tokens.find(secret, self._node_state.scheduler.now() - CACHE_FOR)
        place = await self._node_state.locate(token.namespace, FORWARDED not in request.headers, avoid)
        if isinstance(place, str):
            return Forward(token.namespace, place)
        token = await self._tokens.find(secret, place.opened_at)
        if token.id in place.revoked or not token.is_valid(self._node_state.clock.now()):
            raise _no_longer_valid()
        return token, place

    async def admit_to_node(
        self, request: Request, avoid: str | None, follow: bool
    ) -> tuple[Token, Ownership] | Forward:
        """Needs no serving namespace. With `follow`, one that another node holds is looked at there."""
        node_state, secret = self._node_state, _secret_of(request)
        token = await self._tokens.find(secret, node_state.scheduler.now() - CACHE_FOR)
        deadline = node_state.scheduler.now() + LOCATE_WITHIN
        while token.namespace not in node_state.ownerships and node_state.scheduler.now() < deadline:
            node_state.request_heartbeat()
            await node_state.changed(deadline - node_state.scheduler.now())
        ownership = node_state.ownerships.get(token.namespace)
        if ownership is None:
            raise Refused("UNAVAILABLE", "the node has not heard of the namespace yet: try again")
        if follow and not ownership.mine and not ownership.halted:
            place = await node_state.locate(token.namespace, FORWARDED not in request.headers, avoid)
            if isinstance(place, str):
                return Forward(token.namespace, place)
        context = ownership.context if ownership.context is not None and ownership.context.owned() else None
        # Only a serving namespace remembers what it revoked. Without one, the database is asked each time.
        token = await self._tokens.find(secret, context.opened_at if context else node_state.scheduler.now() + 1)
        if (context and token.id in context.revoked) or not token.is_valid(node_state.clock.now()):
            raise _no_longer_valid()
        return token, ownership


def _secret_of(request: Request) -> str:
    scheme, _, secret = request.headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Refused("UNAUTHENTICATED", "send the header `Authorization: Bearer TOKEN`")
    return secret.strip()


def _no_longer_valid() -> Refused:
    return Refused("UNAUTHENTICATED", "the token was revoked or has expired: use another")
