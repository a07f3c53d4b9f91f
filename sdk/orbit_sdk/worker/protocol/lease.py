"""The moments that follow from the worker's last confirmed lease."""

import math

_LONGEST_MARGIN = 3.0


class Lease:
    """If no renewal is confirmed, these come in order.

    At `silent_at` the connection is dropped, and at `stop_at` handlers are cancelled. At `exit_at` the process must
    exit if one still runs, since from `ends_at` the node may give its task to another worker.
    """

    def __init__(self) -> None:
        self.length = self.renew_every = math.inf
        self.silent_at = self.stop_at = self.exit_at = self.ends_at = -math.inf

    def set_terms(self, lease_ms: int, renew_every_ms: int) -> None:
        self.length = lease_ms / 1000
        self.renew_every = min(renew_every_ms / 1000, self.length / 3)

    def confirm(self, asked_at: float) -> None:
        margin = min(0.15 * self.length, _LONGEST_MARGIN)
        self.ends_at = asked_at + self.length
        self.silent_at = asked_at + min(2 * self.renew_every, 0.6 * self.length)
        self.stop_at = self.ends_at - margin
        self.exit_at = self.ends_at - margin / 4
