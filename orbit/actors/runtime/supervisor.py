"""Starts children in order, restarts them within a budget, and stops them in reverse within deadlines."""

import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from orbit.actors.runtime.actor import Child, Link, LoopActor, ask, tell
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask, Blameless, Message
from orbit.actors.runtime.promise import Promise, sleep, within
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND

log = logging.getLogger(__name__)


class Strategy(Enum):
    ONE_FOR_ONE = auto()
    REST_FOR_ONE = auto()
    ONE_FOR_ALL = auto()


class Budget(Struct, frozen=True):
    """Past `restarts` in `period`, the supervisor itself fails, or with `parks` stops that one child for a `period`."""

    restarts: int = 5
    period: int = 60 * SECOND
    first_delay: int = 20 * MILLISECOND
    longest_delay: int = SECOND
    parks: bool = False


class ChildSpec(Struct, frozen=True):
    name: str
    start: Callable[[Link], Child]
    stop_within: int = 2 * SECOND


class Crash(Struct, frozen=True):
    child: str
    at: int
    error: str
    kind: str
    place: str | None  # The function and line that raised


class StartChild(Message, frozen=True):
    """From the supervisor's owner, to add a child while it runs."""

    spec: ChildSpec


class StopChild(Ask[None], frozen=True):
    """From the supervisor's owner, to stop a child for good."""

    name: str


class RestartChild(Ask[bool], frozen=True):
    """From the inspector, for an operator. It spends no budget, and revives a parked child."""

    name: str


class ChildFailed(Message, frozen=True):
    """From a child's link, when it has crashed."""

    name: str
    incarnation: object
    error: Exception


class ShutDown(Ask[None], frozen=True):
    """From the supervisor's parent, to stop all children in order."""


@dataclass(eq=False)
class Slot:
    spec: ChildSpec
    child: Child | None = None
    # Replaced by every start, stop and restart, so that news of an earlier one is ignored.
    incarnation: object = None
    stopped: Promise[None] | None = None  # Of the last child that was asked to stop
    restarts: int = 0
    parked: bool = False
    failures: deque[int] = field(default_factory=lambda: deque(maxlen=16))
    faults: deque[int] = field(default_factory=deque)

    @property
    def state(self) -> str:
        return "running" if self.child is not None else "parked" if self.parked else "restarting"


class Supervisor(LoopActor):
    def __init__(
        self, dispatcher: Dispatcher, link: Link, strategy: Strategy, budget: Budget, specs: Iterable[ChildSpec] = ()
    ) -> None:
        super().__init__(dispatcher, link)
        self.crashes: deque[Crash] = deque(maxlen=50)
        self._strategy, self._budget = strategy, budget
        self._slots: dict[str, Slot] = {}
        self._leaving: dict[Child, str] = {}
        self._stopping = False
        for spec in specs:
            self.on_start_child(StartChild(spec))

    def on_start_child(self, message: StartChild) -> None:
        if not self._stopping and message.spec.name not in self._slots:
            slot = self._slots[message.spec.name] = Slot(message.spec)
            self._start(slot)

    async def on_stop_child(self, message: StopChild) -> None:
        if slot := self._slots.pop(message.name, None):
            await self._stop_in_reverse([slot])

    async def on_restart_child(self, message: RestartChild) -> bool:
        slot = self._slots.get(message.name)
        if slot is not None:
            slot.faults.clear()
            await self._restart(slot, 0)
        return slot is not None

    async def on_child_failed(self, message: ChildFailed) -> None:
        slot = self._slots.get(message.name)
        if slot is None or slot.incarnation is not message.incarnation:
            return
        if slot.child is not None:
            slot.child.kill()
        slot.child = slot.incarnation = None
        self.crashes.append(_crash(message.name, self.dispatcher.now, message.error))
        if isinstance(message.error, Blameless):
            log.warning("%s restarts: %s", message.name, message.error)
        else:
            log.error("%s crashed", message.name, exc_info=message.error)
            if self._count(slot.faults) > self._budget.restarts:
                if not self._budget.parks:
                    raise RuntimeError(f"{message.name} keeps crashing") from message.error
                log.error("%s keeps crashing, and is parked for %d s", message.name, self._budget.period // SECOND)
                slot.parked = True
                slot.faults.clear()
                await self._restart(slot, self._budget.period)
                return
        delay = self._budget.first_delay << self._count(slot.failures) - 1
        await self._restart(slot, min(delay, self._budget.longest_delay))

    async def on_shut_down(self, message: ShutDown) -> None:
        self._stopping = True
        slots = list(self._slots.values())
        if self._strategy is Strategy.ONE_FOR_ONE:  # They do not depend on each other, so their deadlines overlap.
            for stopped in [ask(self.actor_ref, StopChild(slot.spec.name)) for slot in reversed(slots)]:
                await stopped
        else:
            await self._stop_in_reverse(slots)

    def shut_down(self) -> Promise[None]:
        return ask(self.actor_ref, ShutDown())

    @property
    def slots(self) -> Mapping[str, Slot]:
        return self._slots

    def is_parked(self, name: str) -> bool:
        return name in self._slots and self._slots[name].parked

    def children(self) -> list[tuple[str, Child]]:
        running = [(name, slot.child) for name, slot in self._slots.items() if slot.child is not None]
        return running + [(name, child) for child, name in self._leaving.items()]

    def _count(self, times: deque[int]) -> int:
        """Adds now, and tells how many fall in the budget's period."""
        times.append(self.dispatcher.now)
        while times[0] < self.dispatcher.now - self._budget.period:
            times.popleft()
        return len(times)

    def _start(self, slot: Slot) -> None:
        slot.incarnation = incarnation = object()
        slot.parked = False

        def link(error: Exception) -> None:
            tell(self.actor_ref, ChildFailed(slot.spec.name, incarnation, error))

        try:
            slot.child = slot.spec.start(link)
        except Exception as error:
            link(error)

    async def _restart(self, failed: Slot, delay: int) -> None:
        slots = list(self._slots.values())
        affected = {
            Strategy.ONE_FOR_ONE: [failed],
            Strategy.REST_FOR_ONE: slots[slots.index(failed) :],
            Strategy.ONE_FOR_ALL: slots,
        }[self._strategy]
        plan = await self._stop_in_reverse(affected)
        await sleep(self.dispatcher.scheduler, delay)
        for slot in affected:
            if slot.incarnation is plan and not self._stopping:
                slot.restarts += 1
                self._start(slot)

    async def _stop_in_reverse(self, slots: Sequence[Slot]) -> object:
        plan = object()
        for slot in slots:
            slot.incarnation = plan
        for slot in reversed(slots):
            child, slot.child = slot.child, None
            if child is not None:
                self._leaving[child] = slot.spec.name
                stopped = slot.stopped = Promise[None]()
                if not await within(self.dispatcher.scheduler, slot.spec.stop_within, child.shut_down()):
                    log.warning("%s did not stop within its deadline", slot.spec.name)
                child.kill()
                del self._leaving[child]
                stopped.set()
            elif slot.stopped is not None:
                await slot.stopped  # An earlier plan may still be stopping it.
        return plan


def _crash(child: str, at: int, error: Exception) -> Crash:
    frames = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}:{line}" for frame, line in frames]
    return Crash(child, at, repr(error), type(error).__name__, places[-1] if places else None)
