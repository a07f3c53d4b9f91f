"""A large input is read after its task or instance, and may have gone by then. That is no corruption."""

import pytest

from orbit.actors.runtime.promise import Promise
from orbit.actors.storage.records import Reading
from orbit.store.tables import BLOBS
from orbit_sdk import App, Run

LARGE = "x" * 2000


@App().task(safety="IDEMPOTENT")
def look_up(text: str) -> str:
    """`World.bank` runs it."""


@pytest.fixture
def get_across(world, monkeypatch):
    """Gets a path, and lets something happen just before the inputs are read."""

    def get(path, happen):
        gate, fetch = Promise(), Reading.fetch

        async def late_fetch(reading, table, *rest):
            if table is BLOBS:
                monkeypatch.setattr(Reading, "fetch", fetch)
                await gate
            await fetch(reading, table, *rest)

        monkeypatch.setattr(Reading, "fetch", late_fetch)
        reply = world.engine.send("GET", path)
        world.engine.run_until_idle()
        assert not reply.done
        happen()
        gate.set()
        return world.engine.wait(reply)

    return get


@pytest.fixture
def step(world):
    @world.app.workflow
    async def search(run: Run) -> str:
        return await run.step(look_up, LARGE)

    bank = world.bank()
    world.deploy()
    world.client.start(search)
    world.orbit.run_until_idle()
    return bank.running[0]


def test_a_step_that_succeeds_while_it_is_listed_is_shown_as_it_then_is(step, get_across):
    reply = get_across("/v1/tasks?handler=look_up", lambda: step.succeed("found"))

    assert reply.status == 200
    assert [(each["state"], each["input"]) for each in reply.json["items"]] == [("SUCCEEDED", None)]


@pytest.mark.parametrize("path", ["/v1/tasks?text=xxx", "/v1/forecasts/tasks"])
def test_a_search_and_a_forecast_leave_such_a_step_out(step, get_across, path):
    reply = get_across(path, lambda: step.succeed("found"))

    assert (reply.status, reply.json.get("items")) == (200, [])


def test_a_task_that_is_purged_while_it_is_read_is_not_called_corrupt(world, get_across):
    engine = world.engine
    engine.worker("job", run=lambda attempt: attempt.succeed())
    path = "/v1/tasks/" + engine.post("/v1/tasks", {"handler": "job", "input": LARGE})["id"]
    engine.put("/v1/namespace", {"retention_ms": 1000})

    reply = get_across(path, lambda: engine.advance(seconds=5))

    assert reply.status == 404


def test_a_drive_that_ends_while_it_is_listed_is_left_out(world, get_across):
    engine = world.engine

    @world.app.workflow
    async def measure(run: Run, text: str) -> int:
        return len(text)

    world.deploy()
    engine.put("/v1/queues/default", {"paused": True})
    world.client.start(measure, LARGE)

    def go_on():
        engine.put("/v1/queues/default", {"paused": False})
        world.orbit.run_until_idle()

    reply = get_across("/v1/tasks", go_on)

    assert (reply.status, reply.json.get("items")) == (200, [])
