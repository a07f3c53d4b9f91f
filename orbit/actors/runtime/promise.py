"""A pykka future for one thread, which coroutines on the scheduler can await."""

import sys
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar, cast

import pykka

from orbit.actors.runtime.scheduler import Scheduler

T = TypeVar("T")


class Promise(pykka.Future[T]):
    """Settled once; later attempts are ignored, so a reply and its time-out may race."""

    def __init__(self) -> None:
        super().__init__()
        self.done = False
        self.error: BaseException | None = None
        self._value: T | None = None
        self._callbacks: list[Callable[[], object]] = []

    def get(self, *, timeout: float | None = None) -> T:
        if not self.done:
            raise pykka.Timeout("a promise cannot be waited for by blocking: await it")
        if self.error is not None:
            raise self.error
        return cast(T, self._value)

    def set(self, value: T | None = None) -> None:
        self.settle(value, None)

    def set_exception(self, exc_info: Any = None) -> None:
        self.settle(None, (exc_info or sys.exc_info())[1])

    def fail(self, error: BaseException) -> None:
        self.settle(None, error)

    def settle(self, value: T | None, error: BaseException | None) -> None:
        if not self.done:
            self.done, self._value, self.error = True, value, error
            for callback in self._callbacks:
                callback()
            self._callbacks.clear()

    def when_done(self, callback: Callable[[], object]) -> None:
        if self.done:
            callback()
        else:
            self._callbacks.append(callback)

    def on_error(self, callback: Callable[[Exception], object]) -> None:
        self.when_done(lambda: isinstance(self.error, Exception) and callback(self.error))

    def __await__(self) -> Generator[Any, None, T]:
        if not self.done:
            yield self
        return self.get()


def resolved(value: T) -> Promise[T]:
    promise = Promise[T]()
    promise.set(value)
    return promise


def spawn(scheduler: Scheduler, coroutine: Coroutine[Any, None, T]) -> Promise[T]:
    """Runs a coroutine that awaits only promises: at once up to its first wait, then on the scheduler."""
    outcome: Promise[T] = Promise()
    _Driver(scheduler, coroutine, outcome).step()
    return outcome


class _Driver:
    __slots__ = ("coroutine", "outcome", "scheduler")

    def __init__(self, scheduler: Scheduler, coroutine: Coroutine[Any, None, Any], outcome: Promise[Any]) -> None:
        self.scheduler, self.coroutine, self.outcome = scheduler, coroutine, outcome

    def step(self) -> None:
        try:
            awaited = self.coroutine.send(None)
        except StopIteration as end:
            self.outcome.set(end.value)
        except Exception as error:
            self.outcome.fail(error)
        else:
            awaited.when_done(self.wake)

    def wake(self) -> None:
        self.scheduler.call_soon(self.step)


def sleep(scheduler: Scheduler, duration: int) -> Promise[None]:
    woken: Promise[None] = Promise()
    scheduler.call_later(duration, woken.set)
    return woken


def within(scheduler: Scheduler, duration: int, promise: Promise[Any]) -> Promise[bool]:
    """Tells whether `promise` settled in time."""
    verdict: Promise[bool] = Promise()
    timer = scheduler.call_later(duration, lambda: verdict.set(False))
    promise.when_done(lambda: verdict.set(True))
    verdict.when_done(timer.cancel)
    return verdict
