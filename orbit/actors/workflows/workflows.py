"""The parent of a namespace's instances. It loads one when something happens to it, and evicts it when idle."""

from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Generic, TypeVar

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import (
    AlarmFired,
    Begin,
    Open,
    Orders,
    PurgeInstances,
    Reinstate,
    Rested,
    Restore,
    Withdraw,
    WorkEnded,
)
from orbit.actors.namespace.retention import fetch_makers, has_maker
from orbit.actors.runtime.actor import Alarm, Child, ask
from orbit.actors.runtime.messages import Ask, Message
from orbit.actors.runtime.promise import Promise
from orbit.actors.workflows.instance import Advance, InstanceActor, in_quarantine, post_letter
from orbit.actors.workflows.loading import load_runs
from orbit.domain.base import MILLISECOND, SECOND, Ended, Refused
from orbit.domain.workflows import recovery
from orbit.domain.workflows.records import (
    ID_LENGTH,
    UNFINISHED,
    Instance,
    InstanceHeader,
    PurgedInstance,
    header_of,
    purgeable_from,
)
from orbit.domain.workflows.run import Run
from orbit.store.table import Corrupt
from orbit.store.tables import BLOBS, INBOX, INSTANCE_KEYS, INSTANCES, REMAINS

T = TypeVar("T")

MOST_RESIDENT = 10_000
MOST_RESIDENT_BYTES = 128 << 20
IDLE_FOR = 10 * SECOND
PER_TURN = 500
ROOM_CHECK = 100 * MILLISECOND
BUSY_PAUSE = 5 * MILLISECOND


class Address(Ask[T], Generic[T], frozen=True):
    """Loads an instance if need be, and asks it."""

    id: str
    message: Ask[T]


class Load(Message, frozen=True):
    pass


class Evict(Message, frozen=True):
    pass


class WorkflowsActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._resident: dict[str, tuple[InstanceActor, int]] = {}  # With when it was last used, longest ago first
        self._wanted: dict[str, Promise[None]] = {}  # To be loaded, or being loaded
        self._loading = False
        self._weighed_at = 0
        self._done: list[str] = []
        self._unmade: list[Withdraw] = []  # By the last owner
        self._wakes: dict[str, int] = {}
        self._calendar: list[tuple[int, str]] = []
        self._short_of_room: dict[str, dict[str, None]] = {}
        self._alarm, self._evictions = Alarm(self, AlarmFired()), Alarm(self, Evict())

    def children(self) -> list[tuple[str, Child]]:
        return [(instance_id, actor) for instance_id, (actor, _) in self._resident.items()]

    async def on_restore(self, message: Restore) -> None:
        context = self.context

        def take(sleepers: list[InstanceHeader]) -> None:
            context.unfinished.update((sleeper.definition, sleeper.version) for sleeper in sleepers)
            self._wakes.update((sleeper.id, sleeper.wake_at) for sleeper in sleepers if sleeper.wake_at is not None)

        for state in UNFINISHED:
            await context.records.scan_headers(
                INSTANCES,
                state,
                InstanceHeader,
                take,
                lambda found: list(map(header_of, context.sound("workflow", found))),
            )
        inbox = await context.records.everything(INBOX)
        for corrupt in inbox.corrupt:
            context.set_aside("workflow", corrupt.key[:ID_LENGTH], corrupt)
        for letter in inbox.records:
            if letter.withdrawal is None:
                context.letters.setdefault(letter.id[:ID_LENGTH], []).append(letter)
            else:
                self._unmade.append(Withdraw(letter.withdrawal, letter.id))
        self._wakes.update(dict.fromkeys(context.letters, 0))
        self._rebuild_calendar()

    def on_begin(self, message: Begin) -> None:
        while self._unmade:
            withdraw = self._unmade.pop()
            self.context.queues[withdraw.withdrawal.queue].tell(withdraw)
        self._alarm.fire_by(self._calendar[0][0] if self._calendar else None)

    def on_stop(self) -> None:
        self._alarm.cancel()
        self._evictions.cancel()

    def on_open(self, message: Open) -> None:
        context = self.context
        for instance, value in message.instances:
            plan = context.library.plan(context.library.find(instance.definition, instance.version))
            context.records.keep_input(instance.id, instance.input, value)
            context.unfinished[instance.definition, instance.version] += 1
            self._house(Run(context, plan, instance, value, self.dispatcher.now), Advance())

    def on_work_ended(self, message: WorkEnded) -> None:
        by_instance: dict[str, list[Ended]] = {}
        for ended in message.endings:
            by_instance.setdefault(ended.origin.id, []).append(ended)
        for instance_id, endings in by_instance.items():
            if not self._tell(instance_id, Advance(tuple(endings))):
                for ended in endings:
                    post_letter(self.context, instance_id, ended, None)

    def on_orders(self, message: Orders) -> None:
        for instance_id, order in message.orders:
            if not self._tell(instance_id, Advance(orders=(order,))):
                post_letter(self.context, instance_id, None, order)

    async def on_address(self, message: Address[T]) -> T:
        if message.id not in self._resident and message.id not in self.context.quarantined:
            await self._want(message.id)
        if message.id in self.context.quarantined:
            raise in_quarantine(message.id)
        actor = self._touch(message.id)
        if actor is None:
            raise Refused("NOT_FOUND", f"there is no workflow {message.id} in this namespace")
        return await ask(actor.actor_ref, message.message)

    def on_rested(self, message: Rested) -> None:
        if message.wake_at is None:
            self._wakes.pop(message.id, None)
        elif self._wakes.get(message.id) != message.wake_at:
            self._wakes[message.id] = message.wake_at
            heappush(self._calendar, (message.wake_at, message.id))
            self._alarm.fire_by(message.wake_at)
            if len(self._calendar) > 2 * len(self._wakes) + 1000:
                self._rebuild_calendar()
        for queue in message.full_queues:
            self._short_of_room.setdefault(queue, {})[message.id] = None
            self._alarm.fire_by(self.dispatcher.now + ROOM_CHECK)
        if message.done:
            if not self._done:
                self.dispatcher.post_last(self, Evict())
            self._done.append(message.id)

    def on_alarm_fired(self, message: AlarmFired) -> None:
        now, calendar = self.dispatcher.now, self._calendar
        if len(self._wanted) > 2 * PER_TURN or not self.context.records.group_commit.admits():
            self._alarm.fire_by(now + BUSY_PAUSE)
            return
        for _ in range(PER_TURN):
            if not calendar or calendar[0][0] > now:
                break
            wake_at, instance_id = heappop(calendar)
            if self._wakes.get(instance_id) == wake_at:
                del self._wakes[instance_id]
                self._tell(instance_id, Advance())
        for queue, waiting in list(self._short_of_room.items()):
            for instance_id in list(islice(waiting, max(0, min(PER_TURN, self.context.backlog.room(queue))))):
                del waiting[instance_id]
                self._tell(instance_id, Advance())
            if not waiting:
                del self._short_of_room[queue]
        self._alarm.fire_by(calendar[0][0] if calendar else None)
        self._alarm.fire_by(now + ROOM_CHECK if self._short_of_room else None)

    async def on_load(self, message: Load) -> None:
        context, ids = self.context, list(islice(self._wanted, PER_TURN))
        runs = await load_runs(context, ids)
        for instance_id in ids:
            run = runs.get(instance_id)
            if isinstance(run, Run):
                self._house(run, Advance(letters=tuple(context.letters.get(instance_id, ()))))
            elif run is not None:
                context.set_aside("workflow", instance_id, run)
            else:
                for letter in context.letters.pop(instance_id, ()):
                    context.records.shelf(INBOX).delete(letter.id)
                    if letter.order is not None and letter.order.origin is not None:
                        context.announce(
                            [recovery.news_of_purged(instance_id, letter.order.origin, self.dispatcher.now)]
                        )
            self._wanted.pop(instance_id).set()
        self._loading = bool(self._wanted)
        if self._loading:
            self.dispatcher.post_last(self, Load())

    def on_evict(self, message: Evict) -> None:
        """In a turn of its own, so that no message is on its way to an instance that goes."""
        now, resident = self.dispatcher.now, self._resident
        done, self._done = self._done, []
        for instance_id in done:
            entry = resident.get(instance_id)
            if entry and (entry[0].run.instance.completed_at or instance_id in self.context.quarantined):
                resident.pop(instance_id)[0].kill()
        for instance_id, (actor, used_at) in list(islice(resident.items(), 0 if done else 4 * PER_TURN)):
            if used_at > now - IDLE_FOR and len(resident) <= MOST_RESIDENT - PER_TURN:
                break
            if actor.fetching:
                self._touch(instance_id)
            else:
                resident.pop(instance_id)[0].kill()
        if not done and now >= self._weighed_at + SECOND:
            self._weighed_at = now
            self._evict_by_size()
        self._plan_eviction(BUSY_PAUSE)  # All that are left may be fetching.

    def _evict_by_size(self) -> None:
        """Keeps the most recently used that fit, and those in use, which would only have to be loaded again."""
        room, surplus = MOST_RESIDENT_BYTES, []
        for instance_id, (actor, used_at) in reversed(self._resident.items()):
            if room >= 0:
                room -= actor.size()
            elif used_at <= self.dispatcher.now - SECOND and not actor.fetching:
                surplus.append(instance_id)
        for instance_id in surplus:
            self._resident.pop(instance_id)[0].kill()

    async def on_reinstate(self, message: Reinstate) -> None:
        run = (await load_runs(self.context, [message.id])).get(message.id)
        if isinstance(run, Exception):
            raise run if isinstance(run, Corrupt) else Corrupt(INSTANCES.name, message.id)
        if self.context.quarantined.pop(message.id, None):
            if entry := self._resident.pop(message.id, None):
                entry[0].kill()
            self._want(message.id)

    async def on_purge_instances(self, message: PurgeInstances) -> None:
        """The instance goes first and its other rows later, so that nothing ever loads a part of one."""
        shelf = self.context.records.shelf
        with self.context.records.reading() as reading:
            await reading.fetch(INSTANCES, message.ids)
            found = [each for each in reading.present(INSTANCES, message.ids) if isinstance(each, Instance)]
            await fetch_makers(reading, [instance.origin for instance in found])
            for instance in found:
                old = (purgeable_from(instance) or message.cutoff) < message.cutoff
                in_use = (
                    instance.id in self._resident or instance.id in self._wanted or has_maker(reading, instance.origin)
                )
                if old and not in_use and not shelf(INSTANCES).latest.get(instance.id):
                    shelf(INSTANCES).delete(instance.id)
                    shelf(REMAINS).put(PurgedInstance(instance.id))
                    if isinstance(instance.input, int):
                        shelf(BLOBS).delete(instance.id)
                    if instance.idempotency_key is not None and instance.origin.kind == "caller":
                        shelf(INSTANCE_KEYS).delete(instance.idempotency_key)

    def _tell(self, instance_id: str, message: Advance) -> bool:
        """If the instance is not in memory, begins to load it, and says no."""
        if instance_id in self.context.quarantined:
            return False
        actor = self._touch(instance_id)
        if actor is None:
            self._want(instance_id)
            return False
        actor.actor_ref.tell(message)
        return True

    def _touch(self, instance_id: str) -> InstanceActor | None:
        entry = self._resident.pop(instance_id, None)
        if entry is None:
            return None
        self._resident[instance_id] = (entry[0], self.dispatcher.now)
        return entry[0]

    def _want(self, instance_id: str) -> Promise[None]:
        if instance_id not in self._wanted:
            self._wanted[instance_id] = Promise()
        if not self._loading:
            self._loading = True
            self.dispatcher.post_last(self, Load())
        return self._wanted[instance_id]

    def _house(self, run: Run, first: Advance) -> None:
        actor = InstanceActor(self.context, run)
        self._resident[run.id] = (actor, self.dispatcher.now)
        actor.actor_ref.tell(first)
        if len(self._resident) == 1 or len(self._resident) > MOST_RESIDENT:
            self._plan_eviction()

    def _plan_eviction(self, pause: int = 0) -> None:
        if len(self._resident) > MOST_RESIDENT:
            self._evictions.fire_by(self.dispatcher.now + pause)
        elif self._resident:
            self._evictions.fire_by(self.dispatcher.now + SECOND)

    def _rebuild_calendar(self) -> None:
        self._calendar = [(wake_at, instance_id) for instance_id, wake_at in self._wakes.items()]
        heapify(self._calendar)
