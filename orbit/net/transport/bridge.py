"""Lets a Trio task wait for a promise."""

from typing import TypeVar

import trio

from orbit.actors.runtime.promise import Promise

T = TypeVar("T")

BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


async def settled(promise: Promise[T]) -> T:
    if not promise.done:
        event = trio.Event()
        promise.when_done(event.set)
        await event.wait()
    return promise.get()
