"""What each thing that a handler can do becomes on the wire, and how handlers are declared."""

import asyncio
import json
import math
import time
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbit_sdk import App, Applied, NotApplied, Permanent, Retry, StillUnknown, TaskContext, Uncertain, current_task
from orbit_sdk.codec import EncodeError, decode, encode
from orbit_sdk.durations import parse_ms
from orbit_sdk.wire.nesting import nests_too_deeply
from orbit_sdk.wire.worker import Grant
from orbit_sdk.worker import invoke_blocking


def report_of(handler, input=None, **grant):
    task = TaskContext(Grant("0" * 32, "t", "h", msgspec.Raw(encode(input)), 7, 60_000, **grant), time.monotonic())
    return copy_context().run(invoke_blocking, handler, task)


def acting(outcome):
    def act(_):
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return act


def test_a_failure_is_logged_with_its_task_id_as_a_field(caplog):
    report_of(App().task(acting(ValueError("no"))))

    assert [record.task_id for record in caplog.records] == ["0" * 32]


def nested(depth, core=1):
    for _ in range(depth):
        core = [core]
    return core


@pytest.mark.parametrize(
    ("outcome", "ending"),
    [
        (nested(64), "SUCCEEDED"),
        (Permanent("no"), "PERMANENT"),
        (KeyError("listed in fails_on"), "PERMANENT"),
        (Retry(), "RETRY"),
        (Uncertain(), "UNCERTAIN"),
        (TimeoutError(), "RAISED"),
        (SystemExit(1), "RAISED"),
        (KeyboardInterrupt(), "RAISED"),
        (StopIteration(), "RAISED"),
        (asyncio.CancelledError(), "RAISED"),
        (object(), "UNSTORABLE"),
        ({"mean": [math.nan]}, "UNSTORABLE"),
        (["\ud800"], "UNSTORABLE"),
        (["x" * 2**20], "UNSTORABLE"),
        (nested(65), "UNSTORABLE"),
        (msgspec.Raw(b"{"), "UNSTORABLE"),
    ],
)
def test_each_outcome_has_its_ending(outcome, ending):
    assert report_of(App().task(acting(outcome), fails_on=LookupError)).ending == ending


@pytest.mark.parametrize(
    ("outcome", "ending"),
    [
        (Applied(5), "SUCCEEDED"),
        (NotApplied(), "RETRY"),
        (StillUnknown(), "UNCERTAIN"),
        (None, "UNCERTAIN"),
        (Retry(), "RAISED"),
    ],
)
def test_only_a_returned_verdict_settles_a_reconciliation(outcome, ending):
    handler = App().task(acting(None))
    handler.reconciler(after=2)(acting(outcome))
    assert handler.policy.reconcile_after_ms == 2000
    assert report_of(handler, reconcile=True).ending == ending


def test_retry_carries_its_delay():
    assert report_of(App().task(acting(Retry(after=timedelta(seconds=3))))).retry_after_ms == 3000


def test_long_error_text_is_cut_on_a_character_boundary():
    error = report_of(App().task(acting(ValueError("\ud800" + "€" * 400_000)))).error
    for text in (error.message, error.traceback):
        assert 16_000 < len(text.encode()) <= 16_384
        assert text.endswith("€… [cut]")


@dataclass
class Parcel:
    grams: int


class Label(pydantic.BaseModel, strict=True):
    printed_at: datetime = pydantic.Field(alias="printedAt")
    weight: float = 1


def test_inputs_are_typed_and_a_misfit_is_permanent():
    @App().task
    def weigh(parcel: Parcel) -> int:
        return parcel.grams

    assert weigh(Parcel(3)) == 3
    assert bytes(report_of(weigh, {"grams": 3}).result) == b"3"
    misfit = report_of(weigh, {"grams": "3"})
    assert misfit.ending == "PERMANENT" and "$.grams" in misfit.error.message


def test_pydantic_models_round_trip_and_hide_no_infinity():
    label = Label(printedAt=datetime(2030, 1, 1, tzinfo=UTC))
    assert decode(encode([label]), list[Label]) == [label]
    with pytest.raises(EncodeError, match="inf"):
        encode(label.model_copy(update={"weight": math.inf}))


@given(st.integers(55, 70), st.text('[]{}"\\a'))
def test_brackets_in_strings_are_not_nesting(depth, text):
    assert nests_too_deeply(json.dumps(nested(depth, {text: text})).encode()) == (depth + 1 > 64)


def test_a_handler_knows_its_attempt():
    @App().task
    def describe():
        task = current_task()
        return [task.generation, task.fencing_number, task.business_key, task.deadline > datetime.now(UTC)]

    assert decode(report_of(describe, generation=2, business_key="b").result) == [2, 7, "b", True]


@pytest.mark.parametrize(
    ("function", "options", "complaint"),
    [
        (acting(0), {"retries": 3}, "no option 'retries'"),
        (acting(0), {"safety": "SAFE"}, "safety"),
        (acting(0), {"attempt_timeout": "3s"}, "attempt_timeout must be"),
        (acting(0), {"name": "x" * 256}, "255 bytes"),
        (acting(0), {"aliases": ["taken"]}, "Two handlers"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(function, options, complaint):
    app = App()
    app.task(acting(0), name="taken")
    with pytest.raises((TypeError, ValueError), match=complaint):
        app.task(function, **options)


def test_durations_need_a_unit():
    assert [parse_ms(text) for text in ("100ms", "1.5s", "2m", "1h")] == [100, 1500, 120_000, 3_600_000]
    with pytest.raises(ValueError, match="like 100ms"):
        parse_ms("30")
