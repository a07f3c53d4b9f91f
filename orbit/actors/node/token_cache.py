"""The tokens that a node has looked up lately."""

from functools import partial

from orbit.actors.node.state import NodeState
from orbit.domain.access import Token, digest_of
from orbit.domain.base import Refused
from orbit.store import tokens

MOST_CACHED = 10_000


class TokenCache:
    def __init__(self, node_state: NodeState) -> None:
        self._scheduler, self._storage = node_state.scheduler, node_state.storage
        self._known: dict[str, tuple[Token, int]] = {}

    async def find(self, secret: str, fresh_since: int) -> Token:
        known = self._known.get(secret)
        if known is not None and known[1] >= fresh_since:
            return known[0]
        asked_at = self._scheduler.now()
        # A slow list must not hold up known tokens, nor a flood of unknown ones hold up the starts of tasks.
        job = partial(tokens.by_digest, digest=digest_of(secret))
        token = await (self._storage.look_up(job) if known else self._storage.query(job, "tokens", may_refuse=True))
        if token is None:
            self._known.pop(secret, None)
            raise Refused("UNAUTHENTICATED", "the token is not known: check the credentials file, or ORBIT_TOKEN")
        if len(self._known) >= MOST_CACHED:
            self._known.clear()
        self._known[secret] = (token, asked_at)
        return token
