"""The actor that keeps a namespace's schedules, and starts their work."""

import logging
from heapq import heapify, heappop, heappush

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, ListNeeds, Open, PurgedTicks, Restore, WorkEnded
from orbit.actors.runtime.actor import Alarm
from orbit.actors.runtime.messages import Ask, Message
from orbit.actors.tasks.admission import enqueue
from orbit.domain import values
from orbit.domain.access import Operator, Token
from orbit.domain.base import SECOND, Refused, cut, earliest, first_id_at, to_text
from orbit.domain.definitions.library import MAX_UNFINISHED, Started
from orbit.domain.settings import no_such_queue
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.records import Key
from orbit.domain.triggers import schedules
from orbit.domain.triggers.schedules import Due, Firing, Pass, Schedule
from orbit.store.queries import Selection
from orbit.store.tables import FIRINGS, TRIGGER_KEYS
from orbit_sdk.wire.queues import NeededHandler
from orbit_sdk.wire.schedules import MAX_TICKS, ScheduleSettings

log = logging.getLogger(__name__)

EFFORT_PER_TURN = 1000
STARTS_PER_PASS = 200
ROOM_CHECK = SECOND


class SaveSchedule(Ask[tuple[Schedule, bool]], frozen=True):
    """Gives the schedule, and whether it is new."""

    name: str
    settings: ScheduleSettings
    overwrite: bool
    token: Token
    by: Operator

    def weight(self) -> int:
        return 3


class DeleteSchedule(Ask[Schedule], frozen=True):
    name: str
    token: Token
    by: Operator


class SetPaused(Ask[Schedule], frozen=True):
    name: str
    paused: bool
    token: Token
    by: Operator


class Trigger(Ask[tuple[Firing, bool]], frozen=True):
    """Gives the start, and whether it is new."""

    name: str
    key: str | None
    token: Token
    by: Operator

    def weight(self) -> int:
        return 3


class BackfillSchedule(Ask[list[int]], frozen=True):
    """Gives the ticks that it has put in line."""

    name: str
    start: int
    end: int
    force: bool
    token: Token
    by: Operator

    def weight(self) -> int:
        return MAX_TICKS


class Fire(Message, frozen=True):
    pass


class SchedulesActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._named = context.schedules
        self._wakes: dict[str, int] = {}
        self._agenda: list[tuple[int, str]] = []
        self._alarm = Alarm(self, AlarmFired())
        self._firing = False
        self._tasks: list[Admitted] = []
        self._instances: list[Started] = []

    async def on_restore(self, message: Restore) -> None:
        await self._named.load()

    def on_begin(self, message: Begin) -> None:
        for name, schedule in self._named.by_name.items():
            self._wake(name, 0 if schedule.waiting else None if schedule.paused else schedule.next_at)

    def on_stop(self) -> None:
        self._alarm.cancel()

    def on_alarm_fired(self, message: AlarmFired) -> None:
        """Firing waits its turn in the intake, so a burst is paced by the commits and shuts no caller out."""
        if not self._firing:
            self._firing = True
            self.dispatcher.post_later(self, Fire())

    def on_fire(self, message: Fire) -> None:
        now, effort = self.dispatcher.now, 0
        while self._agenda and self._agenda[0][0] <= now and effort < EFFORT_PER_TURN:
            wake_at, name = heappop(self._agenda)
            if self._wakes.get(name) == wake_at:
                del self._wakes[name]
                effort += self._fire(self._named.by_name[name])
        self._hand_over()
        self._firing = False
        self._alarm.fire_by(self._agenda[0][0] if self._agenda else None)

    def on_work_ended(self, message: WorkEnded) -> None:
        for ended in message.endings:
            schedule = self._named.by_name.get(ended.origin.id)
            if schedule is not None and schedule.uid == ended.origin.step:
                self._named.put(schedules.hear(schedule, ended))
                if schedule.waiting:
                    self._wake(schedule.id, self.dispatcher.now)

    def on_purged_ticks(self, message: PurgedTicks) -> None:
        ticks: dict[str, list[int]] = {}
        for firing in message.firings:
            ticks.setdefault(firing.schedule, []).append(firing.at)
        for schedule in [each for each in self._named.by_name.values() if each.uid in ticks]:
            self._named.put(schedules.with_purged(schedule, ticks[schedule.uid]))

    def on_save_schedule(self, message: SaveSchedule) -> tuple[Schedule, bool]:
        context, settings, token = self.context, message.settings, message.token
        drafted = schedules.draft(message.name, settings, context.library, token, context.new_id(), self.dispatcher.now)
        if settings.queue_id not in context.queues:
            raise no_such_queue(settings.queue_id)
        current = self._named.replaced_by(drafted, token, message.overwrite)
        if current is not None and not message.overwrite:
            return current, False
        look = self._look(current or drafted)
        if current is not None and not (values.same(current.text, drafted.text) and current.reach == drafted.reach):
            look.revise(drafted)
        if settings.paused is not None:
            look.set_paused(settings.paused)
        if look.schedule is not current:
            context.audit(message.by, "schedule.update" if current else "schedule.create", message.name)
            self._save(look)
        return look.schedule, current is None

    def on_delete_schedule(self, message: DeleteSchedule) -> Schedule:
        schedule = self._named.delete(message.name, message.token)
        self._wakes.pop(message.name, None)
        self.context.audit(message.by, "schedule.delete", message.name)
        return schedule

    def on_set_paused(self, message: SetPaused) -> Schedule:
        look = self._look(self._named.find(message.name, message.token))
        if look.schedule.paused != message.paused:
            look.set_paused(message.paused)
            self.context.audit(message.by, "schedule.pause" if message.paused else "schedule.resume", message.name)
            self._save(look)
        return look.schedule

    async def on_trigger(self, message: Trigger) -> tuple[Firing, bool]:
        values.check_key(message.key, "idempotency_key")
        schedule = self._named.find(message.name, message.token)
        key_id = message.key and schedules.trigger_key_id(schedule, message.key)
        if key_id is not None:
            with self.context.records.reading() as reading:
                await reading.fetch(TRIGGER_KEYS, [key_id])
                if known := reading.sound(TRIGGER_KEYS, key_id):
                    await reading.fetch(FIRINGS, [known.target])
                    if original := reading.sound(FIRINGS, known.target):
                        return original, False
        look = self._look_to_start(message.name, message.token)
        if look.schedule.uid != schedule.uid:
            raise Refused("CONFLICT", f"schedule {message.name!r} has just been replaced: trigger it again")
        if self._room(look) <= 0:
            raise Refused("RESOURCE_EXHAUSTED", "there is no room for more unfinished work: retry later")
        look.start(Due(self.dispatcher.now, "TRIGGER"), key_id)
        if key_id is not None:
            self.context.records.shelf(TRIGGER_KEYS).put(Key(key_id, look.firings[0].id))
        self.context.audit(message.by, "schedule.trigger", message.name, look.firings[0].id)
        self._save(look)
        self._hand_over()
        return look.firings[0], True

    async def on_backfill_schedule(self, message: BackfillSchedule) -> list[int]:
        before = self._look_to_start(message.name, message.token)
        ticks = before.past_ticks(message.start, message.end)
        started = await self._started_among(before.schedule.uid, ticks) if ticks else set()
        look = self._look_to_start(message.name, message.token)
        if (look.schedule.uid, look.calendar) != (before.schedule.uid, before.calendar):
            raise Refused("CONFLICT", f"schedule {message.name!r} has just been changed: backfill it again")
        added = look.backfill(ticks, started, message.force)
        span = f"{len(added)} ticks from {to_text(message.start)} through {to_text(message.end)}"
        self.context.audit(message.by, "schedule.backfill", message.name, span)
        self._save(look)
        return added

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        needs = list[NeededHandler]()
        for name, schedule in self._named.by_name.items():
            settings = schedule.settings
            if settings.handler is None:
                handlers = self.context.library.find(settings.definition or "", settings.version).handlers
            else:
                handlers = ((settings.handler, settings.handler_version, settings.queue_id),)
            needs += (NeededHandler(*handler, f"schedule {name!r}", False) for handler in handlers)
        return needs

    async def _started_among(self, uid: str, ticks: list[int]) -> set[int]:
        records = self.context.records
        # No tick starts before its time, so older rows need no look.
        chosen = Selection(FIRINGS, MAX_TICKS, {"schedule": uid, "started": tuple(ticks)}, first_id_at(ticks[0]))
        with records.reading():  # What starts during the read stays in the tail.
            found = await records.select(chosen)
            recent = [firing for firing, _, _ in records.shelf(FIRINGS).latest.values() if firing]
        if found.corrupt:
            raise found.corrupt[0]
        return {each.at for each in (*found.records, *recent) if each.schedule == uid and each.is_started_tick}

    def _look(self, schedule: Schedule) -> Pass:
        return Pass(schedule, self.context.library, self.context.new_id, self.dispatcher.now)

    def _look_to_start(self, name: str, token: Token) -> Pass:
        look = self._look(self._named.find(name, token))
        token.require_reach(schedules.queues_of(look.settings, self.context.library))
        return look

    def _fire(self, schedule: Schedule) -> int:
        """A schedule on which a rule raises is paused, and harms no other."""
        try:
            look = self._look(schedule)
            look.judge()
            look.start_waiting(min(self._room(look), STARTS_PER_PASS))
        except Exception as error:
            log.error("schedule %r is paused", schedule.id, exc_info=error)
            self._named.put(replace(schedule, paused=True, error=cut(f"{type(error).__name__}: {error}", 1024)))
            return 1
        self._save(look)
        return look.effort

    def _room(self, look: Pass) -> int:
        if look.settings.handler is None:
            return MAX_UNFINISHED - self.context.unfinished.total() - len(self._instances)
        return self.context.backlog.room(look.settings.queue_id)

    def _save(self, look: Pass) -> None:
        schedule = look.schedule
        if schedule is not self._named.by_name.get(schedule.id):
            self._named.put(schedule)
        for firing in look.firings:
            self.context.records.shelf(FIRINGS).put(firing)
        self.context.backlog.adjust(look.settings.queue_id, len(look.tasks))
        self._tasks += look.tasks
        self._instances += look.instances
        wake_at = None if schedule.paused else schedule.next_at
        if look.may_start():
            wake_at = earliest(wake_at, self.dispatcher.now + (0 if self._room(look) > 0 else ROOM_CHECK))
        self._wake(schedule.id, wake_at)

    def _hand_over(self) -> None:
        enqueue(self.context, self._tasks)
        if self._instances:
            self.context.refs["workflow"].tell(Open(tuple(self._instances)))
        self._tasks, self._instances = [], []

    def _wake(self, name: str, at: int | None) -> None:
        if at is None:
            self._wakes.pop(name, None)
        elif self._wakes.get(name) != at:
            self._wakes[name] = at
            heappush(self._agenda, (at, name))
            self._alarm.fire_by(at)
            if len(self._agenda) > 2 * len(self._wakes) + 1000:
                self._agenda = [(wake_at, each) for each, wake_at in self._wakes.items()]
                heapify(self._agenda)
