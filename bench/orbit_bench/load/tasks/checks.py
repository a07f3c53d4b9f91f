"""Whether what a node reads back proves that a task ran once, as it was sent. Each check names its failure class."""

from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import msgspec

from orbit_bench.load.tasks.plan import Payload, Plan
from orbit_sdk.wire.common import Page
from orbit_sdk.wire.tasks import AttemptView, TaskView


class Mismatch(Exception):
    def __init__(self, code: str) -> None:
        self.code = code


class Timing(NamedTuple):
    """In milliseconds, from a verified task's stored times."""

    queue_wait: float
    authorized_execution: float
    task_completion: float


def check_identity(plan: Plan, sequence: int, task_id: str, task: TaskView) -> None:
    sent = (task_id, plan.queue_id, plan.handler, 1, plan.idempotency_key(sequence), plan.business_key)
    stored = (task.id, task.queue_id, task.handler, task.handler_version, task.idempotency_key, task.business_key)
    _require(stored == sent and task.mutex_key is None and task.fairness_key is None, "TASK_MISMATCH")
    _require(_payload(task.input) == plan.payload(sequence), "INPUT_MISMATCH")
    budget = ("safety", "max_attempts", "attempt_timeout_ms", "total_timeout_ms")
    _require(all(getattr(task.policy, name) == getattr(plan.policy, name) for name in budget), "POLICY_MISMATCH")


def check_outcome(plan: Plan, sequence: int, task: TaskView) -> None:
    _require(task.state == "SUCCEEDED", f"TASK_{task.state}")
    _require(not task.effect_uncertain, "EFFECT_UNCERTAIN")
    _require(task.error is None and _payload(task.result) == plan.payload(sequence), "RESULT_MISMATCH")


def check_attempts(task: TaskView, attempts: Page[AttemptView]) -> Timing:
    _require(task.attempt_count == len(attempts.items) == 1 and attempts.next_cursor is None, "ATTEMPT_MISMATCH")
    attempt = attempts.items[0]
    stored = (attempt.task_id, attempt.generation, attempt.state, attempt.error)
    _require(stored == (task.id, 1, "SUCCEEDED", None), "ATTEMPT_MISMATCH")
    ended = attempt.ended_at
    if ended is None or task.completed_at != ended:
        raise Mismatch("TIMESTAMP_MISMATCH")
    times = (task.created_at, task.available_at, attempt.claimed_at, attempt.authorized_at, ended)
    _require(all(earlier <= later for earlier, later in pairwise(times)), "TIMESTAMP_MISMATCH")
    return Timing(
        _ms(task.available_at, attempt.authorized_at), _ms(attempt.authorized_at, ended), _ms(task.created_at, ended)
    )


def _require(condition: bool, code: str) -> None:
    if not condition:
        raise Mismatch(code)


def _payload(value: msgspec.Raw) -> Payload | None:
    try:
        return msgspec.json.decode(value, type=Payload)
    except msgspec.DecodeError:
        return None


def _ms(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds() * 1000
