"""What a parent learns, and what is undone, when it stops a child that has begun a charge."""

import asyncio

import pytest

from orbit_sdk import Permanent, Run, WorkflowCancelled, WorkflowFailed
from tests.code.conftest import charge, look_up


def child_of(world, kinds, then=None, compensate=None, step=charge):
    """Nested workflows, outermost first. The innermost charges, and `then` runs that handler."""
    kind, *others = kinds.split()
    inner = child_of(world, " ".join(others), then, compensate, step) if others else None

    def graph(w):
        if inner:
            return w.call("inner", inner)
        paid = w.task("charge", step, 5, compensate=compensate)
        return w.task("then", then, paid) if then else paid

    async def code(run: Run):
        if inner:
            return await run.child(inner)
        paid = await run.step(step.options(compensate=compensate) if compensate else step, 5)
        return await run.step(then, paid) if then else paid

    return world.app.workflow({"graph": graph, "code": code}[kind], name=kinds.replace(" ", "_"))


def overdue(world, child):
    """Starts a parent, and lets its time run out while the bank has the child's step."""
    fallback = world.effect("fallback")

    @world.app.workflow
    async def order(run: Run):
        try:
            return await asyncio.wait_for(run.child(child), 10)
        except TimeoutError:
            return (await run.step(fallback))[0]

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    orbit.restart()
    return handle, bank


every_nesting = pytest.mark.parametrize("kinds", ["graph", "code", "graph code graph", "code graph graph code"])
either_kind = pytest.mark.parametrize("kinds", ["graph", "code"])


@every_nesting
def test_a_child_that_its_started_step_finishes_succeeds(world, kinds):
    handle, bank = overdue(world, child_of(world, kinds))
    bank.running[0].succeed("paid")
    assert (handle.result(), world.effects) == ("paid", [])
    assert {each.state for each in world.client.list_workflows()} == {"SUCCEEDED"}


@either_kind
def test_a_child_whose_started_step_fails_is_a_failure_and_no_time_out(world, kinds):
    handle, bank = overdue(world, child_of(world, kinds))
    bank.running[0].fail("declined")
    with pytest.raises(WorkflowFailed, match="declined"):
        handle.result()
    assert world.effects == []


@every_nesting
def test_a_time_out_does_not_hide_the_charge_of_a_child_that_did_not_finish(world, kinds):
    handle, bank = overdue(world, child_of(world, kinds, then=world.effect("ship")))
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowFailed, match=r"PARTLY_DONE.*too late for step"):
        handle.result()
    assert world.effects == []


@either_kind
def test_a_child_that_undoes_its_charge_times_out(world, kinds):
    handle, bank = overdue(world, child_of(world, kinds, world.effect("ship"), world.effect("refund")))
    bank.running[0].succeed("paid")
    assert (handle.result(), [name for name, _ in world.effects[:1]]) == ("fallback", ["refund"])


@either_kind
def test_a_child_that_was_running_a_safe_step_times_out(world, kinds):
    handle, bank = overdue(world, child_of(world, kinds, world.effect("ship"), step=look_up))
    [attempt] = bank.running
    attempt.report("INTERRUPTED") if attempt.cancelled else attempt.succeed("found")
    assert (handle.result(), world.effects) == ("fallback", ["fallback"])


def test_a_child_that_only_waits_times_out_whatever_it_did_before_and_does_to_clean_up(world):
    ask, tidy = world.effect("ask"), world.effect("tidy")

    @world.app.workflow
    async def approval(run: Run):
        await run.step(ask)
        try:
            await run.signal("approved")
        finally:
            await run.step(tidy)

    handle, _ = overdue(world, approval)
    assert (handle.result(), world.effects) == ("fallback", ["ask", "tidy", "fallback"])


def test_a_graph_succeeds_if_its_map_ends_and_its_other_steps_are_skipped(world):
    alarm = world.effect("alarm")

    @world.app.workflow
    def batch(w):
        paid = w.map("charges", charge, [1, 2])
        with w.when(paid[0] == "declined"):
            w.task("alarm", alarm)
        return paid

    handle, bank = overdue(world, batch)
    [child] = world.client.list_workflows(definition="batch")
    assert "its parent has stopped it" in world.causes(child)["SETTLING"]
    for attempt in bank.running:
        attempt.succeed("paid")
    assert (handle.result(), world.effects) == (["paid", "paid"], [])


@either_kind
def test_a_parent_that_is_cancelled_ends_so_though_its_child_is_partly_done(world, kinds):
    child = child_of(world, kinds, then=world.effect("ship"))

    @world.app.workflow
    async def order(run: Run):
        await run.child(child)

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.run_until_idle()
    handle.cancel()
    orbit.run_until_idle()
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowCancelled):
        handle.result()
    assert [step.error.code for step in handle.steps()] == ["PARTLY_DONE"]


@either_kind
@pytest.mark.parametrize("finishes", [True, False])
def test_a_child_that_the_code_gave_up_is_waited_for_and_undone(world, kinds, finishes):
    child = child_of(world, kinds, then=None if finishes else world.effect("ship"))
    note, refund = world.effect("note"), world.effect("refund")

    @world.app.workflow
    async def order(run: Run):
        task = asyncio.create_task(run.child(child.options(compensate=refund)))
        await asyncio.sleep(10)
        task.cancel()
        await run.step(note)
        raise Permanent("too late")

    orbit, bank = world.deploy(), world.bank()
    handle = order.start()
    orbit.advance(minutes=1)
    assert world.effects == []
    bank.running[0].succeed("paid")
    with pytest.raises(WorkflowFailed, match="too late"):
        handle.result()
    assert world.effects == ["note", ("refund", {"input": None, "output": "paid" if finishes else None})]
