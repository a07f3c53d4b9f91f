"""Changed code, bugs, and code that cannot be replayed."""

import asyncio
import gc
import re
import socket
import subprocess
import threading
from datetime import datetime

import pytest

from orbit.testing import Harness
from orbit_sdk import App, Conflict, Run, WorkflowCancelled, WorkflowFailed
from orbit_sdk.code import guards


def deployed(world, body, pay_name="pay", **options):
    """Deploys `order`, which runs `body` and then waits for a signal."""
    app = App()
    pay, mail, undo = world.effect(pay_name, app, **options), world.effect("mail", app), world.effect("undo", app)

    async def order(run: Run):
        result = await body(run, pay.options(compensate=undo), mail)
        await run.signal("go")
        return result

    workflow = app.workflow(order)
    world.deploy(app)
    # Both versions are in this file, which would otherwise be one build.
    world.orbit._drives.build = body.__name__
    world.orbit._handlers = world.orbit._drives.with_builds(app.handlers)
    return workflow


async def original(run, pay, mail):
    return await run.step(pay, {"cents": 5, "to": "a"}, urgent=True)


def paid(world):
    handle = deployed(world, original).start()
    world.orbit.run_until_idle()
    return handle


async def same_in_other_words(run, pay, mail):
    return await run.step(pay.options(max_attempts=9), urgent=True, value={"to": "a", "cents": 5})


def test_order_spelling_options_and_aliases_make_no_difference(world):
    handle = paid(world)
    deployed(world, same_in_other_words, "charge", aliases=["pay"])
    world.client.signal(handle.id, "go")
    assert (world.result(handle), len(world.effects)) == (["pay", {"cents": 5, "to": "a"}], 1)


async def other_amount(run, pay, mail):
    try:
        return await run.step(pay, {"cents": 6, "to": "a"}, urgent=True)
    except BaseException:
        await run.step(mail, "caught")
    finally:
        await run.step(mail, "finally")


async def other_step(run, pay, mail):
    await run.step(mail)


async def no_step(run, pay, mail):
    pass


async def one_more(run, pay, mail):
    await asyncio.gather(original(run, pay, mail), run.step(mail))


async def crashing(run, pay, mail):
    await original(run, pay, mail)
    raise KeyError("oops")


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (other_amount, r"test_replay.py:\d+ the code asks for step 'pay', and it differs from the record in value \("),
        (other_step, "asks for step 'mail', and the record has step 'pay'"),
        (no_step, "asks for signal 'go', and the record has step 'pay'"),
        (one_more, "asks for step 'mail', and the record has nothing there"),
        (crashing, r"KeyError at test_replay.py:\d+: 'oops'"),
    ],
)
def test_changed_code_blocks_and_goes_on_by_itself_with_other_code(world, changed, complaint):
    handle = paid(world)
    deployed(world, changed)
    world.client.signal(handle.id, "go")
    assert re.search(complaint, world.blocked(handle))
    world.orbit.restart()
    gc.collect()
    deployed(world, original)
    assert (world.result(handle)[0], len(world.effects)) == ("pay", 1)


async def with_new_amount(run, pay, mail):
    return await run.step(pay, {"cents": 6, "to": "a"}, urgent=True)


def test_a_person_accepts_a_difference_in_arguments_but_not_in_kind(world):
    handle = paid(world)
    deployed(world, no_step)
    world.client.signal(handle.id, "go")
    world.blocked(handle)
    with pytest.raises(Conflict, match="only a call's name or arguments"):
        world.client.recover_workflow(handle.id, force=True)
    deployed(world, with_new_amount)
    world.blocked(handle)
    world.client.recover_workflow(handle.id, force=True, reason="only rounding")
    assert (world.result(handle), len(world.effects)) == (["pay", {"cents": 5, "to": "a"}], 1)
    assert "workflow.recover" in [entry.action for entry in world.client.list_audit()]


def test_a_blocked_instance_can_be_cancelled_and_is_then_undone(world):
    handle = paid(world)
    deployed(world, other_step)
    world.client.signal(handle.id, "go")
    world.blocked(handle)
    assert len(world.effects) == 1
    world.client.cancel_workflow(handle.id)
    with pytest.raises(WorkflowCancelled):
        world.result(handle)
    assert [effect[0] for effect in world.effects] == ["pay", "undo"]


async def with_mail_first(run, pay, mail):
    if run.changed("mail first"):
        await run.step(mail)
    await original(run, pay, mail)
    return run.changed("mail first")


async def always_mail_first(run, pay, mail):
    await run.step(mail)
    await original(run, pay, mail)
    return "plain"


