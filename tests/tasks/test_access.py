"""Tokens, scopes, queue limits, namespaces and the audit."""

import re
from datetime import timedelta

import pytest

from orbit.net.api.routing import ROUTES
from orbit.store import tables
from orbit_sdk.wire.access import SCOPES
from tests.tasks.helpers import body, counts, flush, new_token, refusal, set_queue, sql, submit, uncertain

DENIED, UNAUTHENTICATED, NOT_FOUND = (403, "PERMISSION_DENIED"), (401, "UNAUTHENTICATED"), (404, "NOT_FOUND")


def calls_on(task):
    reads = [("GET", task.path + rest, None) for rest in ("", "/attempts", "/explain")]
    controls = [("cancel", None), ("retry", None), ("resolve", {"outcome": "FAILED"})]
    return reads + [("POST", f"{task.path}/{action}", fields) for action, fields in controls]


def test_every_route_needs_a_token_with_its_own_scope_which_no_other_implies(fast_engine):
    lacking = {scope: new_token(fast_engine, [s for s in SCOPES if s != scope])["token"] for scope in SCOPES}

    for route in ROUTES:
        path = re.sub(r"\{\w+\}", "0" * 32, route.path)
        assert route.scope or not path.startswith("/v1/"), path
        if route.scope not in (None, "any"):
            assert refusal(fast_engine.request(route.method, path, token="")) == UNAUTHENTICATED
            assert refusal(fast_engine.request(route.method, path, token="orb_guess")) == UNAUTHENTICATED
            reply = fast_engine.request(route.method, path, token=lacking[route.scope])
            assert (refusal(reply), route.scope in reply.json["error"]["message"]) == (DENIED, True)
    assert [fast_engine.request("GET", path, token="").status for path in ("/healthz", "/readyz")] == [200, 200]


@pytest.mark.parametrize("scope", ["workers:connect", "workers:consume"])
def test_a_worker_needs_both_of_its_scopes(fast_engine, scope):
    worker = fast_engine.worker("job", token=new_token(fast_engine, [scope])["token"])
    assert (worker.connected, worker.refusal.code) == (False, "PERMISSION_DENIED")


def test_a_token_limited_to_queues_reaches_nothing_in_the_others(engine):
    for name in ("mail", "sms"):
        set_queue(engine, name)
    hidden, mail, sms = uncertain(engine), submit(engine, queue_id="mail"), submit(engine, queue_id="sms")
    token = new_token(engine, queues=["mail", "sms"])["token"]

    def call(method, path, fields=None):
        return engine.request(method, path, fields, token)

    for request in [
        *calls_on(hidden),
        ("POST", "/v1/tasks", body()),
        ("GET", "/v1/tasks?queue_id=default"),
        ("GET", "/v1/queues/default"),
        ("GET", "/v1/queues/default/explain"),
        ("PUT", "/v1/queues/default", {}),
        ("PUT", "/v1/namespace", {}),
        ("GET", "/v1/audit"),
        ("GET", "/v1/tokens"),
    ]:
        assert refusal(call(*request)) == DENIED, request
    assert [task["id"] for task in call("GET", "/v1/tasks").json["items"]] == [sms.id, mail.id]
    assert call("GET", "/v1/tasks?state=RECONCILING").json["items"] == []
    assert [queue["queue_id"] for queue in call("GET", "/v1/queues").json["items"]] == ["mail", "sms"]
    assert call("POST", "/v1/tasks/batch", {"tasks": [body()]}).json["items"][0]["error"]["code"] == DENIED[1]
    assert call("POST", "/v1/tasks/wait", {"ids": [hidden.id]}).json["items"][0]["refused"]["code"] == DENIED[1]
    assert call("POST", "/v1/tasks/cancel", {"filter": {}}).json["task_ids"] == [sms.id, mail.id]
    assert engine.worker("job", queues=["mail", "default"], token=token).refusal.code == DENIED[1]


