import pytest

from orbit.testing.engine import Engine
from tests.workflows.helpers import MIB, publish, ref, start, task

INPUT = {"n": 2, "text": 'é"\n', "list": [1, {"deep": None}], "yes": True, "big": 2**80}
MISSING = ref("input", "nope")


@pytest.fixture(scope="module")
def shared():
    with Engine() as engine:
        yield engine


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (ref("input"), INPUT),
        (ref("input", "list", 1, "deep"), None),
        ({"in": [ref("input", "n"), "$5"]}, {"in": [2, "$5"]}),
        ({"$literal": MISSING}, MISSING),
        ({"$eq": [ref("input", "n"), 2.0]}, True),
        ({"$eq": [[True], [1]]}, False),
        ({"$eq": [{"a": 1, "b": 2}, {"b": 2, "a": 1}]}, True),
        ({"$ne": [None, False]}, True),
        ({"$lt": [ref("input", "big"), 2**80 + 1]}, True),
        ({"$le": ["b", "a"]}, False),
        ({"$gt": [2.5, 2]}, True),
        ({"$ge": [2, 2]}, True),
        ({"$in": [True, ref("input", "list")]}, False),
        ({"$in": [1, ref("input", "list")]}, True),
        ({"$and": [False, MISSING]}, False),
        ({"$or": [ref("input", "yes"), MISSING]}, True),
        ({"$not": ref("input", "yes")}, False),
        ({"$if": [ref("input", "yes"), ref("input", "n"), MISSING]}, 2),
        ({"$if": [False, MISSING, None]}, None),
        ({"$first": [MISSING, None, 3]}, None),
        ({"$join": [ref("input", "text"), -1.5, "!"]}, 'é"\n-1.5!'),
    ],
)
def test_an_expression_gives_its_value(shared, expression, value):
    assert start(shared, {}, INPUT, output=expression).outcome == ("SUCCEEDED", value)


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        (MISSING, "MISSING_VALUE"),
        (ref("input", "list", 2), "MISSING_VALUE"),
        (ref("input", "list", "0"), "MISSING_VALUE"),
        (ref("input", "text", 0), "MISSING_VALUE"),
        ({"$eq": [MISSING, None]}, "MISSING_VALUE"),
        ({"$first": [MISSING, MISSING]}, "MISSING_VALUE"),
        ({"$first": [{"$not": 1}, 2]}, "WRONG_TYPE"),
        ({"$if": [1, 2, 3]}, "WRONG_TYPE"),
        ({"$and": [True, 1]}, "WRONG_TYPE"),
        ({"$lt": [1, "2"]}, "WRONG_TYPE"),
        ({"$lt": [False, True]}, "WRONG_TYPE"),
        ({"$in": ["a", "abc"]}, "WRONG_TYPE"),
        ({"$join": ["a", None]}, "WRONG_TYPE"),
    ],
)
def test_a_bad_value_fails_its_step_before_any_task_is_made(shared, expression, code):
    flow = start(shared, {"a": task(expression)}, INPUT)

    assert flow.outcome == ("FAILED", code)
    assert flow.get()["error"]["message"].startswith("step 'a': ")
    assert flow.step("a")["task_id"] is None


def test_a_value_that_is_passed_along_keeps_its_bytes(engine, worker):
    value = b'{"z": 1.50, "a":\t[123456789012345678901234567890, "\\u0000\\u00e9"]}'
    publish(engine, {"a": task(ref("input", "v"))}, output=ref("steps", "a"))
    started = engine.post("/v1/workflows", b'{"definition": "flow", "input": {"v": %b}}' % value)

    attempt = worker.start_next()
    attempt.succeed(attempt.grant.input)
    engine.restart()

    assert b'"output":' + value in engine.request("GET", f"/v1/workflows/{started['id']}").body


@pytest.mark.parametrize(("spare", "state"), [(0, "SUCCEEDED"), (1, "FAILED")])
def test_a_merged_value_may_reach_the_limit_and_not_pass_it(engine, worker, spare, state):
    merged = [ref("steps", "a"), ref("steps", "b")]
    flow = start(engine, {"a": task(), "b": task(), "join": task(merged)}, output=merged)
    halves = ["x" * (MIB // 2), "y" * (MIB // 2 - len('["",""]') + spare)]

    for half in halves:
        worker.start_next().succeed(half)
    for attempt in worker.running:
        assert attempt.input == halves
        attempt.succeed()

    assert flow.outcome == (state, "TOO_LARGE" if spare else halves)


def test_a_derived_value_may_not_nest_too_deeply(shared):
    deep = []
    for _ in range(60):
        deep = [deep]

    flow = start(shared, {"a": task([[[[[ref("input")]]]]])}, deep)

    assert flow.state == "FAILED"
    assert "nesting limit of 64" in flow.get()["error"]["message"]
