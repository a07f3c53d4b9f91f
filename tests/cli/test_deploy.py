"""`orbit deploy check`, with new code against the work that waits on a real node."""

import json
import sys
import types
import uuid
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest
from click.testing import CliRunner

from orbit.cli.main import main
from orbit_sdk import App, Client, Compensation, Done, Flow, Pending, StateEvent, Tick
from tests.workflows.helpers import call, each, poll, ref, task, wait

SECRET = "hunter2"
SIGNAL, MADE = ref("steps", "go"), ref("steps", "make")


@dataclass
class Order:
    cents: int


@dataclass
class NewOrder:
    cents: int
    currency: str


@dataclass
class Dated:
    at: datetime
    amount: Decimal
    key: uuid.UUID


class Coded(msgspec.Struct):
    code: Annotated[str, msgspec.Meta(pattern="^[A-Z]{3}$")]
    cents: int


class Lenient(pydantic.BaseModel):
    cents: int
    code: str = pydantic.Field(pattern="^[A-Z]{3}$")


class Card(msgspec.Struct, tag="card"):
    number: str


class Cash(msgspec.Struct, tag="cash"):
    cents: int


@dataclass
class Tree:
    name: str
    branches: "list[Tree]"


@pytest.fixture(scope="module")
def node(module_launch):
    return module_launch.dev()


class Deploy:
    """Work in a queue of its own, and the new code that is checked against it."""

    def __init__(self, node, client, module):
        self.api, self.client, self.app, self.target = node.api, client, module.app, f"{module.__name__}:app"
        self.queue = client.update_queue(module.__name__).queue_id

    def handler(self, name, takes=object, gives=object):
        def function(value): ...

        function.__name__, function.__annotations__ = name, {"value": takes, "return": gives}
        return self.app.task(function)

    def publish(self, steps, name="flow", **fields):
        steps = {key: step | {"queue_id": self.queue} if "handler" in step else step for key, step in steps.items()}
        definition = {"name": f"{self.queue}-{name}", "steps": steps, **fields}
        return self.api.post("/v1/workflow-definitions", definition)["name"]

    def start(self, steps, **fields):
        """The steps wait behind a signal."""
        steps = {"go": wait(), **{name: {"after": ["go"], **step} for name, step in steps.items()}}
        return self.client.start(self.publish(steps, **fields), None).id

    def run(self, *options):
        return CliRunner().invoke(
            main, ["deploy", "check", self.target, "--queue", self.queue, *options], catch_exceptions=False
        )

    def findings(self):
        result = self.run("--json")
        found = json.loads(result.stdout)
        assert result.exit_code == any(each["fails"] for each in found)
        assert SECRET not in result.output
        return found

    def messages(self):
        return " | ".join(each["message"] for each in self.findings())


@pytest.fixture
def deploy(node, point_at, monkeypatch):
    point_at(node)
    module = types.ModuleType(f"new_{uuid.uuid4().hex}")
    module.app = App()
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with Client() as client:
        yield Deploy(node, client, module)


def test_orders_that_wait_fail_a_handler_that_gains_a_required_field(deploy):
    old = App()

    @old.task(queue=deploy.queue)
    def charge(order: Order) -> None: ...

    @old.workflow
    def checkout(w: Flow, order: Order) -> None:
        w.sleep("cool off", 3600)
        w.task("pay", charge, order)

    ids = [deploy.client.start(checkout, Order(cents)).id for cents in range(7)]
    deploy.handler("charge", NewOrder)

    [finding] = deploy.findings()
    assert (finding["code"], finding["handler"], finding["step"]) == ("INVALID_INPUT", "charge", ["pay"])
    assert (finding["count"], finding["ids"]) == (7, ids[:5])
    printed = deploy.run().stdout
    assert all(text in printed for text in ("charge", "7 workflows", ids[0], "currency"))