def test_a_token_cannot_make_one_that_allows_more(fast_engine):
    expires_at = fast_engine.now + timedelta(hours=1)
    maker = new_token(fast_engine, ["tokens:write", "tasks:read"], queues=["default"], expires_at=expires_at)

    def make(**fields):
        return fast_engine.request(
            "POST", "/v1/tokens", {"name": "n", "scopes": ["tasks:read"], **fields}, maker["token"]
        )

    for more in [{"scopes": ["tasks:submit"]}, {"queues": ["mail"]}, {"expires_at": expires_at + timedelta(seconds=1)}]:
        assert refusal(make(**more)) == DENIED
    made = make().json
    assert (made["queues"], made["expires_at"]) == (["default"], maker["expires_at"])


def test_revoking_ends_requests_and_worker_connections_at_once_and_for_good(engine):
    made = new_token(engine)
    worker = engine.worker("job", token=made["token"])
    assert worker.connected

    engine.post(f"/v1/tokens/{made['id']}/revoke")

    assert worker.refusal.code == "UNAUTHENTICATED"
    assert refusal(engine.request("GET", "/v1/tasks", token=made["token"])) == UNAUTHENTICATED
    engine.restart()
    assert refusal(engine.request("GET", "/v1/tasks", token=made["token"])) == UNAUTHENTICATED


def test_an_expired_token_stops_working_for_callers_and_workers(fast_engine):
    token = new_token(fast_engine, expires_at=fast_engine.now + timedelta(seconds=20))["token"]
    worker = fast_engine.worker("job", token=token)

    fast_engine.advance(seconds=26)

    assert worker.refusal.code == "UNAUTHENTICATED"
    assert refusal(fast_engine.request("GET", "/v1/tasks", token=token)) == UNAUTHENTICATED


def test_a_secret_is_shown_once_and_never_stored(engine):
    made = new_token(engine)
    flush(engine)

    assert [token["token"] for token in engine.items("/v1/tokens", limit=1)] == [None, None]
    stored = repr([sql(engine, f"SELECT * FROM {name}") for name in ("orbit_tokens", "orbit_journal", *tables.ALL)])
    assert made["id"] in stored
    assert made["token"] not in stored


def test_namespaces_share_no_task_key_queue_worker_or_token(engine):
    theirs, worker = engine.machine.bootstrap("other"), engine.worker("job")
    task = submit(engine, idempotency_key="k", mutex_key="m")
    set_queue(engine, "mail")
    token_id = new_token(engine)["id"]

    for request in [*calls_on(task), ("GET", "/v1/queues/mail", None), ("POST", f"/v1/tokens/{token_id}/revoke", None)]:
        assert refusal(engine.request(*request, theirs)) == NOT_FOUND, request
    for path in ("/v1/tasks", "/v1/workers", "/v1/audit"):
        assert engine.request("GET", path, token=theirs).json["items"] == []
    assert engine.request("POST", "/v1/tasks", body(idempotency_key="k", mutex_key="m"), theirs).status == 201
    assert len(worker.attempts) == len(engine.worker("job", token=theirs).attempts) == 1
    assert counts(engine) == {"running": 1}


def test_the_audit_says_who_changed_what_and_why(engine):
    doubtful, waiting = uncertain(engine), submit(engine)
    operator = new_token(engine)
    engine.token = operator["token"]
    set_queue(engine, paused=True)
    doubtful.resolve("FAILED", reason="no record")
    waiting.cancel(reason="a mistake")
    waiting.cancel(reason="changes nothing")
    engine.post("/v1/tasks/cancel", {"filter": {}, "dry_run": True})
    engine.post(f"{waiting.path}/retry")
    engine.restart()

    *entries, creation = engine.items("/v1/audit", limit=2)

    assert [(entry["action"], entry["target"], entry["reason"]) for entry in entries] == [
        ("task.retry", waiting.id, None),
        ("task.cancel", waiting.id, "a mistake"),
        ("task.resolve", doubtful.id, "no record"),
        ("queue.update", "default", None),
    ]
    assert {entry["token_id"] for entry in entries} == {operator["id"]} == {creation["target"]}


def test_a_token_is_not_called_unknown_while_a_backup_is_being_loaded(fast_engine):
    token = new_token(fast_engine)
    assert fast_engine.request("GET", "/v1/queues", token="wrong").status == 401

    sql(fast_engine, "DELETE FROM orbit_tokens")

    assert fast_engine.request("GET", "/v1/queues", token=token).status == 503
