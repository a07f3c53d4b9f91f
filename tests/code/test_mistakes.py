"""Slips that would otherwise give a wrong result, or no word of what is wrong."""

import socket
from datetime import timedelta

import pytest

from orbit_sdk import RequestRefused, Run, WorkflowFailed


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_forgotten_await_blocks_before_anything_follows_from_it(world):
    is_allowed, pay = world.effect("is_allowed"), world.effect("pay")

    @world.app.workflow
    async def order(run: Run, slip: str):
        if slip == "restart":
            run.restart(slip)
            return
        answer = run.step(is_allowed)
        if answer if slip == "true" else answer != "no":
            await run.step(pay)

    world.deploy()
    for slip in ("restart", "true", "unequal"):
        assert "put `await` before it" in world.blocked(order.start(slip))
    assert world.effects == []


def test_a_send_that_is_refused_and_not_caught_fails_the_instance(world):
    pay, refund = world.effect("pay"), world.effect("refund")

    @world.app.workflow
    async def order(run: Run, receiver: str):
        await run.step(pay.options(compensate=refund))
        await run.send(receiver, "paid")

    world.deploy()
    receiver = "order-1"
    for complaint in ("NotFound.*32 hex digits", "NotFound", "Conflict"):
        handle = order.start(receiver)
        with pytest.raises(WorkflowFailed, match=complaint):
            handle.result()
        receiver = "0" * 32 if receiver == "order-1" else handle.id
    assert len(world.orbit.submitted(refund)) == 3


def test_a_wait_that_could_read_no_signal_blocks_and_rejects_none(world):
    waits = {
        "give a time as `timeout=`": lambda run: run.signal("go", timedelta(days=1)),
        "60 is not a payload's type": lambda run: run.request("go", 60),
        "cannot be read from JSON": lambda run: run.signal("go", socket.socket),
        "key cannot be empty": lambda run: run.signal("go", key=""),
    }

    @world.app.workflow
    async def order(run: Run, complaint: str):
        await waits[complaint](run)

    world.deploy()
    for complaint in waits:
        handle = order.start(complaint)
        handle.signal("go", True)
        assert complaint in world.blocked(handle)
        assert [signal.state for signal in handle.signals()] == ["PENDING"]


def test_a_time_out_that_has_passed_still_looks_for_a_signal(world):
    @world.app.workflow
    async def order(run: Run):
        await run.signal("go", timeout=timedelta(seconds=-1))
        await run.signal("more", timeout=-1)

    world.deploy()
    handle = order.start()
    handle.signal("go")
    with pytest.raises(WorkflowFailed, match="No signal 'more' came in time"):
        handle.result()


def test_a_message_names_the_cause_whatever_its_text_is(world):
    @world.app.workflow
    async def order(run: Run, raises: bool):
        (await run.request("open")).refuse("no file \udc80")
        await run.signal("go")
        if raises:
            raise ValueError("no file \udc80")
        return object()

    world.deploy()
    for raises, complaint in ((True, "ValueError at test_mistakes.py"), (False, "What order returned cannot be")):
        handle = order.start(raises)
        with pytest.raises(RequestRefused, match="no file"):
            handle.request("open")
        handle.signal("go")
        assert complaint in world.blocked(handle)