def test_a_waiting_task_is_decoded_and_no_value_is_shown(deploy):
    deploy.handler("charge", NewOrder)
    deploy.client.submit("charge", {"cents": 1, "currency": SECRET}, queue=deploy.queue)
    assert deploy.findings() == []

    bad = deploy.client.submit("charge", {"cents": SECRET, "currency": "EUR", "pad": "x" * 2000}, queue=deploy.queue)

    [finding] = deploy.findings()
    assert finding["ids"] == [bad.id] and "cents" in finding["message"]


def test_a_reconciling_task_must_fit_the_reconciler_too(deploy, node, launch):
    source = "from orbit_sdk import App, Uncertain\napp = App()\n@app.task\ndef charge(order):\n    raise Uncertain()"
    launch.worker(node, source, "--queue", deploy.queue)
    uncertain = deploy.client.submit("charge", {"cents": 1}, queue=deploy.queue)
    assert deploy.api.get(f"/v1/tasks/{uncertain.id}?wait_ms=30000")["state"] == "RECONCILING"

    @deploy.handler("charge", Order).reconciler
    def look_up(order: NewOrder): ...

    assert "look_up" in deploy.messages()


@pytest.mark.parametrize(
    ("takes", "given", "field"),
    [
        (NewOrder, {"cents": SIGNAL}, "currency"),
        (NewOrder, {"cents": SECRET, "currency": SIGNAL}, "cents"),
        (NewOrder, {"cents": 1, "currency": SIGNAL}, None),
        (NewOrder, SIGNAL, None),
        (NewOrder | None, {"cents": SIGNAL}, "currency"),
        (NewOrder, {"cents": {"$join": [SIGNAL]}, "currency": "EUR"}, "cents"),
        (NewOrder, {"$if": [SIGNAL, {"cents": 1, "currency": "EUR"}, {"cents": 1}]}, "currency"),
        (dict[str, NewOrder], {SECRET: {"cents": SIGNAL}}, "currency"),
        (tuple[int, Order], [SIGNAL, {}], "cents"),
        (Dated, {"at": "tomorrow", "amount": SIGNAL, "key": SIGNAL}, "at"),
        (Dated, {"at": SIGNAL, "amount": SIGNAL, "key": SIGNAL}, None),
        (Coded, {"code": SIGNAL, "cents": 1}, None),
        (Coded, {"code": SIGNAL}, "cents"),
        (Lenient, {"code": SIGNAL, "cents": "5"}, None),
        (Lenient, {"code": SIGNAL, "cents": SECRET}, "cents"),
        (Lenient, {"code": SIGNAL}, "cents"),
        (Card | Cash, {"type": SIGNAL, "cents": 1}, None),
        (Card | Cash, {"type": "card", "cents": SIGNAL}, "number"),
        (Cash, {"cents": SIGNAL}, None),
    ],
)
def test_the_known_part_of_an_input_is_checked_and_the_rest_raises_no_alarm(deploy, takes, given, field):
    deploy.handler("work", takes)
    deploy.start({"use": task(given)})

    assert field in deploy.messages() if field else deploy.findings() == []


@pytest.mark.parametrize(
    ("gives", "takes", "given", "field"),
    [
        (Order, NewOrder, MADE, "currency"),
        (NewOrder, Order, MADE, None),
        (dict, NewOrder, MADE, None),
        (NewOrder | None, NewOrder, MADE, None),
        (list[Order], list[NewOrder], MADE, "currency"),
        (Lenient, NewOrder, MADE, "currency"),
        (Card, Card | Cash, MADE, None),
        (Tree, Tree, MADE, None),
        (Dated, Dated, MADE, None),
        (Order, object, ref("steps", "make", "currency"), "currency"),
        (Order, object, {"$first": [ref("steps", "make", "currency"), "EUR"]}, None),
        (Card | Cash, str, ref("steps", "make", "number"), None),
        (NewOrder, Order, {"cents": ref("steps", "make", "currency")}, "cents"),
    ],
)
def test_a_result_to_come_is_judged_by_its_declared_type(deploy, gives, takes, given, field):
    deploy.handler("make", gives=gives)
    deploy.handler("work", takes)
    deploy.start({"make": task(handler="make"), "use": task(given)})

    assert field in deploy.messages() if field else deploy.findings() == []


