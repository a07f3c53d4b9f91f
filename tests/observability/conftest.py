import pytest

from orbit.actors.namespace import supervisor
from tests.support.processes import Launcher

SECRET = "card-4111"
HANDLERS = """
from orbit_sdk import App, current_task

app = App()

@app.task(safety="IDEMPOTENT")
def echo(value: int) -> int:
    return value

@app.task(safety="IDEMPOTENT")
def traceparent(_: None) -> str | None:
    return current_task().traceparent

@app.task
def charge(_: None) -> None:
    raise TimeoutError("the bank hung up")
"""


@pytest.fixture(scope="package")
def live_node(tmp_path_factory):
    """A node that logs every request as JSON, with a worker on the queues `default` and `served`."""
    with Launcher(tmp_path_factory) as launcher:
        node = launcher.dev(None, "--log-level", "debug", "--log-format", "json")
        node.api.put("/v1/queues/served", {})
        launcher.worker(node, HANDLERS, "--queue", "default", "--queue", "served")
        node.wait_until(lambda: node.api.get("/v1/workers")["items"], "get a worker")
        yield node


@pytest.fixture
def park(monkeypatch):
    """`park(engine, name)` makes a namespace crash until it is parked. It returns a function that mends the fault."""

    def park(engine, name, token=None):
        sound = supervisor.AuditActor

        def faulty(context):
            if context.name == name:
                raise LookupError(SECRET)
            return sound(context)

        monkeypatch.setattr(supervisor, "AuditActor", faulty)
        engine.request("POST", "/v1/node/actors/namespace/restart", token=token)
        engine.advance(seconds=4)
        return lambda: monkeypatch.setattr(supervisor, "AuditActor", sound)

    return park
