"""The worker's lease, on `time.monotonic`, counted from when it was asked for."""

import math

_LONGEST_MARGIN = 3.0


class Lease:
    """In order: a renewal falls due, the link counts as silent, handlers are cancelled, and the process must go."""

    def __init__(self) -> None:
        self.length = self.renew_every = math.inf
        self.silent_at = self.stop_at = self.abandon_at = self.ends_at = -math.inf

    def set_terms(self, lease_ms: int, renew_every_ms: int) -> None:
        self.length = lease_ms / 1000
        self.renew_every = min(renew_every_ms / 1000, self.length / 3)

    def confirm(self, asked_at: float) -> None:
        margin = min(0.15 * self.length, _LONGEST_MARGIN)
        self.ends_at = asked_at + self.length
        self.silent_at = asked_at + min(2 * self.renew_every, 0.6 * self.length)
        self.stop_at = self.ends_at - margin
        self.abandon_at = self.ends_at - margin / 4
