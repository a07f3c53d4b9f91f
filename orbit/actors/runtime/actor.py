"""A pykka actor that runs on a dispatcher, through pykka's three runtime hooks."""

import re
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, ClassVar, NoReturn, Protocol, TypeVar, cast

import pykka

from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import ActorInfo, Ask, Message, Stopped
from orbit.actors.runtime.promise import Promise, resolved
from orbit.actors.runtime.scheduler import MILLISECOND, Timer

R = TypeVar("R")
Ref = pykka.ActorRef[Any]
Link = Callable[[Exception], None]

_numbers = count(1)


class Child(Protocol):
    """What a supervisor needs of the things that it starts."""

    def shut_down(self) -> Promise[None]:
        """Begins an orderly stop. `kill` follows, when the promise settles or the deadline passes."""

    def kill(self) -> None: ...

    def describe(self, name: str) -> ActorInfo: ...


class Inbox:
    """Feeds the dispatcher, which keeps the messages of all its actors in one order.

    It is also pykka's stop flag, since on one thread a `threading.Event` would be a third of an actor's weight.
    """

    __slots__ = ("actor",)

    def __init__(self) -> None:
        self.actor: LoopActor | None = None

    def put(self, envelope: Any, /) -> None:
        if self.actor is not None:
            self.actor.dispatcher.post(self.actor, envelope.message, envelope.reply_to)

    def get(self) -> NoReturn:
        raise RuntimeError("a loop actor does not read its own inbox")

    def empty(self) -> bool:
        return True

    def is_set(self) -> bool:
        return self.actor is None

    def set(self) -> None:
        self.actor = None


class LoopRef(pykka.ActorRef[Any]):
    actor_inbox: Inbox

    def tell(self, message: Any) -> None:
        """As pykka's, without the envelope."""
        actor = self.actor_inbox.actor
        if actor is None:
            raise pykka.ActorDeadError(f"{self} not found")
        actor.dispatcher.post(actor, message, None)


class LoopActor(pykka.Actor):
    """Handles a message of class `LeaseExpired` in its method `on_lease_expired`.

    Actors are kept by their parents and not in pykka's registry, which is a list and slow to remove from. A parent
    ends one with `shut_down` and `kill`: pykka's `start`, `stop` and proxies do not apply.
    """

    _handlers: ClassVar[dict[type, Callable[[Any, Any], Any]]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._handlers = {}

    def __init__(self, dispatcher: Dispatcher, link: Link) -> None:
        """`link` hears of a crash."""
        # As pykka's own constructor, with no UUID and no lock: an actor is made for every workflow instance.
        self.actor_urn = f"urn:orbit:{next(_numbers)}"
        self.actor_inbox = self._create_actor_inbox()
        self.actor_stopped = cast(Any, self.actor_inbox)
        self._actor_ref = LoopRef(self)
        self.dispatcher = dispatcher
        self.link = link
        self.alive = True
        self.handled = 0
        self.started_at = dispatcher.now
        self._start_actor_loop()

    @staticmethod
    def _create_actor_inbox() -> Inbox:
        return Inbox()

    @staticmethod
    def _create_future() -> Promise[Any]:
        return Promise()

    def _start_actor_loop(self) -> None:
        cast(Inbox, self.actor_inbox).actor = self

    def on_receive(self, message: Any) -> Any:
        self.handled += 1
        handler = self._handlers.get(type(message))
        if handler is None:
            name = "on" + re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), type(message).__name__)
            handler = self._handlers[type(message)] = getattr(type(self), name)
        return handler(self, message)

    def children(self) -> Iterable[tuple[str, Child]]:
        return ()

    def crash(self, error: Exception) -> None:
        if self.alive:
            self.kill()
            self.dispatcher.abandon(self)
            self.link(error)

    def shut_down(self) -> Promise[None]:
        return resolved(None)

    def kill(self) -> None:
        if self.alive:
            for _, child in reversed(list(self.children())):
                child.kill()
            self.alive = False
            self.actor_stopped.set()
            self.on_stop()

    def describe(self, name: str) -> ActorInfo:
        """Its messages wait in the dispatcher, so it cannot tell its mailbox."""
        uptime_ms = (self.dispatcher.clock() - self.started_at) // MILLISECOND
        return ActorInfo(name, type(self).__name__, handled=self.handled, uptime_ms=uptime_ms)


def ask(ref: Ref, message: Ask[R]) -> Promise[R]:
    if not ref.is_alive():
        gone: Promise[R] = Promise()
        gone.fail(Stopped())
        return gone
    return cast("Promise[R]", ref.ask(message, block=False))


def tell(ref: Ref, message: Message) -> None:
    """Unlike `ref.tell`, this drops a message for an actor that has stopped."""
    if ref.is_alive():
        ref.tell(message)


class Alarm:
    """Sends an actor one message, at the earliest of the times asked for since it last rang. Never early."""

    def __init__(self, actor: LoopActor, message: Message, routine: bool = False) -> None:
        self._ref, self._dispatcher, self._message = actor.actor_ref, actor.dispatcher, message
        self._routine = routine
        self._at = 0
        self._timer: Timer | None = None

    def fire_by(self, at: int | None) -> None:
        if at is not None and (self._timer is None or at < self._at):
            self.cancel()
            self._at = at
            self._arm()

    def cancel(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _arm(self) -> None:
        self._timer = self._dispatcher.scheduler.call_later(self._at - self._dispatcher.clock(), self._fire)
        self._timer.routine = self._routine

    def _fire(self) -> None:
        if self._dispatcher.clock() < self._at:  # The clock was adjusted back meanwhile.
            self._arm()
        else:
            self._timer = None
            tell(self._ref, self._message)
