"""The words in which the task tests are written."""

from datetime import datetime

from orbit_sdk.wire.access import SCOPES

LEASE_AND_A_BIT = {"seconds": 31}


class Task:
    """Indexing reads a field as it is now."""

    def __init__(self, engine, id):
        self.engine, self.id, self.path = engine, id, f"/v1/tasks/{id}"

    def __getitem__(self, field):
        return self.engine.get(self.path)[field]

    def attempts(self):
        return list(self.engine.items(f"{self.path}/attempts"))

    def history(self):
        """The task's state, whether its effect is uncertain, and the state of each attempt."""
        view = self.engine.get(self.path)
        return view["state"], view["effect_uncertain"], [attempt["state"] for attempt in self.attempts()]

    def causes(self):
        return causes(self.engine, self.path)

    def cancel(self, **body):
        return self.engine.post(f"{self.path}/cancel", body)

    def resolve(self, outcome, **body):
        return self.engine.post(f"{self.path}/resolve", {"outcome": outcome, **body})


POLICY_FIELDS = {"safety", "max_attempts", "attempt_timeout_ms", "total_timeout_ms", "backoff", "reconcile_after_ms"}


def body(handler="job", **fields):
    policy = {name: fields.pop(name) for name in POLICY_FIELDS & fields.keys()}
    return {"handler": handler, "policy": policy, **fields}


def submit(engine, handler="job", **fields):
    return Task(engine, engine.post("/v1/tasks", body(handler, **fields))["id"])


def submit_all(engine, bodies):
    """Gives the ids."""
    batches = (bodies[start : start + 1000] for start in range(0, len(bodies), 1000))
    return [item["id"] for batch in batches for item in engine.post("/v1/tasks/batch", {"tasks": batch})["items"]]


def uncertain(engine, **fields):
    """A RECONCILING task whose worker has gone."""
    task, worker = submit(engine, "doubtful", **fields), engine.worker("doubtful")
    worker.start_next().raise_error()
    worker.leave()
    return task


def succeed(attempt):
    attempt.succeed(attempt.input)


def inputs(attempts):
    return [attempt.input for attempt in attempts]


def set_queue(engine, name="default", **settings):
    return engine.put(f"/v1/queues/{name}", settings)


def counts(engine, queue="default"):
    """Those that are not zero."""
    return {name: count for name, count in engine.get(f"/v1/queues/{queue}")["counts"].items() if count}


def causes(engine, path="/v1/queues/default"):
    return {cause["code"]: cause for cause in engine.get(f"{path}/explain")["causes"]}


def refusal(reply):
    return reply.status, reply.json["error"]["code"]


def new_token(engine, scopes=SCOPES, **fields):
    return engine.post("/v1/tokens", {"name": "made", "scopes": scopes, **fields})


def when(text):
    return datetime.fromisoformat(text)


def sql(engine, statement):
    return engine.machine.run_job(lambda connection: connection.query(statement))


def flush(engine):
    """Lets every record leave the journal for its table."""
    engine.advance(seconds=3)
