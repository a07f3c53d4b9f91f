"""What references and constants become in JSON."""

import os
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar

import jsonschema_rs
import msgspec
import pydantic
import pytest

from orbit_sdk import codec
from tests.flow.books import Charge, Job, Order, Payment, Review, Summary, Volume, capture, start_render
from tests.flow.building import build, ref

T = TypeVar("T")


class Colour(Enum):
    RED = "red"


class Box(msgspec.Struct, Generic[T]):
    content: T


class Row(msgspec.Struct, array_like=True, tag="row"):
    left: int
    right: int = 7


class Point(NamedTuple):
    x: int
    y: int


class Cat(msgspec.Struct, tag=True):
    name: str


class Dog(msgspec.Struct, tag=True):
    name: str


class Tree(msgspec.Struct):
    branches: list["Tree"]


class Parcel(pydantic.BaseModel):
    charge: Charge
    grams: int = 100
    notes: list[str] = pydantic.Field(default_factory=list)


@dataclass
class Stamped:
    id: uuid.UUID = field(default_factory=uuid.uuid4)
    colour: Colour = Colour.RED


class Nested(TypedDict):
    volume: Volume


@pytest.mark.parametrize(
    ("input_type", "read", "expected"),
    [
        (Order, lambda x: x.payment.card_token, ref("input", "payment", "cardToken")),
        (Payment, lambda x: x.currency, {"$first": [ref("input", "currency"), "EUR"]}),
        (Order, lambda x: x.tags, {"$first": [ref("input", "tags"), []]}),
        (Order, lambda x: x.tags[0], ref("input", "tags", 0)),
        (Parcel, lambda x: x.charge.id, ref("input", "charge", "chargeId")),
        (Parcel, lambda x: x.grams, {"$first": [ref("input", "grams"), 100]}),
        (Parcel, lambda x: x.notes, {"$first": [ref("input", "notes"), []]}),
        (pydantic.RootModel[list[Charge]], lambda x: x[0].id, ref("input", 0, "chargeId")),
        (Stamped, lambda x: x.id, ref("input", "id")),
        (Stamped, lambda x: x.colour == Colour.RED, {"$eq": [{"$first": [ref("input", "colour"), "red"]}, "red"]}),
        (Nested, lambda x: x["volume"].title, ref("input", "volume", "title")),
        (Box[Payment], lambda x: x.content.card_token, ref("input", "content", "cardToken")),
        (Annotated[Payment | None, "doc"], lambda x: x.card_token, ref("input", "cardToken")),
        (dict[int, Payment], lambda x: x[4].card_token, ref("input", "4", "cardToken")),
        (dict[Colour, int], lambda x: x[Colour.RED], ref("input", "red")),
        (tuple[int, Payment], lambda x: x[1].card_token, ref("input", 1, "cardToken")),
        (Row, lambda x: x.left, ref("input", 1)),
        (Point, lambda x: [x.y, x[0]], [ref("input", 1), ref("input", 0)]),
        (Cat | Dog, lambda x: x.name, ref("input", "name")),
        (Tree, lambda x: x.branches[0].branches, ref("input", "branches", 0, "branches")),
        (Any, lambda x: x["a"][2].b, ref("input", "a", 2, "b")),
        (Order, lambda x: 5 < x.cents, {"$gt": [ref("input", "cents"), 5]}),  # noqa: SIM300
    ],
)
def test_a_reference_follows_the_wire_form_of_its_type(input_type, read, expected):
    assert build(lambda w, x: read(x), input_type)["output"] == expected


