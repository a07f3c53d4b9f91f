"""Finds the token behind a request, and the namespace that it belongs to."""

from functools import partial

from orbit.actors.realm import Realm
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.site import LOCATE_WITHIN, Site, Tenure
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
            raise _no_longer_valid()
        return token, place

    async def admit_to_node(self, request: Request, avoid: str | None, follow: bool) -> tuple[Token, Tenure] | Forward:
        """Needs no serving namespace. With `follow`, one that another node holds is looked at there."""
        site, header = self._site, request.headers.get(b"authorization", b"")
        token = await self._token(header, site.scheduler.now() - CACHE_FOR)
        deadline = site.scheduler.now() + LOCATE_WITHIN
        while token.namespace not in site.tenures and site.scheduler.now() < deadline:
            site.poke()
            await site.changed(deadline - site.scheduler.now())
        tenure = site.tenures.get(token.namespace)
        if tenure is None:
            raise Refused("UNAVAILABLE", "the node has not heard of the namespace yet: try again")
        if follow and not tenure.mine and not tenure.halted:
            place = await site.locate(token.namespace, FORWARDED not in request.headers, avoid)
            if isinstance(place, str):
                return Forward(token.namespace, place)
        realm = tenure.realm if tenure.realm is not None and tenure.realm.owned() else None
        # Only a serving namespace remembers what it revoked. Without one, the database is asked each time.
        token = await self._token(header, realm.opened_at if realm else site.scheduler.now() + 1)
        if (realm and token.id in realm.revoked) or not token.is_valid(site.clock.now()):
            raise _no_longer_valid()
        return token, tenure

    async def _token(self, header: bytes, fresh_since: int) -> Token:
        known = self._known.get(header)
        if known is not None and known[1] >= fresh_since:
            return known[0]
        scheme, _, secret = header.decode("latin-1").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise Refused("UNAUTHENTICATED", "send the header `Authorization: Bearer TOKEN`")
        asked_at = self._site.scheduler.now()
        # A slow list must not hold up callers whom the node knows, nor strangers hold up the starts of tasks.
        read = self._site.storage.query if known is None else self._site.storage.look_up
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
