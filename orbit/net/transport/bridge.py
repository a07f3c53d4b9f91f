"""Lets a Trio task wait for a promise."""

from typing import TypeVar

import trio

from orbit.actors.runtime.promise import Promise

T = TypeVar("T")

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


async def settled(promise: Promise[T]) -> T:
    if not promise.done:
        waiting = [trio.lowlevel.current_task()]  # As a `trio.Event`, which costs twice as much.

        def give_up(_: object) -> trio.lowlevel.Abort:
            waiting.clear()
            return trio.lowlevel.Abort.SUCCEEDED

        promise.when_done(lambda: waiting and trio.lowlevel.reschedule(waiting.pop()))
        await trio.lowlevel.wait_task_rescheduled(give_up)
    return promise.get()
