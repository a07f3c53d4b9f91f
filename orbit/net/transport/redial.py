"""Gets a connection that is being forwarded to dial again, until it reaches its namespace's owner.

The node closes the connection in the way that HTTP provides, so this works for any client, under TLS, and through a
load balancer. No address is named: a caller dials only those that it was given.
"""

from collections.abc import Container

from orbit.net.http import Request
from orbit_sdk.wire.common import FORWARDED_HEADER, REDIAL_HEADER, Redial

# Forwards before a connection is closed. The same port soon leads to another process of this supervisor. A caller may
# have no way to another machine, so its new connections must cost little beside its forwards.
FORWARDS: dict[Redial, int] = {"here": 4, "elsewhere": 100}

_KEEP_ALIVE = b"\r\nConnection: keep-alive\r\n"


class Redialing:
    """Of one connection. `nearby` has the addresses of the nodes to which the port that it dialled may lead."""

    def __init__(self, nearby: Container[str]) -> None:
        self.closes = False
        self._nearby = nearby
        self._token: bytes | None = None
        self._shared = False
        self._forwards = 0

    def note(self, request: Request) -> None:
        """A connection with several tokens is a proxy's. No node suits all that it carries, so it stays."""
        token = request.headers.get(b"authorization")
        if token != self._token and token is not None:
            self._shared, self._token = self._token is not None, token

    def mark(self, response: bytes, owner: str, may_close: bool) -> bytes:
        """Adds to the owner's response that it was forwarded, and whether to dial again."""
        self._forwards += 1
        where = self._where(owner)
        self.closes = may_close and not self._shared and self._forwards >= FORWARDS[where]
        added = f"\r\n{FORWARDED_HEADER}: 1\r\n"
        if self.closes:
            response = response.replace(_KEEP_ALIVE, b"\r\nConnection: close\r\n", 1)
            added += f"{REDIAL_HEADER}: {where}\r\n"
        return response.replace(b"\r\n", added.encode(), 1)

    def for_worker(self, request: Request, owner: str) -> Redial | None:
        """A worker's connection cannot be closed without a cost, so it is sent on at its handshake, if it offers."""
        where = self._where(owner)
        return where if where.encode() in request.headers.get(REDIAL_HEADER.lower().encode(), b"") else None

    def _where(self, owner: str) -> Redial:
        return "here" if owner in self._nearby else "elsewhere"
