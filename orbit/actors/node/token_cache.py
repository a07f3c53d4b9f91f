"""The tokens that a node has looked up lately."""

from functools import partial

from orbit.actors.node.state import NodeState
from orbit.actors.runtime.promise import Promise
from orbit.domain.access import Token, digest_of
from orbit.domain.base import Refused
from orbit.store import tokens

MOST_CACHED = 10_000


class TokenCache:
    def __init__(self, node_state: NodeState) -> None:
        self._node_state, self._scheduler, self._storage = node_state, node_state.scheduler, node_state.storage
        self._known: dict[str, tuple[Token, int]] = {}
        self._asked: dict[str, tuple[Promise[Token | None], int]] = {}  # So that many requests share one query

    async def find(self, secret: str, fresh_since: int) -> Token:
        known = self._known.get(secret)
        if known is not None and known[1] >= fresh_since:
            return known[0]
        if secret not in self._asked or self._asked[secret][1] < fresh_since:
            had_tokens = self._node_state.ownerships or self._node_state.vanished
            job = partial(tokens.by_digest_once_loaded if had_tokens else tokens.by_digest, digest=digest_of(secret))
            # A slow list must not hold up known tokens, nor a flood of unknown ones hold up the starts of tasks.
            answer = self._storage.look_up(job) if known else self._storage.query(job, "tokens", may_refuse=True)
            self._asked[secret] = answer, self._scheduler.now()
        answer, asked_at = self._asked[secret]
        try:
            token = await answer
        finally:
            self._asked.pop(secret, None)
        if token is None:
            self._known.pop(secret, None)
            raise Refused("UNAUTHENTICATED", "the token is not known: check the credentials file, or ORBIT_TOKEN")
        if len(self._known) >= MOST_CACHED:
            self._known.clear()
        self._known[secret] = (token, asked_at)
        return token
