"""Which URL a worker dials next, and for how long it looks for the node that owns its namespace."""

from collections import deque
from collections.abc import Iterable

from orbit_sdk.wire.common import Redial

MOST_REDIALS = 100
MOST_SECONDS = 1.0
# A worker's only URL may be a load balancer's, which can lead to another machine each time.
MOST_MACHINES = 8


class OwnerSearch:
    """A worker that does not find the owner within these bounds lets a node forward its connection."""

    def __init__(self, urls: Iterable[str]) -> None:
        self._urls = deque(urls)
        self.begin()

    @property
    def url(self) -> str:
        return self._urls[0]

    def begin(self) -> None:
        """Called at each welcome, for the connection after that one."""
        self._passed: set[str] = set()
        self._redials, self._machines, self._seconds = 0, 0, 0.0

    def offers(self, lease_length: float) -> list[Redial]:
        """Where the worker is willing to dial again, if this try does not reach the owner."""
        if self._redials >= MOST_REDIALS or self._seconds >= min(MOST_SECONDS, lease_length / 12):
            return []
        others = set(self._urls) - {self.url}
        has_more = others - self._passed if others else self._machines < MOST_MACHINES
        return ["here", "elsewhere"] if has_more else ["here"]

    def redial(self, where: Redial, seconds: float) -> None:
        if self._redials:  # The first answer may have waited for the owner to start.
            self._seconds += seconds
        self._redials += 1
        if where == "elsewhere":
            self._machines += 1
            self.move_on(worth_another_try=False)

    def move_on(self, worth_another_try: bool) -> None:
        if not worth_another_try:
            self._passed.add(self.url)
        self._urls.rotate(-1)
