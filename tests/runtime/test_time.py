"""Timers, alarms, the clock and promises, on virtual time and on Trio."""

import time

import pytest
import trio
import trio.testing

from orbit.actors.runtime.actor import Alarm, LoopActor
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Message
from orbit.actors.runtime.promise import Promise, sleep, spawn, within
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND, TrioScheduler, VirtualScheduler
from orbit.net.transport.bridge import settled


class Wake(Message, frozen=True):
    pass


class Sleeper(LoopActor):
    def __init__(self, scheduler, clock):
        super().__init__(Dispatcher(scheduler, clock), pytest.fail)
        self.alarm, self.woken = Alarm(self, Wake()), []

    def on_wake(self, message):
        self.woken.append(self.dispatcher.now)


@pytest.fixture
def virtual():
    return VirtualScheduler()


@pytest.fixture
async def real(nursery):
    scheduler = TrioScheduler()
    nursery.start_soon(scheduler.run)
    return scheduler


def test_timers_fire_at_their_time_and_equal_ones_in_order(virtual):
    fired = []
    for name, delay in [("c", 30), ("a", 10), ("b", 10), ("never", 31)]:
        virtual.call_later(delay, lambda name=name: fired.append((name, virtual.now())))

    virtual.advance(30)

    assert fired == [("a", 10), ("b", 10), ("c", 30)]


def test_cancelling_most_timers_leaves_the_rest(virtual):
    fired = []
    timers = [virtual.call_later(5000 - at, lambda at=at: fired.append(at)) for at in range(5000)]
    for at, timer in enumerate(timers):
        if at % 1000:
            timer.cancel()

    virtual.advance(SECOND)

    assert fired == [4000, 3000, 2000, 1000, 0]


def test_an_alarm_rings_once_at_the_earliest_time_asked_for(virtual):
    sleeper = Sleeper(virtual, virtual.now)
    for at in (50, 20, None, 90):
        sleeper.alarm.fire_by(at)
    virtual.advance(100)

    sleeper.alarm.fire_by(150)
    sleeper.alarm.cancel()
    virtual.advance(100)

    assert sleeper.woken == [20]


def test_an_alarm_is_never_early_on_a_clock_that_was_steered_back(virtual):
    clock = Clock(virtual.now, 1000)
    sleeper = Sleeper(virtual, clock.now)
    sleeper.alarm.fire_by(1100)
    clock.adjust(-30)

    virtual.advance(129)
    assert sleeper.woken == []
    virtual.advance(1)
    assert sleeper.woken == [1100]


def test_a_clock_stands_still_rather_than_go_back(virtual):
    clock, readings = Clock(virtual.now, 1000), []
    clock.adjust(-25)
    for _ in range(4):
        virtual.advance(10)
        readings.append(clock.now())
    assert readings == [1000, 1000, 1005, 1015]


def test_a_promise_settles_once():
    promise, heard = Promise(), []
    promise.when_done(lambda: heard.append("before"))
    promise.set(1)
    promise.fail(ValueError())
    promise.when_done(lambda: heard.append("after"))
    promise.on_error(heard.append)
    assert (promise.get(), heard) == (1, ["before", "after"])


def test_within_tells_whether_a_promise_settled_in_time(virtual):
    verdicts = [within(virtual, 10, sleep(virtual, duration)) for duration in (9, 11)]
    virtual.advance(20)
    assert [verdict.get() for verdict in verdicts] == [True, False]


def test_a_coroutines_error_reaches_its_promise(virtual):
    async def fail_later():
        await sleep(virtual, 5)
        raise KeyError

    outcome = spawn(virtual, fail_later())
    virtual.advance(5)
    assert isinstance(outcome.error, KeyError)


async def test_on_trio_a_nearer_timer_wakes_a_sleeping_scheduler_and_is_not_early(real):
    real.call_later(3600 * SECOND, pytest.fail)
    await trio.testing.wait_all_tasks_blocked()
    began = real.now()

    await settled(sleep(real, 20 * MILLISECOND))

    assert real.now() - began >= 20 * MILLISECOND


async def test_on_trio_callbacks_from_a_thread_arrive_in_order(real):
    heard, done = [], Promise()

    def call():
        for number in range(500):
            real.call_from_thread(lambda number=number: heard.append(number))
        real.call_from_thread(done.set)

    await trio.to_thread.run_sync(call)
    await settled(done)

    assert heard == list(range(500))


async def test_on_trio_endless_callbacks_starve_neither_timers_nor_other_tasks(real):
    spins = []

    def spin():
        spins.append(None)
        real.call_soon(spin)

    real.call_soon(spin)
    await trio.sleep(0.005)
    await settled(sleep(real, 5 * MILLISECOND))

    assert len(spins) > 1


async def test_real_time_goes_on_while_the_machine_sleeps(monkeypatch):
    scheduler, read = TrioScheduler(), time.clock_gettime_ns
    before, hour = scheduler.now(), 3600 * SECOND

    # On Linux, a sleep shows in this clock and not in the monotonic one.
    counts_sleep = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    monkeypatch.setattr(time, "clock_gettime_ns", lambda clock: read(clock) + 1000 * hour * (clock == counts_sleep))

    assert scheduler.now() - before >= hour
