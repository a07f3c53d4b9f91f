"""Unknown outcomes, time-outs, cancels and undoing."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from orbit_sdk import Compensation, InvalidArgument, Permanent, Run, TaskFailed, WorkflowCancelled, WorkflowFailed
from tests.code.conftest import charge, look_up


def test_a_lost_step_waits_for_evidence_and_the_code_sees_no_exception(world):
    pay = world.effect("pay")

    @world.app.workflow
    async def order(run: Run):
        try:
            return await run.step(pay, 5)
        except BaseException:
            await run.step(pay, "again")

    orbit = world.deploy()
    orbit.lose_worker(during=pay)
    handle = order.start()
    orbit.advance(days=1)
    assert "RECONCILING" in world.causes(handle)
    [task] = orbit.client.list_tasks(state="RECONCILING")
    orbit.client.resolve_task(task.id, "SUCCEEDED", "by hand")
    assert (handle.result(), world.effects) == ("by hand", [("pay", 5)])


def test_a_lost_safe_step_counts_against_its_attempts(world):
    fetch = world.effect("fetch", safety="IDEMPOTENT", max_attempts=2)

    @world.app.workflow
    async def order(run: Run):
        try:
            await run.step(fetch)
        except TaskFailed as error:
            return error.failure.code, error.effect_uncertain

    orbit = world.deploy()
    orbit.lose_worker(during=fetch)
    orbit.lose_worker(during=fetch)
    assert (order.start().result(), world.effects) == (["WORKER_LOST", True], ["fetch", "fetch"])


async def directly(run, child):
    return await run.step(charge, 5)


async def by_gather(run, child):
    return (await asyncio.gather(run.step(charge, 5)))[0]


async def by_group(run, child):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(run.step(charge, 5))
        while not task.done():
            await asyncio.wait([task])
    return task.result()


async def by_child(run, child):
    return await run.child(child)


async def by_wait_for(run, child):
    return await asyncio.wait_for(by_gather(run, child), 5)


@pytest.fixture(params=[directly, by_gather, by_group, by_child, by_wait_for])
def timed(request, world):
    """Charges within ten seconds, or else falls back. It escalates after a minute."""
    fallback, escalate = world.effect("fallback"), world.effect("escalate")

    @world.app.workflow
    async def child(run: Run):
        return await run.step(charge, 5)

    @world.app.workflow
    async def order(run: Run):
        async def escalate_later():
            await asyncio.sleep(60)
            await run.step(escalate)

        watcher = asyncio.create_task(escalate_later())
        try:
            async with asyncio.timeout(10):
                return await request.param(run, child)
        except TimeoutError:
            return await run.step(fallback)
        finally:
            watcher.cancel()

    world.deploy()
    return order


def test_a_time_out_waits_for_a_step_that_has_started(world, timed):
    bank, handle = world.bank(), timed.start()
    world.orbit.advance(minutes=5)
    assert world.effects == ["escalate"]
    bank.running[0].succeed("paid")
    assert (handle.result(), world.effects) == ("paid", ["escalate"])


def test_a_time_out_stops_a_step_that_has_not_started(world, timed):
    assert timed.start().result() == ["fallback", None]
    assert (world.bank().running, world.effects) == ([], ["fallback"])


def test_an_overdue_time_out_starts_no_further_step(world):
    ship = world.effect("ship")

    @world.app.workflow
    async def order(run: Run):
        paid = None
        try:
            async with asyncio.timeout(10):
                paid = await run.step(charge, 5)
                await run.step(ship)
        except TimeoutError:
            return paid

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    bank.running[0].succeed("paid")
    assert (handle.result(), world.effects) == ("paid", [])


def test_a_time_out_interrupts_a_safe_step_and_the_instance_waits_for_it_to_stop(world):
    @world.app.workflow
    async def order(run: Run):
        try:
            return await asyncio.wait_for(run.step(look_up, 5), 10)
        except TimeoutError:
            return "late"

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    assert (bank.running[0].cancelled, handle.get().state) == (True, "RUNNING")
    bank.running[0].report("INTERRUPTED")
    assert handle.result() == "late"


def test_no_step_starts_while_one_that_was_given_up_may_have_its_effect(world):
    fallback = world.effect("fallback")

    @world.app.workflow
    async def order(run: Run):
        task = asyncio.create_task(run.step(charge, 5))
        await asyncio.sleep(10)
        task.cancel()
        return await run.step(fallback)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    bank.running[0].raise_error()
    orbit.restart()
    orbit.advance(days=1)
    assert (world.effects, "RECONCILING" in world.causes(handle)) == ([], True)
    [task] = orbit.client.list_tasks(state="RECONCILING")
    orbit.client.resolve_task(task.id, "FAILED")
    assert handle.result() == ["fallback", None]


def test_undo_follows_the_record_newest_first(world):
    reserve, undone = world.effect("reserve"), []

    @world.app.task
    def undo(step: Compensation):
        undone.append((step.input, step.output))

    @world.app.workflow
    async def order(run: Run):
        await run.step(reserve.options(compensate=undo), "stock")
        unseen = asyncio.create_task(run.step(charge.options(compensate=undo), 5))
        await asyncio.sleep(10)
        raise Permanent(f"no longer wanted: {unseen.done()}")

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    assert (handle.get().state, undone) == ("SETTLING", [])
    orbit.restart()
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowFailed, match="no longer wanted: False"):
        handle.result()
    assert undone == [(5, "paid"), ("stock", ["reserve", "stock"])]


def test_cancel_comes_once_at_a_wait_that_has_started_nothing(world):
    ship, note, tidy = (world.effect(name) for name in ("ship", "note", "tidy"))

    @world.app.workflow
    async def order(run: Run):
        paid = None
        try:
            paid = await run.step(charge, 5)
            await run.step(ship)
        except asyncio.CancelledError:
            await run.step(note, paid)
            raise
        finally:
            await run.step(tidy)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.run_until_idle()
    for _ in range(2):
        handle.cancel(reason="changed my mind")
        orbit.advance(minutes=1)
    assert (world.effects, bank.running[0].cancelled) == ([], False)
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowCancelled, match="changed my mind"):
        handle.result()
    assert world.effects == [("note", "paid"), "tidy"]


@pytest.mark.parametrize("form", ["finally", "context"])
def test_a_cancel_that_was_put_off_does_not_land_on_a_clean_up(world, form):
    tidy, ship = world.effect("tidy"), world.effect("ship")

    class Lock:
        def __init__(self, run):
            self.run = run

        async def __aenter__(self):
            pass

        async def __aexit__(self, *error):
            await self.run.step(tidy)

    @asynccontextmanager
    async def locked(run):
        try:
            yield
        finally:
            await run.step(tidy)

    @world.app.workflow
    async def order(run: Run):
        if form == "finally":
            try:
                await run.step(charge, 5)
            finally:
                await run.step(tidy)
        else:
            async with Lock(run), locked(run):
                await run.step(charge, 5)
        await run.step(ship)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.run_until_idle()
    handle.cancel()
    orbit.run_until_idle()
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert world.effects == ["tidy"] * (1 if form == "finally" else 2)


def test_a_cancel_holds_back_a_step_that_a_worker_asked_for_before_it_knew(world):
    ship = world.effect("ship")

    @world.app.task
    def pay():
        world.client.cancel_workflow(handle.id)

    @world.app.workflow
    async def order(run: Run):
        await run.step(pay)
        await run.step(ship)

    world.deploy()
    handle = order.start()
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert world.effects == []


def test_code_that_catches_its_cancel_decides_its_own_ending(world):
    @world.app.workflow
    async def patient(run: Run):
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            await asyncio.sleep(5)
            return "wound up"

    orbit = world.deploy()
    caught, forced = patient.start(), patient.start()
    orbit.run_until_idle()
    unstarted = patient.start()
    caught.cancel(), forced.cancel(force=True), unstarted.cancel()
    assert caught.result() == "wound up"
    assert [each.get().state for each in (forced, unstarted)] == ["CANCELLED", "CANCELLED"]


def test_a_failed_step_is_recovered_without_repeating_the_others(world):
    reserve = world.effect("reserve")

    @world.app.workflow
    async def order(run: Run):
        await run.step(reserve)
        return await run.step(charge, 5)

    orbit, bank = world.deploy(), world.bank()
    retried, skipped = order.start(), order.start()
    orbit.run_until_idle()
    for attempt in bank.running:
        attempt.fail("declined")
    for handle in (retried, skipped):
        with pytest.raises(WorkflowFailed, match="declined"):
            handle.result()
    orbit.restart()
    retried.recover()
    skipped.recover("charge", action="SKIP", output="waived")
    [attempt] = bank.running
    attempt.succeed("paid")
    assert (retried.result(), skipped.result(), world.effects) == ("paid", "waived", ["reserve", "reserve"])


def test_a_skip_must_fit_the_type_that_the_code_reads(world):
    @world.app.task
    def count() -> int:
        raise Permanent("the ledger is down")

    @world.app.workflow
    async def stocktake(run: Run):
        return await run.step(count) + 1

    world.deploy()
    handle = stocktake.start()
    with pytest.raises(WorkflowFailed):
        handle.result()
    with pytest.raises(InvalidArgument, match="does not fit step 'count'"):
        handle.recover("count", action="SKIP", output="seven")
    handle.recover("count", action="SKIP", output=7, reason="counted by hand")

    assert handle.result() == 8
    assert [step.intervention.reason for step in handle.steps() if step.skipped] == ["counted by hand"]


def test_limits_bind_steps(world):
    @world.app.workflow
    async def order(run: Run):
        await asyncio.gather(*(run.step(charge.options(mutex_key="account"), cents) for cents in (1, 2)))

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    for _ in range(2):
        orbit.run_until_idle()
        [attempt] = bank.running
        attempt.succeed("paid")
    assert handle.result() is None


def test_gathered_steps_start_in_the_order_of_the_code(world):
    work = world.effect("work")

    @world.app.workflow
    async def order(run: Run):
        await asyncio.gather(*(run.step(work, number) for number in range(1, 6)), asyncio.sleep(1))

    world.deploy()
    handle = order.start()
    handle.result()
    assert world.effects == [("work", number) for number in range(1, 6)]
    assert {step.line.partition(":")[0] for step in handle.steps()} == {"test_effects.py"}


def test_whenever_the_node_crashes_no_step_signal_or_chunk_is_lost_or_repeated(world):
    pay, engine = world.effect("pay"), world.engine

    def crash_after(left):
        engine.scheduler.call_soon(lambda: crash_after(left - 1)) if left else engine.crash()

    @world.app.task(safety="IDEMPOTENT")
    def prepare(turns: int) -> None:
        if turns not in prepared:
            prepared.add(turns)
            crash_after(turns)

    @world.app.workflow
    async def order(run: Run, turns: int):
        await run.step(prepare, turns)
        run.emit(await run.signal("go"))
        await run.step(pay, turns)

    orbit, prepared, moments = world.deploy(), set(), range(0, 20, 4)
    for turns in moments:
        handle = order.start(turns)
        handle.signal("go", "once")
        orbit.run_until_idle()
        engine.start()
        orbit.advance(minutes=5)
        assert ([chunk.value for chunk in handle.stream()], handle.result()) == (["once"], None)
    assert world.effects == [("pay", turns) for turns in moments]


def test_the_steps_of_an_instance_that_was_undone_are_listed(world):
    pay, refund = world.effect("pay"), world.effect("refund")

    @world.app.workflow
    async def order(run: Run):
        await run.step(pay.options(compensate=refund))
        raise Permanent("no stock")

    world.deploy()
    handle = order.start()
    with pytest.raises(WorkflowFailed):
        handle.result()
    paid, refunded = handle.steps()
    assert (paid.state, refunded.state, refunded.line) == ("SUCCEEDED", "SUCCEEDED", paid.line)
