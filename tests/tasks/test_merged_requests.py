"""Requests that arrive together share a turn, and each is answered as if it had come alone."""

from tests.tasks.helpers import Task, body, new_token


def test_each_gets_its_own_receipts_and_refusals(fast_engine):
    other = new_token(fast_engine)
    requests = [
        ([body(input=1, idempotency_key="one"), {"handler": 5}], None),
        ([body(input=2, queue_id="absent"), body(input=3)], None),
        ([body(input=1, idempotency_key="one"), body(input=4, idempotency_key="one")], None),
        ([body(input=5)], other["token"]),
    ]

    sent = [fast_engine.send("POST", "/v1/tasks/batch", {"tasks": tasks}, token) for tasks, token in requests]
    answers = [fast_engine.wait(each).json["items"] for each in sent]

    def outcome(item):
        return item["error"]["code"] if item.get("error") else Task(fast_engine, item["id"])["input"]

    outcomes = [list(map(outcome, items)) for items in answers]
    assert outcomes == [[1, "INVALID_ARGUMENT"], ["NOT_FOUND", 3], [1, "CONFLICT"], [5]]
    assert answers[2][0]["id"] == answers[0][0]["id"]
    assert Task(fast_engine, answers[3][0]["id"])["source"]["id"] == other["id"]
