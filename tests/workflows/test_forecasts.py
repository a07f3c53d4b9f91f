"""What waiting work can still call, as the forecast routes and /v1/handlers/needed tell it."""

import json

import pytest

from orbit.actors.forecasts import page
from orbit.testing.engine import Engine
from tests.workflows import helpers as b
from tests.workflows.helpers import call, each, loop, paged, ref, start, task, wait
from tests.workflows.random_runs import Story

ANY = {"is": "unknown"}


def listed(engine, kind="workflows", **query):
    return list(engine.items(f"/v1/forecasts/{kind}", **query))


def calls(engine, kind="workflows", **query):
    return [each for work in listed(engine, kind, **query) for each in work["calls"]]


def shown(part):
    """A value, with `?` for an unknown part and `handler.path` for a future result."""
    match part["is"]:
        case "known":
            return part["value"]
        case "object":
            return {name: shown(member) for name, member in part["members"].items()}
        case "array":
            return list(map(shown, part["items"]))
        case "result":
            return ".".join(map(str, [part["handler"], *part.get("path", ())]))
        case "list_of":
            return [shown(part["item"]), ...]
        case "one_of" | "first_of":
            return tuple(map(shown, part["options"]))
    return "?"


def inputs(engine, handler="work"):
    return [shown(each["input"]) for each in calls(engine) if each["handler"] == handler]


def can_be(part, value):
    match part["is"]:
        case "known":
            return part["value"] == value
        case "object":
            members = part["members"]
            return (
                isinstance(value, dict)
                and members.keys() == value.keys()
                and all(can_be(members[name], value[name]) for name in value)
            )
        case "array":
            return (
                isinstance(value, list) and len(part["items"]) == len(value) and all(map(can_be, part["items"], value))
            )
        case "one_of" | "first_of":
            return any(can_be(option, value) for option in part["options"])
    return True


@pytest.mark.parametrize("seed", range(25))
def test_every_call_was_forecast_at_every_moment_before_it(seed, monkeypatch):
    moments = []

    def look(engine, event):
        whole = calls(engine)
        with monkeypatch.context() as patch:
            patch.setattr(page, "ENTRIES_PER_PAGE", 7)
            assert calls(engine) == whole
        needed = {need["handler"] for need in engine.get("/v1/handlers/needed")["items"]}
        whole += calls(engine, "tasks")
        assert needed == {each["handler"] for each in whole}
        moments.append((whole, {made["id"] for made in engine.items("/v1/tasks")}))
        if story.flow.state == "FAILED":  # Recovering it brings back calls that were rightly left out.
            judge(engine)
        event()

    def judge(engine):
        tasks = list(engine.items("/v1/tasks"))
        for expected, made in moments:
            for later in tasks:
                alike = (c for c in expected if c["handler"] == later["handler"])
                assert later["id"] in made or any(can_be(c["input"], later["input"]) for c in alike), later["input"]
        moments.clear()

    with Engine() as engine:
        story = Story(engine, seed, look)
        story.play()
        judge(engine)
        assert listed(engine) == []


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ({"a": ref("input", "n"), "b": ref("steps", "go", "x")}, {"a": 5, "b": "?"}),
        ([ref("steps", "made", "id", 0), {"$literal": {"$ref": 1}}], ["source.id.0", {"$ref": 1}]),
        ({"$if": [{"$gt": [ref("input", "n"), 4]}, "large", ref("steps", "go")]}, "large"),
        ({"$if": [ref("steps", "go"), {"a": 1}, {"b": 2}]}, ({"a": 1}, {"b": 2})),
        ({"$and": [ref("steps", "go"), {"$not": True}]}, False),
        ({"$first": [ref("input", "absent"), ref("steps", "made"), 0]}, "source"),
        ({"$first": [ref("steps", "maybe"), 0]}, ("source", 0)),
        ({"$join": ["n-", ref("input", "n"), {"$status": "go"}]}, "n-5SUCCEEDED"),
    ],
)
def test_what_is_known_of_an_input_is_worked_out(fast_engine, expression, expected):
    made = task(handler="source", after=["go"])
    steps = {
        "go": wait(),
        "made": made,
        "maybe": made | {"when": ref("steps", "go")},
        "use": task(expression, after=["go"]),
    }
    start(fast_engine, steps, {"n": 5})

    assert inputs(fast_engine) == [expected]


def test_steps_that_are_finished_or_can_no_longer_run_are_left_out(engine, worker):
    steps = {
        "first": task("first", on_failure="rescue", compensate="undo"),
        "go": wait(after=["first"]),
        "rescue": task("rescue", compensate="undo"),
        "unchosen": task("unchosen", after=["go"], when={"$eq": [ref("steps", "first"), 2]}),
        "beyond": task("beyond", after=["unchosen"]),
        "chosen": task("chosen", after=["go"]),
    }
    start(engine, steps)
    assert sorted(inputs(engine)) == ["beyond", "chosen", "rescue", "unchosen"]

    worker.start_next().succeed(1)
    b.evict(engine)

    assert inputs(engine) == ["chosen"]
    assert inputs(engine, "undo") == [{"input": "first", "output": 1}]


def test_a_map_has_its_items_to_come_and_owes_compensations(engine, worker):
    steps = {"all": each([1, 2, 3], concurrency=1, compensate="undo"), "sum": task(ref("steps", "all"), handler="sum")}
    flow = start(engine, steps)
    worker.start_next().succeed("one")

    assert inputs(engine) == [3]
    assert inputs(engine, "sum") == [[("one", "work"), ...]]
    assert {each["input"]: each["output"] for each in inputs(engine, "undo")} == {1: "one", 2: "work", 3: "work"}
    flow.control("cancel")
    assert inputs(engine) == inputs(engine, "sum") == []


