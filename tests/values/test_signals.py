"""A payload that its type cannot read is rejected, and the reason does not quote it."""

from dataclasses import make_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest

from orbit.testing import Harness
from orbit_sdk import App, WorkflowFailed
from tests.values.running import echo_for

SECRET = "hunter2"
ANY_LIBRARY = [
    (datetime, "2030-01-02T03:04:05", ["tomorrow", "2030-02-30T00:00:00Z", "2016-12-31T23:59:60Z"]),
    (date, "2030-01-02", ["2030-13-01"]),
    (time, "03:04:05", ["noon"]),
    (timedelta, "-P1DT2.5S", ["P", "soon"]),
    (int, 1, [1.0, True, SECRET]),
    (int | float, 1.0, [SECRET]),
    (Literal[1, 2], 2, [2.0]),
    (Literal["a"], "a", [SECRET]),
    (UUID, str(UUID(int=1)), [SECRET]),
    (Decimal, "1.10", [SECRET, "", "."]),
    (dict[int, str], {"1": "a"}, [{SECRET: "a"}]),
    (dict[str, int], {}, [{SECRET: "a"}]),
]
MSGSPEC = [
    (bytes, "YQ==", [SECRET]),
    (timedelta, "PT1S", ["P1Y"]),
    (Annotated[datetime, msgspec.Meta(tz=True)], "2030-01-02T03:04:05Z", ["2030-01-02T03:04:05"]),
    (Annotated[str, msgspec.Meta(pattern="^(?!hunter)")], "a", [SECRET]),
]
PYDANTIC = [
    (pydantic.AwareDatetime, "2030-01-02T03:04:05+01:00", ["2030-01-02T03:04:05"]),
    (pydantic.condecimal(gt=0, max_digits=5, decimal_places=2), "123.450", ["-5", "1.234", "1234", 0]),
    (pydantic.HttpUrl, "https://example.com/a|b", [SECRET]),
    (pydantic.Json[int], "5", [SECRET]),
]


def as_dataclass(annotation):
    return make_dataclass("Payload", [("field", annotation)])


def as_model(annotation):
    return pydantic.create_model("Payload", field=(annotation, ...))


def as_pydantic_dataclass(annotation):
    return pydantic.dataclasses.dataclass(type("Payload", (), {"__annotations__": {"field": annotation}}))


@pytest.mark.parametrize(
    ("make", "cases"),
    [
        (as_dataclass, ANY_LIBRARY + MSGSPEC + PYDANTIC),
        (as_model, ANY_LIBRARY + PYDANTIC),
        (as_pydantic_dataclass, ANY_LIBRARY + PYDANTIC),
    ],
)
def test_only_what_the_type_reads_is_consumed(make, cases):
    for annotation, fit, misfits in cases:
        app, payload = App(), make(annotation)
        echo = echo_for(app, payload, [])
        waits = app.workflow(lambda w: w.task("use", echo, w.signal("go", payload).payload), name="waits")  # noqa: B023
        with Harness(app) as orbit:
            instance = orbit.client.start(waits)
            for misfit in misfits:
                signal = instance.signal("go", {"field": misfit})
                assert signal.state == "REJECTED", (annotation, misfit)
                assert "/field" in signal.reason and SECRET not in signal.reason
            assert instance.signal("go", {"field": fit}).state == "CONSUMED", annotation
            assert "field" in instance.result()


def test_the_decimal_pattern_of_pydantic_publishes_and_holds():
    pattern = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"
    step = {"kind": "SIGNAL", "signal": "go", "schema": {"type": "string", "pattern": pattern}}
    with Harness() as orbit:
        orbit.client.publish({"name": "waits", "steps": {"go": step}})
        instance = orbit.client.start("waits")
        states = [instance.signal("go", payload).state for payload in ("+.", "0" * 100_000, "1.10")]
    assert states == ["REJECTED", "REJECTED", "CONSUMED"]


@pytest.mark.parametrize("use", [lambda w, x: w.sleep_until("nap", x), lambda w, x: x < 1, lambda w, x: w.not_(x)])
def test_an_expression_that_fails_does_not_quote_its_value(use):
    app = App()
    workflow = app.workflow(use, name="uses")
    with Harness(app) as orbit, pytest.raises(WorkflowFailed, match="got a string") as failure:
        orbit.client.start(workflow, SECRET).result()
    assert SECRET not in str(failure.value)
