"""Subscriptions on virtual time."""

import pytest

from tests.triggers.helpers import ONE_STEP, crash_after, refusal, succeed, tasks, token

FEED = "/v1/subscriptions/feed"


def subscribe(orbit, name="feed", filter=None, **settings):
    return orbit.put(f"/v1/subscriptions/{name}", {"handler": name, "filter": filter or {}, **settings})


def events(orbit, name="feed"):
    return [task["input"] for task in tasks(orbit, handler=name)]


def submit(orbit, count=1, **fields):
    items = orbit.post("/v1/tasks/batch", {"tasks": [{"handler": "work", **fields}] * count})["items"]
    return [item["id"] for item in items]


def test_each_state_of_a_task_becomes_an_idempotent_task(engine):
    subscribe(engine)
    [task_id] = submit(engine, business_key="order 7")

    engine.worker("work").start_next().fail("x" * 5000)

    deliveries = tasks(engine, handler="feed")
    assert {(each["policy"]["safety"], each["source"]["id"]) for each in deliveries} == {("IDEMPOTENT", "feed")}
    *_, last = seen = events(engine)
    assert [(event["sequence"], event["state"]) for event in seen] == [(1, "QUEUED"), (2, "RUNNING"), (3, "FAILED")]
    assert (last["kind"], last["id"], last["handler"], last["business_key"]) == ("task", task_id, "work", "order 7")
    assert last["at"] == engine.get(f"/v1/tasks/{task_id}")["completed_at"]
    assert (last["error"]["code"], len(last["error"]["message"])) == ("PERMANENT", 1024)


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"kind": "workflow"}, ["flow RUNNING", "flow PAUSED", "flow RUNNING", "flow SUCCEEDED"]),
        ({"states": ["SUCCEEDED"]}, ["step SUCCEEDED", "flow SUCCEEDED"]),
        ({"definition": "flow", "states": ["PAUSED", "FAILED"]}, ["flow PAUSED"]),
        ({"definition": "other"}, []),
        ({"handler": "work"}, ["work QUEUED"]),
        ({"queue_id": "side"}, ["work QUEUED"]),
        ({"business_key": "k"}, ["work QUEUED"]),
    ],
)
def test_a_filter_picks_events(orbit, filter, expected):
    orbit.put("/v1/queues/side", {})
    orbit.post("/v1/workflow-definitions", ONE_STEP)
    subscribe(orbit, filter=filter)

    submit(orbit, queue_id="side", business_key="k")
    instance = orbit.post("/v1/workflows", {"definition": "flow"})
    orbit.post(f"/v1/workflows/{instance['id']}/pause")
    orbit.post(f"/v1/workflows/{instance['id']}/resume")
    orbit.worker("step", run=succeed)

    assert [f"{event['handler'] or event['definition']} {event['state']}" for event in events(orbit)] == expected


def test_deliveries_and_their_retries_cause_no_further_deliveries(orbit):
    subscribe(orbit)
    subscribe(orbit, "other")
    orbit.worker("feed", "other", run=lambda attempt: attempt.fail())

    submit(orbit)
    retried = orbit.post(f"/v1/tasks/{tasks(orbit, handler='feed')[0]['id']}/retry")
    orbit.post(f"/v1/tasks/{retried['id']}/retry")

    views = orbit.get("/v1/subscriptions")["items"]
    assert [(view["matched"], view["backlog"], view["failed"]) for view in views] == [(1, 0, 1), (1, 0, 1)]


def test_a_delivery_commits_with_its_event_or_not_at_all(orbit):
    subscribe(orbit, filter={"states": ["QUEUED"]})

    for rounds in range(25):
        orbit.send("POST", "/v1/tasks", {"handler": "work"})
        crash_after(orbit, rounds)
        orbit.run_until_idle()
        orbit.start()

    made = [task["id"] for task in tasks(orbit, handler="work")]
    assert 0 < len(made) < 25
    assert [(event["sequence"], event["id"]) for event in events(orbit)] == list(enumerate(made, 1))


def test_past_the_backlog_limit_events_become_a_gap(engine):
    subscribe(engine, filter={"states": ["QUEUED"]}, max_backlog=2)
    submit(engine, 4)
    engine.restart()
    submit(engine)

    engine.worker("feed").start_next().succeed()
    submit(engine, 2)

    view, gaps = engine.get(FEED), list(engine.items(f"{FEED}/gaps"))
    assert [event["sequence"] for event in events(engine)] == [1, 2, 6]
    assert [(gap["first_sequence"], gap["last_sequence"], gap["count"]) for gap in gaps] == [(7, 7, 1), (3, 5, 3)]
    assert (view["matched"], view["backlog"], view["dropped"], view["last_gap"]) == (7, 2, 4, gaps[0])


