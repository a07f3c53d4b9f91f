"""The steps and edges that a workflow function builds."""

from datetime import UTC, datetime, timedelta

import pytest

from orbit_sdk import App, Flow
from tests.flow import books
from tests.flow.books import Order, Review, capture, opening_hours, refund
from tests.flow.building import build, ref


def edges(definition):
    return {name: step.get("after", []) for name, step in definition["steps"].items()}


def test_straight_line_code_is_a_plain_chain():
    def chain(w):
        for name in "abc":
            w.task(name, "work")

    assert build(chain)["steps"] == {
        "a": {"kind": "TASK", "handler": "work"},
        "b": {"kind": "TASK", "handler": "work", "after": ["a"]},
        "c": {"kind": "TASK", "handler": "work", "after": ["b"]},
    }


def test_nested_conditions_are_joined_outer_first_and_the_next_step_always_runs():
    steps = build(books.print_books.function)["steps"]

    assert steps["rejected"]["when"] == {
        "$and": [
            {"$gt": [ref("input", "cents"), 50_000]},
            {"$eq": [{"$status": "review"}, "SUCCEEDED"]},
            {"$first": [ref("steps", "review", "rejected"), False]},
        ]
    }
    assert steps["review"]["tolerate"] == ["TIMED_OUT"]
    assert [name for name, step in steps.items() if step.get("always")] == ["expired", "rejected", "render"]
    assert [name for name, step in steps.items() if "when" in step] == ["review", "expired", "rejected"]


def test_blocks_fork_and_join():
    def forks(w, flag: bool):
        w.task("start", "work")
        with w.parallel():
            w.task("alone", "work")
            with w.sequence():
                w.task("one", "work")
                w.task("two", "work")
            with w.when(flag):
                w.task("yes", "work")
            with w.otherwise():
                w.task("no", "work")
            with w.sequence():
                pass
        w.task("end", "work")

    assert edges(build(forks)) == {
        **{name: ["start"] for name in ("alone", "one", "yes", "no")},
        "start": [],
        "two": ["one"],
        "end": ["alone", "two", "yes", "no"],
    }


def test_wide_blocks_in_a_row_keep_the_definition_linear():
    def wide(w):
        for stage in range(3):
            with w.parallel():
                for position in range(200):
                    w.task(f"{stage}.{position}", "work")

    built = build(wide)

    assert sum(map(len, edges(built).values())) == 4 * 200
    assert [step["kind"] for step in built["steps"].values() if step.get("internal")] == ["TIMER", "TIMER"]


def test_a_step_takes_every_task_option_over_its_handlers_own():
    app = App()

    @app.task(queue="slow", version=2, max_attempts=9, safety="IDEMPOTENT")
    def work(order: Order) -> None: ...

    def options(w, order: Order):
        w.task(
            "all",
            work,
            order,
            priority="HIGH",
            max_attempts=2,
            attempt_timeout=1.5,
            backoff=timedelta(seconds=3),
            total_timeout=timedelta(minutes=1),
            idempotency_key=w.text(w.instance_id, "/all"),
            business_key=order.id,
            mutex_key=order.cents,
            fairness_key="shop",
            delay=w.milliseconds(order.cents),
            start_by=datetime(2030, 1, 1, tzinfo=UTC),
        )
        w.task("moved", capture, order.payment, queue="payments", version=3, compensate=refund)

    steps = build(options)["steps"]
    assert steps["all"] == {
        "kind": "TASK",
        "handler": "work",
        "handler_version": 2,
        "input": ref("input"),
        "queue_id": "slow",
        "policy": {
            "safety": "IDEMPOTENT",
            "max_attempts": 2,
            "attempt_timeout_ms": 1500,
            "total_timeout_ms": 60_000,
            "backoff": {"initial_ms": 3000},
        },
        "priority": "HIGH",
        "idempotency_key": {"$join": [ref("instance_id"), "/all"]},
        "business_key": ref("input", "id"),
        "mutex_key": ref("input", "cents"),
        "fairness_key": "shop",
        "delay_ms": ref("input", "cents"),
        "start_by": "2030-01-01T00:00:00Z",
    }
    assert (steps["moved"]["queue_id"], steps["moved"]["handler_version"]) == ("payments", 3)
    assert steps["moved"]["compensate"] == {"handler": "refund", "queue_id": "payments"}


def test_a_time_out_is_tolerated_only_if_a_branch_catches_it():
    def waits(w):
        with w.signal("uncaught", Review, timeout=1).received():
            w.task("a", "work")
        with w.signal("caught", Review, timeout=1).received():
            w.task("b", "work")
        with w.otherwise():
            w.task("c", "work")

    steps = build(waits)["steps"]
    assert "tolerate" not in steps["uncaught"]
    assert steps["caught"]["tolerate"] == ["TIMED_OUT"]


def test_a_result_outlives_its_branch_if_the_other_side_fails_or_the_condition_is_repeated():
    def outlives(w, order: Order):
        with w.when(order.cents > 0):
            hours = w.task("hours", opening_hours)
        with w.when(order.cents > 0):
            w.task("again", "work", hours)
        with w.otherwise():
            w.fail("free")
        charge = w.task("pay", capture, order.payment)
        with w.failed(charge) as error:
            w.fail("declined", error.message)
        return [hours, charge.id]

    assert build(outlives)["output"] == [ref("steps", "hours"), ref("steps", "pay", "chargeId")]


def test_a_workflow_knows_its_options_types_and_children():
    app = App()

    @app.workflow(name="shop/reprint", timeout=60, compensation_timeout=timedelta(hours=1))
    def parent(w: Flow, volume: books.Volume) -> str:
        w.call("pinned", "elsewhere", None, version=4)
        w.map("many", books.reprint, [volume])
        return w.call("one", books.reprint, volume)

    definition = parent.definition()
    assert app.workflows == {"shop/reprint": parent}
    assert (definition.timeout_ms, definition.compensation_timeout_ms) == (60_000, 3_600_000)
    assert (parent.input_type, parent.result_type, parent.children) == (books.Volume, str, (books.reprint,))
    assert definition.steps["pinned"].version == 4
    with pytest.raises(ValueError, match="Two workflows are named"):
        app.workflow(lambda w: None, name="shop/reprint")
