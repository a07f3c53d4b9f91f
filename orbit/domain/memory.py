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
MOST_SHARES = 16  # A smaller share would slow a busy namespace down for the sake of idle ones.
SMALLEST_BUDGET = IN_MOTION + (64 << 20)
TASK_BYTES = 350
INSTANCE_BYTES = 300
# Workflows and schedules may always fill a queue this far, or full memory could keep them from ever finishing.
ALWAYS_ROOM_FOR = 1000


def share_of(part: int, namespaces: int) -> int:
    return part // min(namespaces, MOST_SHARES)


def use_of(tasks: int, instances: int, definition_bytes: int) -> int:
    return tasks * TASK_BYTES + instances * INSTANCE_BYTES + definition_bytes


def most_for_each(uses: Sequence[int], budget: int) -> int | None:
    """None while there is room. Otherwise only namespaces that use this much are full, so none shuts another out."""
    room = budget - IN_MOTION
    return None if sum(uses) < room else room // len(uses)


def refusal() -> Refused:
    return Refused(
        "RESOURCE_EXHAUSTED",
        "the namespace's unfinished work and definitions fill its part of the node's memory: retry later, or raise "
        "`orbit serve --memory`",
    )
