"""What every part of one run shares: its seed, its time, its trace and its verdict."""

import logging
from collections import Counter
from contextlib import ExitStack
from functools import partial
from random import Random
from zlib import crc32

from orbit.actors.runtime.promise import sleep, spawn
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND, Scheduler, Timer, VirtualScheduler

START = 1_800_000_000 * SECOND
MOST_STEPS_IN_AN_INSTANT = 50_000


class Injected(Exception):
    """A crash that the simulation caused."""


class World:
    def __init__(self, seed, verbose=False):
        self.random = Random(seed)
        self.entropy = Random(f"entropy {seed}").randbytes
        self.scheduler = VirtualScheduler()
        self.lease = self.random.choice([6, 10, 30]) * SECOND  # The workers'. Most other durations scale with it.
        self.large_share = self.random.choice([0.1, 0.2, 0.9])  # Of inputs, results and signals
        self.has_code = self.chance(0.6)  # Whether it has workflows that are code
        self.closers = ExitStack()
        self.stormy = False
        self.violations = []
        self.counts = Counter()
        self.digest = 0
        self._verbose = verbose

    def now(self):
        """True time, in Unix microseconds."""
        return START + self.scheduler.now()

    def chance(self, probability):
        return self.random.random() < probability

    def leases(self, least, most):
        return int(self.random.uniform(least, most) * self.lease)

    def latency(self):
        """Mostly short, with a long tail while there are faults."""
        draw = self.random.random()
        if draw < 0.03 and self.stormy:
            return int(draw * 10 * SECOND)
        return int(draw * 3 * MILLISECOND)

    def sleep(self, duration):
        return sleep(self.scheduler, duration)

    def spawn(self, coroutine):
        promise = spawn(self.scheduler, coroutine)
        promise.on_error(partial(self.crashed, coroutine.__qualname__))
        return promise

    def note(self, kind, *details):
        """Two runs are the same if their digests are."""
        self.counts[kind] += 1
        line = f"{self.scheduler.now() / SECOND:11.6f} {kind}: {' '.join(map(str, details))}"
        self.digest = crc32(line.encode(), self.digest)
        if self._verbose:
            print(line)

    def show(self, detail):
        if self._verbose:
            print(" " * 12, detail)

    def require(self, holds, promise, *evidence):
        if not holds:
            self.violations.append(f"{promise}: {' '.join(map(str, evidence))}")
            self.note("VIOLATION", self.violations[-1])

    def crashed(self, where, error):
        trace = logging.Formatter().formatException((type(error), error, error.__traceback__))
        self.require(False, "nothing crashes by itself", where, "\n" + trace)


class Alarms(logging.Handler):
    """Orbit logs an error for each crash, quarantine, halt and failed request."""

    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        error = record.exc_info[1] if record.exc_info else None
        if record.levelno < logging.ERROR or isinstance(error, Injected):
            self._world.note("log", record.getMessage())
        elif error is not None:
            self._world.crashed(record.getMessage(), error)
        else:
            self._world.require(False, "nothing crashes by itself", record.getMessage())


class Process(Scheduler):
    """An operating-system process: it has a monotonic clock of its own, and can be frozen or killed."""

    def __init__(self, world, name):
        super().__init__()
        self.name, self.alive, self.frozen = name, True, False
        self._world, self._host = world, world.scheduler
        self._origin = world.random.randrange(10**12)
        self._overdue = []
        self._instant = self._steps = 0

    def now(self):
        return self._host.now() + self._origin

    def call_soon(self, callback):
        self._host.call_soon(partial(self.enter, callback))

    def call_later(self, delay, callback):
        timer = Timer(self, callback)
        self._host.call_later(delay, partial(self.enter, partial(_fire, timer)))
        return timer

    def enter(self, callback):
        """Runs it now, if this process can."""
        if self.frozen:
            self._overdue.append(callback)
        elif self.alive:
            now = self._host.now()
            self._instant, self._steps = now, self._steps + 1 if now == self._instant else 0
            if self._steps > MOST_STEPS_IN_AN_INSTANT:
                raise RuntimeError(f"{self.name} spins without letting time pass")
            callback()

    def thaw(self):
        self.frozen, overdue, self._overdue = False, self._overdue, []
        for callback in overdue:
            self.enter(callback)


def _fire(timer):
    callback, timer.callback = timer.callback, None
    if callback is not None:
        callback()
