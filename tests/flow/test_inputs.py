"""What a step is given arrives as it is, or the workflow does not build."""

import enum
import uuid
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import msgspec
import pydantic
import pytest

from orbit.testing import Harness
from orbit_sdk import App, BuildError, Compensation
from tests.flow.building import build, ref

if TYPE_CHECKING:
    from tests.flow.books import Payment

app = App()


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Blob:
    data: bytes


class Renamed(msgspec.Struct, rename="camel"):
    fee_cents: int = 0


@dataclass
class Fee:
    fee_cents: int = 0


class File(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(ser_json_timedelta="float")
    data: bytes = b"abcd"
    pages: list[bytes] = []
    blob: Blob | None = None
    encoded: pydantic.Base64Bytes = b""
    wait: timedelta = timedelta()
    size: Annotated[int, pydantic.PlainSerializer(str)] = 0
    price: Annotated[Decimal, pydantic.PlainSerializer(float)] = Decimal(1)


class Request(pydantic.BaseModel):
    key: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    cents: int


@dataclass
class Job:
    file: File
    blob: Blob
    renamed: Renamed
    colour: Colour
    amount: Decimal
    ids: set[int]
    urgent: bool


def taking(annotation):
    def handler(value):
        return repr(value)

    handler.__annotations__["value"] = annotation
    return app.task(handler, name=f"takes {len(app.handlers)}")


@pytest.mark.parametrize(
    "add",
    [
        lambda w, job: w.task("a", taking(bytes), job.file.data),
        lambda w, job: w.task("a", taking(bytes | None), w.choose(job.urgent, job.blob.data, job.file.data)),
        lambda w, job: w.task("a", taking(list[bytes]), job.file.pages),
        lambda w, job: w.task("a", taking(list[bytes]), [job.blob.data, job.file.data]),
        lambda w, job: w.task("a", taking(Blob), job.file),
        lambda w, job: w.task("a", taking(Blob), job.file.blob),
        lambda w, job: w.task("a", taking(Blob), {"data": job.file.data}),
        lambda w, job: w.task("a", taking(File), job.blob),
        lambda w, job: w.task("a", taking(timedelta), job.file.wait),
        lambda w, job: w.task("a", taking(int), job.file.size),
        lambda w, job: w.task("a", taking(Fee), job.renamed),
        lambda w, job: w.task("a", taking(File), job.file, compensate=taking(Compensation[Blob, str])),
        lambda w, job: w.map("a", taking(bytes), job.file.pages),
        lambda w, job: w.map("a", taking(Blob), job.file.pages, input=lambda page: {"data": page}),
        lambda w, job: Blob(job.file.data),
        lambda w, job: w.make(File, data=job.blob.data),
    ],
)
def test_a_value_that_the_two_sides_write_differently_is_refused(add):
    with pytest.raises(BuildError, match="would misread"):
        build(add, Job)


def test_a_workflows_result_is_checked_too():
    def content(w, file: File) -> bytes:
        return file.data

    with pytest.raises(BuildError, match=r"would misread file\.data"):
        build(content)


def test_values_that_the_two_sides_write_alike_arrive():
    takes_bytes, takes_decimal, takes_file = taking(bytes), taking(Decimal), taking(File)

    @app.workflow
    def alike(w, file: File):
        made = [w.make(File, data=b"wxyz", size=1), w.make(File, data=file.data), w.make(File, pages=file.pages)]
        return [
            w.task("encoded", takes_bytes, file.encoded),
            w.task("price", takes_decimal, file.price),
            *(w.task(f"made {n}", takes_file, each) for n, each in enumerate(made)),
        ]

    with Harness(app) as orbit:
        got = orbit.client.start(alike, File(data=b"1234", encoded=b"aGk=", price=Decimal("2.5"))).result()

    assert got[:2] == ["b'hi'", "Decimal('2.5')"]
    assert [text.split()[0] for text in got[2:]] == ["File(data=b'wxyz',", "File(data=b'1234',", "File(data=b'abcd',"]


@pytest.mark.parametrize(
    "add",
    [
        lambda w: w.task("a", taking(dict), {"fee": Decimal("0.30")}),
        lambda w: w.task("a", taking(Fee), {"feeCents": 30}),
        lambda w: w.map("a", taking(dict), [{}, {"fee": Decimal("0.30")}]),
        lambda w: w.map("a", taking(str), [1], input=lambda _: b"text"),
        lambda w: w.loop("a", taking(str), Decimal(1), until=lambda text: text == "", max_iterations=1),
        lambda w: w.poll("a", taking(int), "1", every=1),
    ],
)
def test_a_constant_that_would_arrive_changed_is_refused(add):
    with pytest.raises(BuildError, match="cannot be given this input"):
        build(add)


def test_a_step_with_no_input_uses_the_handlers_default():
    @app.task
    def fee(cents: int = 30) -> int:
        return cents

    @app.task
    def limit(cents: int | None = 50) -> int | None:
        return cents

    workflow = app.workflow(lambda w: [w.task("a", fee), w.task("b", limit), w.task("c", limit, None)], name="fees")
    with Harness(app) as orbit:
        assert orbit.client.start(workflow, None).result() == [30, 50, None]


def test_a_field_is_read_under_each_name_that_its_model_accepts():
    class Order(pydantic.BaseModel):
        model_config = pydantic.ConfigDict(populate_by_name=True)
        cents: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("amount", pydantic.AliasPath("sum", 0)))
        fee: int = pydantic.Field(0, alias="feeCents")

    @app.workflow
    def read(w, order: Order):
        return [order.cents, order.fee]

    with Harness(app) as orbit:
        for given in ({"amount": 5, "fee": 1}, {"sum": [5], "feeCents": 1}, Order(cents=5, fee=1)):
            assert orbit.client.start(read, given).result() == [5, 1]


@pytest.mark.parametrize(
    "compare",
    [
        lambda w, job: job.colour == "red",
        lambda w, job: job.urgent == 1,
        lambda w, job: job.ids == {2, 10},
        lambda w, job: job.file.data == b"abcd",
        lambda w, job: job.file.size == 5,
        lambda w, job: w.is_in(job.amount, [Decimal("1.1")]),
    ],
)
def test_a_comparison_whose_json_gives_another_answer_is_refused(compare):
    with pytest.raises(BuildError, match="compare"):
        build(compare, Job)


def test_two_steps_cannot_share_a_record_whose_default_each_would_make_anew():
    def either(w, cents: int):
        request = w.make(Request, cents=cents)
        with w.when(cents > 5):
            w.task("a", "charge", request)
        with w.otherwise():
            w.task("b", "charge", request)
        return request

    assert len(build(lambda w, cents: either(w, cents).cents)["steps"]) == 2
    with pytest.raises(BuildError, match=r"its own default for Request\.key"):
        build(either)


def test_a_signature_may_use_a_name_that_only_type_checkers_import():
    def token(w: "Unknown", payment: "Payment") -> "Unknown":  # noqa: F821
        return payment.card_token

    def unknown(w, payment: "Unknown"): ...  # noqa: F821

    assert build(token)["output"] == ref("input", "cardToken")
    with pytest.raises(BuildError, match="'Unknown' is not defined"):
        build(unknown)


def test_a_start_with_no_input_gets_the_default():
    app = App()

    @app.workflow
    def rate(w, percent: int = 20) -> int:
        return percent

    with Harness(app) as harness:
        assert harness.client.start(rate).result() == 20
