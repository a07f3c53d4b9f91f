"""A node's memory budget. A fixed part is for work in motion, and the rest is for what namespaces keep waiting."""

from collections.abc import Sequence

from orbit.domain.base import Refused

DEFAULT_BUDGET = 1 << 30
# The program itself, requests, replies, records that are not in their tables yet, and instances in memory.
IN_MOTION = 512 << 20
# Its parts, each for the whole node. They leave room for the copies that decoding and encoding make.
REQUESTS = IN_MOTION // 8  # Read, and not yet answered
REPLIES = IN_MOTION // 8  # Not yet taken by their callers
ANSWERS = IN_MOTION // 16  # Records read for callers, which wait for a commit before they become replies
GRANTS = IN_MOTION // 8  # Inputs that workers have yet to read
REPORTS = IN_MOTION // 16  # Workers' frames that are not committed yet
INSTANCES = IN_MOTION // 8
TAILS = IN_MOTION // 16  # Records that are not in their tables yet. New work waits at twice this.
MOST_SHARES = 16  # A smaller share would slow a busy namespace down for the sake of idle ones.
SMALLEST_BUDGET = IN_MOTION + (64 << 20)
TASK_BYTES = 350
INSTANCE_BYTES = 300
KEY_BYTES = 150  # Beside its text
SCHEDULE_BYTES = 700
TICK_BYTES = 100
# Workflows and schedules may always fill a queue this far, or full memory could keep them from ever finishing.
ALWAYS_ROOM_FOR = 1000


def share_of(part: int, namespaces: int) -> int:
    return part // min(namespaces, MOST_SHARES)


def use_of(tasks: int, instances: int, other_bytes: int) -> int:
    return tasks * TASK_BYTES + instances * INSTANCE_BYTES + other_bytes


def use_of_keys(mutex_key: str | None, fairness_key: str | None) -> int:
    return (KEY_BYTES + len(mutex_key) if mutex_key else 0) + (KEY_BYTES + len(fairness_key) if fairness_key else 0)


def most_for_each(uses: Sequence[int], budget: int) -> int | None:
    """None while there is room. Otherwise only namespaces that use this much are full, so none shuts another out."""
    room = budget - IN_MOTION
    return None if sum(uses) < room else room // len(uses)


def refusal() -> Refused:
    return Refused(
        "RESOURCE_EXHAUSTED",
        "the namespace's unfinished work, definitions and schedules fill its part of the node's memory: retry later, "
        "or raise `orbit serve --memory`",
    )
