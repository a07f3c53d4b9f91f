"""The actor that keeps a namespace's schedules, and starts their work."""

import logging

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.namespace.messages import AlarmFired, Begin, ListNeeds, Purge, WorkEnded
from orbit.actors.runtime.actor import Alarm
from orbit.actors.runtime.messages import Message
from orbit.actors.triggers.messages import BackfillSchedule, DeleteNamed, SaveSchedule, SetPaused, Trigger
from orbit.actors.triggers.named_records import NamedRecordsActor
from orbit.actors.workflows.messages import Open
from orbit.domain import memory, values
from orbit.domain.access import Token
from orbit.domain.base import SECOND, Refused, cut, earliest, first_id_at, grouped, to_text
from orbit.domain.definitions.library import MAX_UNFINISHED, Started
from orbit.domain.settings import no_such_queue
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.records import Key
from orbit.domain.triggers import schedules
from orbit.domain.triggers.schedules import Due, Firing, Schedule, ScheduleTurn
from orbit.store.tables import FIRINGS, SCHEDULES, TRIGGER_KEYS
from orbit.timers import WakeTimes
from orbit_sdk.wire.queues import NeededHandler

log = logging.getLogger(__name__)

EFFORT_PER_TURN = 1000
STARTS_PER_PASS = 200
ROOM_CHECK = SECOND


class Fire(Message, frozen=True):
    """From the actor itself, through the intake, so that a burst is paced by the commits and shuts no caller out."""