def test_changed_tells_old_instances_from_new_and_can_be_removed(world):
    old = paid(world)
    order = deployed(world, with_mail_first)
    new, later = order.start(), order.start()
    for handle in (old, new):
        world.client.signal(handle.id, "go")
    assert (world.result(old), world.result(new)) == (False, True)
    deployed(world, always_mail_first)
    world.client.signal(later.id, "go")
    assert (world.result(later), world.effects.count("mail")) == ("plain", 2)


def test_a_record_that_no_longer_decodes_blocks(world):
    def version(result_type):
        app = App()

        @app.task
        def count() -> result_type:
            return 1

        @app.workflow
        async def order(run: Run):
            await run.step(count)
            await run.signal("go")

        world.deploy(app)
        return order

    handle = version(int).start()
    world.orbit.run_until_idle()
    version(str)
    world.client.signal(handle.id, "go")
    assert "gave what it cannot read" in world.blocked(handle)


async def swallow(act):
    try:
        if asyncio.iscoroutine(result := act()):
            await result
    except Exception:
        pass


async def crash():
    raise ValueError("in the background")


MISTAKES = {
    "await run.step": lambda run, pay: swallow(lambda: pay(1)),
    "use run.step": lambda run, pay: swallow(lambda: pay.submit(1)),
    "use the network": lambda run, pay: swallow(lambda: socket.getaddrinfo("127.0.0.1", 1)),
    "start a thread": lambda run, pay: swallow(threading.Thread(target=int).start),
    "start a process": lambda run, pay: swallow(lambda: subprocess.run(["true"])),
    "run_in_executor": lambda run, pay: swallow(lambda: asyncio.to_thread(int)),
    "create_connection": lambda run, pay: swallow(lambda: asyncio.open_connection("127.0.0.1", 1)),
    "give it tasks": lambda run, pay: swallow(lambda: list(asyncio.as_completed([asyncio.sleep(1)]))),
    "put `await` before it": lambda run, pay: asyncio.sleep(1, bool(run.step(pay))),
    "ValueError at": lambda run, pay: asyncio.wait([asyncio.create_task(crash())]),
    "there is no queue 'typo'": lambda run, pay: run.step(pay.options(queue="typo")),
}


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_mistake_blocks_at_once_names_its_fix_and_cannot_be_caught(world):
    pay = world.effect("pay")

    @world.app.workflow
    async def mistaken(run: Run, complaint: str):
        await MISTAKES[complaint](run, pay)
        await run.step(pay)

    world.deploy()
    for complaint in MISTAKES:
        assert complaint in world.blocked(mistaken.start(complaint))
    assert world.effects == []


def test_the_harness_finds_a_clock_in_an_argument():
    app = App()
    keep = app.task(lambda value: None, name="keep")

    @app.workflow
    async def order(run: Run):
        await run.step(keep, datetime.now().isoformat())

    with Harness(app), pytest.raises(TimeoutError, match="differs from the record in value"):
        order.start().result()


@pytest.mark.parametrize("waits", [False, True])
def test_an_instance_that_spins_is_blocked_and_harms_no_other(world, monkeypatch, waits):
    monkeypatch.setattr(guards, "SPIN_SECONDS", 0.02)
    monkeypatch.setattr(guards, "_TICK", 0.01)

    @world.app.workflow
    async def spinning(run: Run):
        while True:
            if waits:
                await asyncio.sleep(0)

    world.deploy()
    assert "4 times in a row: it ran for" in world.blocked(spinning.start())


def test_an_instance_that_keeps_losing_its_worker_is_blocked_until_it_is_recovered(world):
    @world.app.workflow
    async def fatal(run: Run):
        return "survived"

    orbit = world.deploy()
    for _ in range(4):
        orbit.lose_worker(during="workflow//fatal")
    handle = fatal.start()
    assert "lease ran out" in world.blocked(handle)
    handle.recover()
    assert handle.result() == "survived"


def test_only_outcomes_fail_an_instance(world):
    @world.app.workflow
    async def ending(run: Run):
        async with asyncio.TaskGroup() as group:
            group.create_task(run.signal("never", timeout=5))

    world.deploy()
    with pytest.raises(WorkflowFailed, match="No signal 'never' came in time"):
        ending.start().result()


def test_eviction_starts_no_step_and_ends_even_in_a_loop_that_catches_everything(world):
    tidy = world.effect("tidy")

    @world.app.workflow
    async def stubborn(run: Run):
        while True:
            try:
                return await run.signal("go")
            except BaseException:
                await asyncio.gather(run.step(tidy), asyncio.sleep(1))

    world.deploy()
    first, second = stubborn.start(), stubborn.start()
    world.orbit.run_until_idle()
    world.deploy()
    gc.collect()
    for handle in (first, second):
        world.client.signal(handle.id, "go", 1)
    assert (world.result(first), world.result(second), world.effects) == (1, 1, [])
