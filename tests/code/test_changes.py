"""What the manual calls a safe change, and what ends or frees an instance without asking its code."""

import asyncio
from dataclasses import dataclass

import pytest

from orbit_sdk import App, Applied, Conflict, Permanent, Run, WorkflowFailed


@dataclass
class Payment:
    cents: int


@dataclass
class WiderPayment(Payment):
    currency: str = "EUR"


def pay(payment: Payment, tags: set[int], urgent: bool = False): ...
def pay_with_a_new_default(payment: Payment, tags: set[int], urgent: bool = True, note: str = ""): ...
def pay_with_a_new_name(what: Payment, tags: set[int]): ...
def pay_with_a_new_field(payment: WiderPayment, tags: set[int]): ...


def deployed(world, function=pay, kind=Payment, tags=(0, 8), seconds=10, **more):
    app = App()
    handler = app.task(function, name="pay")

    @app.workflow
    async def order(run: Run):
        await run.step(handler, kind(5), set(tags), **more)
        await asyncio.sleep(seconds)
        return await run.signal("go")

    world.deploy(app)
    return order


@pytest.mark.parametrize(
    ("change", "differs_in"),
    [
        ({"function": pay_with_a_new_default}, None),
        ({"tags": (8, 0)}, None),  # These collide, so the set has them in the other order.
        ({"function": pay_with_a_new_name}, "payment"),
        ({"function": pay_with_a_new_field, "kind": WiderPayment}, None),
        ({"urgent": False}, None),
        ({"urgent": True}, "urgent"),
        ({"seconds": 20}, "seconds"),
    ],
)
def test_which_changes_a_replay_accepts(world, change, differs_in):
    handle = deployed(world).start()
    world.orbit.run_until_idle()
    deployed(world, **change)
    world.client.signal(handle.id, "go", "done")
    if differs_in:
        assert f"differs from the record in {differs_in} (" in world.blocked(handle)
        world.client.recover_workflow(handle.id, force=True)
    assert (world.result(handle), len(list(world.client.list_tasks(handler="pay")))) == ("done", 1)


def test_a_deadline_undoes_steps_and_children_and_runs_no_clean_up_of_the_code(world):
    reserve, tidy, undone = world.effect("reserve"), world.effect("tidy"), []
    undo = world.app.task(lambda step: undone.append(step["input"]), name="undo")

    @world.app.workflow
    async def child(run: Run, name: str):
        pass

    @world.app.workflow(timeout=60)
    async def order(run: Run):
        try:
            await run.step(reserve.options(compensate=undo), "step")
            await run.child(child.options(compensate=undo), "child")
            await run.signal("never")
        finally:
            await run.step(tidy)

    world.deploy()
    with pytest.raises(WorkflowFailed, match="DEADLINE_EXCEEDED"):
        order.start().result()
    assert (undone, world.effects) == (["child", "step"], [("reserve", "step")])


def test_recover_frees_an_instance_whose_queue_was_missing_and_rewinds_none(world):
    work = world.effect("work")

    @world.app.workflow
    async def order(run: Run):
        await run.step(work.options(queue="later"))
        raise Permanent("gave up")

    client = world.deploy().client
    handle = order.start()
    assert "there is no queue 'later'" in world.blocked(handle)
    client.update_queue("later")
    handle.recover()
    with pytest.raises(WorkflowFailed, match="gave up"):
        handle.result()
    with pytest.raises(Conflict, match="gone past that"):
        handle.recover("work", force=True)
    assert world.effects == ["work"]


def test_a_reconciler_settles_a_lost_step(world):
    pay = world.effect("pay")

    @pay.reconciler
    def look(value=None):
        return Applied("found")

    @world.app.workflow
    async def order(run: Run):
        return await run.step(pay, 5)

    world.deploy().lose_worker(during=pay)
    assert (order.start().result(), world.effects) == ("found", [("pay", 5)])


def sending(world, function, *args):
    app = App()
    handler = app.task(function, name="send")

    @app.workflow
    async def order(run: Run):
        await run.step(handler, *args)
        return await run.signal("go")

    world.deploy(app)
    return order


def nested(kind):
    def send(batch: dict[int, list[kind | None]], *more: kind): ...

    return send, {1: [], 2: [None, kind(1)]}, kind(2), kind(3)


def test_a_record_may_gain_a_field_wherever_it_is_in_an_argument(world):
    handle = sending(world, *nested(Payment)).start()
    world.orbit.run_until_idle()
    sending(world, *nested(WiderPayment))
    world.client.signal(handle.id, "go", "done")
    assert world.result(handle) == "done"


def test_each_of_any_number_of_arguments_is_compared(world):
    def send(name: str, *batches: list[Payment]): ...

    handle = sending(world, send, "a", [Payment(1)], [Payment(2)]).start()
    world.orbit.run_until_idle()
    sending(world, send, "a", [Payment(1)], [Payment(3)])
    world.client.signal(handle.id, "go")
    assert "differs from the record in batches" in world.blocked(handle)


def test_changed_keeps_its_answer_when_its_first_use_is_removed(world):
    def version(asks_early):
        app = App()

        @app.workflow
        async def order(run: Run):
            if asks_early:
                run.changed("fee")
            await asyncio.sleep(1)
            fee = 2 if run.changed("fee") else 1
            await run.signal("go")
            return fee

        world.deploy(app)
        return order

    handle = version(True).start()
    world.orbit.advance(seconds=5)
    version(False)
    world.client.signal(handle.id, "go")
    assert world.result(handle) == 2
