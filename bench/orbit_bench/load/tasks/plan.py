"""The tasks of one run. Its random id keeps them apart from every other run's."""

import secrets
from dataclasses import dataclass, field

import msgspec

from orbit_sdk.wire.tasks import Policy


class Payload(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A task's input, and the result expected of it."""

    run_id: str
    sequence: int
    duration_ms: int


@dataclass(frozen=True)
class Plan:
    kind: str
    queue_id: str
    requests: int
    concurrency: int
    timeout_ms: int
    run_timeout_ms: int
    durations_ms: tuple[int, ...] = (0,)
    run_id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def handler(self) -> str:
        return f"load.{self.kind}.{self.run_id}"

    @property
    def business_key(self) -> str:
        return f"orbit-{self.kind}-{self.run_id}"

    @property
    def policy(self) -> Policy:
        budget = self.run_timeout_ms
        return Policy("RECONCILE_ONLY", max_attempts=1, attempt_timeout_ms=budget, total_timeout_ms=budget)

    def idempotency_key(self, sequence: int) -> str:
        return f"{self.business_key}-{sequence:06d}"

    def payload(self, sequence: int) -> Payload:
        return Payload(self.run_id, sequence, self.durations_ms[sequence % len(self.durations_ms)])
