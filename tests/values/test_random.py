"""Over random types: a value arrives equal, in both directions and through a workflow, or it is refused."""

import random
from contextlib import suppress

import pydantic
import pytest

from orbit.testing import Harness
from orbit_sdk import App
from orbit_sdk.codec import EncodeError
from tests.values.random_types import Maker
from tests.values.running import echo_for

TYPES_PER_SEED = 50


def cases(seed, hazards):
    maker = Maker(random.Random(seed), hazards)
    for _ in range(TYPES_PER_SEED):
        annotation, make = maker.any(depth=3)
        with suppress(pydantic.ValidationError):
            yield annotation, make()


def relay_for(app, echo, annotation):
    def relay(w, value):
        payload = w.signal("more", annotation).payload
        return [w.task("echo", echo, value), w.task("again", echo, payload)]

    relay.__annotations__ = {"value": annotation, "return": list[annotation]}
    return app.workflow(relay, name=echo.name)


@pytest.mark.parametrize("seed", range(4))
def test_ordinary_values_arrive_equal_as_inputs_results_and_signals(seed):
    app, received, made = App(), [], list(cases(seed, hazards=False))
    echoes = [echo_for(app, annotation, received, f"echo{index}") for index, (annotation, _) in enumerate(made)]
    with Harness(app) as orbit:
        for echo, (annotation, value) in zip(echoes, made, strict=True):
            received.clear()
            assert orbit.client.submit(echo, value).result() == value
            instance = orbit.client.start(relay_for(app, echo, annotation), value)
            signal = instance.signal("more", value)
            assert signal.state == "CONSUMED", signal.reason
            assert instance.result() == [value, value]
            assert received == [value] * 3


@pytest.mark.parametrize("seed", range(4))
def test_any_value_arrives_equal_or_is_refused_before_it_is_sent(seed):
    app, received, made = App(), [], list(cases(seed, hazards=True))
    echoes = [echo_for(app, annotation, received, f"echo{index}") for index, (annotation, _) in enumerate(made)]
    refusals = 0
    with Harness(app) as orbit:
        for echo, (_, value) in zip(echoes, made, strict=True):
            try:
                handle = orbit.client.submit(echo, value)
            except EncodeError as error:
                refusals += 1
                assert "hunter2" not in str(error)
                assert orbit.submitted(echo) == []
            else:
                assert handle.result() == value
                assert received[-1] == value
    assert 0 < refusals < len(made)


@pytest.mark.parametrize("seed", range(2))
def test_a_handler_with_no_annotation_gets_an_equal_scalar_or_none_at_all(seed):
    app, received, maker = App(), [], Maker(random.Random(seed), hazards=True)
    echo = echo_for(app, ..., received)
    with Harness(app) as orbit:
        for _ in range(TYPES_PER_SEED):
            value = {"field": [maker.scalar()[1]()]}
            try:
                handle = orbit.client.submit(echo, value)
            except EncodeError as error:
                assert "$.field[0]" in str(error)
            else:
                assert handle.result() == received[-1] == value
