"""The parent of a namespace's instances. It loads one when something happens to it, and evicts it when idle."""

from collections import Counter
from itertools import islice
from typing import TypeVar

from msgspec import Struct

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, Purge, Restore, WorkEnded
from orbit.actors.runtime.actor import Alarm, Child, Ref, ask
from orbit.actors.runtime.messages import Message, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.storage.records import Reading
from orbit.actors.tasks.messages import Withdraw
from orbit.actors.workflows.code_instance import CodeInstanceActor
from orbit.actors.workflows.errands import run_errand
from orbit.actors.workflows.inbox import Inbox
from orbit.actors.workflows.instance import InstanceActor, in_quarantine
from orbit.actors.workflows.loading import load_runs, stored_sizes
from orbit.actors.workflows.messages import (
    Address,
    Advance,
    CountTroubled,
    InstanceStatus,
    Open,
    Orders,
    Reinstate,
    RunErrand,
    SignalOrStart,
    Undelivered,
    Weigh,
    WithdrawTasks,
    WorkersChanged,
)
from orbit.actors.workflows.purging import purge_instances, purge_parts
from orbit.actors.workflows.signal_or_start import SignalsOrStarts
from orbit.domain import memory
from orbit.domain.base import MILLISECOND, SECOND, Refused, earliest, grouped
from orbit.domain.code.run import CodeRun, new_run
from orbit.domain.values import Blob
from orbit.domain.workflows import recovery
from orbit.domain.workflows.records import (
    ID_LENGTH,
    UNFINISHED,
    InboxEntry,
    Instance,
    InstanceHeader,
    Signal,
    header_of,
)
from orbit.domain.workflows.run import Run
from orbit.domain.workflows.sizes import size_of
from orbit.store.queries import Slice
from orbit.store.tables import BLOBS, INBOX, INSTANCES, PURGED_INSTANCES
from orbit.timers import WakeTimes

T = TypeVar("T")

MOST_RESIDENT = 10_000
MOST_RESIDENT_BYTES = memory.INSTANCES
LOAD_BYTES = 16 << 20
IDLE_FOR = 10 * SECOND
PER_TURN = 500
ROOM_CHECK = 100 * MILLISECOND
BUSY_PAUSE = 5 * MILLISECOND


class Load(Message, frozen=True):
    """From the actor itself, after the turns that are waiting, so that one read serves all that they wanted."""


class Evict(Message, frozen=True):
    """From the actor itself, in a turn of its own, so that no message is on its way to an instance that goes."""


class Resident(Struct):
    """What the parent knows of an instance that is in memory."""

    actor: Child
    ref: Ref
    definition: tuple[str, int]
    finished: bool
    used_at: int
    busy: bool = False  # It is reading, or has more to do at once, and evicting it could undo that for ever
    size: int | None = None  # None if it has been used since it was weighed
    asked: int = 0  # How many answers it owes, for which it must stay


