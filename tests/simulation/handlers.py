"""What the handlers do: mostly succeed quickly, and while there are faults end in every other way too."""

import json
from typing import NamedTuple

from msgspec import Raw

from orbit.net.http import encode
from orbit_sdk.wire.code import DRIVE_PREFIX
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import Policy
from orbit_sdk.wire.worker import HandlerOffer, Report

QUEUES = ("default", "narrow")
OFFERS = (
    *map(HandlerOffer, ["work", "undo", "poll", "count", "source", "tick", "notify", "slow"]),
    HandlerOffer("charge", reconciles=True, policy=Policy()),
)
LARGE_VALUE = 9000  # More than a row that Orbit reads without asking for its size
MISHAPS = ["PERMANENT", "RETRY", "RETRY", "RAISED", "RAISED", "UNCERTAIN", "UNSTORABLE"]


class Plan(NamedTuple):
    """What one call of a handler will do. If it is cancelled, it may still finish within `time_to_stop`."""

    notes: int
    duration: int
    time_to_stop: int
    report: Report | None  # None for a drive, whose report the SDK makes


def plan(world, grant):
    choice = world.random.choice
    if grant.handler.startswith(DRIVE_PREFIX):
        duration = world.leases(0, choice([0, 0.001, 0.001, 0.02, 0.2] if world.stormy else [0.001]))
        return Plan(0, duration, duration, None)
    notes = 0 if grant.reconcile else choice([0, 0, 0, 1, 3])
    duration = world.leases(0, choice([0.002, 0.02, 0.02, 0.2, 1.5] if world.stormy else [0.01]))
    time_to_stop = world.leases(0, choice([0, 0.1, 0.1, 2]))
    report = Report(grant.task_id, grant.token, "SUCCEEDED", Raw(encode(_result(world, grant))))
    if grant.handler == "slow":
        duration = world.leases(1.4, 1.5)
    elif world.stormy and world.chance(0.5 if grant.reconcile else 0.15):
        ending = choice(MISHAPS)
        report = Report(grant.task_id, grant.token, ending, error=Failure(ending, "on purpose"))
    return Plan(notes, duration, time_to_stop, report)


def padding(world):
    """Makes a value large, as often as this seed has large values."""
    return "x" * world.random.choice([1500, LARGE_VALUE, 3 * LARGE_VALUE]) if world.chance(world.large_share) else ""


def note_value(token, sequence):
    return encode([token, sequence])


def _result(world, grant):
    given = json.loads(bytes(grant.input))
    match grant.handler:
        case "poll":
            return {"status": world.random.choice(["PENDING", "DONE"]), "output": grant.token}
        case "count":
            return given + 1 if isinstance(given, int) else 1
        case "source":
            page = given["cursor"] or 0
            return {"items": [2 * page, 2 * page + 1], "next_cursor": None if page else 1}
    return grant.token + padding(world)
