"""The routes that inspect and restart actors."""

from functools import partial
from urllib.parse import quote

import pytest

from orbit.actors.runtime.promise import spawn
from orbit.net.http import Forward, Request
from orbit.store import audit, cluster
from orbit.store.sql import Transient
from tests.observability.conftest import SECRET

ACTORS = "/v1/node/actors"
READS = ["/v1/node", ACTORS, f"{ACTORS}/namespace", "/v1/node/crashes", "/v1/node/commits", "/metrics"]


def by_path(actor):
    return {actor["path"]: actor} | {path: each for child in actor["children"] for path, each in by_path(child).items()}


def token_with(engine, *scopes, **limits):
    return engine.post("/v1/tokens", {"name": "limited", "scopes": scopes, **limits})


def test_every_path_in_the_tree_leads_to_its_actor(fast_engine):
    fast_engine.put("/v1/queues/mail%2Feu", {})
    fast_engine.worker("echo")
    actors = by_path(fast_engine.get(ACTORS))
    assert {"node", "persistence", "ownership/namespaces", "namespace", "permits", "queues/mail/eu"} <= set(actors)
    for path, actor in actors.items():
        found = fast_engine.get(f"{ACTORS}/{quote(path, safe='')}")["actor"]
        assert (found["path"], found["kind"]) == (path, actor["kind"])
    assert "queues/default" in fast_engine.request("GET", f"{ACTORS}/nobody").json["error"]["message"]


def test_an_actor_is_said_to_hold_its_records_and_not_its_tables_description(fast_engine):
    fast_engine.put("/v1/schedules/job", {"handler": "job", "cron": "@daily"})
    holds = fast_engine.get(f"{ACTORS}/schedule")["holds"]
    assert holds["by_name"] == 1
    assert [name for name in holds if "table" in name] == []


def test_a_mailbox_counts_the_messages_that_wait(fast_engine):
    for _ in range(500):
        fast_engine.send("POST", "/v1/tasks", {"handler": "echo"})
    assert 0 < by_path(fast_engine.get(ACTORS))["admission"]["mailbox"] <= 500
    assert by_path(fast_engine.get(ACTORS))["admission"]["mailbox"] == 0


def test_of_many_children_the_busiest_are_shown_and_any_can_be_inspected(fast_engine):
    steps = {"wait": {"kind": "SIGNAL", "signal": "go"}}
    fast_engine.post("/v1/workflow-definitions", {"name": "idle", "steps": steps})
    started = fast_engine.post("/v1/workflows/batch", {"workflows": [{"definition": "idle"}] * 300})
    ids = [item["id"] for item in started["items"]]
    fast_engine.post(f"/v1/workflows/{ids[200]}/pause")
    parent = by_path(fast_engine.get(ACTORS))["workflow"]
    assert (len(parent["children"]), parent["omitted"]) == (50, 250)
    assert parent["children"][0]["name"] == ids[200]
    assert fast_engine.get(f"{ACTORS}/workflow%2F{ids[-1]}")["actor"]["kind"] == "InstanceActor"
    assert fast_engine.get(f"{ACTORS}/workflow")["holds"]["resident"] == 300


def test_a_trace_gives_types_and_sizes_and_ends_at_its_count_or_its_time(fast_engine):
    one = fast_engine.send("GET", f"{ACTORS}/queues%2Fdefault/trace")
    every = fast_engine.send("GET", f"{ACTORS}/namespace/trace?count=2&wait_ms=30000")
    fast_engine.run_until_idle()
    fast_engine.post("/v1/tasks/batch", {"tasks": [{"handler": "echo", "input": SECRET}] * 3})
    assert [(item["type"], item["size"]) for item in every.get().json["items"]] == [("Submit", 3), ("Enqueue", 3)]
    assert not one.done
    heard = fast_engine.wait(one)
    assert [(item["to"], item["type"]) for item in heard.json["items"]] == [
        ("QueueActor", "Enqueue"),
        ("QueueActor", "PassOn"),
    ]
    assert SECRET.encode() not in heard.body


def test_traces_are_bounded(fast_engine):
    traces = [fast_engine.send("GET", f"{ACTORS}/reads/trace") for _ in range(9)]
    assert [fast_engine.wait(trace).status for trace in traces] == [200] * 8 + [429]
    assert fast_engine.get(f"{ACTORS}/reads/trace", wait_ms=1) == {"items": []}
    for query in ("count=1001", "wait_ms=30001"):
        assert fast_engine.request("GET", f"{ACTORS}/reads/trace?{query}").status == 400


@pytest.mark.parametrize(("kill", "action"), [(False, "actor.restart"), (True, "actor.kill")])
def test_a_restart_is_audited_and_loses_nothing(engine, kill, action):
    task = engine.post("/v1/tasks", {"handler": "echo"})
    restarted = engine.post(f"{ACTORS}/permits/restart", {"kill": kill, "reason": "drill"})
    assert (restarted["path"], restarted["state"], restarted["restarts"]) == ("namespace", "running", 1)
    [entry] = engine.get("/v1/audit")["items"]
    assert (entry["action"], entry["target"], entry["reason"]) == (action, "permits", "drill")
    assert [crash["error"] for crash in engine.get("/v1/node/crashes")["items"]] == ["Killed"] * kill
    assert engine.get(f"/v1/tasks/{task['id']}")["state"] == "QUEUED"


def test_nothing_restarts_unless_the_audit_entry_commits(fast_engine, monkeypatch):
    async def fail(connection, namespace, entry):
        raise Transient("the disk is full")

    monkeypatch.setattr(audit, "append", fail)
    assert fast_engine.request("POST", f"{ACTORS}/namespace/restart").status == 503
    assert by_path(fast_engine.get(ACTORS))["namespace"]["restarts"] == 0


