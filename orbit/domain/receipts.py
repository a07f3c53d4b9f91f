"""Lets a worker show that the database has lost commits, even to a node that has only just started.

Each owner stores a `Takeover`: the time of the last commit that it found, and the time at which it began. Nothing in
this database's history was committed between the two. Grants carry a receipt, which is the time of their commit, and a
worker shows its last one when it connects. A receipt from between those times is for a commit that has been lost.
"""

import hmac
from collections.abc import Sequence

from orbit.domain.base import Record, time_of, to_text

TAKEOVERS_KEPT = 100


class Takeover(Record, frozen=True):
    """`id` begins with its time. The oldest takeover's `secret` signs receipts, so that no worker can make one up."""

    last_commit_at: int
    secret: bytes


class Receipts:
    def __init__(self, takeovers: Sequence[Takeover], resumed_at: int) -> None:
        """`takeovers` are oldest first. An operator has accepted whatever was lost before `resumed_at`."""
        self._takeovers, self._resumed_at = takeovers, resumed_at

    def issue(self, committed_at: int) -> str:
        time = f"{committed_at:014x}"
        return time + hmac.digest(self._takeovers[0].secret, time.encode(), "sha256")[:16].hex()

    def loss_shown_by(self, receipt: str) -> str | None:
        try:
            at = time_of(receipt)
        except ValueError:
            return None
        if at <= self._resumed_at or not hmac.compare_digest(receipt.encode(), self.issue(at).encode()):
            return None
        for takeover in self._takeovers:
            if takeover.last_commit_at < at < time_of(takeover.id):
                found = to_text(takeover.last_commit_at)
                return (
                    f"the database lost commits: a worker has a grant from {to_text(at)}, and it went back to {found}"
                )
        return None
