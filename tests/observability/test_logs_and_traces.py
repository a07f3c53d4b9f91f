import json

import pytest
from opentelemetry.sdk.trace import TracerProvider

from orbit_sdk import AsyncClient, Client
from orbit_sdk.wire.tasks import SubmitTask
from tests.support import eventually

PARENT = f"00-{7:032x}-{42:016x}-01"
TRACED = {"name": "traced", "steps": {"only": {"kind": "TASK", "handler": "traceparent"}}}
TRACED["output"] = {"$ref": ["steps", "only"]}

tracer = TracerProvider().get_tracer("shop")


@pytest.fixture
def api(live_node, point_at):
    point_at(live_node)
    live_node.api.post("/v1/workflow-definitions", TRACED)
    return live_node.api


def header_of(span):
    context = span.get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def test_each_request_is_logged_with_its_ids_and_no_secret(live_node, api):
    def line_of(reply):
        def find():
            lines = (json.loads(line) for line in live_node.log.splitlines() if reply.headers["X-Request-Id"] in line)
            return next(lines, None)

        return eventually(find)

    made = api.request("POST", "/v1/tasks", {"handler": "echo", "input": 41114111})
    assert line_of(made)["task_id"] == made.json["id"]
    assert line_of(made)["message"].startswith("POST /v1/tasks: 201 in ")
    assert line_of(api.request("GET", f"/v1/tasks/{made.json['id']}/attempts"))["task_id"] == made.json["id"]
    started = api.request("POST", "/v1/workflows", {"definition": "traced"})
    assert line_of(started)["workflow_id"] == started.json["id"]
    assert "task_id" not in line_of(api.request("GET", "/v1/tasks?business_key=private"))
    assert not any(secret in live_node.log for secret in (live_node.token, "41114111", "private"))


@pytest.mark.parametrize(
    ("noun", "item", "field"),
    [("tasks", {"handler": "traceparent"}, "result"), ("workflows", {"definition": "traced"}, "output")],
)
def test_a_traceparent_header_reaches_the_handler(api, noun, item, field):
    own, header = PARENT.replace("7", "8"), {"traceparent": PARENT}
    single = api.request("POST", f"/v1/{noun}", item, header).json
    batch = api.request("POST", f"/v1/{noun}/batch", {noun: [item, {**item, "traceparent": own}]}, header).json
    seen = [api.get(f"/v1/{noun}/{made['id']}", wait_ms=60_000)[field] for made in (single, *batch["items"])]
    assert seen == [PARENT, PARENT, own]


def test_the_callers_span_reaches_the_handler(api):
    with Client() as client:
        with tracer.start_as_current_span("checkout") as span:
            [receipt] = client.submit_batch([SubmitTask("traceparent")])
            handles = [
                client.submit("traceparent", None),
                *client.submit_many("traceparent", [None]),
                client.task(receipt.id),
                client.start("traced", None),
            ]
            chosen = client.submit("traceparent", None, traceparent=PARENT)
        assert [handle.result(60) for handle in handles] == [header_of(span)] * 4
        assert chosen.result(60) == PARENT
        assert client.submit("traceparent", None).result(60) is None


async def test_an_async_callers_span_reaches_the_handler(api):
    async with AsyncClient() as client:
        with tracer.start_as_current_span("checkout") as span:
            handle = await client.submit("traceparent", None)
        assert await handle.result(60) == header_of(span)
