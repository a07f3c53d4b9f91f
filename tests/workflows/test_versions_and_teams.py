"""Which version a start by name gets, and who may change or reach it."""

import pytest

from orbit_sdk.wire.access import SCOPES
from tests.workflows.helpers import call, publish, start, task, token, wait

DEFINITIONS = "/v1/workflow-definitions"
GOOD, BAD = {"only": task("good")}, {"only": task("bad")}


def version_started(engine):
    return engine.post("/v1/workflows", {"definition": "flow"})["version"]


@pytest.fixture
def mail(engine):
    engine.put("/v1/queues/mail", {})
    return token(engine, *SCOPES, queues=["mail"])


def test_a_start_by_name_gets_the_version_published_last(engine):
    assert [publish(engine, steps)["version"] for steps in (GOOD, BAD, GOOD)] == [1, 2, 1]
    engine.restart()

    assert version_started(engine) == engine.get(f"{DEFINITIONS}/flow")["version"] == 1
    assert publish(engine, {"sub": call("flow")}, "parent")["definition"]["steps"]["sub"]["version"] == 1
    engine.post(f"{DEFINITIONS}?current=false", {"name": "flow", "steps": BAD})
    assert version_started(engine) == 1
    assert publish(engine, {"only": task("new")})["version"] == version_started(engine) == 3


def test_a_team_cannot_publish_a_version_of_anothers_workflow(engine, mail):
    publish(engine, GOOD)

    for steps in ({"only": task(queue_id="mail")}, {"only": wait()}):
        assert engine.request("POST", DEFINITIONS, {"name": "flow", "steps": steps}, mail).status == 403

    assert version_started(engine) == 1


def test_a_team_cannot_bring_back_its_old_version_of_a_workflow_that_another_now_has(engine, mail):
    own = {"name": "flow", "steps": {"only": task(queue_id="mail")}}
    assert engine.request("POST", DEFINITIONS, own, mail).status == 201
    publish(engine, GOOD)

    assert engine.request("POST", DEFINITIONS, own, mail).json["version"] == 1
    assert version_started(engine) == 2


def test_a_workflow_with_no_queue_is_closed_to_other_teams(engine, mail):
    subscription = {"handler": "hear", "queue_id": "mail"}
    assert engine.request("PUT", "/v1/subscriptions/all", subscription, mail).status == 200
    flow = start(engine, {"go": wait()}, "a secret")
    engine.put("/v1/schedules/theirs", {"definition": "flow", "cron": "@yearly"})

    for method, path, body in [
        ("GET", flow.path, None),
        ("GET", f"{DEFINITIONS}/flow", None),
        ("GET", "/v1/schedules/theirs", None),
        ("POST", f"{flow.path}/signals", {"name": "go"}),
        ("POST", f"{flow.path}/cancel", None),
        ("POST", "/v1/workflows", {"definition": "flow"}),
        ("POST", DEFINITIONS, {"name": "parent", "steps": {"sub": call("flow")}}),
        ("PUT", "/v1/schedules/mine", {"definition": "flow", "cron": "@yearly"}),
    ]:
        assert engine.request(method, path, body, mail).status == 403, path
    for path in ("/v1/workflows", DEFINITIONS, "/v1/schedules", "/v1/tasks"):
        assert engine.request("GET", path, None, mail).json["items"] == []


def test_a_team_runs_its_own_workflow_with_no_queue(engine, mail):
    engine.request("POST", DEFINITIONS, {"name": "own", "steps": {"go": wait()}}, mail)
    started = engine.request("POST", "/v1/workflows", {"definition": "own"}, mail).json

    sent = engine.request("POST", f"/v1/workflows/{started['id']}/signals", {"name": "go"}, mail)

    assert sent.json["state"] == "CONSUMED"
