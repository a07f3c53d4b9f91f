"""The corners of asyncio in which a replay could differ, or an effect or a signal be lost."""

import asyncio
import gc

import pytest

from orbit_sdk import Run, WorkflowCancelled
from tests.code.conftest import charge


async def within_timeout(waiting, seconds):
    async with asyncio.timeout(seconds):
        return await waiting


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("within", [within_timeout, asyncio.wait_for])
def test_a_time_out_of_zero_starts_no_step_and_consumes_no_signal(world, within):
    pay = world.effect("pay")

    @world.app.workflow
    async def hasty(run: Run):
        await asyncio.sleep(1)
        late = []
        for name, wait in {"step": lambda: run.step(pay), "signal": lambda: run.signal("word")}.items():
            try:
                await within(wait(), 0)
            except TimeoutError:
                late.append(name)
        return late, await run.signal("word", timeout=0)

    world.deploy()
    handle = hasty.start()
    handle.signal("word", "kept")
    assert (handle.result(), world.effects) == ([["step", "signal"], "kept"], [])


def test_a_time_out_that_was_put_off_does_not_leak_out_of_its_block(world):
    ship = world.effect("ship")

    @world.app.workflow
    async def order(run: Run):
        paid = await within_timeout(run.step(charge, 5), 10)
        await asyncio.sleep(1)
        await run.step(ship)
        return paid, asyncio.current_task().cancelling()

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    bank.running[0].succeed("paid")
    assert (handle.result(), world.effects) == (["paid", 0], ["ship"])


def test_code_that_uncancels_itself_still_tells_a_time_out_from_a_cancel(world):
    @world.app.workflow
    async def patient(run: Run):
        try:
            await within_timeout(asyncio.sleep(3600), 600)
        except asyncio.CancelledError:
            asyncio.current_task().uncancel()
        try:
            await within_timeout(asyncio.sleep(3600), 5)
        except TimeoutError:
            return "timed out"

    orbit = world.deploy()
    handle = patient.start()
    orbit.run_until_idle()
    handle.cancel()
    assert handle.result(timeout=60) == "timed out"


def test_a_signal_and_a_time_out_at_one_instant_lose_nothing(world):
    @world.app.workflow
    async def reader(run: Run):
        return await asyncio.wait_for(run.signal("word"), 60)

    orbit = world.deploy()
    handle = reader.start()
    orbit.run_until_idle()
    handle.pause()
    orbit.advance(seconds=59.999)
    handle.signal("word", "in time")
    orbit.advance(hours=1)
    handle.resume()
    assert handle.result() == "in time"


def test_sleeps_that_end_at_one_instant_wake_in_the_order_in_which_they_began(world):
    work = world.effect("work")

    @world.app.workflow
    async def tied(run: Run):
        began, woken = run.now(), []

        async def branch(before, after):
            await asyncio.sleep(before)
            await run.step(work)
            await asyncio.sleep(after)
            woken.append([before, (run.now() - began).total_seconds()])

        await asyncio.gather(branch(2, 3), branch(1, 4))
        return woken

    world.deploy()
    assert tied.start().result() == [[1, 5], [2, 5]]


def test_sets_of_tasks_have_the_same_order_in_every_replay(world):
    note = world.effect("note")

    @world.app.workflow
    async def many(run: Run):
        stopped = []

        async def member(number):
            try:
                await asyncio.Event().wait()
            finally:
                stopped.append(number)

        done, _ = await asyncio.wait([asyncio.create_task(asyncio.sleep(0, number)) for number in range(40)])
        try:
            async with asyncio.timeout(1), asyncio.TaskGroup() as group:
                for number in range(40):
                    group.create_task(member(number))
        except TimeoutError:
            await run.step(note, [[task.result() for task in done], stopped])
        await run.signal("go")

    orbit = world.deploy()
    handles = [many.start() for _ in range(3)]
    orbit.advance(seconds=5)
    world.deploy()
    for handle in handles:
        world.client.signal(handle.id, "go")
        world.result(handle)
    assert world.effects == [world.effects[0]] * 3
    assert [sorted(order) for order in world.effects[0][1]] == [list(range(40))] * 2


def test_collecting_an_evicted_instance_during_anothers_turn_starts_nothing(world):
    tidy, work = world.effect("tidy"), world.effect("work")

    @world.app.workflow
    async def sleeper(run: Run):
        async def numbers():
            try:
                yield 1
            finally:
                await run.step(tidy)

        try:
            async for _ in numbers():
                await asyncio.sleep(3600)
        finally:
            await asyncio.gather(run.step(tidy), asyncio.sleep(1))

    @world.app.workflow
    async def collector(run: Run):
        gc.collect(1)
        await run.step(work)

    orbit = world.deploy()
    gc.disable()  # So that what the eviction leaves is still there, and young.
    try:
        asleep = sleeper.start()
        orbit.run_until_idle()
        other = collector.start()
        other.result()
    finally:
        gc.enable()
    assert ([step.name for step in other.steps()], world.effects) == (["work"], ["work"])
    assert [step.name for step in asleep.steps()] == ["sleep"]


def test_waits_that_are_left_when_the_function_ends_are_cancelled(world):
    late = world.effect("late")

    @world.app.workflow
    async def child(run: Run):
        await run.signal("never")

    @world.app.workflow
    async def parent(run: Run):
        async def later():
            await asyncio.sleep(60)
            await run.step(late)

        left = [asyncio.create_task(each) for each in (later(), run.signal("never"), run.child(child))]
        await asyncio.sleep(1)
        return len(left)

    orbit = world.deploy()
    assert parent.start().result(timeout=30) == 3
    orbit.advance(hours=1)
    assert (world.effects, [each.state for each in orbit.client.list_workflows(definition="child")]) == (
        [],
        ["CANCELLED"],
    )


def test_a_cancel_reaches_a_child_and_not_an_independent_instance(world):
    tidy = world.effect("tidy")

    @world.app.workflow
    async def waiter(run: Run, name: str):
        try:
            await run.signal("never")
        finally:
            await run.step(tidy, name)

    @world.app.workflow
    async def parent(run: Run):
        await run.start(waiter, "independent")
        await run.child(waiter, "child")

    orbit = world.deploy()
    handle = parent.start()
    orbit.run_until_idle()
    handle.cancel()
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert world.effects == [("tidy", "child")]


@pytest.mark.parametrize("clean_up", ["wait_for", "timeout", "group", "gather"])
def test_an_eviction_warns_of_no_coroutine_that_the_code_was_going_to_await(world, clean_up, recwarn):
    tidy = world.effect("tidy")

    @world.app.workflow
    async def sleeper(run: Run):
        async def own():
            await run.step(tidy)

        later = [run.step(tidy), own()]
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.sleep(3600))
                await asyncio.sleep(3600)
            for each in later:
                await each
        finally:
            if clean_up == "group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(own())
            elif clean_up == "gather":
                await asyncio.gather(own(), run.step(tidy))
            else:
                await (asyncio.wait_for if clean_up == "wait_for" else within_timeout)(own(), 60)

    world.deploy()
    sleeper.start().result()
    gc.collect(1)
    assert ([str(each.message) for each in recwarn], set(world.effects)) == ([], {"tidy"})
