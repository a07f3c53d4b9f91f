"""Finds the token behind a request, and the namespace that it belongs to."""

from functools import partial

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.node.state import LOCATE_WITHIN, NodeState, Ownership
from orbit.actors.runtime.scheduler import SECOND
from orbit.domain.access import Token, digest_of
from orbit.domain.base import Refused
from orbit.net.http import FORWARDED, Forward, Request
from orbit.store import tokens

# Revoking does not wait for this: the owner remembers what it revoked, and a new owner looks every token up again.
CACHE_FOR = 60 * SECOND
MOST_CACHED = 10_000


class Authenticator:
    def __init__(self, node_state: NodeState) -> None:
        self._node_state = node_state
        self._known: dict[bytes, tuple[Token, int]] = {}

    async def admit(self, request: Request, avoid: str | None = None) -> tuple[Token, NamespaceContext] | Forward:
        header = request.headers.get(b"authorization", b"")
        token = await self._token(header, self._node_state.scheduler.now() - CACHE_FOR)
        place = await self._node_state.locate(token.namespace, FORWARDED not in request.headers, avoid)
        if isinstance(place, str):
            return Forward(token.namespace, place)
        token = await self._token(header, place.opened_at)
        if token.id in place.revoked or not token.is_valid(self._node_state.clock.now()):
            raise _no_longer_valid()
        return token, place

    async def admit_to_node(
        self, request: Request, avoid: str | None, follow: bool
    ) -> tuple[Token, Ownership] | Forward:
        """Needs no serving namespace. With `follow`, one that another node holds is looked at there."""
        node_state, header = self._node_state, request.headers.get(b"authorization", b"")
        token = await self._token(header, node_state.scheduler.now() - CACHE_FOR)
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
        token = await self._token(header, context.opened_at if context else node_state.scheduler.now() + 1)
        if (context and token.id in context.revoked) or not token.is_valid(node_state.clock.now()):
            raise _no_longer_valid()
        return token, ownership

    async def _token(self, header: bytes, fresh_since: int) -> Token:
        known = self._known.get(header)
        if known is not None and known[1] >= fresh_since:
            return known[0]
        scheme, _, secret = header.decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refused("UNAUTHENTICATED", "send the header `Authorization: Bearer TOKEN`")
        asked_at = self._node_state.scheduler.now()
        # A slow list must not hold up callers whom the node knows, nor strangers hold up the starts of tasks.
        read = self._node_state.storage.query if known is None else self._node_state.storage.look_up
        token = await read(partial(tokens.by_digest, digest=digest_of(secret.strip())))
        if token is None:
            self._known.pop(header, None)
            raise Refused("UNAUTHENTICATED", "the token is not known: check the credentials file, or ORBIT_TOKEN")
        if len(self._known) >= MOST_CACHED:
            self._known.clear()
        self._known[header] = (token, asked_at)
        return token


def _no_longer_valid() -> Refused:
    return Refused("UNAUTHENTICATED", "the token was revoked or has expired: use another")
