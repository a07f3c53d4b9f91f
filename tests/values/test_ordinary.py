"""Ordinary programs are not refused, and what is let through for their sake loses nothing."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, LiteralString

import pytest
from pydantic import BaseModel, Field, create_model

from orbit.testing import Harness
from orbit_sdk import App, Flow, TaskReconciling
from orbit_sdk.codec import DecodeError, EncodeError
from tests.values.running import echo_for, run

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)
app = App()


class Kind(Enum):
    CARD = "card"
    IBAN = "iban"


@dataclass
class Card:
    kind: Literal[Kind.CARD]


@dataclass
class Iban:
    kind: Literal[Kind.IBAN]


@dataclass
class Receipt:
    details: dict


class Reply(BaseModel):
    details: dict[str, Any]


class Html(str):
    def __str__(self):
        return self


class Ratio(float):
    pass


class Cents(int):
    pass


def result_of(annotation, value):
    def gives() -> annotation:
        return value

    return run(gives)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (str, Html("<b>")),
        (dict, {"text": Html("<b>"), "ratio": Ratio(0.5), "cents": Cents(5)}),
        (LiteralString, "text"),
        (Literal[Kind.CARD, 1], Kind.CARD),
        (list[Card | Iban], [Iban(Kind.IBAN), Card(Kind.CARD)]),
    ],
)
def test_these_arrive_equal_as_an_input_and_as_a_result(annotation, value):
    app = App()
    echo = echo_for(app, annotation, [])
    with Harness(app) as orbit:
        assert orbit.client.submit(echo, value).result() == value


def test_a_signal_may_be_told_apart_by_an_enum():
    app = App()

    @app.workflow
    def waits(w: Flow) -> Card:
        return w.signal("go", Card).payload

    with Harness(app) as orbit:
        instance = orbit.client.start(waits)
        assert instance.signal("go", Iban(Kind.IBAN)).state == "REJECTED"
        instance.signal("go", Card(Kind.CARD))
        assert instance.result() == Card(Kind.CARD)


@pytest.mark.parametrize("record", [Receipt, Reply])
def test_the_untyped_part_of_a_result_may_hold_anything_with_json(record):
    got = result_of(record, record(details={"at": NOON, "fee": Decimal("0.30"), "kind": Kind.CARD}))
    assert got == record(details={"at": "2030-01-02T12:00:00Z", "fee": "0.30", "kind": "card"})


@pytest.mark.parametrize(("annotation", "value"), [(None, Receipt({})), (float, Decimal(1)), (Card, Iban(Kind.IBAN))])
def test_a_result_that_misfits_succeeds_and_fails_aloud_when_read(annotation, value):
    with pytest.raises(DecodeError, match="succeeded"):
        result_of(annotation, value)


@pytest.mark.parametrize(("annotation", "value"), [(str, b"text"), (Decimal | str, Decimal(1))])
def test_a_result_that_would_be_read_as_other_text_is_not_stored(annotation, value):
    with pytest.raises(TaskReconciling, match="would arrive as str"):
        result_of(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "default", "value"),
    [
        (list[int] | None, None, [5]),
        (dict[str, int] | None, None, {"fee": 5}),
        (dict[str, int], {}, {"fee": 5}),
        (Reply | None, None, Reply(details={})),
        (Decimal | None, None, Decimal(5)),
    ],
)
def test_an_excluded_field_of_any_type_is_refused(annotation, default, value):
    model = create_model("Model", hidden=(annotation, Field(default, exclude=True)))
    app = App()
    echo = echo_for(app, model, [])
    with Harness(app) as orbit:
        for target in (echo, "echo"):
            with pytest.raises(EncodeError, match="hidden"):
                orbit.client.submit(target, model(hidden=value))
    with pytest.raises(TaskReconciling, match="hidden"):
        result_of(model, model(hidden=value))


@app.task
def square(number: int) -> int:
    return number * number


def plain_cube(number: int) -> int:
    return number**3


cube = app.task(plain_cube, name="cube", version=2)


def test_a_handler_can_be_given_to_a_process_pool_and_copied():
    assert pickle.loads(pickle.dumps(square)) is square
    assert repr(pickle.loads(pickle.dumps(cube))) == repr(cube)
    assert copy.deepcopy([square, cube]) == [square, cube]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert (pool.map(square, [2, 3]), pool.map(cube, [2, 3])) == ([4, 9], [8, 27])


def test_a_stub_leaves_the_handler_as_it_was():
    with Harness(app) as orbit:
        orbit.stub(square, returns=0)
        assert (orbit.client.submit(square, 3).result(), square(3)) == (0, 9)


def test_the_packages_import_without_posix_modules():
    program = """
import asyncio, concurrent.futures.process, multiprocessing.pool, sys, trio, orbit_sdk.client
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["posix", "resource", "fcntl", "_posixsubprocess"]))
import orbit.testing, orbit_sdk.worker
"""
    subprocess.run([sys.executable, "-c", program], check=True)
