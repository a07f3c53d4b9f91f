"""Finds the token behind a request, and the namespace that it belongs to."""

from functools import partial

from orbit.actors.realm import Realm
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.site import Site
from orbit.domain.access import Token, digest_of
from orbit.domain.base import Refused
from orbit.net.http import FORWARDED, Forward, Request
from orbit.store import tokens

# Revoking does not wait for this: the owner remembers what it revoked, and a new owner looks every token up again.
CACHE_FOR = 60 * SECOND
MOST_CACHED = 10_000


class Doorman:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._known: dict[bytes, tuple[Token, int]] = {}

    async def admit(self, request: Request, avoid: str | None = None) -> tuple[Token, Realm] | Forward:
        header = request.headers.get(b"authorization", b"")
        token = await self._token(header, self._site.scheduler.now() - CACHE_FOR)
        place = await self._site.locate(token.namespace, FORWARDED not in request.headers, avoid)
        if isinstance(place, str):
            return Forward(token.namespace, place)
        token = await self._token(header, place.opened_at)
        if token.id in place.revoked or not token.is_valid(self._site.clock.now()):
            raise Refused("UNAUTHENTICATED", "the token was revoked or has expired: use another")
        return token, place

    async def _token(self, header: bytes, fresh_since: int) -> Token:
        known = self._known.get(header)
        if known is not None and known[1] >= fresh_since:
            return known[0]
        scheme, _, secret = header.decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refused("UNAUTHENTICATED", "send the header `Authorization: Bearer TOKEN`")
        asked_at = self._site.scheduler.now()
        token = await self._site.storage.query(partial(tokens.by_digest, digest=digest_of(secret.strip())))
        if token is None:
            raise Refused("UNAUTHENTICATED", "the token is not known: check the credentials file, or ORBIT_TOKEN")
        if len(self._known) >= MOST_CACHED:
            self._known.clear()
        self._known[header] = (token, asked_at)
        return token
