"""The streams of `async def` workflows, and streams under `orbit.testing`."""

# Fixtures are imported by name.
# ruff: noqa: F401, F811

import asyncio
from datetime import date

import pytest

from orbit_sdk import Permanent, Run, WaitTimeout, codec, current_task
from tests.code.conftest import world


def test_a_workflow_and_its_steps_emit_in_order_once_across_replays_and_restarts(world):
    @world.app.task(safety="IDEMPOTENT")
    def speak(word: str) -> None:
        current_task().emit(word)

    @world.app.workflow
    async def talk(run: Run, round: int) -> None:
        run.emit(f"before {round}")
        await run.step(speak, f"during {round}")
        await asyncio.sleep(3600)
        run.emit(f"after {round}")
        if round < 2:
            await run.restart(round + 1)

    orbit = world.deploy()
    orbit.lose_worker(speak)
    handle = talk.start(1)
    orbit.advance(minutes=30)
    orbit.restart()

    assert [(each.offset, each.value, each.step, each.generation) for each in handle.stream()] == [
        (1, "before 1", None, None),
        (2, "during 1", "speak", 1),
        (3, "during 1", "speak", 2),
        (4, "after 1", None, None),
        (5, "before 2", None, None),
        (6, "during 2", "speak", 1),
        (7, "after 2", None, None),
    ]
    assert [each.value for each in handle.stream(after=6)] == ["after 2"]


def test_values_are_typed_and_a_failure_only_ends_the_stream(world):
    @world.app.task
    async def days() -> None:
        current_task().emit(date(2030, 1, 1))
        with pytest.raises(codec.EncodeError):
            current_task().emit(object())
        raise Permanent("no more")

    async def read(handle):
        return [chunk.value async for chunk in handle.stream(type=date)]

    orbit = world.deploy()
    handle = days.submit()
    assert [chunk.value for chunk in handle.stream()] == ["2030-01-01"]
    assert handle.get().error.message == "no more"
    with pytest.raises(StopIteration) as end:
        read(orbit.async_client.task(handle.id)).send(None)
    assert end.value.value == [date(2030, 1, 1)]


def test_a_reader_gives_up_after_its_timeout(world):
    @world.app.workflow
    async def patient(run: Run) -> None:
        run.emit("waiting")
        await run.signal("go")

    world.deploy()
    chunks = patient.start().stream(timeout=60)
    assert next(chunks).value == "waiting"
    with pytest.raises(WaitTimeout, match="after offset 1"):
        next(chunks)
