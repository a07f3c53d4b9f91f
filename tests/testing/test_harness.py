import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
import sniffio

from orbit.testing import Harness
from orbit_sdk import (
    App,
    Applied,
    ClientClosed,
    Flow,
    NotFound,
    ResourceExhausted,
    TaskFailed,
    TaskReconciling,
    WaitTimeout,
    current_task,
)

app = App()


@dataclass
class Parcel:
    weight: int


@app.task(queue="depot", aliases=["post"], fails_on=KeyError)
def ship(parcel: Parcel) -> Parcel:
    current_task().report_progress({"packed": True})
    return Parcel(parcel.weight + 1)


@app.task(safety="IDEMPOTENT", backoff=timedelta(hours=1))
def flaky(succeed_at: int) -> int:
    if current_task().generation < succeed_at:
        raise ConnectionError("no route")
    return succeed_at


@app.task
def pay(cents: int) -> str:
    raise TimeoutError("the bank went quiet")


@pay.reconciler(after=timedelta(minutes=5))
async def find_payment(cents: int):
    return Applied("found")


@app.workflow
def approve(w: Flow, parcel: Parcel) -> Parcel:
    w.signal("approval", bool)
    return w.task("ship", ship, parcel)


@pytest.fixture
def orbit_app():
    return app


def test_a_handler_gets_and_gives_its_own_types(orbit):
    handle = orbit.client.submit(ship, Parcel(1))
    assert handle.get().state == "QUEUED"
    assert orbit.submitted(ship) == [Parcel(1)]

    assert handle.result() == Parcel(2)
    assert bytes(handle.get().progress) == b'{"packed":true}'


def test_running_until_idle_takes_no_time_and_follows_priority(orbit):
    calls, before = orbit.stub("note"), orbit.now
    orbit.client.submit("note", "late", delay_ms=1)
    orbit.client.submit("note", "low", priority=0)
    orbit.client.submit("note", "high", priority=2)

    orbit.run_until_idle()

    assert (calls, orbit.now) == (["high", "low"], before)


def test_a_wait_skips_back_offs_but_keeps_to_its_timeout(orbit):
    handle, before = orbit.client.submit(flaky, 3), orbit.now

    with pytest.raises(WaitTimeout, match="next attempt is not due"):
        handle.result(timeout=60)
    assert orbit.now - before == timedelta(seconds=60)

    assert handle.result() == 3
    assert [attempt.state for attempt in handle.attempts()] == ["FAILED", "FAILED", "SUCCEEDED"]


def test_a_wait_that_cannot_end_says_why(orbit):
    with pytest.raises(WaitTimeout, match="has handler 'missing'"):
        orbit.client.submit("missing").result()
    with pytest.raises(NotFound):
        orbit.client.task("0" * 32).result()


def test_a_workflow_waits_for_its_signal_through_a_restart(orbit):
    handle = orbit.client.start(approve, Parcel(5))
    with pytest.raises(WaitTimeout, match="approval"):
        handle.result()

    orbit.restart(hours=2)
    handle.signal("approval", True)

    assert handle.result() == Parcel(6)
    assert orbit.started(approve) == [Parcel(5)]


def test_the_real_error_and_reconciler_are_used(orbit):
    handle = orbit.client.submit(pay, 100)
    with pytest.raises(TaskReconciling, match="the bank went quiet"):
        handle.result()

    orbit.advance(minutes=5)

    assert handle.result() == "found"


def test_a_stub_keeps_the_handlers_type_aliases_and_fails_on(orbit):
    calls = orbit.stub(ship, raises=KeyError("address"))

    with pytest.raises(TaskFailed, match="address"):
        orbit.client.submit("post", {"weight": 3}).result()
    assert calls == [Parcel(3)]
    assert app.handlers["ship", 1] is ship


def test_a_stub_may_be_async_and_may_submit(orbit):
    async def forward(value):
        await asyncio.sleep(0)
        return (await orbit.async_client.submit(flaky, value)).id

    orbit.stub("forward", forward)

    assert orbit.client.task(orbit.client.submit("forward", 1).result()).result() == 1


def test_a_handler_that_waits_for_another_is_told_why_it_cannot(orbit):
    orbit.stub("nested", lambda _: orbit.client.submit(flaky, 1).result())

    with pytest.raises(TaskReconciling, match="one at a time"):
        orbit.client.submit("nested").result()


@pytest.mark.parametrize(("after_effect", "call_count"), [(True, 2), (False, 1)])
def test_a_lost_worker_costs_only_its_own_attempt(orbit, after_effect, call_count):
    calls = orbit.stub(flaky, returns=7)
    orbit.lose_worker(during=flaky, after_effect=after_effect)
    lost, bystander = orbit.client.submit(flaky, 1), orbit.client.submit(ship, Parcel(0))

    assert orbit.client.results([lost, bystander]) == [7, Parcel(1)]
    assert [attempt.state for attempt in lost.attempts()] == ["UNKNOWN", "SUCCEEDED"]
    assert len(calls) == call_count


async def test_the_async_client_works_on_the_tests_own_loop(orbit):
    handle = await orbit.async_client.submit(ship, Parcel(1))
    assert await handle.result() == Parcel(2)


def test_the_client_works_from_many_threads(orbit):
    with ThreadPoolExecutor(4) as threads:
        handles = list(threads.map(lambda weight: orbit.client.submit(ship, Parcel(weight)), range(20)))

    assert orbit.client.results(handles) == [Parcel(weight + 1) for weight in range(20)]


def test_a_full_queue_and_a_closed_client_raise_at_once(orbit):
    orbit.client.update_queue("default", max_backlog=0)
    with pytest.raises(ResourceExhausted):
        orbit.client.submit(flaky, 1)

    orbit.client.close()
    with pytest.raises(ClientClosed):
        orbit.client.submit(flaky, 1)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_resources_open_once_on_the_apps_loop_unless_stubbed(backend):
    own, events = App(backend), []

    @own.resource
    async def pool():
        events.append("opened")
        yield sniffio.current_async_library()
        events.append("closed")

    @own.resource
    def bank():
        raise AssertionError("the real bank was called")

    @own.task
    async def awaiting():
        return [pool.get(), sniffio.current_async_library()]

    @own.task
    def blocking():
        return [pool.get(), bank.get()]

    with Harness(own) as orbit:
        orbit.stub_resource(bank, "fake")
        assert orbit.client.submit(awaiting).result() == [backend, backend]
        assert orbit.client.submit(blocking).result() == [backend, "fake"]
    assert events == ["opened", "closed"]


def test_a_resource_that_cannot_open_fails_the_test_with_its_own_error():
    own = App()
    own.resource(lambda: 1 / 0)

    with Harness(own) as orbit, pytest.raises(ZeroDivisionError):
        orbit.stub("any")
        orbit.client.submit("any").result()


def test_the_clock_starts_where_it_is_told_and_never_goes_back():
    start = datetime(2031, 5, 1, tzinfo=UTC)
    with Harness(start=start) as orbit:
        assert orbit.client.submit("any").get().created_at - start < timedelta(seconds=1)
        with pytest.raises(ValueError, match="cannot go back"):
            orbit.advance(seconds=-1)
    with pytest.raises(ValueError, match="time zone"):
        Harness(start=datetime(2031, 5, 1))
