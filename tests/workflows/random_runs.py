"""Random definitions, and a seeded story of results, signals and controls that takes each to its end."""

from collections import Counter
from random import Random

from tests.workflows import helpers as b

TICK_SECONDS = 2
MOST_EVENTS = 400
ENDED = ("SUCCEEDED", "FAILED", "CANCELLED")


def milliseconds(random, most_ticks):
    """Never at an event's own instant, or another timer's, where a restart's microsecond could decide the order."""
    return random.randrange(most_ticks) * TICK_SECONDS * 1000 + random.randrange(10, 1900)


def random_step(random, name, children):
    """A job's input says where it comes from: its parent's input, its step, its role and its position."""

    def job(role, position=0):
        undo = {"compensate": "undo"} if random.random() < 0.35 and role != "poll" else {}
        safety = {"policy": {**b.SAFE, "max_attempts": 1}} if random.random() < 0.4 else {}
        return {"input": [b.ref("input"), name, role, position], **undo, **safety}

    def many():
        child = {"definition": random.choice(children)} if children and random.random() < 0.3 else {}
        limits = {"concurrency": random.randint(1, 3), "tolerated_failures": random.randint(0, 2)}
        return job("item", b.ref("item")) | limits | child

    def repeat():
        child = {"definition": random.choice(children)} if children and random.random() < 0.3 else {}
        until = {"$ge": [b.ref("index"), random.randrange(3)]}
        return b.loop(0, random.randint(2, 3), **job("iteration", b.ref("index")), **child) | {
            "until": until,
            "state": name,
        }

    source = {"handler": "source", "input": [b.ref("input"), name, "source", random.randrange(6)]}
    makers = [
        *[lambda: b.task(**job("task"))] * 4,
        lambda: {"kind": "TIMER", "duration_ms": milliseconds(random, 4)},
        lambda: b.wait(
            correlation_key=random.choice("ab"), timeout_ms=milliseconds(random, 12), tolerate=["TIMED_OUT"]
        ),
        lambda: b.poll(**job("poll"), max_rounds=3, signal="go") | {"interval_ms": milliseconds(random, 2)},
        lambda: b.each(list(range(random.randrange(5))), **many()),
        lambda: b.paged(**many(), source=source),
        repeat,
        *[lambda: b.call(random.choice(children), **job("call"))] * bool(children),
    ]
    step = b.fail() if random.random() < 0.03 else random.choice(makers)()
    if "definition" in step:
        step.pop("policy", None)
    return step


def random_definition(random, size, children):
    steps = {}
    for number in range(size):
        name, earlier = f"s{number}", list(steps)
        step = random_step(random, name, children)
        step["after"] = random.sample(earlier, min(len(earlier), random.randint(0, 2)))
        if step["after"] and random.random() < 0.2:
            step["when"] = {random.choice(["$eq", "$ne"]): [{"$status": step["after"][0]}, "SUCCEEDED"]}
        if random.random() < 0.15:
            step["tolerate"] = ["FAILED", "TIMED_OUT"]
        if earlier and random.random() < 0.1:
            steps[random.choice(earlier)]["on_failure"] = name
        steps[name] = step
    deadline = {"timeout_ms": milliseconds(random, 40)} if random.random() < 0.2 else {}
    return {"steps": steps, "output": {name: {"$first": [b.ref("steps", name), None]} for name in steps}, **deadline}


class Story:
    """`disturb` is given each event, as a function that makes it happen and returns once the engine is idle."""

    def __init__(self, engine, seed, disturb):
        self.engine, self.random, self.disturb = engine, Random(seed), disturb
        self.worker = engine.worker(*b.HANDLERS)
        self.definitions, self.uncertain, self.recoveries = {}, [], 0
        for name, size in (("leaf", 2), ("middle", 2), ("top", self.random.randint(2, 7))):
            self.definitions[name] = random_definition(self.random, size, list(self.definitions))
            b.publish(engine, name=name, **self.definitions[name])
        self.flow = b.Instance(engine, engine.post("/v1/workflows", {"definition": "top", "input": "top"})["id"])

    def play(self):
        for _ in range(MOST_EVENTS):
            self.engine.advance(seconds=TICK_SECONDS)
            state = self.flow.state
            if state in ENDED and (state != "FAILED" or self.recoveries > 1):
                return self
            self.disturb(self.engine, self.choose_event(state))
        raise AssertionError(f"the workflow is stuck: {self.flow.causes()}")

    def choose_event(self, state):
        random, running = self.random, sorted(self.worker.running, key=lambda attempt: str(attempt.input))
        roll = random.random()
        if state == "FAILED":
            self.recoveries += 1
            return self.recover(self.flow)
        if roll < 0.1:
            return self.request(f"{self.flow.path}/{random.choice(['pause'] * 5 + ['cancel'])}")
        if roll < 0.18:
            signal = {"name": "go", "correlation_key": random.choice("ab"), "idempotency_key": str(roll)}
            return self.request(f"{self.flow.path}/signals", signal)
        if running:
            return self.answer(random.choice(running))
        if self.uncertain:
            outcome = random.choice(["SUCCEEDED", "FAILED"])
            return self.request(f"/v1/tasks/{self.uncertain.pop()}/resolve", {"outcome": outcome})
        stuck = sorted(self.engine.items("/v1/workflows", needs_attention="true"), key=lambda flow: str(flow["input"]))
        for flow in (b.Instance(self.engine, view["id"]) for view in stuck):
            if "COMPENSATION_FAILED" in flow.causes():
                return self.recover(flow)
        return self.request(f"{self.flow.path}/resume")

    def recover(self, flow):
        return self.request(f"{flow.path}/recover", {"revision": flow.get()["revision"]})

    def request(self, path, body=None):
        return lambda: self.engine.request("POST", path, body).status < 500

    def answer(self, attempt):
        roll, result = self.random.random(), attempt.input
        ending = "PERMANENT" if roll < 0.08 else "INTERRUPTED" if roll < 0.13 else "SUCCEEDED"
        if attempt.handler == "source":
            first, total = result["cursor"] or 0, result["input"][3]
            end = min(first + 2, total)
            result = {"items": list(range(first, end)), "next_cursor": end if end < total else None}
        elif attempt.handler == "work" and result[2] == "poll":
            result = b.PENDING if roll < 0.6 else b.done(1)
        else:
            result = round(roll, 3)
        policy = self.engine.get(f"/v1/tasks/{attempt.task_id}")["policy"]
        if ending == "INTERRUPTED" and policy["safety"] != "IDEMPOTENT":
            self.uncertain.append(attempt.task_id)
        elif ending == "INTERRUPTED" and policy["max_attempts"] > 1:
            ending = "PERMANENT"  # A retry would come after a random delay.
        return lambda: attempt.report(ending, result) is None

    def outcome(self):
        """All that a user could see, but for ids and times."""
        flows = [b.Instance(self.engine, view["id"]) for view in self.engine.items("/v1/workflows")]
        return {
            "outcome": self.flow.outcome,
            "instances": Counter(
                str((flow.get()["input"], flow.outcome, sorted(flow.states().items()))) for flow in flows
            ),
            "signals": [(signal["state"], signal["consumed_by"]) for signal in self.flow.list("signals")],
            "calls": Counter(str(attempt.input) for attempt in self.worker.attempts),
        }
