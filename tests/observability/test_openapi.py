"""The description at /openapi.json, and the reference's table, against a real node and the route table."""

import json
import re
import tomllib
from pathlib import Path
from urllib.parse import urljoin

import msgspec
import pytest

import orbit.net.api.routes  # noqa: F401 (fills the route table)
from orbit.net.api import openapi
from orbit_sdk.wire.access import SCOPES
from orbit_sdk.wire.common import HTTP_STATUS
from tests.support import run

ROUTES = openapi.api_routes()
REFERENCE = (Path(__file__).parents[2] / "docs/reference/http-api.md").read_text()
STEPS = {
    "each": {"kind": "MAP", "handler": "echo", "items": [1, 2]},
    "approve": {"kind": "SIGNAL", "signal": "approval"},
}
# Rules that span fields refuse some requests that fit the schema, and a wrong method is NOT_FOUND here, not 405.
UNFITTING_CHECKS = "positive_data_acceptance,unsupported_method"
# Long polls are cut short. That also overwrites an invalid `wait_ms`, so no refusal can be expected of them.
SETTINGS = """
headers = { Authorization = "Bearer ${TOKEN}" }
[[operations]]
include-operation-id = ["get_task", "get_workflow", "list_task_chunks", "list_workflow_chunks", "trace_actor"]
parameters = { "query.wait_ms" = 0 }
checks.negative_data_rejection.enabled = false
[[operations]]
include-operation-id = ["stream_task", "stream_workflow"]
parameters = { "path.task_id" = "${ENDED_TASK}", "path.workflow_id" = "${ENDED_WORKFLOW}" }
checks.negative_data_rejection.enabled = false
[[operations]]
# Schemathesis expects a refusal of an extra parameter that it then leaves out of the URL. A test below covers this.
include-operation-id = ["list_needed_handlers"]
checks.negative_data_rejection.enabled = false
[parameters]
"""


def furnish(api):
    """Gives parameters that name real things, so that successful replies get checked and not only refusals."""
    api.post("/v1/workflow-definitions", {"name": "sample", "steps": STEPS})
    api.put("/v1/schedules/sample", {"handler": "echo", "cron": "0 0 1 1 *"})
    api.put("/v1/subscriptions/sample", {"handler": "echo", "filter": {}})
    workflow_id = api.post("/v1/workflows", {"definition": "sample"})["id"]
    return {
        "path.task_id": api.post("/v1/tasks", {"handler": "echo", "input": {"any": ["JSON"]}})["id"],
        "path.workflow_id": workflow_id,
        "path.event_id": api.get(f"/v1/workflows/{workflow_id}/events")["items"][0]["id"],
        "path.token_id": api.post("/v1/tokens", {"name": "spare", "scopes": ["tasks:read"]})["id"],
        "path.queue_id": "default",
        "path.name": "sample",
        "path.actor": "permits",
        "query.step": "each",
    }


@pytest.mark.parametrize(
    ("phases", "examples"), [("fuzzing", 3), pytest.param("coverage,fuzzing", 60, marks=pytest.mark.soak)]
)
def test_a_node_does_as_its_description_says(launch, tmp_path, phases, examples):
    node = launch.dev()
    parameters = "".join(f'"{name}" = {json.dumps(value)}\n' for name, value in furnish(node.api).items())
    (tmp_path / "schemathesis.toml").write_text(SETTINGS + parameters)
    env = {"TOKEN": node.token}
    for kind, body in [("task", {"handler": "echo"}), ("workflow", {"definition": "sample"})]:  # So that streams end
        ended = env[f"ENDED_{kind.upper()}"] = node.api.post(f"/v1/{kind}s", body)["id"]
        node.api.post(f"/v1/{kind}s/{ended}/cancel", {})
    options = f"--seed 1 --phases {phases} -n {examples} --exclude-checks {UNFITTING_CHECKS} --no-shrink --no-color"
    options += " --suppress-health-check all --generation-database none --max-failures 10"

    def check(methods):
        arguments = ["run", f"{node.url}/openapi.json", *options.split(), methods, "GET"]
        finished = run("schemathesis", *arguments, env=env, cwd=tmp_path, timeout=3000)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return int(re.search(r"Tested: (\d+)", finished.stdout)[1])

    # Reads go first, since writes delete and purge what there is to read.
    assert check("--include-method") + check("--exclude-method") == len(ROUTES)
    assert "Traceback" not in node.log


def test_users_values_are_described_as_any_json(fast_engine):
    described = fast_engine.request("GET", "/openapi.json", token="").json
    schemas = described["components"]["schemas"]
    for kind, field in [("SubmitTask", "input"), ("TaskView", "result"), ("TaskStep", "when")]:
        assert schemas[kind]["properties"][field] == {"description": "Any JSON"}
    operations = [operation for path in described["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations}) == len(ROUTES)
    assert all(operation["summary"] for operation in operations)


@pytest.mark.parametrize("base", ["https://example.com/", "https://example.com/orbit/"])
def test_the_paths_are_relative_to_where_the_description_is_served(fast_engine, base):
    [server] = fast_engine.get("/openapi.json")["servers"]
    assert urljoin(base + "openapi.json", server["url"]) == base


def test_msgspec_is_held_to_the_minor_version_whose_private_functions_are_tested():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    major, minor = map(int, msgspec.__version__.split(".")[:2])
    assert f"msgspec>={major}.{minor},<{major}.{minor + 1}" in project["dependencies"]


def test_null_in_a_query_does_not_drop_a_filter(fast_engine):
    assert fast_engine.request("GET", "/v1/tasks?created_after=null").status == 400
    assert fast_engine.get("/v1/tasks", business_key="null")["items"] == []


@pytest.mark.parametrize("path", ["/v1/tasks", "/v1/workflows", "/v1/audit"])
@pytest.mark.parametrize("number", ["0", "20270101", "1.8e9", "-1"])
def test_a_number_in_a_query_is_not_taken_for_a_time(fast_engine, path, number):
    reply = fast_engine.request("GET", f"{path}?created_before={number}")

    assert (reply.status, b"`created_before` must be a time" in reply.body) == (400, True)
    assert fast_engine.request("GET", f"{path}?created_before=2027-01-31T09:00:00Z").status == 200


@pytest.mark.parametrize(("query", "status"), [("served=true", 200), ("served=true&more=", 400), ("served=maybe", 400)])
def test_the_needed_handlers_take_only_their_own_parameter(fast_engine, query, status):
    assert fast_engine.request("GET", f"/v1/handlers/needed?{query}").status == status


def test_the_references_example_submits_a_task(fast_engine):
    path, body = re.search(r"\$ORBIT_URL(\S+)\".*?-d '(.*?)'", REFERENCE, re.DOTALL).groups()
    assert [fast_engine.request("POST", path, body.encode()).status for _ in range(2)] == [201, 200]


def test_the_reference_has_every_route_scope_and_error():
    def row(route):
        scope = f"`{route.scope}`" if route.scope else "none"
        return f"| `{route.method} {route.path}` | {scope} |"

    listed = re.findall(r"^\| `[A-Z]+ /.*?\|.*?\|", REFERENCE, re.MULTILINE)
    assert sorted(listed) == sorted(map(row, ROUTES))
    assert all(f"`{scope}`" in REFERENCE for scope in SCOPES)
    assert all(f"| `{code}` | {status} |" in REFERENCE for code, status in HTTP_STATUS.items())
