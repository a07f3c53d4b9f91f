"""Steps, children, time, state and asyncio in an `async def` workflow."""

import asyncio
import logging
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from orbit_sdk import App, Conflict, NotFound, Permanent, Run, TaskFailed, WorkflowFailed


@dataclass
class Line:
    price: Decimal


def test_steps_give_typed_results_and_errors(world):
    app = world.app

    @app.task
    def price(item: str, *, count: int = 1) -> Line:
        if item == "none":
            raise Permanent("sold out")
        return Line(Decimal("300.50") * count)

    @app.workflow
    async def order(run: Run, item: str, count: int = 2) -> tuple[bool, str]:
        line = await run.step(price, item, count=count)
        try:
            await run.step(price.options(priority="HIGH"), item="none")
        except TaskFailed as error:
            return line.price > Decimal(500), f"{error.failure.type}: {error.failure.message}"

    orbit = world.deploy()
    handle = order.start("book")
    assert handle.result() == (True, "Permanent: sold out")
    assert orbit.client.start("order", arguments={"item": "pen", "count": 1}).result() == [False, "Permanent: sold out"]
    steps = list(handle.steps())
    assert [(step.name, step.state) for step in steps] == [("price", "SUCCEEDED"), ("price", "FAILED")]
    assert (bytes(steps[0].output), steps[0].line.partition(":")[0]) == (b'{"price":"601.00"}', "test_basics.py")
    assert {task.handler for task in orbit.client.list_tasks()} == {"price"}
    assert [event.type for event in handle.events()][::-1][:3] == ["STARTED", "STARTED", "SUCCEEDED"]


def test_time_and_randomness_are_the_same_after_a_restart_and_a_deploy(world):
    keep = world.effect("keep")

    @world.app.workflow
    async def slow(run: Run):
        first = [str(run.uuid()), run.random.random(), run.now().isoformat()]
        began = run.now()
        await run.step(keep, first)
        await asyncio.sleep(timedelta(days=30).total_seconds())
        return first, (run.now() - began).days, str(run.uuid()) != first[0]

    world.deploy()
    handle = slow.start()
    assert "SLEEPING" in world.causes(handle)
    world.orbit.restart(days=1)
    world.deploy()
    assert world.result(handle) == [world.effects[0][1], 30, True]
    assert len(world.effects) == 1


def test_asyncio_does_what_it_always_does(world):
    work = world.effect("work")

    @world.app.workflow
    async def busy(run: Run):
        queue, limit, done = asyncio.Queue(), asyncio.Semaphore(2), asyncio.Event()

        async def one(number):
            async with limit:
                await asyncio.sleep((9, 8, 7, 5, 5)[number - 1])
                queue.put_nowait((await run.step(work, number))[1])

        async def numbers():
            for _ in range(5):
                yield await queue.get()
            done.set()

        async with asyncio.TaskGroup() as group:
            for number in range(1, 6):
                group.create_task(one(number))
            order = [number async for number in numbers()]
        await done.wait()
        gathered = await asyncio.gather(*(run.step(work, number) for number in (7, 8)))
        tasks = [asyncio.create_task(asyncio.sleep(seconds, seconds)) for seconds in (5, 1, 9, 1)]
        ready, _ = await asyncio.wait(tasks, timeout=6)
        try:
            await asyncio.wait_for(asyncio.Event().wait(), 60)
        except TimeoutError:
            return (
                order,
                gathered,
                [task.result() for task in ready],
                [await each for each in asyncio.as_completed(tasks)],
            )

    world.deploy()
    order, gathered, ready, completed = busy.start().result()
    assert (order, gathered) == ([2, 1, 4, 3, 5], [["work", 7], ["work", 8]])
    assert (sorted(ready), sorted(completed), len(world.effects)) == ([1, 1, 5], [1, 1, 5, 9], 7)


def test_graphs_and_code_call_each_other_and_a_thousand_parents_need_one_slot(world):
    double = world.app.task(lambda number: 2 * number, name="double")

    @world.app.workflow
    async def leaf(run: Run, number: int, *, plus: int = 0) -> int:
        return await run.step(double, number) + plus

    @world.app.workflow
    def graph(w, number: int):
        return w.call("leaf", leaf, number, arguments={"plus": 1})

    @world.app.workflow
    async def root(run: Run, number: int) -> int:
        return await run.child(graph.options(business_key="g"), number) + await run.child(leaf, 1)

    orbit = world.deploy()
    count = 1000 if world.name == "cached" else 5
    assert orbit.client.results(orbit.client.start_many(root, range(count))) == [2 * n + 3 for n in range(count)]