def test_operators_kills_never_park_a_namespace(fast_engine):
    for _ in range(10):
        assert fast_engine.post(f"{ACTORS}/namespace/restart", {"kill": True})["state"] == "running"


@pytest.mark.parametrize("actor", ["node", "persistence", "ownership", "ownership%2Fnamespaces"])
def test_no_token_restarts_or_traces_what_all_namespaces_share(fast_engine, actor):
    assert fast_engine.request("POST", f"{ACTORS}/{actor}/restart").status == 403
    assert fast_engine.request("GET", f"{ACTORS}/{actor}/trace").status == 403
    assert fast_engine.get(f"{ACTORS}/{actor}")["holds"] == {}
    assert fast_engine.get("/v1/audit")["items"] == []


def test_reading_and_restarting_have_scopes_of_their_own(fast_engine):
    reader, writer = (token_with(fast_engine, scope)["token"] for scope in ("node:read", "node:write"))
    one_queue = token_with(fast_engine, "node:read", queues=["default"])["token"]
    for path in READS:
        statuses = [fast_engine.request("GET", path, token=token).status for token in (reader, writer, one_queue, "")]
        assert statuses == [200, 403, 403, 401]
    assert fast_engine.request("POST", f"{ACTORS}/namespace/restart", token=reader).status == 403
    assert fast_engine.request("POST", f"{ACTORS}/namespace/restart", token=writer).status == 200


def test_a_parked_namespace_can_be_inspected_and_revived(engine, park):
    task = engine.post("/v1/tasks", {"handler": "echo"})
    mend = park(engine, "default")
    assert "may be parked" in engine.request("GET", "/v1/queues").json["error"]["message"]
    assert engine.get("/v1/node")["state"] == "parked"
    assert "parked" in engine.request("GET", "/readyz").json["error"]["message"]
    engine.request("GET", "/v1/queues", token=engine.machine.bootstrap("other"))
    assert engine.get("/readyz") == {"status": "degraded"}  # The node's other namespaces must stay reachable.
    assert by_path(engine.get(ACTORS))["namespace"]["state"] == "parked"
    crashes = engine.request("GET", "/v1/node/crashes")
    assert crashes.json["items"][0]["error"] == "LookupError"
    assert "faulty:" in crashes.json["items"][0]["place"]
    assert SECRET.encode() not in crashes.body
    assert engine.request("GET", f"{ACTORS}/namespace/trace").status == 409

    mend()
    assert engine.post(f"{ACTORS}/namespace/restart", {"reason": "mended"})["state"] == "running"
    assert engine.get(f"/v1/tasks/{task['id']}")["state"] == "QUEUED"
    assert engine.get("/v1/audit")["items"][0]["reason"] == "mended"


def test_a_parked_namespace_tries_again_by_itself(fast_engine, park):
    mend = park(fast_engine, "default")
    fast_engine.advance(seconds=70)
    assert fast_engine.get("/v1/node")["state"] == "parked"

    mend()
    fast_engine.advance(seconds=70)

    assert (fast_engine.get("/v1/node")["state"], fast_engine.get("/readyz")) == ("serving", {"status": "ready"})


def test_a_revoked_token_stays_out_of_a_parked_namespace(fast_engine, park):
    made = token_with(fast_engine, "node:read")
    look = partial(fast_engine.request, "GET", ACTORS, token=made["token"])
    assert look().status == 200
    fast_engine.post(f"/v1/tokens/{made['id']}/revoke")
    assert look().status == 401
    park(fast_engine, "default")
    assert look().status == 401


def test_a_halted_namespace_says_why_and_is_not_restarted(fast_engine):
    fast_engine.machine.run_job(partial(cluster.halt, namespace=1, seen=1000, found=7))
    fast_engine.advance(seconds=4)
    node = fast_engine.get("/v1/node")
    assert node["state"] == "halted"
    assert "batch 1000 was committed, and it now has only 7" in node["halted"]
    assert "namespace" not in by_path(fast_engine.get(ACTORS))
    assert "orbit-admin resume" in fast_engine.request("POST", f"{ACTORS}/namespace/restart").json["error"]["message"]


def test_nothing_of_another_namespace_shows(fast_engine, park):
    other = fast_engine.machine.bootstrap("rival")
    assert fast_engine.request("PUT", "/v1/queues/rivalry", {}, other).status == 200
    assert b"rivalry" in fast_engine.request("GET", ACTORS, token=other).body
    for parked in (False, True):
        if parked:
            park(fast_engine, "rival", other)
        for path in [*READS, f"{ACTORS}/ownership%2Fnamespaces"]:
            reply = fast_engine.request("GET", path)
            assert reply.status == 200
            assert b"rival" not in reply.body
            assert fast_engine.token.encode() not in reply.body
        assert fast_engine.request("POST", f"{ACTORS}/ownership%2Fnamespaces%2Frival/restart").status == 404
    assert fast_engine.get("/v1/node/crashes")["items"] == []
    assert fast_engine.request("GET", "/v1/node/crashes", token=other).json["items"]


def test_actors_are_looked_at_on_the_owner_and_metrics_where_they_are_asked_for(fast_engine):
    second = fast_engine.machine.start_node("http://second")
    fast_engine.advance(seconds=1)

    def ask(path):
        request = Request("GET", path, fast_engine.headers())
        return fast_engine.wait(spawn(fast_engine.scheduler, second.api.handle(request, "0" * 32)))

    assert ask(ACTORS.encode()) == Forward(1, "http://node")
    page = ask(b"/metrics").body.decode()
    second.root.kill()
    assert 'orbit_namespace_state{namespace="default",state="elsewhere"} 1.0' in page
    assert "orbit_tasks_ready" not in page
