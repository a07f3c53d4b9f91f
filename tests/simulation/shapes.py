"""Random task options and workflow definitions."""

from orbit.actors.runtime.scheduler import MILLISECOND
from tests.simulation.handlers import QUEUES

KINDS = ["TASK", "TASK", "TASK", "TIMER", "TIMER", "POLL", "SIGNAL", "FAIL", "CALL", "MAP", "MAP", "LOOP"]


def milliseconds(world, least, most):
    """`least` and `most` are in leases."""
    return max(1, world.leases(least, most) // MILLISECOND)


def some(world, probability, **fields):
    return {name: value for name, value in fields.items() if world.chance(probability)}


def task_options(world):
    choice = world.random.choice
    policy = {
        "safety": choice(["RECONCILE_ONLY", "IDEMPOTENT"]),
        "max_attempts": choice([1, 2, 5]),
        "backoff": {"initial_ms": milliseconds(world, 0, 0.1)},
        "reconcile_after_ms": milliseconds(world, 0.05, 0.3),
        **some(world, 0.2, attempt_timeout_ms=milliseconds(world, 0, 0.5), total_timeout_ms=milliseconds(world, 0, 2)),
    }
    return {
        "handler": choice(["work", "charge"]),
        "queue_id": choice(QUEUES),
        "policy": policy,
        **some(world, 0.3, priority=choice(range(4)), mutex_key=choice("ab"), fairness_key=choice("xy")),
        **some(world, 0.15, delay_ms=milliseconds(world, 0, 0.5)),
    }


def definition(world, name, children):
    steps = {}
    for number in range(world.random.randint(2, 5) if children else world.random.randint(1, 2)):
        step = _step(world, children)
        step["after"] = [earlier for earlier in steps if world.chance(0.5)]
        steps[f"step-{number}"] = step | some(world, 0.3, tolerate=["FAILED", "TIMED_OUT"])
    return {"name": name, "steps": steps, **some(world, 0.2, timeout_ms=milliseconds(world, 0.1, 2))}


def schedule(world):
    choice = world.random.choice
    task = {"handler": "tick", "queue_id": choice(QUEUES), "policy": task_options(world)["policy"]}
    return {
        **choice([task, task, {"definition": "leaf"}]),
        "interval_ms": milliseconds(world, 0.2, 0.5),
        "overlap": choice(["SKIP", "QUEUE", "ALLOW"]),
        "missed": choice(["LATEST", "ALL", "NONE"]),
        "grace_ms": milliseconds(world, 0, 0.3),
    }


def subscription(world):
    finished = {"handler": "work", "states": ["SUCCEEDED", "FAILED", "CANCELLED"]}
    return {"handler": "notify", "filter": finished, "max_backlog": world.random.choice([1, 100])}


def _step(world, children):
    kind = world.random.choice([kind for kind in KINDS if children or kind != "CALL"])
    undo = some(world, 0.5, compensate="undo")
    child = {"definition": world.random.choice(children)} if children else None
    work = child if child and world.chance(0.25) else task_options(world)
    match kind:
        case "TASK":
            fields = task_options(world) | undo
        case "CALL":
            fields = child | undo
        case "TIMER":
            fields = {"duration_ms": milliseconds(world, 0, 1)}
        case "SIGNAL":
            fields = {"signal": "go", **some(world, 0.6, timeout_ms=milliseconds(world, 0, 1))}
        case "POLL":
            fields = {"handler": "poll", "interval_ms": milliseconds(world, 0, 0.2), "max_rounds": 3}
            fields |= some(world, 0.4, signal="go", timeout_ms=milliseconds(world, 0, 1))
        case "MAP":
            listed = {"items": list(range(world.random.randint(0, 4)))}
            fields = work | undo | (listed if world.chance(0.6) else {"source": {"handler": "source"}})
            fields |= {"concurrency": world.random.randint(1, 3), "tolerated_failures": world.random.randint(0, 1)}
        case "LOOP":
            fields = work | undo | ({} if work is child else {"handler": "count"})
            fields |= {"state": 0, "until": {"$ge": [{"$ref": ["index"]}, world.random.randint(0, 3)]}}
            fields["max_iterations"] = 3
        case _:
            fields = {"code": "ON_PURPOSE"}
    return {"kind": kind, **fields}
