"""What the handlers do: mostly succeed quickly, and while there are faults end in every other way too."""

import json

from msgspec import Raw

from orbit.net.http import encode
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import Policy
from orbit_sdk.wire.worker import HandlerOffer, Report

QUEUES = ("default", "narrow")
OFFERS = (
    *map(HandlerOffer, ["work", "undo", "poll", "count", "source", "tick", "notify", "slow"]),
    HandlerOffer("charge", reconciles=True, policy=Policy()),
)
MISHAPS = ["PERMANENT", "RETRY", "RETRY", "RAISED", "RAISED", "UNCERTAIN", "UNSTORABLE"]


def run(world, grant):
    """Gives how long the handler takes, and its report."""
    duration = world.leases(0, world.random.choice([0.002, 0.02, 0.02, 0.2, 1.5] if world.stormy else [0.01]))
    if grant.handler == "slow":
        duration = world.leases(1.4, 1.5)
    elif world.stormy and world.chance(0.5 if grant.reconcile else 0.15):
        ending = world.random.choice(MISHAPS)
        return duration, Report(grant.task_id, grant.token, ending, error=Failure(ending, "on purpose"))
    return duration, Report(grant.task_id, grant.token, "SUCCEEDED", Raw(encode(_result(world, grant))))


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
    return grant.token
