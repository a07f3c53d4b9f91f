"""What is refused, by name, and that everything else comes back exactly as it was sent."""

import pytest
from msgspec import Raw

from tests.tasks.helpers import body, counts, refusal, submit, uncertain

MIB = 2**20
INVALID, TOO_LARGE = (400, "INVALID_ARGUMENT"), (413, "TOO_LARGE")
AWKWARD = [
    b"123456789012345678901234567890123456789012345678901234567890",
    b"-0.0",
    b"0.1000000000000000055511151231257827",
    b"1E+2",
    b'{"z":1,"a":{"y":2,"b":3}}',
    b'{ "spaced" : [ 1 , 2 ] }',
    b'"nul \\u0000 \\ud83d\\ude00 \\u00e9"',
    '"Ελληνικά 日本語 עברית 😀"'.encode(),
    b'"\'); DROP TABLE orbit_tasks; -- \\\\ %s"',
    b"[" * 64 + b"]" * 64,
    b'"' + b"x" * (MIB - 2) + b'"',
]


def nested(depth):
    return Raw(b"[" * depth + b"]" * depth)


def test_inputs_and_results_come_back_byte_for_byte(engine):
    tasks = [submit(engine, input=Raw(value)) for value in AWKWARD]
    engine.restart()
    worker = engine.worker("job", run=lambda attempt: attempt.succeed(attempt.grant.input))
    engine.restart()

    assert [bytes(attempt.grant.input) for attempt in worker.attempts] == AWKWARD
    for task, value in zip(tasks, AWKWARD, strict=True):
        assert b'"input":%b,"result":%b,' % (value, value) in engine.request("GET", task.path).body


def test_the_longest_and_oddest_names_fit_every_column(engine):
    name = "\x01" * 255
    engine.put(f"/v1/queues/{'%01' * 255}", {})
    keys = dict.fromkeys(("queue_id", "idempotency_key", "business_key", "mutex_key", "fairness_key"), name)
    longest = {"total_timeout_ms": 100 * 365 * 86_400_000, "start_by": "3999-12-31T23:59:59Z"}
    task = submit(engine, name, handler_version=2**31 - 1, priority=-(2**31), **keys, **longest)

    engine.restart()

    assert keys.items() <= engine.get(task.path).items()
    assert counts(engine, "%01" * 255) == {"ready": 1}


REFUSED = [
    *[
        (field, "é" * 128, INVALID, "255")
        for field in ("handler", "idempotency_key", "business_key", "mutex_key", "fairness_key")
    ],
    ("handler", "", INVALID, "length"),
    ("input", "x" * (MIB - 1), TOO_LARGE, "1 MiB"),
    ("input", nested(65), INVALID, "64"),
    ("input", Raw(b"9" * 4301), INVALID, "4,300 digits"),
    ("input", Raw(b"[1e400]"), INVALID, "send a string"),
    ("mutex_key", " m", INVALID, "space"),
    ("mutex_key", "m ", INVALID, "space"),
    ("queue_id", "missing", (404, "NOT_FOUND"), "PUT"),
    ("colour", "red", INVALID, "unknown"),
    ("priority", "URGENT", INVALID, "URGENT"),
    ("priority", 2**31, INVALID, "<="),
    ("handler_version", 0, INVALID, ">="),
    ("delay_ms", -1, INVALID, ">="),
    ("delay_ms", 10**30, INVALID, ""),
    ("available_at", "2030-01-01T00:00:00", INVALID, "timezone"),
    ("available_at", "9999-01-01T00:00:00Z", INVALID, "3999"),
    ("start_by", "0001-01-01T00:00:00+01:00", INVALID, "1970"),
    ("max_attempts", 0, INVALID, ">="),
    ("safety", "SAFE", INVALID, "SAFE"),
    ("attempt_timeout_ms", 0, INVALID, ">="),
    ("backoff", {"factor": 0.5}, INVALID, "factor"),
]


