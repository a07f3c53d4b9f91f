"""Errors, waits and clean-up in a workflow's other asyncio tasks."""

import asyncio

import pytest

from orbit_sdk import Permanent, Run, WorkflowCancelled


class OutOfStock(Exception):
    pass


async def buy(seconds):
    await asyncio.sleep(seconds)
    if seconds == 2:
        raise OutOfStock
    return seconds


async def with_gather(tasks):
    return sum(isinstance(each, OutOfStock) for each in await asyncio.gather(*tasks, return_exceptions=True))


async def with_wait(tasks):
    done, _ = await asyncio.wait(tasks)
    return sum(task.exception() is not None for task in done)


async def with_as_completed(tasks):
    errors = 0
    for finished in asyncio.as_completed(tasks):
        try:
            await finished
            await asyncio.sleep(10)
        except OutOfStock:
            errors += 1
    return errors


def test_an_error_may_be_collected_after_its_task_has_ended(world):
    @world.app.workflow
    async def order(run: Run):
        forms = with_gather, with_wait, with_as_completed
        return [await form([asyncio.create_task(buy(seconds)) for seconds in (1, 2, 3)]) for form in forms]

    world.deploy()
    assert order.start().result() == [1, 1, 1]


def test_an_error_that_could_have_been_collected_and_was_not_blocks(world):
    pay = world.effect("pay")

    @world.app.workflow
    async def order(run: Run, form: str):
        tasks = [asyncio.create_task(buy(seconds)) for seconds in (1, 2, 3)]
        if form == "wait":
            await asyncio.wait(tasks)
            await run.step(pay)
        else:
            await next(iter(asyncio.as_completed(tasks)))
            await asyncio.sleep(10)

    world.deploy()
    for form in ("wait", "as_completed"):
        assert "OutOfStock at test_tasks.py" in world.blocked(order.start(form))
    assert world.effects == []


def test_waiting_for_a_task_that_a_failed_step_has_ended_blocks(world):
    pay = world.effect("pay")

    @world.app.workflow
    async def order(run: Run):
        paid = asyncio.Event()

        async def consume():
            await run.step(pay)
            paid.set()

        consumer = asyncio.create_task(consume())
        await paid.wait()
        await consumer

    world.deploy().stub(pay, raises=Permanent("declined"))
    assert "nobody awaits has ended with TaskFailed at test_tasks.py" in world.blocked(order.start())


@pytest.mark.parametrize("kind", [asyncio.Lock, asyncio.Semaphore])
def test_waiting_for_a_lock_that_the_instance_cannot_release_blocks(world, kind):
    shared = kind()

    @world.app.workflow
    async def order(run: Run, needs_lock: bool):
        await (shared.acquire() if needs_lock else asyncio.Event().wait())

    orbit = world.deploy()
    asyncio.run(shared.acquire())
    assert "for ever for a lock or semaphore" in world.blocked(order.start(True))
    idle = order.start(False)
    orbit.run_until_idle()
    assert not idle.get().needs_attention


def test_a_cancel_lets_each_branch_of_a_gather_clean_up(world):
    release = world.effect("release")

    @world.app.workflow
    async def trip(run: Run):
        async def hold(*things):
            try:
                await run.signal("confirmed")
            finally:
                for thing in things:
                    await run.step(release, thing)

        await asyncio.gather(hold(), hold("seat", "meal"), asyncio.gather(hold("room")))

    orbit = world.deploy()
    handle = trip.start()
    orbit.run_until_idle()
    handle.cancel()
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert sorted(thing for _, thing in world.effects) == ["meal", "room", "seat"]
