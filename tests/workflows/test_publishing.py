import pytest

from tests.workflows.helpers import MIB, Instance, call, each, poll, publish, ref, refusal, start, task, timer, wait

MISTAKES = {
    "cycle": ({"a": task(after=["b"]), "b": task(ref("steps", "a"))}, "cycle, 'a' -> 'b' -> 'a'"),
    "own output": ({"a": task(ref("steps", "a"))}, "cycle"),
    "route back": ({"a": task(), "b": task(after=["a"], on_failure="a")}, "cycle"),
    "unknown after": ({"a": task(after=["nope"])}, "step 'a' refers to unknown step 'nope'"),
    "unknown ref": ({"a": task(ref("steps", "nope"))}, "step 'a' refers to unknown step 'nope'"),
    "unknown route": ({"a": task(on_failure="nope")}, "step 'a' refers to unknown step 'nope'"),
    "unknown root": ({"a": task(ref("item"))}, "step 'a', `input`: `$ref` here begins with"),
    "unknown operator": ({"a": task({"$add": [1, 2]})}, "'$add' is not an operator"),
    "operator among fields": ({"a": task({"$ref": ["input"], "b": 1})}, "`$literal`"),
    "no else": ({"a": task({"$if": [True, 1]})}, "the value if it is false"),
    "one operand": ({"a": task(when={"$eq": [1]})}, "exactly two"),
    "unknown kind": ({"a": {"kind": "SLEEP"}}, "step 'a': Invalid value 'SLEEP' - at `$.kind`: give a `kind`"),
    "no kind": ({"a": task(), "b": {}}, "step 'b': Object missing required field `kind`: give a `kind` out of TASK"),
    "not an object": ({"a": 3}, "Expected `object`"),
    "unknown field": ({"a": task(), "b": task(retries=3)}, "step 'b': Object contains unknown field `retries`"),
    "guessed field": ({"a": timer(1, at=3)}, "a TIMER step takes after, when"),
    "wrong type": ({"a": each([], concurrency="2")}, "step 'a': Expected `int`, got `str` - at `$.concurrency`"),
    "no handler": ({"a": {"kind": "TASK"}}, "a TASK step needs `handler`"),
    "child's version on a task": ({"a": task(version=2)}, "give a handler's as `handler_version`"),
    "no name": ({"": task()}, "a step needs a name"),
    "long name": ({"é" * 128: task()}, "255 bytes"),
    "two times": ({"a": timer(1, until="2030-01-01T00:00:00Z")}, "`duration_ms` or `until`"),
    "two delays": ({"a": task(delay_ms=1, available_at="2030-01-01T00:00:00Z")}, "`delay_ms` or `available_at`"),
    "hidden wait": ({"a": timer(1, internal=True)}, "give `duration_ms` 0"),
    "negative time": ({"a": timer(-1)}, "step 'a': `duration_ms` needs"),
    "constant condition": ({"a": task(when="yes")}, "true or false"),
    "constant items": ({"a": each(3)}, "needs a list"),
    "items and source": ({"a": each([], source={"handler": "source"})}, "`items` or `source`"),
    "no maximum": ({"a": {"kind": "LOOP", "handler": "work", "until": True}}, "max_iterations"),
    "bad schema": ({"a": wait(schema={"type": "nope"})}, "not a valid, self-contained JSON Schema"),
    "schema without signal": ({"a": poll(schema={})}, "give `signal` too"),
    "unknown child": ({"a": call("nope")}, "step 'a': `definition` 'nope' is not published"),
    "compensation input": ({"a": task(compensate={"handler": "undo", "input": 1})}, "leave its `input` out"),
}


def try_to_publish(engine, steps, **fields):
    return engine.request("POST", "/v1/workflow-definitions", {"name": "flow", "steps": steps, **fields})


@pytest.mark.parametrize(("steps", "said"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused_and_named(fast_engine, steps, said):
    refused = refusal(try_to_publish(fast_engine, steps))

    assert refused.startswith("INVALID_ARGUMENT") and said in refused
    assert fast_engine.get("/v1/workflow-definitions")["items"] == []


@pytest.mark.parametrize("option", [{"policy": {"max_attempts": 3}}, {"handler_version": 2}, {"mutex_key": "m"}])
def test_a_task_option_on_a_child_is_refused(fast_engine, option):
    publish(fast_engine, {}, "child")

    assert f"`{min(option)}` is for a task" in refusal(try_to_publish(fast_engine, {"a": call(**option)}))


def test_limits_are_refused_by_name(fast_engine):
    engine = fast_engine
    assert "10000 steps" in refusal(try_to_publish(engine, {str(n): timer(1) for n in range(10_001)}))
    assert "1 MiB" in refusal(try_to_publish(engine, {"a": task("x" * MIB)}))
    assert "8 MiB" in refusal(try_to_publish(engine, {str(n): task("x" * (MIB - 9)) for n in range(9)}))
    assert "'nope' does not exist" in refusal(try_to_publish(engine, {"a": task(queue_id="nope")}))
    assert "`output` refers to unknown step" in refusal(try_to_publish(engine, {}, output=ref("steps", "a")))

    publish(engine, {}, "level 1")
    for level in range(2, 17):
        publish(engine, {"down": call(f"level {level - 1}")}, f"level {level}")
    assert "limit of 16" in refusal(try_to_publish(engine, {"down": call("level 16")}))


def test_versions_are_immutable_and_numbered_by_content(engine):
    first, second = {"a": timer(1)}, {"a": timer(2)}

    replies = [try_to_publish(engine, steps) for steps in (first, first, second)]
    engine.restart()
    replies.append(try_to_publish(engine, first))

    assert [(reply.status, reply.json["version"]) for reply in replies] == [(201, 1), (200, 1), (201, 2), (200, 1)]
    assert refusal(try_to_publish(engine, second, version=1)).startswith("CONFLICT")
    assert engine.get("/v1/workflow-definitions/flow", version=1)["definition"]["steps"]["a"]["duration_ms"] == 1000


def test_an_instance_and_its_key_keep_their_version_through_a_deploy(engine):
    publish(engine, {"a": wait()}, output="old")
    request = {"definition": "flow", "input": {"n": 1}, "idempotency_key": "once"}
    old = Instance(engine, engine.post("/v1/workflows", request)["id"])

    new = start(engine, {}, output="new")
    engine.restart()
    repeat = engine.request("POST", "/v1/workflows", request)
    old.signal()

    assert (repeat.status, repeat.json["id"]) == (200, old.id)
    assert refusal(engine.request("POST", "/v1/workflows", {**request, "input": 2})).startswith("CONFLICT")
    assert (old.outcome, new.outcome) == (("SUCCEEDED", "old"), ("SUCCEEDED", "new"))


def test_names_are_any_text(engine, worker):
    names = ["a", "A", "a ", "$ref", "'; --\0", "é" * 127]
    flow = start(engine, {name: task(name) for name in names}, name="/" * 255, output=[ref("steps", n) for n in names])
    engine.restart()

    for attempt in worker.running:
        attempt.succeed(attempt.input)

    assert flow.outcome == ("SUCCEEDED", names)
