"""Each role does its job with a real node and worker, and is refused the rest."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner

from orbit.cli.main import main as orbit
from orbit.cli.server.admin import main as orbit_admin
from orbit.net.api.routing import ROUTES
from orbit_sdk import Client, TaskFailed, WorkflowFailed
from orbit_sdk.wire.access import ROLES
from tests.production import shop
from tests.support import Api, eventually

ORDER = shop.Order("ada", Decimal("9.50"))
GUIDE = Path(__file__).parents[2] / "docs/how-to/production.md"

# What each role must not do, by method and path. This is written without scopes, so that a role cannot grow unnoticed.
TOKENS = r"\w+ /v1/tokens"
CONTROLS = r"POST /v1/(tasks|workflows|quarantine)/.*(cancel|dismiss|resolve|retry|pause|resume|recover|release)$"
SETTINGS = r"PUT /v1/(queues|namespace)|(POST|PUT|DELETE) /v1/(subscriptions|node)"
OVERSIGHT = r"GET (/metrics|/v1/(audit|node|queues|namespace|workers$|schedules|subscriptions|.*/events))"
SCHEDULING = r"(POST|PUT|DELETE) /v1/schedules(?!/preview)"
NEW_WORK = r"POST /v1/(tasks|workflows|workflow-definitions)(/batch)?$"
WORKING = r"GET /v1/workers/history"
SIGNALS = r"POST /v1/workflows/.*signal"
REFUSED = {
    "producer": [TOKENS, CONTROLS, SETTINGS, OVERSIGHT, SCHEDULING, WORKING],
    "worker": [TOKENS, CONTROLS, SETTINGS, OVERSIGHT],
    "operator": [TOKENS, NEW_WORK, WORKING],
    "viewer": [TOKENS, CONTROLS, SETTINGS, SCHEDULING, NEW_WORK, WORKING, SIGNALS],
}


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


@pytest.fixture(scope="module")
def tokens(node, module_launch):
    return {role: module_launch.client.create_token(f"our {role}", role=role).token for role in ROLES}


@pytest.fixture(scope="module")
def worker(node, tokens, module_launch):
    worker = module_launch.worker(node, Path(shop.__file__).read_text(), env={"ORBIT_TOKEN": tokens["worker"]})
    eventually(lambda: len(node.api.get("/v1/schedules")["items"]) == 2)
    return worker


@pytest.fixture
def producer(node, tokens, worker):
    with Client(node.url, tokens["producer"]) as client:
        yield client


@pytest.fixture
def command(node, tokens):
    def run(role, *arguments):
        env = {"ORBIT_URL": node.url, "ORBIT_TOKEN": tokens.get(role, node.token)}
        return CliRunner().invoke(orbit, arguments, env=env)

    return run


def test_a_producer_and_a_worker_run_tasks_workflows_and_streams(producer, worker):
    task = producer.submit(shop.charge, ORDER)
    assert ([chunk.value for chunk in task.stream()], task.result(30)) == (["ada"], ORDER.total)
    assert producer.submit(shop.charge_later, ORDER).result(30) == 2 * ORDER.total
    assert producer.start(shop.payment, ORDER).result(30) == ORDER.total

    checkout = producer.start(shop.checkout, ORDER)
    eventually(lambda: checkout.state() == "waiting")
    checkout.signal("tip", Decimal(1))
    assert checkout.request("total", "when?") == "soon"
    assert checkout.result(30) == Decimal(20)
    assert [chunk.value for chunk in checkout.stream()] == ["waiting", "ada"]
    assert "PERMISSION_DENIED" not in worker.log


def test_a_worker_creates_its_schedules_and_an_operator_triggers_them(node, tokens, producer):
    operator = Api(node.url, tokens["operator"])
    task, workflow = (operator.post(f"/v1/schedules/{name}/trigger") for name in ("tidy", "closing"))

    assert operator.get(f"/v1/tasks/{task['task_id']}", wait_ms=30_000)["result"] == "tidy"
    assert operator.get(f"/v1/workflows/{workflow['workflow_id']}", wait_ms=30_000)["output"] == "all"


def test_an_operator_clears_an_incident_under_its_name(node, producer, command):
    uncertain, failed = producer.submit(shop.lose_answer), producer.submit(shop.refuse)
    stopped, waiting = producer.start(shop.refused), producer.start(shop.checkout, ORDER)
    assert node.api.get(f"/v1/tasks/{uncertain.id}", wait_ms=30_000)["state"] == "RECONCILING"
    for handle in failed, stopped:
        with pytest.raises((TaskFailed, WorkflowFailed)):
            handle.result(30)

    operator = Api(node.url, command("admin", "tokens", "create", "grace", "--role", "operator").stdout.strip())
    operator.put("/v1/queues/default", {"paused": True})
    operator.post(f"/v1/tasks/{uncertain.id}/resolve", {"outcome": "SUCCEEDED", "result": "paid"})
    operator.post(f"/v1/tasks/{failed.id}/retry")
    operator.post(f"/v1/workflows/{stopped.id}/recover", {"step": "refuse", "action": "SKIP", "output": "waived"})
    operator.post(f"/v1/workflows/{waiting.id}/signals", {"name": "tip", "payload": "1"})
    operator.post(f"/v1/workflows/{waiting.id}/cancel")
    operator.put("/v1/queues/default", {"paused": False})

    assert (uncertain.result(30), stopped.result(30)) == ("paid", "waived")
    assert operator.get(f"/v1/workflows/{waiting.id}", wait_ms=30_000)["state"] == "CANCELLED"
    hers = {entry["target"] for entry in operator.items("/v1/audit") if entry["token_name"] == "grace"}
    assert hers >= {"default", uncertain.id, failed.id, stopped.id, waiting.id}


def test_a_viewer_can_check_a_deploy(worker, command):
    checked = command("viewer", "deploy", "check", "tests.production.shop:app")
    assert (checked.exit_code, "FORBIDDEN" in checked.output) == (0, False), checked.output


def test_an_operator_that_defines_workflows_can_apply_schedules(node, worker):
    token = node.api.post("/v1/tokens", {"name": "ci", "role": "operator", "scopes": ["workflows:define"]})["token"]
    env = {"ORBIT_URL": node.url, "ORBIT_TOKEN": token}
    applied = CliRunner().invoke(orbit, "schedules apply tests.production.shop:app", env=env)
    assert (applied.exit_code, "closing" in applied.output) == (0, True), applied.output


def statuses(engine, role, wanted):
    """The status of each route that `wanted` matches. A route checks the token before it looks for the id."""
    token = engine.post("/v1/tokens", {"name": role, "role": role})["token"]
    routes = [route for route in ROUTES if re.match(wanted, f"{route.method} {route.path}")]
    assert routes
    return {
        (route.method, route.path): engine.request(
            route.method, re.sub(r"\{\w+\}", "0" * 32, route.path), token=token
        ).status
        for route in routes
    }


@pytest.mark.parametrize("role", ROLES)
def test_a_role_is_refused_the_rest(fast_engine, role):
    for wanted in REFUSED[role]:
        assert [route for route, status in statuses(fast_engine, role, wanted).items() if status != 403] == []
    token = fast_engine.post("/v1/tokens", {"name": role, "role": role})["token"]
    assert fast_engine.worker("job", token=token).connected == (role == "worker")


@pytest.mark.parametrize("role", ["viewer", "operator"])
def test_people_can_read_all_but_tokens_and_the_routes_of_senders_and_workers(fast_engine, role):
    found = statuses(fast_engine, role, r"GET (?!/v1/tokens|/v1/workers/history|.*\{signal_id\})")
    assert [route for route, status in found.items() if status in (401, 403) or status >= 500] == []


def test_the_guide_lists_the_scopes_of_each_role():
    rows = dict(re.findall(r"^\| `(\w+)` \|.*\| (.*`\w+:\w+`.*) \|$", GUIDE.read_text(), re.MULTILINE))
    for role, scopes in ROLES.items():
        names = re.findall(r"`([\w:]+)`", rows[role])
        assert {scope for name in names for scope in ROLES.get(name, [name])} == set(scopes)


def test_a_token_tells_its_name_and_role(producer, command):
    own = producer.get_own_token()
    assert (own.name, own.role, own.token) == ("our producer", "producer", None)
    assert re.search(
        r"name +our viewer\n.*queues +all\n.*role +viewer", command("viewer", "tokens", "whoami").stdout, re.S
    )
    assert re.search("our worker +worker", command("admin", "tokens", "list").stdout)


def test_scopes_add_to_a_role(command):
    made = command("admin", "tokens", "create", "ci", "--role", "viewer", "--scope", "schedules:write", "--json")
    token = json.loads(made.stdout)
    assert (token["role"], token["scopes"]) == (None, [*ROLES["viewer"], "schedules:write"])


def test_a_token_needs_a_known_role_or_scopes_that_its_maker_has(fast_engine, command):
    maker = fast_engine.post("/v1/tokens", {"name": "maker", "role": "viewer", "scopes": ["tokens:write"]})["token"]

    def make(**fields):
        return fast_engine.request("POST", "/v1/tokens", {"name": "made", **fields}, maker)

    assert [make(role=role).status for role in ("viewer", "operator")] == [201, 403]
    for refused in make(), make(scopes=[]), make(role="reader"):
        assert (refused.status, "producer" in refused.json["error"]["message"]) == (400, True)
    assert "give --role" in command("admin", "tokens", "create", "nothing").output


@pytest.fixture
def bootstrap(node, tmp_path):
    def run(*options):
        database, file = f"sqlite:///{node.folder}/orbit.db", str(tmp_path / "token.json")
        line = ["bootstrap", "--database", database, "--namespace", "default", "--url", node.url, "--output", file]
        return CliRunner().invoke(orbit_admin, [*line, *options])

    return run


@pytest.mark.parametrize(
    ("options", "name", "role"),
    [(["--role", role], role, role) for role in ROLES]
    + [(["--role", "operator", "--name", "ada"], "ada", "operator"), ([], "bootstrap", None)],
)
def test_bootstrap_names_a_token_and_gives_it_a_role(bootstrap, tmp_path, options, name, role):
    assert bootstrap(*options).exit_code == 0
    with Client(credentials_file=tmp_path / "token.json") as client:
        own = client.get_own_token()
    assert (own.name, own.role) == (name, role)


@pytest.mark.parametrize(
    "options",
    [["--role", "viewer", "--admin"], ["--role", "viewer", "--worker-access"], ["--name", ""], ["--name", "x" * 256]],
)
def test_bootstrap_refuses_options_that_conflict_or_a_bad_name(bootstrap, tmp_path, options):
    refused = bootstrap(*options)
    assert (refused.exit_code > 0, options[0].strip("-") in refused.output) == (True, True)
    assert list(tmp_path.iterdir()) == []
