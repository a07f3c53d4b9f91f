"""Stories with several workers, or with more calls than a turn takes, that the simulation found."""

import asyncio

import pytest

from orbit_sdk import Run
from orbit_sdk.code import drives
from orbit_sdk.code.turns import ENTRIES_PER_TURN
from orbit_sdk.wire.code import drive_handler
from tests.code.conftest import charge


def test_a_worker_catches_up_on_a_turn_that_delivered_nothing(world):
    @world.app.workflow
    async def order(run: Run):
        for _ in range(20):  # So that the history does not come with the drive
            await asyncio.sleep(0.001)
        async with asyncio.timeout(10):
            return await run.step(charge, 5)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(seconds=1)
    kept = orbit._drives._take(handle.id)
    orbit.advance(minutes=1)  # As another worker, which puts the time-out off
    if kept is not None:
        orbit._drives._put(kept)
    bank.running[0].succeed("paid")
    orbit.run_until_idle()
    assert handle.get().state == "SUCCEEDED"


def test_a_step_that_was_given_up_at_once_never_starts_however_many_calls_come_between(world):
    @world.app.workflow
    async def order(run: Run):
        sleeps = [asyncio.create_task(asyncio.sleep(9)) for _ in range(ENTRIES_PER_TURN - 1)]
        await asyncio.sleep(0)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await run.step(charge, 5)
        await asyncio.wait(sleeps)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    assert (bank.running, handle.get().state) == ([], "SUCCEEDED")


def test_a_lost_drive_is_never_uncertain_whatever_its_worker_declared(world):
    @world.app.workflow
    async def order(run: Run):
        return "done"

    world.deploy().run_until_idle()
    worker = world.engine.worker(drive_handler("order"))
    handle = order.start()
    worker.start_next()
    worker.leave()
    assert handle.result() == "done"
    assert list(world.client.list_tasks(state="RECONCILING")) == []


def test_changed_is_true_in_the_part_of_a_turn_that_had_no_room(world, monkeypatch):
    monkeypatch.setattr(drives, "MOST_KEPT", 0)

    @world.app.workflow
    async def order(run: Run):
        sleeps = [asyncio.create_task(asyncio.sleep(9)) for _ in range(ENTRIES_PER_TURN - 1)]
        await asyncio.sleep(0)
        sides = [run.changed("first"), run.changed("second")]
        await asyncio.wait(sleeps)
        return sides

    world.deploy()
    assert order.start().result() == [True, True]
