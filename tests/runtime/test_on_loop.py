import asyncio
from types import SimpleNamespace

import pytest
import trio

from orbit.actors.runtime.scheduler import TrioScheduler
from orbit.actors.storage.on_loop import PersistenceActor
from orbit.actors.storage.persistence import Urgent
from orbit.net.transport.bridge import settled
from orbit.store.sql import Transient


@pytest.fixture
async def actor(nursery):
    scheduler = TrioScheduler()
    nursery.start_soon(scheduler.run)
    actor = PersistenceActor(scheduler, SimpleNamespace(run=lambda job: job(), close=lambda: None), pytest.fail)
    yield actor
    actor.kill()


@pytest.mark.trio
async def test_jobs_run_one_at_a_time_and_a_heartbeat_overtakes_those_that_wait(actor):
    log = []

    async def job(name):
        log.append(name)
        await asyncio.sleep(0.001)
        await asyncio.to_thread(log.append, name)
        return name

    answers = [actor.run(lambda: job("first")), actor.run(lambda: job("second")), actor.run(Urgent(job, "urgent"))]

    assert [await settled(each) for each in answers] == ["first", "second", "urgent"]
    assert log == ["first", "first", "urgent", "urgent", "second", "second"]


@pytest.mark.trio
async def test_a_job_that_never_waits_long_lets_the_node_run_and_ends_with_its_actor(actor):
    async def busy():
        while True:
            await asyncio.sleep(0)

    answers = [actor.run(busy), actor.run(busy)]
    await trio.sleep(0.01)
    actor.kill()

    assert [type(each.error) for each in (*answers, actor.run(busy))] == [Transient] * 3