class WorkflowsActor(NamespaceMember):
    writes = (INBOX, PURGED_INSTANCES, BLOBS, *CodeInstanceActor.writes)

    def __init__(self, context: NamespaceContext, unfinished: Counter[tuple[str, int]]) -> None:
        super().__init__(context)
        self._unfinished, self._environment = unfinished, context.environment()
        self._inbox, self._wakes = Inbox(self), WakeTimes()
        self._resident: dict[str, Resident] = {}  # Least recently used first
        self._wanted: dict[str, Promise[None]] = {}  # To be loaded, or to be given the rest of their inbox
        self._sizes: dict[str, int] = {}  # Of the first of those that are wanted
        self._loaded_bytes = 0  # Since the last weighing
        self._loading = False
        self._weighed_at = 0
        self._done: list[str] = []
        self._blocked: set[str] = set()  # Code workflows that wait for other code
        self._stuck: set[str] = set()  # Instances whose compensation has failed
        self._signals_or_starts = SignalsOrStarts(context)
        self._inherited_withdrawals: list[InboxEntry] = []
        self._short_of_room: dict[str, dict[str, None]] = {}
        self._alarm, self._evictions = Alarm(self, AlarmFired()), Alarm(self, Evict())

    def children(self) -> list[tuple[str, Child]]:
        return [(instance_id, resident.actor) for instance_id, resident in self._resident.items()]

    async def on_restore(self, message: Restore) -> None:
        def take(headers: list[InstanceHeader]) -> None:
            self._unfinished.update((header.definition, header.version) for header in headers)
            for header in headers:
                # Only a loaded instance can tell whether its compensation is stuck.
                self._wakes.set(header.id, 0 if state == "SETTLING" else header.wake_at)
                if header.is_blocked:
                    self._blocked.add(header.id)

        def derive(found: Slice[Instance]) -> list[InstanceHeader]:
            return list(map(header_of, self.context.usable("workflow", found)))

        for state in UNFINISHED:
            await self.context.records.scan_headers(INSTANCES, state, InstanceHeader, take, derive)
        self._inherited_withdrawals = await self._inbox.load()
        for instance_id in self._inbox.waiting:
            self._wakes.set(instance_id, 0)

    def on_begin(self, message: Begin) -> None:
        while self._inherited_withdrawals:
            entry = self._inherited_withdrawals.pop()
            assert entry.withdrawal is not None
            self.writer(INBOX).delete(entry.id)  # It is stored again later in this turn.
            self.actor_ref.tell(WithdrawTasks(entry.id[:ID_LENGTH], entry.withdrawal))
        self._alarm.fire_by(self._wakes.next_time())

    def on_stop(self) -> None:
        self._alarm.cancel()
        self._evictions.cancel()

    def on_open(self, message: Open) -> None:
        for instance, value in message.instances:
            if isinstance(instance.input, int):
                self.writer(BLOBS).put(Blob(instance.id, value))
            self._unfinished[instance.definition, instance.version] += 1
            self._loaded_bytes += len(value)
            self._start(new_run(self._environment, instance, value, self.dispatcher.now), Advance())
        if self._loaded_bytes >= LOAD_BYTES:
            self._evictions.fire_by(self.dispatcher.now)

    def on_work_ended(self, message: WorkEnded) -> None:
        for instance_id, endings in grouped((ended.origin.id, ended) for ended in message.endings):
            self._tell(instance_id, Advance(endings))

    def on_orders(self, message: Orders) -> None:
        for instance_id, order in message.orders:
            self._tell(instance_id, Advance(orders=(order,)))

    def on_undelivered(self, message: Undelivered) -> None:
        self._inbox.add(message.id, message.message)

    async def on_withdraw_tasks(self, message: WithdrawTasks) -> None:
        """The queue may have to read the tasks first, and this turn can commit meanwhile."""
        withdrawal, entry_id = message.withdrawal, message.id + self.context.new_id()
        self.writer(INBOX).put(InboxEntry(entry_id, withdrawal=withdrawal))
        await ask(self.context.queues[withdrawal.queue], Withdraw(withdrawal.task_ids, withdrawal.force))
        self.writer(INBOX).delete(entry_id)

    async def on_run_errand(self, message: RunErrand) -> None:
        await run_errand(self.context, message)

    async def on_signal_or_start(self, message: SignalOrStart) -> tuple[Signal, bool]:
        return await self._signals_or_starts.take(message)

    def on_workers_changed(self, message: WorkersChanged) -> None:
        for instance_id in sorted(self._blocked):
            self._wakes.set(instance_id, 0)
            self._alarm.fire_by(0)

    def on_count_troubled(self, message: CountTroubled) -> tuple[int, int]:
        return len(self._blocked), len(self._stuck)

    async def on_address(self, message: Address[T]) -> T:
        if not self._is_up_to_date(message.id) and message.id not in self.context.quarantined:
            await self._want(message.id)
        if message.id in self.context.quarantined:
            raise in_quarantine(message.id)
        resident = self._touch(message.id)
        if resident is None:
            raise Refused("NOT_FOUND", f"there is no workflow {message.id} in this namespace")
        resident.asked += 1
        try:
            return await ask(resident.ref, message.message)
        except Stopped:
            raise in_quarantine(message.id) from None
        finally:
            resident.asked -= 1

    def on_instance_status(self, message: InstanceStatus) -> None:
        resident = self._resident[message.id]
        self._unfinished[resident.definition] -= not resident.finished
        resident.definition = resident.definition[0], message.version or resident.definition[1]
        self._unfinished[resident.definition] += not message.finished
        (self._blocked.add if message.blocked else self._blocked.discard)(message.id)
        (self._stuck.add if message.stuck else self._stuck.discard)(message.id)
        resident.finished, resident.size = message.finished, None
        resident.busy = message.fetching or message.wake_at == 0
        self._wakes.set(message.id, message.wake_at)
        self._alarm.fire_by(message.wake_at)
        for queue in message.full_queues:
            self._short_of_room.setdefault(queue, {})[message.id] = None
            self._alarm.fire_by(self.dispatcher.now + ROOM_CHECK)
        if message.finished or message.broken:
            if not self._done:
                self.dispatcher.post_last(self, Evict())
            self._done.append(message.id)

    def on_alarm_fired(self, message: AlarmFired) -> None:
        now = self.dispatcher.now
        if len(self._wanted) > 2 * PER_TURN or not self.context.records.group_commit.admits():
            self._alarm.fire_by(now + BUSY_PAUSE)
            return
        for instance_id in islice(self._wakes.take_due(now), PER_TURN):
            self._tell(instance_id, Advance())
        for queue, waiting in list(self._short_of_room.items()):
            for instance_id in list(islice(waiting, max(0, min(PER_TURN, self.context.backlog.room(queue))))):
                del waiting[instance_id]
                self._tell(instance_id, Advance())
            if not waiting:
                del self._short_of_room[queue]
        self._alarm.fire_by(earliest(self._wakes.next_time(), now + ROOM_CHECK if self._short_of_room else None))

    async def on_load(self, message: Load) -> None:
        context, ids = self.context, await self._next_to_load()
        absent = [each for each in ids if each not in self._resident]
        with context.records.reading() as reading:
            runs = dict.fromkeys(absent) | (await load_runs(context, absent) if absent else {})
            await self._inbox.fetch(reading, ids)
            for instance_id in ids:
                # One that was evicted during the read stays wanted, and is loaded in the next round.
                is_at_hand = instance_id in runs or instance_id in self._resident
                if is_at_hand and self._hand_over(instance_id, runs.get(instance_id), reading):
                    self._wanted.pop(instance_id).set()
        self._loading = bool(self._wanted)
        if self._loaded_bytes >= LOAD_BYTES:
            self.dispatcher.post_last(self, Evict())
        if self._loading:  # Through the intake, which waits while too much is still to be written.
            self.dispatcher.post_later(self, Load())

    async def on_evict(self, message: Evict) -> None:
        now, residents = self.dispatcher.now, self._resident
        done, self._done = self._done, []
        for instance_id in done:
            resident = residents.get(instance_id)
            if resident and ((resident.finished and not resident.asked) or instance_id in self.context.quarantined):
                residents.pop(instance_id).actor.kill()
        for instance_id, resident in list(islice(residents.items(), 0 if done else 4 * PER_TURN)):
            if resident.used_at > now - IDLE_FOR and len(residents) <= MOST_RESIDENT - PER_TURN:
                break
            if resident.busy or resident.asked:
                self._touch(instance_id)
            else:
                residents.pop(instance_id).actor.kill()
        if self._loaded_bytes >= LOAD_BYTES or (not done and now >= self._weighed_at + SECOND):
            self._weighed_at, self._loaded_bytes = now, 0
            await self._evict_by_size()
        self._plan_eviction(BUSY_PAUSE)  # All that are left may be busy.

    def on_reinstate(self, message: Reinstate) -> None:
        if resident := self._resident.pop(message.id, None):
            resident.actor.kill()
        self._want(message.id)

    async def on_purge(self, message: Purge) -> None:
        if message.table is PURGED_INSTANCES:
            await purge_parts(self, message.ids)
        else:
            await purge_instances(self, message, lambda each: each in self._resident or each in self._wanted)

    def _hand_over(self, instance_id: str, run: Run | Exception | None, reading: Reading) -> bool:
        """Gives an instance a page of its inbox, and tells whether that is all there is to do for it."""
        context = self.context
        if instance_id in context.quarantined:
            return True
        page = run if isinstance(run, Exception) else self._inbox.take(instance_id, reading)
        if isinstance(page, Exception):
            context.set_aside("workflow", instance_id, page)
            return True
        if isinstance(run, Run):
            self._loaded_bytes += size_of(run)
            self._start(run, page)
        elif resident := self._touch(instance_id):
            resident.ref.tell(page)
        else:
            parents = [order.origin for order in page.orders if order.origin]
            context.announce(recovery.ending_of_purged(instance_id, each, self.dispatcher.now) for each in parents)
        return not page.has_more

    def _is_up_to_date(self, instance_id: str) -> bool:
        return instance_id in self._resident and instance_id not in self._wanted

    async def _next_to_load(self) -> list[str]:
        """As many as fit LOAD_BYTES, and at least one."""
        if not self._sizes:
            ids = list(islice(self._wanted, PER_TURN))
            self._sizes = await stored_sizes(self.context, ids) if len(ids) > 1 else dict.fromkeys(ids, 0)
        ids, size = [], 0
        for instance_id, stored in self._sizes.items():
            own_size = stored + self._inbox.page_bytes(instance_id)
            if ids and size + own_size > LOAD_BYTES:
                break
            ids.append(instance_id)
            size += own_size
        for instance_id in ids:
            del self._sizes[instance_id]
        return ids

    async def _evict_by_size(self) -> None:
        """Keeps the most recently used that fit, and up to twice that of those in use, which would be loaded again."""
        room = most = MOST_RESIDENT_BYTES // self.context.namespaces_on_node()
        for instance_id, resident in list(reversed(self._resident.items())):
            is_in_use = resident.busy or resident.asked
            if room >= 0 or is_in_use or (room >= -most and resident.used_at > self.dispatcher.now - SECOND):
                resident.size = await ask(resident.ref, Weigh()) if resident.size is None else resident.size
                room -= resident.size
            else:
                self._resident.pop(instance_id).actor.kill()

    def _tell(self, instance_id: str, message: Advance) -> None:
        """If the instance is not in memory, keeps the message for it, and begins to load it."""
        if instance_id not in self.context.quarantined:
            if instance_id not in self._wanted and (resident := self._touch(instance_id)):
                resident.ref.tell(message)
                return
            self._want(instance_id)
        self._inbox.add(instance_id, message)

    def _touch(self, instance_id: str) -> Resident | None:
        if resident := self._resident.pop(instance_id, None):
            self._resident[instance_id], resident.used_at, resident.size = resident, self.dispatcher.now, None
        return resident

    def _want(self, instance_id: str) -> Promise[None]:
        if instance_id not in self._wanted:
            self._wanted[instance_id] = Promise()
        if not self._loading:
            self._loading = True
            self.dispatcher.post_last(self, Load())
        return self._wanted[instance_id]

    def _start(self, run: Run, first: Advance) -> None:
        actor = CodeInstanceActor(self.context, run) if isinstance(run, CodeRun) else InstanceActor(self.context, run)
        instance = run.instance
        definition, finished = (instance.definition, instance.version), instance.completed_at is not None
        self._resident[run.id] = Resident(actor, actor.actor_ref, definition, finished, self.dispatcher.now)
        actor.actor_ref.tell(first)
        if len(self._resident) == 1 or len(self._resident) > MOST_RESIDENT:
            self._plan_eviction()

    def _plan_eviction(self, pause: int = 0) -> None:
        if len(self._resident) > MOST_RESIDENT:
            self._evictions.fire_by(self.dispatcher.now + pause)
        elif self._resident:
            self._evictions.fire_by(self.dispatcher.now + SECOND)
