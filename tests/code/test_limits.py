"""What an instance may hold, and the limits that bind its steps."""

import asyncio
from datetime import timedelta

import pytest

from orbit_sdk import Permanent, Run, TaskFailed, WorkflowFailed
from orbit_sdk.wire import code as wire
from tests.code.conftest import charge


@pytest.mark.parametrize(
    ("limit", "due", "values"),
    [("MAX_CALLS", "RESTART_DUE_CALLS", (12, 6)), ("MAX_HISTORY_BYTES", "RESTART_DUE_BYTES", (30_000, 3000))],
)
def test_a_history_at_its_limit_blocks_and_a_restart_avoids_that(world, monkeypatch, limit, due, values):
    monkeypatch.setattr(wire, limit, values[0])
    monkeypatch.setattr(wire, due, values[1])
    fetch = world.app.task(lambda: "x" * 1000, name="fetch", safety="IDEMPOTENT")

    @world.app.workflow
    async def long(run: Run, restarts: bool, done: int = 0):
        for number in range(done, 40):
            if restarts and run.restart_due:
                await run.restart(restarts, number)
            await run.step(fetch)
        return "finished"

    world.deploy()
    assert "call `run.restart`" in world.blocked(long.start(False))
    assert long.start(True).result() == "finished"


def test_too_many_open_calls_block_and_a_semaphore_avoids_that(world, monkeypatch):
    monkeypatch.setattr(wire, "MAX_OPEN_CALLS", 5)
    work = world.effect("work")

    @world.app.workflow
    async def wide(run: Run, at_once: int):
        limit = asyncio.Semaphore(at_once)

        async def one():
            async with limit:
                await run.step(work)

        await asyncio.gather(*(one() for _ in range(8)))

    world.deploy()
    assert "use a semaphore" in world.blocked(wide.start(6))
    assert world.effects == []
    wide.start(5).result()
    assert len(world.effects) == 8


def test_children_without_end_block_at_the_limit_and_can_be_cancelled(world, monkeypatch):
    monkeypatch.setattr(wire, "MAX_DEPTH", 3)

    @world.app.workflow
    async def endless(run: Run):
        await run.child(endless)

    orbit = world.deploy()
    handle = endless.start()
    orbit.run_until_idle()
    deepest, *parents = orbit.client.list_workflows()
    assert ("nest past the limit of 3" in world.blocked(deepest), len(parents)) == (True, 3)
    handle.cancel()
    orbit.run_until_idle()
    assert {each.state for each in orbit.client.list_workflows()} == {"CANCELLED"}


def test_a_value_that_is_too_large_blocks_on_its_line(world):
    work = world.effect("work")

    @world.app.workflow
    async def large(run: Run, use: str):
        value = "x" * (1 << 20)
        if use == "step":
            await run.step(work, value)
        elif use == "state":
            run.set_state(value)
        return value

    world.deploy()
    for use in ("step", "state"):
        assert "at test_limits.py:" in world.blocked(large.start(use))
    assert "1048576" in world.blocked(large.start("result")).replace(",", "")


def test_a_queues_concurrency_and_rate_bind_steps(world):
    work = world.effect("work", queue="slow")

    @world.app.workflow
    async def paced(run: Run):
        began = run.now()
        for _ in range(6):
            await run.step(work)
        return (run.now() - began).total_seconds()

    @world.app.workflow
    async def wide(run: Run):
        await asyncio.gather(*(run.step(charge, cents) for cents in range(3)))

    orbit, bank = world.deploy(), world.bank()
    orbit.client.update_queue("slow", max_starts_per_second=1)
    assert paced.start().result() >= 4
    orbit.client.update_queue("default", max_concurrency=2)
    wide.start()
    orbit.run_until_idle()
    assert len(bank.running) == 2


def test_a_paused_queue_holds_steps_back(world):
    first, second = world.effect("first"), world.effect("second", queue="held")

    @world.app.workflow
    async def order(run: Run):
        await run.step(first)
        await run.step(second)

    orbit = world.deploy()
    orbit.client.update_queue("held", paused=True)
    handle = order.start()
    orbit.advance(hours=1)
    assert world.effects == ["first"]
    orbit.client.update_queue("held", paused=False)
    handle.result()
    assert world.effects == ["first", "second"]


def test_a_restart_waits_for_a_step_in_flight_and_drops_undos(world):
    reserve, undo = world.effect("reserve"), world.effect("undo")

    @world.app.workflow
    async def order(run: Run, is_second: bool = False):
        run.set_state(is_second)
        if is_second:
            raise Permanent("gave up")
        await run.step(reserve.options(compensate=undo))
        paying = asyncio.create_task(run.step(charge, 5))
        await asyncio.sleep(1)
        await run.restart(not paying.done())

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(timedelta(minutes=1))
    assert handle.state() is False
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowFailed, match="gave up"):
        handle.result()
    assert world.effects == ["reserve"]


def test_stubs_stand_in_for_steps(world):
    pay, mail = world.effect("pay"), world.effect("mail")

    @world.app.workflow
    async def order(run: Run):
        try:
            await run.step(pay, 5)
        except TaskFailed as error:
            return await run.step(mail, error.failure.message)

    orbit = world.deploy()
    orbit.stub(pay, raises=Permanent("declined"))
    mails = orbit.stub(mail, returns="sent")
    assert (order.start().result(), mails, world.effects) == ("sent", ["declined"], [])


def test_the_namespaces_quota_and_a_full_queue_hold_steps_back(world):
    @world.app.workflow
    async def wide(run: Run):
        return await asyncio.gather(*(run.step(charge, cents) for cents in range(3)))

    orbit, bank = world.deploy(), world.bank()
    for path, limit in (("/v1/namespace", "max_concurrency"), ("/v1/queues/default", "max_backlog")):
        world.engine.put(path, {limit: 2})
        handle = wide.start()
        for count in (2, 1):
            orbit.run_until_idle()
            assert len(bank.running) == count
            for attempt in list(bank.running):
                attempt.succeed("paid")
        assert handle.result() == ["paid"] * 3
        world.engine.put(path, {limit: 100})
