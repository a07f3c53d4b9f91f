"""Values that once changed on their way, values that must go on working, and errors that must not quote them."""

import os
import subprocess
import sys
import traceback
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field

from orbit import testing
from orbit_sdk import App, Applied, Done, Pending, TaskFailed, TaskReconciling, Tick, Uncertain, codec, outbox
from orbit_sdk.codec import EncodeError
from tests.values.running import carry, echo_for, run

SECRET = "hunter2"


class Renamed(BaseModel):
    cents: int = Field(0, serialization_alias="amountCents")


class Nested(BaseModel, extra="forbid"):
    cents: int = Field(0, validation_alias=pydantic.AliasPath("amount", 0))
    parts: list[Renamed | None] = []


class Computed(BaseModel, extra="forbid"):
    cents: int

    @pydantic.computed_field
    @property
    def doubled(self) -> int:
        return self.cents * 2


class Embedded(BaseModel):
    number: pydantic.Json[int]
    text: pydantic.Json[str] | None = None


class Login(BaseModel):
    user: str
    password: pydantic.SecretStr


class Hidden(BaseModel):
    cents: int = Field(0, exclude=True)


class Private(BaseModel):
    _cents: int = 0


class Card(BaseModel):
    number: str


class Iban(BaseModel):
    number: str


class Cash(BaseModel):
    till: int


@pydantic.dataclasses.dataclass
class Positive:
    cents: int = Field(gt=0, alias="amount")
    proof: bytes = Field(b"\xff")


@dataclass
class Order:
    cents: int = 0
    note: Any = None


@dataclass
class Gift(Order):
    to: str = ""


@dataclass
class InCents:
    amount: int

    def __post_init__(self):
        self.amount *= 100


@dataclass
class Mixed:
    by: Card | Cash
    amounts: list[Positive] = field(default_factory=list)
    least: pydantic.PositiveInt = 1


@dataclass
class Uncompared:
    token: pydantic.SecretStr = field(compare=False)


class Wire(msgspec.Struct, rename="camel"):
    amount_cents: int = 0


class Row(TypedDict):
    cents: int


def changed(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Renamed, Renamed(cents=500)),
        (Nested, Nested(amount=[500], parts=[Renamed(cents=1), None])),
        (Computed, Computed(cents=5)),
        (Embedded, Embedded(number="5")),
        (Embedded, Embedded(number="5", text='"12"')),
        (Card | Cash, Cash(till=1)),
        (Order | Wire | None, Wire(5)),
        (Positive, Positive(amount=5)),
        (Mixed, Mixed(Cash(till=1), [Positive(amount=5)])),
        (Pending | Done[Positive], Done(Positive(amount=5))),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a")),
        (Annotated[int, {"no": "hash"}], 5),
    ],
)
def test_it_arrives_equal(annotation, value, by_name):
    assert carry(annotation, value, by_name) == value


LOST_ANYWHERE = [
    (Login, Login(user="u", password=SECRET), "$.password"),
    (list[Hidden], [Hidden(cents=500)], "$[0].cents"),
    (Private, changed(Private(), _cents=5), "$._cents"),
    (InCents, InCents(5), "$.amount"),
    (Uncompared, Uncompared(pydantic.SecretStr(SECRET)), "$.token"),
    (dict, {"keys": {1: "a", "1": "b"}}, "$.keys"),
    (Order, Order(note=[float("nan")]), "$.note[0]"),
    (Order, Order(note={"file": object()}), "$.note.file"),
]