def test_an_independent_instance_is_started_and_signalled_once(world):
    @world.app.workflow
    async def listener(run: Run, name: str):
        return name, await run.signal("word")

    @world.app.workflow
    async def speaker(run: Run):
        first = await run.start(listener.options(idempotency_key="one"), "a")
        assert await run.start(listener.options(idempotency_key="one"), "a") == first
        await run.send(first, "word", "hello")
        await asyncio.sleep(5)
        errors = []
        for receiver in (first, "0" * 32):
            try:
                await run.send(receiver, "word", "late")
            except (Conflict, NotFound) as error:
                errors.append(error.code)
        return first, errors

    orbit = world.deploy()
    first, errors = speaker.start().result()
    assert (orbit.client.workflow(first).result(), errors) == (["a", "hello"], ["CONFLICT", "NOT_FOUND"])
    assert len(orbit.started(listener)) == 1


def test_state_is_read_with_no_worker_and_the_log_is_silent_in_a_replay(world, caplog):
    @world.app.workflow
    async def counter(run: Run):
        for number in range(3):
            run.set_state(Line(Decimal(number)))
            run.log.warning("round %d", number)
            await run.signal("next")

    orbit = world.deploy()
    handle = counter.start()
    assert handle.state() is None
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            handle.signal("next")
            orbit.run_until_idle()
    orbit.restart()
    assert handle.state(Line) == Line(Decimal(2))
    assert [each.message for each in caplog.records if each.name == __name__] == ["round 0", "round 1", "round 2"]


def test_a_restart_keeps_the_id_and_signals_and_takes_the_newest_version(world):
    def version(number):
        app = App()

        @app.workflow(name="entity", version=number)
        async def entity(run: Run, seen: list):
            seen = [*seen, [number, await run.signal("item"), str(run.uuid())]]
            run.set_state(len(seen))
            if len(seen) < 3:
                await run.restart(seen)
            return seen

        return app, entity

    (first, old), (second, _) = version(1), version(2)
    world.deploy(first)
    handle = old.options(idempotency_key="k").start([])
    world.orbit.run_until_idle()
    both = App()
    both.include(first)
    both.include(second)
    client = world.deploy(both).client
    for item in "abc":
        client.signal(handle.id, "item", item)
    seen = world.result(handle)
    assert [each[:2] for each in seen] == [[1, "a"], [2, "b"], [2, "c"]]
    assert len({each[2] for each in seen}) == 3
    assert (client.get_workflow(handle.id).version, client.get_state(handle.id)) == (2, 3)
    assert old.options(idempotency_key="k").start([]).id == handle.id


def test_a_wide_gather_and_large_values(world):
    echo = world.app.task(lambda value: value, name="echo", safety="IDEMPOTENT")

    @world.app.workflow
    async def wide(run: Run, count: int):
        numbers = await asyncio.gather(*(run.step(echo, number) for number in range(count)))
        large = await asyncio.gather(*(run.step(echo, "x" * 1_000_000) for _ in range(6)))
        return sum(numbers), sum(map(len, large))

    orbit = world.deploy()
    handle = wide.start(1200)
    assert handle.result() == [1200 * 1199 // 2, 6_000_000]
    assert len(list(handle.steps())) == 1206
    assert {len(task.input) for task in orbit.client.list_tasks(limit=6)} == {len(b"null")}
    assert orbit.submitted(echo)[-1] == "x" * 1_000_000


def test_pause_starts_nothing_and_reaches_children(world):
    work = world.effect("work")

    @world.app.workflow
    async def child(run: Run):
        await asyncio.sleep(10)
        await run.step(work, "child")

    @world.app.workflow
    async def parent(run: Run):
        await asyncio.gather(run.child(child), asyncio.sleep(5))
        await run.step(work, "parent")

    orbit = world.deploy()
    handle = parent.start()
    orbit.run_until_idle()
    handle.pause()
    orbit.advance(hours=1)
    assert world.effects == []
    handle.resume()
    handle.result()
    assert world.effects == [("work", "child"), ("work", "parent")]


def test_the_instance_has_a_deadline_and_a_schedule(world):
    @world.app.workflow(timeout=90)
    async def stuck(run: Run):
        await run.signal("never")

    orbit = world.deploy()
    orbit.client.put_schedule("often", stuck, every=3600)
    orbit.advance(hours=1)
    [instance] = orbit.client.list_workflows()
    with pytest.raises(WorkflowFailed, match="DEADLINE_EXCEEDED"):
        orbit.client.workflow(instance.id).result()


def test_retention_leaves_nothing(world):
    work = world.effect("work")

    @world.app.workflow
    async def brief(run: Run):
        run.set_state(await run.signal("go"))
        await run.step(work, "x" * 5000)

    orbit = world.deploy()
    world.engine.put("/v1/namespace", {"retention_ms": 60_000})
    brief.start().signal("go", 1)
    for _ in range(40):
        orbit.advance(seconds=5)
    for table in ("instances", "history", "states", "signal_keys", "signals", "activations", "tasks", "blobs"):
        query = f"SELECT COUNT(*) FROM orbit_{table}"
        assert list(world.engine.machine.run_job(lambda connection, query=query: connection.query(query))) == [(0,)], (
            table
        )
