"""Built workflows do on a real node what their code says."""

import random
from dataclasses import dataclass, field
from itertools import count

import pytest

from orbit_sdk import App, Client, WorkflowFailed
from tests.flow import books
from tests.flow.books import Order, Payment, Receipt, Review, Volume, print_volume
from tests.support import eventually

FLAGS = 3


@pytest.fixture(scope="module")
def worker(serve_app):
    return serve_app("tests.flow.books:app", ".")


@pytest.fixture
def client(flow_node, worker, point_at):
    point_at(flow_node)
    with Client() as client:
        yield client


def order(id, cents=100, manuscript="Atlas", **more):
    return Order(id, cents, Payment(f"card-{id}"), manuscript, **more)


def test_a_small_order_needs_no_review(client):
    assert client.start(books.print_books, order("small")).result(60) == Receipt("card-small/EUR: Atlas 1, Atlas 2")


def test_a_review_may_leave_out_its_defaults(client):
    handle = client.start(books.print_books, order("large", 60_000))
    handle.signal("review", {}, correlation_key="large")

    assert handle.result(60) == Receipt("card-large/EUR: Atlas 1, Atlas 2")


def test_a_rejection_fails_the_order_and_refunds_it(client, worker):
    handle = client.start(books.print_books, order("odd", 60_000))
    handle.signal("review", Review(rejected=True, reason="Looks odd"), correlation_key="odd")

    with pytest.raises(WorkflowFailed) as failed:
        handle.result(60)
    assert (failed.value.failure.code, failed.value.failure.message) == ("rejected", "Looks odd")
    eventually(lambda: "Refunded card-odd/EUR to card-odd" in worker.log)


def test_maps_loops_and_children(client):
    assert client.start(books.repeats, order("many", tags=["x", "y"])).result(60) == {
        "child": "Atlas 1",
        "children": ["Atlas 1", "extra 2"],
        "tagged": ["x 0", "y 1"],
        "patchy": [None, "Atlas 1"],
        "counts": [3, 1, 3],
        "loops": [3, "Atlas++"],
        "others": ["9 to 5", "by name"],
    }


@pytest.mark.parametrize(
    ("coupon", "expected"), [(None, "SUCCEEDED Atlas"), ("Gift", "SUCCEEDED Gift"), ("endless", "TIMED_OUT 9 to 5")]
)
def test_optional_values_and_a_poll_that_runs_out(client, coupon, expected):
    assert client.start(books.impatient, order("poll", coupon=coupon)).result(60) == expected


def test_each_kind_is_compensated_with_typed_values_in_reverse_order(client, worker):
    with pytest.raises(WorkflowFailed):
        client.start(books.regretted, "Folly").result(60)

    assert [line for line in worker.log.splitlines() if line.startswith(("Pulped", "Rewound"))] == [
        "Pulped Folly 7 from None",
        *(f"Pulped Folly {number} from Folly {number}" for number in (6, 5, 4)),
        "Rewound Folly 1 from 3",
    ]


def test_the_failure_of_each_kind_can_be_caught(client):
    @App().workflow
    def catches(w, unlucky: Volume):
        with w.parallel():
            results = [
                w.call("call", books.reprint, unlucky),
                w.map("map", print_volume, [unlucky]),
                w.loop("loop", books.next_volume, unlucky, until=lambda volume: volume.number < 0, max_iterations=2),
            ]
        messages = []
        for result in results:
            with w.failed(result) as error:
                messages.append(error.message)
        return [w.first(message, "no error") for message in messages]

    call, mapped, loop = client.start(catches, Volume("v", 13)).result(60)
    assert "Out of paper" in call
    assert "Out of paper" in mapped
    assert '"number":15' in loop


def test_a_workflow_with_nothing_to_do_succeeds(client):
    app = App()
    no_steps = app.workflow(lambda w, input: input, name="no steps")
    no_items = app.workflow(lambda w, input: w.map("map", print_volume, input), name="no items")

    assert client.start(no_steps, 7).result(60) == 7
    assert client.start(no_items, []).result(60) == []


