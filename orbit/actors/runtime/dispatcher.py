"""Runs a group of actors to completion, one turn at a time.

A turn is a message from outside and every message that it causes inside the group. A handler may be a coroutine that
awaits promises: the turn goes on without it, and it resumes in the turn that settles the promise, or in a new one.
"""

from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from orbit.actors.runtime.messages import Message, Overloaded, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import Scheduler

if TYPE_CHECKING:
    from orbit.actors.runtime.actor import LoopActor

Delivery = tuple["LoopActor", Message | Coroutine[Any, None, Any], Promise[Any] | None]

TURNS_PER_SLICE = 200


class Gate:
    """Decides when work may enter a dispatcher and when replies may leave it. This one is always open."""

    def admits(self) -> bool:
        return True

    def hold(self, effect: Callable[[], object]) -> None:
        effect()

    def on_idle(self) -> None:
        """No turn is under way."""


class Dispatcher:
    def __init__(
        self,
        scheduler: Scheduler,
        clock: Callable[[], int],
        gate: Gate | None = None,
        capacity: int = 20_000,
        refusals: tuple[type[Exception], ...] = (),
    ) -> None:
        """A handler that raises one of `refusals` answers its caller with it. Any other exception is a crash."""
        self.scheduler = scheduler
        self.clock = clock
        self.now = clock()
        self.slices = 0  # Counts the times that it has run what was waiting
        self.tap: Callable[[LoopActor, Message], None] | None = None
        self._gate = gate or Gate()
        self._capacity = capacity
        self._refusals = refusals
        self._caused: deque[Delivery] = deque()
        self._controls: deque[Delivery] = deque()
        self._intake: deque[tuple[Delivery, int]] = deque()
        self._last: deque[Delivery] = deque()
        self._weight = 0
        self._unanswered: dict[Promise[Any], LoopActor] = {}
        self._in_turn = False
        self._awake = False
        self._closed = False

    def post(self, actor: "LoopActor", message: Message, reply: Promise[Any] | None) -> None:
        if self._in_turn and not self._closed:
            self._caused.append((actor, message, reply))
            return
        weight = message.weight()
        if self._closed or (weight and self._weight and self._weight + weight > self._capacity):
            if reply is not None:
                reply.fail(Stopped() if self._closed else Overloaded())
            return
        if reply is not None:
            self._unanswered[reply] = actor
        if weight:
            self._weight += weight
            self._intake.append(((actor, message, reply), weight))
        else:
            self._controls.append((actor, message, reply))
        self.wake()

    def post_last(self, actor: "LoopActor", message: Message) -> None:
        """Runs after the waiting turns and before the gate is told of rest, so one message can serve them all."""
        self._last.append((actor, message, None))
        self.wake()

    def post_later(self, actor: "LoopActor", message: Message) -> None:
        """Continues big work in a later turn, behind what is waiting. It is never refused."""
        self._intake.append(((actor, message, None), 0))
        self.wake()

    def wake(self) -> None:
        if not self._awake and not self._closed:
            self._awake = True
            self.scheduler.call_soon(self._run)

    def close(self) -> None:
        self._closed = True
        for mailbox in (self._caused, self._controls, self._intake, self._last):
            mailbox.clear()
        self.abandon(None)

    def abandon(self, actor: "LoopActor | None") -> None:
        """Fails the callers who wait for `actor`, or for anyone."""
        for reply in [reply for reply, asked in self._unanswered.items() if actor in (None, asked)]:
            self._release(reply, None, Stopped())

    def waiting(self) -> list["LoopActor"]:
        """The addressee of each undelivered message."""
        return [delivery[0] for delivery in (*self._caused, *self._controls, *(item for item, _ in self._intake))]

    def _run(self) -> None:
        self.slices += 1
        # Only what waits now, so that work which continues itself lets replies and other groups through.
        for _ in range(min(TURNS_PER_SLICE, len(self._controls) + len(self._intake))):
            if self._controls:
                self._turn(self._controls.popleft())
            elif self._intake and self._gate.admits():
                delivery, weight = self._intake.popleft()
                self._weight -= weight
                self._turn(delivery)
        for _ in range(len(self._last)):
            if self._last:
                self._turn(self._last.popleft())
        self._awake = False
        if not self._closed:
            self._gate.on_idle()
            if self._controls or self._last or (self._intake and self._gate.admits()):
                self.wake()

    def _turn(self, delivery: Delivery) -> None:
        self.now = self.clock()
        self._in_turn = True
        try:
            self._deliver(*delivery)
            while self._caused:
                self._deliver(*self._caused.popleft())
        finally:
            self._in_turn = False

    def _deliver(
        self, actor: "LoopActor", work: Message | Coroutine[Any, None, Any], reply: Promise[Any] | None
    ) -> None:
        if not actor.alive:
            self._release(reply, None, Stopped())
            return
        try:
            if isinstance(work, Message):
                if self.tap is not None:
                    self.tap(actor, work)
                result = actor.on_receive(work)
            else:
                result = work
            if type(result) is CoroutineType:
                try:
                    result.send(None).when_done(partial(self._resume, (actor, result, reply)))
                    return
                except StopIteration as end:  # Only here does it mean a return. From a plain handler it is a crash.
                    result = end.value
        except Exception as error:
            if reply is not None and isinstance(error, self._refusals):
                self._answer(reply, None, error)
            else:
                actor.crash(error)
                self._release(reply, None, Stopped())
            return
        if reply is not None:
            self._answer(reply, result, None)

    def _resume(self, delivery: Delivery) -> None:
        if not self._closed:
            (self._caused if self._in_turn else self._controls).append(delivery)
            self.wake()

    def _answer(self, reply: Promise[Any], value: object, error: Exception | None) -> None:
        if reply in self._unanswered:
            self._gate.hold(partial(self._release, reply, value, error))
        else:  # The caller is inside the group, and shares the fate of this turn.
            reply.settle(value, error)

    def _release(self, reply: Promise[Any] | None, value: object, error: Exception | None) -> None:
        if reply is not None:
            self._unanswered.pop(reply, None)
            reply.settle(value, error)
