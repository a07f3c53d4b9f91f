"""Short ways to write definitions, and to look at an instance through its routes."""

from datetime import datetime

HANDLERS = ("work", "undo", "source")
SAFE = {"safety": "IDEMPOTENT"}
PENDING = {"status": "PENDING"}
MIB = 1 << 20


def ref(*path):
    return {"$ref": list(path)}


def task(input=None, **options):
    return {"kind": "TASK", "handler": "work", "input": input, **options}


def timer(seconds, **options):
    return {"kind": "TIMER", "duration_ms": int(seconds * 1000), **options}


def wait(name="go", **options):
    return {"kind": "SIGNAL", "signal": name, **options}


def poll(seconds=10, **options):
    return {"kind": "POLL", "handler": "work", "interval_ms": seconds * 1000, **options}


def call(definition="child", **options):
    return {"kind": "CALL", "definition": definition, **options}


def repeated(kind, options):
    return {"kind": kind, **({} if "definition" in options else {"handler": "work"}), **options}


def each(items, **options):
    return repeated("MAP", {"items": items, **options})


def paged(**options):
    return repeated("MAP", {"source": {"handler": "source"}, **options})


def loop(until, most, **options):
    return repeated("LOOP", {"state": 0, "until": {"$ge": [ref("state"), until]}, "max_iterations": most, **options})


def fail(**options):
    return {"kind": "FAIL", "code": "on_purpose", **options}


def done(output=None):
    return {"status": "DONE", "output": output}


def publish(engine, steps, name="flow", **fields):
    return engine.post("/v1/workflow-definitions", {"name": name, "steps": steps, **fields})


def start(engine, steps, input=None, **fields):
    name = publish(engine, steps, **fields)["name"]
    return Instance(engine, engine.post("/v1/workflows", {"definition": name, "input": input})["id"])


def evict(engine):
    """Leaves every instance idle until it is out of memory."""
    engine.advance(seconds=12)


def inputs(attempts, handler=None):
    return [attempt.input for attempt in attempts if handler in (None, attempt.handler)]


def attempt_on(worker, input):
    [attempt] = [attempt for attempt in worker.running if attempt.input == input]
    return attempt


def refusal(reply):
    error = reply.json["error"]
    return f"{error['code']}: {error['message']}"


def token(engine, *scopes, queues=None):
    return engine.post("/v1/tokens", {"name": "limited", "scopes": scopes, "queues": queues})["token"]


def sql(engine, statement):
    """Acts on the tables behind the node's back, once all that it has recorded has reached them."""
    engine.get("/v1/workflows", business_key="none")
    run = "query" if statement.startswith("SELECT") else "execute"
    return engine.machine.run_job(lambda connection: getattr(connection, run)(statement))


def crash_after(engine, callbacks):
    """Kills the node part of the way through whatever it does next."""
    engine.scheduler.call_soon(lambda: crash_after(engine, callbacks - 1) if callbacks else engine.crash())


def at(text):
    return datetime.fromisoformat(text)


class Instance:
    def __init__(self, engine, id):
        self.engine, self.id, self.path = engine, id, f"/v1/workflows/{id}"

    def get(self):
        return self.engine.get(self.path)

    @property
    def state(self):
        return self.get()["state"]

    @property
    def outcome(self):
        """The state, with the error's code or else the output."""
        view = self.get()
        return view["state"], view["error"]["code"] if view["error"] else view["output"]

    def list(self, part, **query):
        return list(self.engine.items(f"{self.path}/{part}", **query))

    def step(self, name):
        return [step for step in self.list("steps") if step["name"] == name and not step["compensation"]][-1]

    def states(self):
        return {step["name"]: step["state"] for step in self.list("steps") if not step["compensation"]}

    def child(self, step):
        return Instance(self.engine, self.step(step)["child_id"])

    def causes(self):
        return [cause["code"] for cause in self.engine.get(f"{self.path}/explain")["causes"]]

    def signal(self, name="go", payload=None, **fields):
        return self.engine.post(f"{self.path}/signals", {"name": name, "payload": payload, **fields})

    def control(self, action, **body):
        return self.engine.post(f"{self.path}/{action}", body)

    def recover(self, **body):
        return self.engine.post(f"{self.path}/recover", body)

    def refused(self, route, **body):
        return refusal(self.engine.request("POST", f"{self.path}/{route}", body))
