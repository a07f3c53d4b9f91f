"""What all the sessions of one client share: its settings, and which node to try first."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from time import monotonic

from orbit_sdk.client.transport.http import Address
from orbit_sdk.credentials import Credentials

# Longer than a takeover, during which the other nodes may refuse a request or two.
AVOID_SECONDS = 15.0


@dataclass
class ClientState:
    credentials: Credentials
    timeout: float
    retries: int | None
    retry_for: float
    merge: bool
    max_connections: int
    preferred: int = 0  # An index into `addresses`
    has_connected: bool = False
    closed: bool = False
    avoided_until: dict[Address, float] = field(default_factory=dict)
    forwarding: set[Address] = field(default_factory=set)  # Those left since a reply last came straight from the owner

    @cached_property
    def addresses(self) -> list[Address]:
        return [Address.parse(url) for url in self.credentials.urls]

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return self.credentials.ssl_context()

    def move_on_from(self, address: Address) -> None:
        if self.addresses[self.preferred] is address:
            count, now = len(self.addresses), monotonic()
            order = [(self.preferred + step) % count for step in range(1, count + 1)]
            self.preferred = next((n for n in order if self.avoided_until.get(self.addresses[n], 0) < now), order[0])

    def look_for_owner(self, address: Address) -> None:
        """Leaves each address only once, since the owner may be at none of them."""
        if address not in self.forwarding:
            self.forwarding.add(address)
            self.move_on_from(address)

    def avoid(self, address: Address) -> None:
        """Skips a silent node for a while, since going back to it would cost another time-out."""
        self.avoided_until[address] = monotonic() + AVOID_SECONDS
        self.move_on_from(address)