def test_a_source_has_its_stored_page_and_later_ones(engine, worker):
    start(engine, {"all": paged(concurrency=1)})
    worker.start_next().succeed({"items": ["a", "b"], "next_cursor": 7})

    assert inputs(engine) == ["b", "source.items.None"]
    assert [each["cursor"] for each in inputs(engine, "source")] == ["source.next_cursor", 7]


def test_a_loop_is_given_its_state_and_then_its_own_results(fast_engine):
    start(fast_engine, {"go": wait(), "many": loop(3, 5, after=["go"]), "once": loop(3, 1, after=["go"], state=9)})

    assert sorted(inputs(fast_engine), key=str) == [0, 9, "work"]


def test_a_child_is_followed_before_it_starts_and_while_it_runs(fast_engine):
    engine, worker = fast_engine, fast_engine.worker(*b.HANDLERS)
    inner = {"make": task(ref("input", "n")), "hold": wait(after=["make"])}
    b.publish(engine, inner, "child", output={"made": ref("steps", "make")})
    steps = {"go": wait(), "sub": call(input={"n": 4, "m": ref("steps", "go")}), "use": task(ref("steps", "sub"))}
    flow = start(engine, steps)
    assert [(each["step"], shown(each["input"])) for each in calls(engine)] == [
        (["sub", "make"], 4),
        (["use"], {"made": "work"}),
    ]

    flow.signal()
    worker.start_next().succeed("old")

    assert inputs(engine) == [{"made": "old"}]


def test_a_look_changes_and_wakes_nothing(engine):
    flow = start(engine, {"go": wait(), "later": task(after=["go"])})
    assert flow.id in json.dumps(engine.get("/v1/node/actors/workflow"))
    b.evict(engine)
    before = flow.get(), b.sql(engine, "SELECT body FROM orbit_instances")

    assert inputs(engine) == [None]

    assert flow.id not in json.dumps(engine.get("/v1/node/actors/workflow"))
    assert (flow.get(), b.sql(engine, "SELECT body FROM orbit_instances")) == before


def test_pages_are_bounded_in_bytes_and_lose_nothing(fast_engine):
    engine, large = fast_engine, "x" * (b.MIB - 100)
    start(engine, {"go": wait(), "all": each(list(range(12)), input=[ref("item"), ref("input")], after=["go"])}, large)
    for number in range(12):
        engine.post("/v1/tasks", {"handler": "work", "input": [number, large]})

    for kind in ("workflows", "tasks"):
        assert len(engine.request("GET", f"/v1/forecasts/{kind}").body) < 10 * b.MIB
        assert sorted(each["input"]["value"][0] for each in calls(engine, kind)) == list(range(12))


def test_a_limited_token_sees_no_input_of_another_queue(fast_engine):
    engine = fast_engine
    engine.put("/v1/queues/mail", {})
    start(engine, {"go": wait(), "pay": task("secret", after=["go"]), "tell": task("secret", queue_id="mail")})
    engine.post("/v1/tasks", {"handler": "work", "input": "secret"})
    engine.put("/v1/schedules/nightly", {"handler": "work", "cron": "@daily", "input": "secret"})
    limited = b.token(engine, "workflows:read", "tasks:read", "schedules:read", queues=["mail"])

    def get(path):
        return engine.request("GET", f"/v1/forecasts/{path}", token=limited)

    [hidden] = get("workflows").json["items"]
    assert (hidden["id"], hidden["unread"], [each["input"] for each in hidden["calls"]]) == (None, "FORBIDDEN", [ANY])
    assert [work["calls"][0]["queue_id"] for work in get("tasks").json["items"]] == ["mail"]
    assert get("schedules").json["items"] == []
    assert get("tasks?queue_id=default").status == 403


def test_a_damaged_instance_is_named_and_the_others_are_read(fast_engine):
    steps = {"go": wait(), "later": task(after=["go"])}
    lost = start(fast_engine, steps)
    b.sql(fast_engine, "DELETE FROM orbit_activations")
    sound = start(fast_engine, steps)

    assert [(work["id"], work.get("unread")) for work in listed(fast_engine)] == [
        (lost.id, "DAMAGED"),
        (sound.id, None),
    ]


def test_needed_handlers_say_so_when_there_are_too_many_instances_to_be_sure(fast_engine):
    engine = fast_engine
    b.publish(engine, {"go": wait(), **{f"s{n}": task(after=["go"], when=False) for n in range(300)}})
    engine.post("/v1/workflows", {"definition": "flow"})
    assert engine.get("/v1/handlers/needed")["items"] == []

    engine.post("/v1/workflows/batch", {"workflows": [{"definition": "flow"}] * 70})

    assert "unless all are past it" in json.dumps(engine.get("/v1/handlers/needed", served="false"))
    engine.worker("work")
    assert engine.get("/v1/handlers/needed", served="false")["items"] == []


def test_values_that_grow_or_deepen_with_each_child_are_given_as_unknown(fast_engine):
    def nested(value, depth):
        return nested([value], depth - 1) if depth else value

    for name, grown in (("deep", lambda value: nested(value, 55)), ("wide", lambda value: [value] * 50)):
        b.publish(fast_engine, {"sub": task(ref("input"))}, name, output=ref("steps", "sub"))
        for _ in range(14):
            b.publish(
                fast_engine, {"sub": call(name, input=grown(ref("input")))}, name, output=grown(ref("steps", "sub"))
            )
        steps = {"go": wait(), "sub": call(name, input=ref("steps", "go")), "use": task(ref("steps", "sub"))}
        start(fast_engine, steps)

    assert len(calls(fast_engine)) == 4