class SchedulesActor(NamedRecordsActor[Schedule]):
    writes = (SCHEDULES, FIRINGS, TRIGGER_KEYS)

    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context, "schedule", SCHEDULES, limit=100_000)
        self._wakes = WakeTimes()
        self._alarm = Alarm(self, AlarmFired())
        self._firing = False
        self._tasks: list[Admitted] = []
        self._instances: list[Started] = []

    def on_begin(self, message: Begin) -> None:
        for name, schedule in self.by_name.items():
            self._wake(name, 0 if schedule.waiting else None if schedule.paused else schedule.next_at)

    def on_stop(self) -> None:
        self._alarm.cancel()

    def on_alarm_fired(self, message: AlarmFired) -> None:
        if not self._firing:
            self._firing = True
            self.dispatcher.post_later(self, Fire())

    def on_fire(self, message: Fire) -> None:
        effort = 0
        for name in self._wakes.take_due(self.dispatcher.now):
            effort += self._fire(self.by_name[name])
            if effort >= EFFORT_PER_TURN:
                break
        self._hand_over()
        self._firing = False
        self._alarm.fire_by(self._wakes.next_time())

    def on_work_ended(self, message: WorkEnded) -> None:
        for ended in message.endings:
            schedule = self.by_name.get(ended.origin.id)
            if schedule is not None and schedule.uid == ended.origin.step:
                self.put(schedules.take_ending(schedule, ended))
                if schedule.waiting:
                    self._wake(schedule.id, self.dispatcher.now)

    async def on_purge(self, message: Purge) -> None:
        """Schedules note what is purged, so that a backfill does not take these ticks for ones that never ran."""
        with self.context.records.reading() as reading:
            firings = await reading.load(FIRINGS, message.ids)
        self.writer(TRIGGER_KEYS).delete(*(each.key_id for each in firings if each.key_id))
        self.writer(FIRINGS).delete(*message.ids)
        ticks = dict(grouped((each.schedule, each.at) for each in firings if each.is_started_tick))
        for schedule in [each for each in self.by_name.values() if each.uid in ticks]:
            self.put(schedules.with_purged(schedule, ticks[schedule.uid]))

    def on_save_schedule(self, message: SaveSchedule) -> tuple[Schedule, bool]:
        context, settings, token = self.context, message.settings, message.token
        drafted = schedules.draft(message.name, settings, context.library, token, context.new_id(), self.dispatcher.now)
        if settings.queue_id not in context.queues:
            raise no_such_queue(settings.queue_id)
        current = self.replaced_by(drafted, token, message.overwrite)
        if current is not None and not message.overwrite:
            return current, False
        if current is None or len(drafted.text) > len(current.text) + memory.SCHEDULE_BYTES:
            context.backlog.check_memory()
        turn = self._turn(current or drafted)
        if current is not None and not (values.same(current.text, drafted.text) and current.reach == drafted.reach):
            turn.revise(drafted)
        if settings.paused is not None:
            turn.set_paused(settings.paused)
        if turn.schedule is not current:
            context.audit(message.by, "schedule.update" if current else "schedule.create", message.name)
            self._save(turn)
        return turn.schedule, current is None

    def on_delete_named(self, message: DeleteNamed[Schedule]) -> Schedule:
        schedule = super().on_delete_named(message)
        self._wake(schedule.id, None)
        return schedule

    def on_set_paused(self, message: SetPaused) -> Schedule:
        turn = self._turn(self.find(message.name, message.token))
        if turn.schedule.paused != message.paused:
            turn.set_paused(message.paused)
            self.context.audit(message.by, "schedule.pause" if message.paused else "schedule.resume", message.name)
            self._save(turn)
        return turn.schedule

    async def on_trigger(self, message: Trigger) -> tuple[Firing, bool]:
        values.check_key(message.key, "idempotency_key")
        schedule = self.find(message.name, message.token)
        key_id = message.key and schedules.trigger_key_id(schedule, message.key)
        if key_id is not None:
            with self.context.records.reading() as reading:
                await reading.fetch(TRIGGER_KEYS, [key_id])
                if known := reading.get_or_raise(TRIGGER_KEYS, key_id):
                    await reading.fetch(FIRINGS, [known.target])
                    if original := reading.get_or_raise(FIRINGS, known.target):
                        return original, False
        turn = self._turn_to_start(message.name, message.token)
        if turn.schedule.uid != schedule.uid:
            raise Refused("CONFLICT", f"schedule {message.name!r} has just been replaced: trigger it again")
        if self._room(turn) <= 0:
            raise Refused("RESOURCE_EXHAUSTED", "there is no room for more unfinished work: retry later")
        turn.start(Due(self.dispatcher.now, "TRIGGER"), key_id)
        if key_id is not None:
            self.writer(TRIGGER_KEYS).put(Key(key_id, turn.firings[0].id))
        self.context.audit(message.by, "schedule.trigger", message.name, turn.firings[0].id)
        self._save(turn)
        self._hand_over()
        return turn.firings[0], True

    async def on_backfill_schedule(self, message: BackfillSchedule) -> list[int]:
        before = self._turn_to_start(message.name, message.token)
        ticks = before.past_ticks(message.start, message.end)
        started = await self._started_among(before.schedule.uid, ticks) if ticks else set()
        turn = self._turn_to_start(message.name, message.token)
        if (turn.schedule.uid, turn.calendar) != (before.schedule.uid, before.calendar):
            raise Refused("CONFLICT", f"schedule {message.name!r} has just been changed: backfill it again")
        added = turn.backfill(ticks, started, message.force)
        span = f"{len(added)} ticks from {to_text(message.start)} through {to_text(message.end)}"
        self.context.audit(message.by, "schedule.backfill", message.name, span)
        self._save(turn)
        return added

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        needs = list[NeededHandler]()
        for name, schedule in self.by_name.items():
            settings = schedule.settings
            if settings.handler is None:
                handlers = self.context.library.find(settings.definition or "", settings.version).handlers
            else:
                handlers = ((settings.handler, settings.handler_version, settings.queue_id),)
            needs += (NeededHandler(*handler, f"schedule {name!r}", False) for handler in handlers)
        return needs

    def bytes_of(self, record: Schedule) -> int:
        return memory.SCHEDULE_BYTES + len(record.text) + memory.TICK_BYTES * len(record.waiting)

    async def _started_among(self, uid: str, ticks: list[int]) -> set[int]:
        records = self.context.records
        # No tick starts before its time, so older rows need no look.
        with records.reading():  # What starts during the read stays in the tail.
            found = await records.everything(FIRINGS, first_id_at(ticks[0]), schedule=uid, started=tuple(ticks))
            recent = [firing for firing, _, _ in records.tail(FIRINGS).latest.values() if firing]
        if found.corrupt:
            raise found.corrupt[0]
        return {each.at for each in (*found.records, *recent) if each.schedule == uid and each.is_started_tick}

    def _turn(self, schedule: Schedule) -> ScheduleTurn:
        context = self.context
        return ScheduleTurn(
            schedule, context.library, context.new_id, self.dispatcher.now, context.backlog.is_memory_full
        )

    def _turn_to_start(self, name: str, token: Token) -> ScheduleTurn:
        turn = self._turn(self.find(name, token))
        token.require_reach(schedules.queues_of(turn.settings, self.context.library))
        return turn

    def _fire(self, schedule: Schedule) -> int:
        """A schedule on which a rule raises is paused, and harms no other."""
        try:
            turn = self._turn(schedule)
            turn.take_due_ticks()
            turn.start_waiting(min(self._room(turn), STARTS_PER_PASS))
        except Exception as error:
            log.error("schedule %r is paused", schedule.id, exc_info=error)
            self.put(replace(schedule, paused=True, error=cut(f"{type(error).__name__}: {error}", 1024)))
            return 1
        self._save(turn)
        return turn.effort

    def _room(self, turn: ScheduleTurn) -> int:
        if turn.settings.handler is None:
            most = memory.ALWAYS_ROOM_FOR if self.context.backlog.is_memory_full else MAX_UNFINISHED
            return most - sum(self.context.unfinished.values()) - len(self._instances)
        return self.context.backlog.room(turn.settings.queue_id)

    def _save(self, turn: ScheduleTurn) -> None:
        schedule = turn.schedule
        if schedule is not self.by_name.get(schedule.id):
            self.put(schedule)
        for firing in turn.firings:
            self.writer(FIRINGS).put(firing)
            if firing.reason is not None:
                self.context.counts.skipped_ticks.add(schedule.id, firing.reason, firing.ticks)
        self.context.backlog.adjust(turn.settings.queue_id, len(turn.tasks))
        self._tasks += turn.tasks
        self._instances += turn.instances
        wake_at = None if schedule.paused else schedule.next_at
        if turn.may_start():
            wake_at = earliest(wake_at, self.dispatcher.now + (0 if self._room(turn) > 0 else ROOM_CHECK))
        self._wake(schedule.id, wake_at)

    def _hand_over(self) -> None:
        self.context.enqueue(self._tasks)
        if self._instances:
            self.context.refs["workflow"].tell(Open(tuple(self._instances)))
        self._tasks, self._instances = [], []

    def _wake(self, name: str, at: int | None) -> None:
        self._wakes.set(name, at)
        self._alarm.fire_by(at)