def test_conditions_and_the_output_must_find_their_fields(deploy):
    deploy.handler("work", gives=Pending | Done[Order])
    steps = {"make": poll(), "next": wait(when=ref("steps", "make", "paid"))}
    deploy.start(steps, output=[ref("steps", "make", "cents"), ref("steps", "make", "total")])

    assert [(each["code"], each["step"]) for each in deploy.findings()] == [
        ("MISSING_FIELD", ["next"]),
        ("MISSING_FIELD", []),
    ]


def test_items_children_and_compensations_are_checked(deploy):
    deploy.handler("work", NewOrder)
    deploy.handler("make", gives=Order)
    deploy.handler("undo", Compensation[None, NewOrder])
    child = deploy.publish({"inner": task(ref("input"))}, "child")
    items = [{"cents": 1, "currency": "EUR"}, {"cents": 2}]
    deploy.start(
        {
            "all": each(items),
            "sub": call(child, input={"cents": SIGNAL}),
            "make": task(handler="make", compensate="undo"),
        }
    )

    assert sorted(each["step"] for each in deploy.findings()) == [["all"], ["make"], ["sub", "inner"]]


def test_ticks_and_events_are_checked(deploy):
    @dataclass
    class Failure:
        id: str
        state: Literal["FAILED"]

    deploy.handler("work", Tick[NewOrder])
    deploy.handler("alert", Failure)
    deploy.handler("log", StateEvent)
    timing, name = {"cron": "0 0 1 1 *", "input": {"cents": 1}}, deploy.queue
    deploy.api.put(f"/v1/schedules/{name}-task", {**timing, "handler": "work", "queue_id": name})
    deploy.api.put(f"/v1/schedules/{name}-flow", {**timing, "definition": deploy.publish({"use": task(ref("input"))})})
    for label, handler, states in [("fits", "alert", ["FAILED"]), ("wider", "alert", None), ("all", "log", None)]:
        chosen = {"states": states, "business_key": "none"}
        deploy.api.put(f"/v1/subscriptions/{name}-{label}", {"handler": handler, "queue_id": name, "filter": chosen})

    assert sorted(each["ids"] for each in deploy.findings()) == [[f"{name}-{end}"] for end in ("flow", "task", "wider")]


def test_a_dropped_schedule_is_named_with_the_command_that_deletes_it(deploy):
    deploy.app.schedule("@yearly", name=f"{deploy.queue}-kept")(deploy.handler("work"))
    for name, declared_by in [("kept", deploy.target), ("dropped", deploy.target), ("foreign", "other:app")]:
        deploy.client.put_schedule(
            f"{deploy.queue}-{name}", "work", cron="@yearly", queue=deploy.queue, declared_by=declared_by
        )

    assert [(each["ids"], each["fails"]) for each in deploy.findings()] == [([f"{deploy.queue}-dropped"], False)]
    assert f"orbit schedules apply {deploy.target} --prune" in deploy.run().stderr


def test_work_that_the_token_cannot_read_fails_the_check(deploy, monkeypatch):
    deploy.handler("work")
    steps = {"go": wait(), "ours": task(SECRET, after=["go"], compensate={"handler": "undo", "queue_id": "default"})}
    deploy.client.start(deploy.publish(steps), None)
    scopes = ["queues:read", "tasks:read", "workflows:read", "schedules:read"]
    monkeypatch.setenv("ORBIT_TOKEN", deploy.client.create_token("ci", scopes, queues=[deploy.queue]).token)

    unscoped, shared = deploy.findings()

    assert unscoped["fails"] and "subscriptions:read" in unscoped["message"]
    assert (shared["code"], shared["kind"], shared["count"], shared["ids"]) == ("FORBIDDEN", "workflow", 1, [])
