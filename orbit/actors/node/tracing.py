"""Listens in on a dispatcher for a while. It notes the type and size of messages, and nothing that they say."""

from msgspec import Struct, structs

from orbit.actors.runtime.actor import LoopActor
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Message
from orbit.actors.runtime.promise import Promise, within
from orbit.domain.base import Refused

MOST_AT_ONCE = 8


class Traced(Struct, frozen=True):
    at: int
    to: str
    type: str
    size: int


class Listening:
    def __init__(self, actor: LoopActor | None, count: int) -> None:
        self.actor, self.count = actor, count
        self.traced: list[Traced] = []
        self.full: Promise[None] = Promise()


class Tap:
    """It is on a dispatcher only while someone listens, so messages cost nothing more at other times."""

    def __init__(self) -> None:
        self.listeners: list[Listening] = []

    def __call__(self, actor: LoopActor, message: Message) -> None:
        for each in self.listeners:
            if each.actor in (None, actor) and not each.full.done:
                kind = type(actor).__name__
                each.traced.append(Traced(actor.dispatcher.now, kind, type(message).__name__, _size(message)))
                if len(each.traced) == each.count:
                    each.full.set()


async def listen(dispatcher: Dispatcher, actor: LoopActor | None, count: int, duration: int) -> list[Traced]:
    """With no `actor`, hears all of the dispatcher's."""
    tap = dispatcher.tap if isinstance(dispatcher.tap, Tap) else Tap()
    if len(tap.listeners) >= MOST_AT_ONCE:
        raise Refused("RESOURCE_EXHAUSTED", f"{MOST_AT_ONCE} traces are running: wait for one to end")
    listening = Listening(actor, count)
    tap.listeners.append(listening)
    dispatcher.tap = tap
    await within(dispatcher.scheduler, duration, listening.full)
    tap.listeners.remove(listening)
    if not tap.listeners:
        dispatcher.tap = None
    return listening.traced


def _size(value: object) -> int:
    if isinstance(value, Struct):
        return sum(map(_size, structs.astuple(value)))
    return len(value) if isinstance(value, tuple | list | frozenset) else 0
