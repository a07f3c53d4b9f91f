"""Slips that would otherwise give a wrong result, or no word of what is wrong."""

import pytest

from orbit_sdk import Run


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