def test_deliveries_take_no_room_from_producers_nor_producers_from_them(orbit):
    orbit.put("/v1/queues/default", {"max_backlog": 2})
    subscribe(orbit)
    submit(orbit)
    orbit.restart()

    statuses = [orbit.request("POST", "/v1/tasks", {"handler": "work"}).status for _ in range(2)]
    orbit.worker("feed", run=succeed)

    assert statuses == [201, 429]
    assert len(events(orbit)) == 2
    assert orbit.request("POST", "/v1/tasks", {"handler": "work"}).status == 429


def test_deliveries_that_a_deleted_subscription_leaves_take_room_until_they_are_cancelled(orbit):
    orbit.put("/v1/queues/default", {"max_backlog": 2})
    subscribe(orbit)
    submit(orbit)
    orbit.request("DELETE", FEED)
    assert orbit.request("POST", "/v1/tasks", {"handler": "work"}).status == 429

    [left] = tasks(orbit, handler="feed")
    orbit.post(f"/v1/tasks/{left['id']}/cancel")

    assert orbit.request("POST", "/v1/tasks", {"handler": "work"}).status == 201


def test_a_stalled_consumer_costs_one_row_however_much_it_misses(orbit):
    subscribe(orbit, max_backlog=10)
    orbit.worker("work", capacity=1000, run=succeed)

    for _ in range(5):
        submit(orbit, 200)

    assert orbit.get("/v1/queues/default")["counts"]["ready"] == 10
    assert [gap["count"] for gap in orbit.items(f"{FEED}/gaps")] == [2990]


def test_without_subscriptions_no_event_is_even_sent(orbit):
    subscribe(orbit)
    orbit.request("DELETE", FEED)
    [ownership] = orbit.node.node_state.ownerships.values()
    heard = []
    ownership.context.dispatcher.tap = lambda actor, message: heard.append(type(actor).__name__)

    submit(orbit)

    assert "QueueActor" in heard
    assert "SubscriptionsActor" not in heard


def test_create_replace_and_delete(engine):
    body = {"name": "feed", "handler": "feed"}
    replies = [engine.request("POST", "/v1/subscriptions", each) for each in (body, body, {**body, "priority": 3})]
    assert [reply.status for reply in replies] == [201, 200, 409]
    assert engine.get("/v1/handlers/needed")["items"][0]["needed_by"] == "subscription 'feed'"
    submit(engine)
    assert subscribe(engine, priority=3)["backlog"] == 1

    engine.request("DELETE", FEED)
    submit(engine)
    subscribe(engine)
    engine.worker("feed", run=succeed)

    assert [task["state"] for task in tasks(engine, handler="feed")] == ["SUCCEEDED"]
    assert engine.get(FEED)["backlog"] == 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"filter": {"handler": "a", "definition": "b"}}, "can match nothing"),
        ({"filter": {"kind": "workflow", "states": ["QUEUED"]}}, "can match nothing"),
        ({"filter": {"queue_id": "nowhere"}}, "does not exist"),
        ({"queue_id": "nowhere"}, "does not exist"),
        ({"handler": "é" * 200}, "`handler` is over"),
        ({"name": "other"}, "`name` differs"),
    ],
)
def test_bad_settings_are_refused(orbit, body, words):
    assert words in refusal(orbit.request("PUT", FEED, {"handler": "feed", **body}))[1]
    assert orbit.get("/v1/subscriptions")["items"] == []


def test_a_limited_token_hears_only_of_its_own_queues(orbit):
    orbit.put("/v1/queues/mine", {})
    orbit.post("/v1/workflow-definitions", ONE_STEP)
    limited = token(orbit, "subscriptions:read", "subscriptions:write", queues=["mine"])
    body = {"handler": "feed", "queue_id": "mine"}
    subscribe(orbit, "wide", queue_id="mine")
    orbit.request("PUT", FEED, body, limited)

    submit(orbit)
    orbit.post("/v1/workflows", {"definition": "flow"})
    own = submit(orbit, queue_id="mine")

    assert [event["id"] for event in events(orbit)] == own
    assert [each["name"] for each in orbit.request("GET", "/v1/subscriptions", None, limited).json["items"]] == ["feed"]
    refused = [
        orbit.request("PUT", FEED, {**body, "queue_id": "default"}, limited),
        orbit.request("PUT", FEED, {**body, "filter": {"queue_id": "default"}}, limited),
        orbit.request("PUT", "/v1/subscriptions/wide", body, limited),
        orbit.request("DELETE", "/v1/subscriptions/wide", None, limited),
    ]
    assert {reply.status for reply in refused} == {403}
