"""The one thread on which loop actors run: callbacks now, and callbacks later. Times are in microseconds."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NoReturn

import trio

from orbit.timers import TimerHeap

Callback = Callable[[], object]

MILLISECOND = 1000
SECOND = 1_000_000


class Timer:
    __slots__ = ("callback", "routine", "scheduler")

    def __init__(self, scheduler: "Scheduler", callback: Callback) -> None:
        self.scheduler = scheduler
        self.callback: Callback | None = callback
        self.routine = False  # It only repeats upkeep, so virtual time may leap over it.

    def cancel(self) -> None:
        if self.callback is not None:
            self.callback = None
            self.scheduler.note_cancelled()


def _is_live(entry: tuple[int, int, Timer]) -> bool:
    return entry[2].callback is not None


def _raise(error: Exception) -> NoReturn:
    raise error


class Scheduler(ABC):
    def __init__(self) -> None:
        self._ready: deque[Callback] = deque()
        self._timers: TimerHeap[tuple[int, int, Timer]] = TimerHeap()
        self._order = count()
        self._live = 0

    @abstractmethod
    def now(self) -> int:
        """Monotonic time."""

    def call_soon(self, callback: Callback) -> None:
        self._ready.append(callback)

    def call_from_thread(self, callback: Callback) -> None:
        self.call_soon(callback)

    def call_later(self, delay: int, callback: Callback) -> Timer:
        timer = Timer(self, callback)
        self._timers.add((self.now() + delay, next(self._order), timer))
        self._live += 1
        return timer

    def hurry(self) -> None:  # noqa: B027
        """A task whose news many wait for may run what is ready itself, ahead of the other tasks. Not for callbacks."""

    def note_cancelled(self) -> None:
        self._live -= 1
        self._timers.drop_dead(self._live, _is_live)

    def _run_once(self) -> None:
        """Runs what is due. What that schedules waits for the next pass, so nothing can starve the sockets."""
        now = self.now()
        while due := self._timers.pop_due(now, _is_live):
            callback, due[2].callback = due[2].callback, None
            assert callback is not None
            self._live -= 1
            callback()
        for _ in range(len(self._ready)):
            self._ready.popleft()()


class TrioScheduler(Scheduler):
    """Real time, as one Trio task."""

    _SLICE = 2 * MILLISECOND

    def __init__(self) -> None:
        super().__init__()
        # Leases and the node's clock must count time spent asleep. Linux's monotonic clock does not, and macOS's does.
        self._clock = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
        self._token = trio.lowlevel.current_trio_token()
        self._sleeper: trio.lowlevel.Task | None = None
        self._alarm = trio.CancelScope()
        self._alarm_at: int | None = None

    def now(self) -> int:
        return time.clock_gettime_ns(self._clock) // 1000

    def call_soon(self, callback: Callback) -> None:
        self._ready.append(callback)
        if self._sleeper is not None:
            sleeper, self._sleeper = self._sleeper, None
            trio.lowlevel.reschedule(sleeper)

    def call_from_thread(self, callback: Callback) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self.call_soon, callback)

    def call_later(self, delay: int, callback: Callback) -> Timer:
        timer = super().call_later(delay, callback)
        self._set_alarm()
        return timer

    async def run(self) -> NoReturn:
        while True:
            self._alarm_at = None
            with trio.CancelScope() as self._alarm:
                self._set_alarm()
                await self._run_until_alarm()
            self._run_once()

    async def _run_until_alarm(self) -> None:
        while True:
            if self._ready:
                await trio.lowlevel.checkpoint()
            else:
                self._sleeper = trio.lowlevel.current_task()
                await trio.lowlevel.wait_task_rescheduled(self._abort_sleep)
            self._run_slice()

    def hurry(self) -> None:
        try:
            self._run_slice()
        except Exception as error:  # It is the scheduler's own, and must not pass for the caller's.
            self.call_soon(partial(_raise, error))

    def _run_slice(self) -> None:
        yield_at = self.now() + self._SLICE
        while self._ready and self.now() < yield_at:
            self._run_once()

    def _set_alarm(self) -> None:
        if self._timers and (self._alarm_at is None or self._timers[0][0] < self._alarm_at):
            self._alarm_at = self._timers[0][0]
            self._alarm.deadline = trio.current_time() + (self._alarm_at - self.now()) / SECOND

    def _abort_sleep(self, _raise_cancel: object) -> trio.lowlevel.Abort:
        self._sleeper = None
        return trio.lowlevel.Abort.SUCCEEDED


class VirtualScheduler(Scheduler):
    """Time moves only when told to, so a run can be repeated exactly."""

    def __init__(self) -> None:
        super().__init__()
        self._now = 0

    def now(self) -> int:
        return self._now

    def run_until(self, done: Callable[[], bool], within: int) -> bool:
        """Runs callbacks, skipping from timer to timer, until `done` or until `within` has passed."""
        end = self._now + within
        while True:
            self._run_once()
            while self._ready:
                self._run_once()
            if done():
                return True
            if not self._timers or self._timers[0][0] > end:
                self._now = end
                return False
            self._now = max(self._now, self._timers[0][0])

    def advance(self, duration: int) -> None:
        self.run_until(lambda: False, duration)

    def next_event(self) -> int | None:
        """When the first timer that is not routine comes due."""
        return min((at for at, _, timer in self._timers if timer.callback and not timer.routine), default=None)

    def leap(self, to: int) -> None:
        """Moves time and runs nothing, as if the process had been suspended."""
        self._now = max(self._now, to)