@pytest.mark.parametrize(
    ("annotation", "value", "where"),
    [
        *LOST_ANYWHERE,
        (Positive, {"cents": -5}, "$.amount"),
        (Positive, changed(Positive(amount=5), cents=-5), "$.amount"),
        (Mixed, Mixed(Cash(till=1), least=-5), "$.least"),
        (list[Card | Iban], [Iban(number="1")], "$[0]"),
        (list[Order], [Gift(5, to="Ann")], "$[0]"),
        (Order, Order(note=Decimal(5)), "$.note"),
        (Order, {"cent": 500}, "$.cent"),
        (Wire, {"amount_cents": 500}, "$.amount_cents"),
        (Row, {"cents": 1, "tip": 2}, "$.tip"),
        (Card, {"number": b"abcd"}, "$.number"),
        (..., {"price": Decimal("1.10")}, "$.price"),
        (list[float], [2**53 + 1], "$[0]"),
    ],
)
def test_it_is_refused_and_the_field_is_named(annotation, value, where):
    with pytest.raises(EncodeError) as refusal:
        carry(annotation, value)
    assert f"`{where}`" in str(refusal.value)


@pytest.mark.parametrize(("annotation", "value", "where"), LOST_ANYWHERE)
def test_what_no_reader_could_get_back_is_refused_everywhere(annotation, value, where):
    app = App()
    echo = echo_for(app, annotation, [])
    waits = app.workflow(lambda w, x: w.signal("go").payload, name="waits")
    with testing.Harness(app) as orbit:
        client = orbit.client
        task, instance = client.submit("other"), client.start(waits)
        for send in (
            lambda: client.submit("echo", value),
            lambda: client.submit_many(echo, [value]),
            lambda: client.start(waits, value),
            lambda: client.create_schedule("daily", "echo", cron="@daily", input=value),
            lambda: outbox.submit(None, echo, value),
            lambda: instance.signal("go", value),
            lambda: task.resolve("SUCCEEDED", value),
        ):
            with pytest.raises(EncodeError):
                send()
    with pytest.raises(TaskReconciling, match="cannot be stored"):
        run(lambda: value, name="gives")


def test_a_result_is_checked_against_the_handlers_type_whoever_gives_it():
    app = App()

    @app.task
    def pay(lost: bool) -> Order:
        if lost:
            raise Uncertain
        return Gift(5)

    pay.reconciler(after=1)(lambda lost: Applied(Gift(5)))
    with testing.Harness(app) as orbit:
        with pytest.raises(TaskReconciling, match="Gift would arrive as Order"):
            orbit.client.submit(pay, False).result()
        lost = orbit.client.submit(pay, True)
        orbit.advance(seconds=5)
        assert lost.get().state == "RECONCILING"


def test_a_schedules_input_is_checked_against_the_handlers_type():
    app = App()
    echo = echo_for(app, Tick[Order], [])
    with testing.Harness(app) as orbit, pytest.raises(EncodeError, match="Gift would arrive as Order"):
        orbit.client.create_schedule("daily", echo, cron="@daily", input=Gift(5))


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Order, {"cents": 5, "sender": "shop"}, Order(5)),
        (Renamed, {"cents": "5"}, Renamed(cents=5)),
        (Login, {"user": "u", "password": SECRET}, Login(user="u", password=SECRET)),
        (Order, Hidden(), Order()),
        (dict, Order(5, date(2030, 1, 2)), {"cents": 5, "note": "2030-01-02"}),
        (..., Wire(5), {"amountCents": 5}),
        (..., (1, 2), [1, 2]),
        (set[UUID], [str(UUID(int=1))], {UUID(int=1)}),
        (dict[int, Decimal], {"1": "1.10"}, {1: Decimal("1.10")}),
        (Order, msgspec.Raw(b'{"cents": 5}'), Order(5)),
    ],
)
def test_an_annotation_says_what_the_json_is_read_as(annotation, value, expected):
    assert carry(annotation, value) == expected


def test_a_result_with_no_type_is_its_json():
    assert run(lambda: {"at": datetime(2030, 1, 2, tzinfo=UTC)}, name="when") == {"at": "2030-01-02T00:00:00Z"}


def test_plain_json_that_misfits_its_annotation_still_succeeds_and_is_not_misread():
    def notify() -> str:
        return None

    with pytest.raises(codec.DecodeError, match="succeeded, but"):
        run(notify)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Renamed(cents=500), b'{"amountCents":500}'),
        (Computed(cents=5), b'{"cents":5,"doubled":10}'),
        (Embedded(number="5"), b'{"number":5,"text":null}'),
        (Positive(amount=5), b'{"cents":5,"proof":"/w=="}'),
    ],
)
def test_the_json_is_what_the_first_release_stored(value, stored):
    assert codec.encode_as(value, type(value)) == stored
    assert codec.decode(stored, type(value)) == value