def test_a_bad_field_is_refused_by_name_alone_or_in_a_batch(fast_engine):
    for field, value, expected, hint in REFUSED:
        bad = body(**{field: value})
        reply = fast_engine.request("POST", "/v1/tasks", bad)
        message = reply.json["error"]["message"]
        assert (refusal(reply), field in message, hint in message) == (expected, True, True), message

        items = fast_engine.post("/v1/tasks/batch", {"tasks": [body(input=1), bad, body(input=2)]})["items"]
        assert [item.get("error", {}).get("code") for item in items] == [None, expected[1], None]
    assert counts(fast_engine) == {"ready": 2 * len(REFUSED)}


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b"[]",
        b'{"handler":"\xff"}',
        b'{"handler":"\\ud800"}',
        b'{"handler":"job","input":"\xff"}',
        b'{"handler":"job","input":NaN}',
        b'{"handler":"job","delay_ms":1,"available_at":"2030-01-01T00:00:00Z"}',
        b'{"handler":"job","input":%b}' % bytes(nested(100_000)),
    ],
    ids=lambda content: repr(content[:40]),
)
def test_a_malformed_body_is_refused_and_makes_nothing(fast_engine, content):
    reply = fast_engine.request("POST", "/v1/tasks", content)
    assert (refusal(reply), len(reply.json["error"]["request_id"]), counts(fast_engine)) == (INVALID, 32, {})


def test_a_batch_or_a_wait_has_at_most_a_thousand_items(fast_engine):
    assert refusal(fast_engine.request("POST", "/v1/tasks/batch", {"tasks": [body()] * 1001})) == TOO_LARGE
    assert refusal(fast_engine.request("POST", "/v1/tasks/wait", {"ids": ["0" * 32] * 1001})) == TOO_LARGE
    assert fast_engine.post("/v1/tasks/batch", {"tasks": []}) == {"items": []}
    assert counts(fast_engine) == {}


def test_an_unstorable_result_harms_no_other_task_on_the_connection(fast_engine):
    tasks = [submit(fast_engine, safety="IDEMPOTENT") for _ in range(3)]
    worker = fast_engine.worker("job")

    for attempt, result in zip(worker.running, ["x" * (MIB - 1), nested(65), "x" * (MIB - 2)], strict=True):
        attempt.succeed(result)

    assert [task["state"] for task in tasks] == ["FAILED", "FAILED", "SUCCEEDED"]
    assert "1 MiB" in tasks[0]["error"]["message"]
    assert all(attempt.acknowledged for attempt in worker.attempts)


def test_a_resolution_has_the_same_limit(fast_engine):
    task = uncertain(fast_engine)
    reply = fast_engine.request("POST", f"{task.path}/resolve", {"outcome": "SUCCEEDED", "result": "x" * MIB})
    assert (refusal(reply), task["state"]) == (TOO_LARGE, "RECONCILING")


def test_bad_queue_settings_are_refused(fast_engine):
    for settings in [{"max_concurrency": -1}, {"max_starts_per_second": 0}, {"max_backlog": None}, {"pause": True}]:
        assert refusal(fast_engine.request("PUT", "/v1/queues/default", settings)) == INVALID
    assert refusal(fast_engine.request("PUT", f"/v1/queues/{'q' * 256}", {})) == INVALID


def test_what_names_nothing_is_not_found(fast_engine):
    for path in ["/v1/tasks/" + "0" * 32, "/v1/tasks/" + "A" * 32, "/v1/tasks/x'--", "/v1/queues/none", "/v2/tasks"]:
        assert refusal(fast_engine.request("GET", path)) == (404, "NOT_FOUND")


def test_a_refusal_lists_what_would_do(fast_engine):
    def message(method, path, content=None):
        return fast_engine.request(method, path, content).json["error"]["message"]

    assert message("POST", "/v1/tasks", body(safety="SAFE")).endswith("use one of IDEMPOTENT, RECONCILE_ONLY")
    assert "the fields are handler, input," in message("POST", "/v1/tasks", {"handler": "job", "inpt": 1})
    assert "QUEUED" in message("GET", "/v1/tasks?state=waiting")
    assert "tasks:read" in message("POST", "/v1/tokens", {"name": "reader", "scopes": ["read"]})