def test_values_survive_the_trip(client):
    @App().workflow
    def values(w, data):
        with w.when(data["flag"]):
            hours = w.task("hours", books.opening_hours)
        return [
            {"$ref": ["input"], "big": 2**80},
            w.first(data["missing"], data["none"], "fallback"),
            w.first({"hours": hours}, {"closed": True}),
            w.all(w.is_in(data["n"], [1, 2]), w.not_(data["flag"]), w.any(data["n"] < 0, data["n"] >= 2)),
            w.text(w.instance_id, "/", data["n"]),
        ]

    handle = client.start(values, {"flag": False, "none": None, "n": 2})
    assert handle.result(60) == [{"$ref": ["input"], "big": 2**80}, None, {"closed": True}, True, f"{handle.id}/2"]


def test_a_wide_join_waits_for_every_branch(client):
    @App().workflow
    def wide(w):
        with w.parallel():
            first = [w.task(f"first {number}", print_volume, Volume("a", number)) for number in range(20, 40)]
        with w.parallel():
            w.task("second", books.opening_hours)
            w.sleep("nap", 0)
        return first

    assert client.start(wide, None).result(60) == [f"a {number}" for number in range(20, 40)]


@dataclass
class Program:
    """Plans a random workflow, and notes for each step when it should run and what must have ended before it."""

    random: random.Random
    names: count = field(default_factory=count)
    steps: dict = field(default_factory=dict)

    def block(self, depth, conditions, earlier, parallel=False):
        plan, made = [], set()
        for _ in range(self.random.randint(0 if conditions else 1, 3)):
            statement, steps = self.statement(depth, conditions, earlier if parallel else earlier | made)
            plan.append(statement)
            made |= steps
        return plan, made

    def statement(self, depth, conditions, earlier):
        flag = self.random.randrange(FLAGS)
        kind = self.random.choice(["sleep", "when", "parallel", "catch"]) if depth else "sleep"
        if kind == "parallel":
            plan, made = self.block(depth - 1, conditions, earlier, parallel=True)
            return (kind, plan), made
        if kind == "when":
            plan, made = self.block(depth - 1, [*conditions, (flag, True)], earlier)
            if self.random.random() < 0.5:
                other, more = self.block(depth - 1, [*conditions, (flag, False)], earlier)
                return (kind, flag, plan, other), made | more
            return (kind, flag, plan, None), made
        name = f"step {next(self.names)}"
        self.steps[name] = (conditions, earlier)
        if kind == "sleep":
            return (kind, name), {name}
        plan, handling = self.block(depth - 1, [*conditions, (flag, True)], earlier | {name})
        return (kind, name, flag, plan), {name} | handling


def follow(w, flags, plan):
    for statement in plan:
        match statement:
            case "sleep", name:
                w.sleep(name, 0.001)
            case "parallel", inner:
                with w.parallel():
                    follow(w, flags, inner)
            case "when", flag, inner, other:
                with w.when(flags[flag]["on"]):
                    follow(w, flags, inner)
                if other is not None:
                    with w.otherwise():
                        follow(w, flags, other)
            case "catch", name, flag, inner:
                with w.sequence(), w.failed(w.task(name, print_volume, flags[flag]["fails_if_on"])):
                    follow(w, flags, inner)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(8, 25))])
def test_random_programs_run_exactly_the_steps_that_python_would_and_in_order(client, flow_node, seed):
    chance, expected = random.Random(seed), {}
    plan, _ = Program(chance, steps=expected).block(3, [], {"start"})

    def function(w, flags):
        w.sleep("start", 0)
        follow(w, flags, plan)

    workflow = App().workflow(function, name=f"random {seed}")
    for _ in range(3):
        flags = [chance.random() < 0.6 for _ in range(FLAGS)]
        handle = client.start(workflow, [{"on": on, "fails_if_on": Volume("v", 13 if on else 1)} for on in flags])
        handle.result(60)

        steps = flow_node.api.items(f"/v1/workflows/{handle.id}/steps")
        ran = {step["name"]: step for step in steps if step["state"] != "SKIPPED"}
        due = {name for name, (conditions, _) in expected.items() if all(flags[flag] == on for flag, on in conditions)}
        assert ran.keys() == due | {"start"}
        for name in due:
            assert all(ran[before]["ended_at"] <= ran[name]["started_at"] for before in expected[name][1] & ran.keys())