def test_a_graph_passes_fields_between_steps():
    app = App()
    renamed, positive = echo_for(app, Renamed, [], "renamed"), echo_for(app, Positive, [], "positive")

    @app.workflow
    def double(w, given: Computed) -> list[Any]:
        first = w.task("first", renamed, w.make(Renamed, cents=given.doubled))
        return [first.cents, w.task("second", positive, w.make(Positive, cents=first.cents)).cents]

    with testing.Harness(app) as orbit:
        assert orbit.client.start(double, Computed(cents=250)).result() == [500, 500]


def test_equal_sets_have_the_same_json_in_every_process():
    program = """
import dataclasses, sys
from orbit_sdk import codec
tags = set("abcdefgh")
Tagged = dataclasses.make_dataclass("Tagged", [("tags", frozenset[tuple[str, frozenset[str]]])])
print(codec.encode({"z": tags | {1, None}, "a": 1}))
print(codec.encode_as(Tagged(frozenset((tag, frozenset(tags)) for tag in tags)), Tagged))
assert "pydantic" not in sys.modules
import pydantic
Model = pydantic.create_model("Model", tags=(set[str], pydantic.Field(serialization_alias="labels")))
print(codec.encode([Model(tags=tags)]), codec.encode_as(Model(tags=tags), Model))
"""
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = [subprocess.check_output([sys.executable, "-c", program], env=env) for env in environments]
    assert first == second
    assert first.index(b'"z"') < first.index(b'"a":1')


class Checked(BaseModel):
    password: str

    @pydantic.field_validator("password")
    @classmethod
    def refuse(cls, password):
        raise ValueError(f"{password} is weak")


@dataclass
class Looked:
    password: str

    def __post_init__(self):
        int(self.password) if self.password.isascii() else {}[self.password]


class Tagged(BaseModel):
    kind: Literal["tagged"]


class Other(BaseModel):
    kind: Literal["other"]


@pytest.mark.parametrize(
    ("annotation", "value", "named"),
    [
        (Login, {"password": SECRET}, "$.user"),
        (list[Login], [{"password": SECRET}], "$[0].user"),
        (Checked, {"password": SECRET}, "$.password"),
        (list[Looked], [{"password": SECRET}], "$[0]"),
        (Looked, {"password": SECRET + "é"}, "KeyError"),
        (list[Literal["a"]], [SECRET], "$[0]"),
        (list[Enum("Size", {"S": "s"})], [SECRET], "$[0]"),
        (Pending | Done[int], {"status": SECRET}, "$.status"),
        (Annotated[Tagged | Other, Field(discriminator="kind")], {"kind": SECRET}, "union_tag_invalid"),
        (pydantic.RootModel[dict[str, int]], {SECRET: "x"}, "$[...]"),
        (Positive, {"cents": SECRET}, "$.amount"),
    ],
)
def test_a_misfit_names_the_field_and_never_the_value(annotation, value, named, caplog):
    with pytest.raises(TaskFailed) as failure:
        carry(annotation, value, by_name=True)
    with pytest.raises(EncodeError) as refusal:
        carry(annotation, value)
    assert named in str(failure.value) and named in str(refusal.value)
    assert SECRET not in f"{vars(failure.value)} {caplog.text} {traceback.format_exception(refusal.value)}"


def test_a_result_that_cannot_be_written_is_not_quoted(caplog):
    class Broken(BaseModel):
        password: Annotated[str, pydantic.PlainSerializer(int)]

    with pytest.raises(TaskReconciling, match=r"\$\[0\]\.password") as failure:
        run(lambda: [Broken(password=SECRET)], name="gives")
    assert SECRET not in f"{vars(failure.value)} {caplog.text}"
