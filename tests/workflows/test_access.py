import pytest

from orbit_sdk.wire.access import SCOPES
from tests.workflows.helpers import Instance, call, each, publish, refusal, task, token, wait

STEPS = {"go": wait(), "map": each([1]), "child": call(after=["go"])}
READS = ["", "/steps", "/signals", "/source", "/explain", "/items?step=map"]


@pytest.fixture
def flow(engine):
    """Only the compensation of a child, which has not started, uses the queue `refunds`."""
    engine.put("/v1/queues/refunds", {})
    publish(engine, {"a": task(compensate={"handler": "undo", "queue_id": "refunds"})}, "child")
    publish(engine, STEPS)
    return Instance(engine, engine.post("/v1/workflows", {"definition": "flow", "business_key": "b"})["id"])


def requests_on(flow):
    event = flow.list("events")[0]["id"]
    return [
        *(("workflows:read", "GET", flow.path + part, None) for part in READS),
        *(("workflows:audit:read", "GET", f"{flow.path}/events{part}", None) for part in ("", f"/{event}")),
        ("workflows:read", "GET", "/v1/workflow-definitions/flow", None),
        ("workflows:start", "POST", "/v1/workflows", {"definition": "flow"}),
        ("workflows:signal", "POST", f"{flow.path}/signals", {"name": "other"}),
        ("workflows:signal", "POST", "/v1/workflows/signals", {"name": "x", "definition": "flow", "business_key": "b"}),
        ("workflows:control", "POST", f"{flow.path}/recover", {"step": "go"}),
        *(("workflows:control", "POST", f"{flow.path}/{action}", None) for action in ("pause", "resume", "cancel")),
        ("workflows:define", "POST", "/v1/workflow-definitions", {"name": "flow", "steps": STEPS}),
    ]


def test_each_route_needs_its_own_scope_and_every_queue(engine, flow):
    one_queue = token(engine, *SCOPES, queues=["default"])

    for scope, *request in requests_on(flow):
        other_scopes = token(engine, *(other for other in SCOPES if other != scope))
        assert scope in refusal(engine.request(*request, other_scopes)), request
        assert refusal(engine.request(*request, one_queue)).startswith("PERMISSION_DENIED"), request
        assert engine.request(*request, token(engine, scope, queues=["default", "refunds"])).status < 300, request


def test_lists_and_batches_check_queues_too(engine, flow):
    one_queue = token(engine, *SCOPES, queues=["default"])

    def items(method, path, body=None):
        return engine.request(method, path, body, one_queue).json["items"]

    assert items("GET", "/v1/workflows") == items("GET", "/v1/workflow-definitions") == []
    [started] = items("POST", "/v1/workflows/batch", {"workflows": [{"definition": "flow"}]})
    [waited] = items("POST", "/v1/workflows/wait", {"ids": [flow.id]})
    assert "PERMISSION_DENIED" in str(started) and "PERMISSION_DENIED" in str(waited)


def test_another_namespace_finds_nothing(engine, flow):
    stranger = engine.machine.bootstrap("other")
    engine.advance(seconds=10)

    for _, *request in requests_on(flow)[:-1]:
        assert refusal(engine.request(*request, stranger)).startswith("NOT_FOUND"), request
