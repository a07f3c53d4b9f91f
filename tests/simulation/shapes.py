"""Random task options and workflow definitions."""

from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from tests.simulation.handlers import QUEUES

KINDS = ["TASK", "TASK", "TASK", "TIMER", "TIMER", "POLL", "SIGNAL", "FAIL", "CALL", "MAP", "MAP", "LOOP"]
CALLS = [*["step"] * 7, "sleep", "sleep", "signal", "signal", "request", "send", "changed"]
BLOCKS = ["timeout", "timeout", "wait_for", "gather", "group", "block", "branch", "race", "catch", "finally_", "shield"]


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


def plan(world, generations=2):
    """For `programs.program`. Children, independent instances and restarts go `generations` deep."""
    body = [_statement(world, 2, generations) for _ in range(world.random.randint(1, 1 + generations))]
    ending = world.random.choice(["return", "return", "fail", "restart" if generations else "return"])
    return ["block", *body, ["restart", plan(world, generations - 1)] if ending == "restart" else [ending]]


def _statement(world, depth, generations):
    choice = world.random.choice

    def inner():
        return _statement(world, depth - 1, generations)

    def seconds():
        return world.leases(0, choice([0, 0.003, 0.02, 0.1, 0.5])) / SECOND

    kind = choice(BLOCKS if depth and world.chance(0.65) else CALLS + ["child", "start"] * bool(generations))
    match kind:
        case "step":
            return [kind, task_options(world), world.chance(0.5)]
        case "sleep":
            return [kind, seconds()]
        case "signal" | "request":
            return [kind, seconds() if world.chance(0.6) else None]
        case "child" | "start":
            return [kind, plan(world, 0) if world.chance(0.7) else None, world.chance(0.5)]
        case "timeout" | "wait_for":
            return [kind, seconds(), inner(), inner()]
        case "gather" | "group" | "block":
            return [kind, *(inner() for _ in range(world.random.randint(2, 3)))]
        case "branch" | "race" | "catch" | "finally_" | "shield":
            return [kind, inner(), inner()]
    return [kind]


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
