"""Signals, requests, and a start by signal."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest

from orbit_sdk import Conflict, InvalidArgument, RequestRefused, ResourceExhausted, Run, WaitTimeout


def states(handle):
    return [signal.state for signal in handle.signals()]


def test_signals_are_read_oldest_first_by_name_and_key(world):
    @world.app.workflow
    async def reader(run: Run):
        return [
            await run.signal("a", Decimal, key=7),
            await run.signal("a"),
            await run.signal("b"),
            await run.signal("a"),
        ]

    world.deploy()
    handle = reader.start()
    for name, payload, key in [
        ("a", 1, None),
        ("b", 2, None),
        ("a", [], "7"),
        ("a", "3.5", "7"),
        ("a", 4, None),
        ("c", 5, None),
    ]:
        handle.signal(name, payload, correlation_key=key)
    assert handle.result() == ["3.5", 1, 2, 4]
    assert states(handle) == ["CONSUMED", "CONSUMED", "REJECTED", "CONSUMED", "CONSUMED", "REJECTED"]


@pytest.mark.parametrize("form", ["own", "asyncio"])
def test_a_signal_that_came_in_time_wins_and_a_late_one_is_kept(world, form):
    @world.app.workflow
    async def reader(run: Run):
        got, until = [], run.now() + timedelta(seconds=60)
        try:
            async with asyncio.timeout(60 if form == "asyncio" else None):
                while True:
                    got.append(await run.signal("item", until=until if form == "own" else None))
        except TimeoutError:
            return got, await run.signal("item")

    orbit = world.deploy()
    handle = reader.start()
    orbit.run_until_idle()
    handle.pause()
    for item in range(4):
        orbit.advance(seconds=18)
        handle.signal("item", item)
    handle.resume()
    assert handle.result() == [[0, 1, 2], 3]


def test_a_wait_that_is_cancelled_consumes_nothing_and_no_time_at_all_still_looks(world):
    @world.app.workflow
    async def reader(run: Run):
        waits = [asyncio.create_task(run.signal(name)) for name in "ab"]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        waits[1].cancel()
        await asyncio.sleep(1)
        second = await run.signal("b", timeout=0)
        try:
            await run.signal("b", timeout=0)
        except TimeoutError:
            return waits[0].result(), second

    orbit = world.deploy()
    handle = reader.start()
    orbit.run_until_idle()
    handle.signal("a", 1), handle.signal("b", 2)
    assert handle.result() == [1, 2]


def test_an_instance_reads_more_signals_than_it_may_have_pending_and_each_only_once(world):
    @world.app.workflow
    async def total(run: Run):
        sum = 0
        while number := await run.signal("add"):
            sum += number
        return sum

    orbit = world.deploy()
    handle = total.start()
    for number in range(1024):
        handle.signal("add", 1, idempotency_key=f"k{number}")
    with pytest.raises(ResourceExhausted, match="has not read"):
        handle.signal("add", 1)
    orbit.run_until_idle()
    orbit.restart()
    assert handle.signal("add", 1, idempotency_key="k0").state == "CONSUMED"
    with pytest.raises(Conflict):
        handle.signal("add", 2, idempotency_key="k0")
    handle.signal("add", 1), handle.signal("add", 0)
    assert handle.result() == 1025


def test_requests_get_a_reply_or_a_refusal_and_outlive_a_restart(world):
    @world.app.workflow
    async def account(run: Run, balance: Decimal, is_fresh: bool = False):
        while True:
            request = await run.request("withdraw", Decimal)
            if request.payload == 1 and not is_fresh:
                await run.restart(balance, True)
            elif request.payload == 0:
                return
            elif request.payload == 2:
                await asyncio.sleep(3600)
            if request.payload > balance:
                request.refuse("too little money")
            else:
                balance -= request.payload
                request.reply(balance)

    world.deploy()
    handle = account.start(Decimal(10))
    assert handle.request("withdraw", Decimal("2.50"), type=Decimal) == Decimal("7.50")
    assert handle.request("withdraw", 1) == "6.50"
    with pytest.raises(WaitTimeout) as slow:
        handle.request("withdraw", 2, timeout=5)
    assert handle.request("withdraw", 2, idempotency_key=slow.value.idempotency_key) == "4.50"
    for payload, reason in [
        (50, "too little"),
        ("x", "does not fit"),
        (0, "without an answer"),
        (3, "already SUCCEEDED"),
    ]:
        with pytest.raises(RequestRefused, match=reason):
            handle.request("withdraw", payload)


@pytest.mark.parametrize("page_bytes", [8 << 20, 1], ids=["small outputs", "a page for each instance"])
def test_signal_or_start_finds_or_starts_and_a_successor_gets_what_was_not_read(world, monkeypatch, page_bytes):
    monkeypatch.setattr("orbit.store.queries.PAGE_BYTES", page_bytes)
    keep = world.effect("keep")

    @world.app.workflow
    async def cart(run: Run, owner: str):
        await run.step(keep, [owner, await run.signal("item"), await run.signal("item")])

    client = world.deploy().client

    def add(item):
        return client.signal_or_start(
            cart, "ada", business_key="ada", signal="item", payload=item, idempotency_key=item
        )

    sent = [add(item) for item in "abcab"]
    assert len({signal.workflow_id for signal in sent}) == 1
    world.orbit.run_until_idle()
    assert add("d").workflow_id != sent[0].workflow_id
    world.orbit.run_until_idle()
    add("c"), add("a")
    assert world.effects == [("keep", ["ada", "a", "b"]), ("keep", ["ada", "c", "d"])]
    assert [each.state for each in client.list_workflows()] == ["SUCCEEDED", "SUCCEEDED"]


def test_a_signal_that_no_code_reads_starts_no_endless_line_of_successors(world):
    @world.app.workflow
    async def deaf(run: Run):
        await asyncio.sleep(5)

    graph = world.app.workflow(lambda w: None, name="graph")
    client = world.deploy().client
    client.signal_or_start(deaf, business_key="k", signal="unheard")
    world.orbit.advance(minutes=1)
    assert len(list(client.list_workflows())) == 1
    with pytest.raises(InvalidArgument, match="async def"):
        client.signal_or_start(graph, business_key="k", signal="unheard")