@pytest.mark.parametrize(
    "value",
    [Payment("t", "USD"), Row(1), Point(1, 2), Cat("c"), Box(Volume("v", 1)), Parcel(charge=Charge(chargeId="c"))],
)
def test_a_constant_reaches_a_handler_as_it_was_given(value):
    kind = Box[Volume] if isinstance(value, Box) else type(value)
    assert codec.decode(msgspec.json.encode(build(lambda w: value)["output"]), kind) == value


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda w, x: w.make(Payment, x), {"cardToken": ref("input"), "currency": "EUR"}),
        (lambda w, x: w.make(Charge, chargeId=x), {"chargeId": ref("input")}),
        (lambda w, x: w.make(Job, title=x), {"title": ref("input")}),
        (lambda w, x: w.make(Summary, charge_id=x, parcels=[x]).parcels[0], ref("input")),
        (lambda w, x: w.make(Stamped), {"colour": "red"}),
        (lambda w, x: Cat(x), {"type": "Cat", "name": ref("input")}),
        (lambda w, x: Row(x), ["row", ref("input"), 7]),
        (lambda w, x: {1: x, Colour.RED: 2**80}, {"1": ref("input"), "red": 2**80}),
        (lambda w, x: [x, {"$ref": ["input"]}], [ref("input"), {"$literal": {"$ref": ["input"]}}]),
        (lambda w, x: {"a": 1, "$b": {"$c": 2}}, {"$literal": {"a": 1, "$b": {"$c": 2}}}),
        (lambda w, x: datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
        (lambda w, x: w.any(w.not_(x), w.is_none(x)), {"$or": [{"$not": ref("input")}, {"$eq": [ref("input"), None]}]}),
        (lambda w, x: w.is_in(x, {"b", "a"}), {"$in": [ref("input"), ["a", "b"]]}),
        (lambda w, x: w.text(w.instance_id, "/", 1), {"$join": [ref("instance_id"), "/", 1]}),
        (lambda w, x: w.first(x["a"], x["b"], 0), {"$first": [ref("input", "a"), ref("input", "b"), 0]}),
    ],
)
def test_values_can_be_built_from_references(make, expected):
    assert build(make)["output"] == expected


def test_a_default_does_not_stand_in_for_a_step_that_never_ran():
    def either(w, order: Order):
        with w.when(order.cents > 1):
            left = w.signal("left", Review).payload
        with w.otherwise():
            right = w.signal("right", Review).payload
        return [w.first(left.reason, right.reason), w.first(left, right).reason]

    expected = {"$first": [ref("steps", "left", "reason"), ref("steps", "right", "reason"), ""]}
    assert build(either)["output"] == [expected, expected]


def test_fields_of_alternatives_keep_each_wire_name():
    def either(w, order: Order):
        with w.when(order.cents > 1):
            charge = w.task("pay", capture, order.payment)
        with w.otherwise():
            job = w.task("render", start_render, order.id)
        return w.first(charge.id, job["title"])

    assert build(either)["output"] == {"$first": [ref("steps", "pay", "chargeId"), ref("steps", "render", "title")]}


@pytest.mark.parametrize(
    ("payload", "fits", "misfits"),
    [
        (Payment, {"cardToken": "t"}, {"card_token": "t"}),
        (Parcel, {"charge": {"chargeId": "c"}}, {"charge": {"chargeId": 1}}),
        (Box[list[Parcel]], {"content": [{"charge": {"chargeId": "c"}}]}, {"content": [{"charge": {}}]}),
        (Job, {"title": "t"}, {}),
        (int | None, None, "1"),
    ],
)
def test_a_signals_schema_comes_from_its_type(payload, fits, misfits):
    schema = build(lambda w: w.signal("s", payload).payload)["steps"]["s"]["schema"]
    validator = jsonschema_rs.validator_for(schema, offline=True)
    assert validator.is_valid(fits)
    assert not validator.is_valid(misfits)


def test_the_same_code_gives_the_same_bytes_in_every_process():
    program = """
import msgspec
from tests.flow import books
tags = books.app.workflow(lambda w, x: w.is_in(x, set("abcdefgh")), name="tags")
print(msgspec.json.encode([workflow.definition() for workflow in books.app.workflows.values()]))
"""
    root = Path(__file__).parents[2]
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], cwd=root, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_a_value_can_be_chosen_by_a_condition():
    def label(w, order: Order):
        return w.text(w.choose(order.cents > 5, order.id, "small"), "!")

    chosen = {"$if": [{"$gt": [ref("input", "cents"), 5]}, ref("input", "id"), "small"]}
    assert build(label)["output"] == {"$join": [chosen, "!"]}
