"""What a schedule does when its ticks come due: which start, which wait and which are skipped."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import islice

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.access import Guard, Token, reaches
from orbit.domain.base import MILLISECOND, Ended, Origin, Record, Refused, Stored, to_text
from orbit.domain.definitions.library import Library, Started
from orbit.domain.tasks import admission
from orbit.domain.tasks.admission import Admitted
from orbit.domain.triggers.calendars import calendar_of
from orbit_sdk.wire.common import NULL
from orbit_sdk.wire.schedules import MAX_SCHEDULE_INPUT_BYTES, MAX_TICKS, ScheduleSettings, SkipReason, TickCause
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow

REMEMBERED = 10  # Unfinished starts
BYTES_PER_EFFORT = 4096
TASK_ONLY = ("handler_version", "queue_id", "policy", "priority", "mutex_key", "fairness_key")

_decode = msgspec.json.Decoder(ScheduleSettings).decode
_DEFAULTS = ScheduleSettings()


class Due(Stored, frozen=True):
    at: int
    cause: TickCause


class Firing(Record, frozen=True):
    """One tick that started, or with a `reason` a run of ticks that were skipped. `schedule` is a schedule's `uid`."""

    schedule: str
    cause: TickCause
    at: int
    through: int
    count: int | None
    recorded_at: int
    task_id: str | None = None
    workflow_id: str | None = None
    reason: SkipReason | None = None
    message: str | None = None
    key_id: str | None = None  # The row of its trigger's idempotency key

    @property
    def is_started_tick(self) -> bool:
        return self.reason is None and self.cause != "TRIGGER"

    @property
    def ticks(self) -> int:
        return self.count or MAX_TICKS


class Schedule(Record, frozen=True):
    """`id` is its name. `uid` tells it from an earlier schedule of that name, and `text` holds its settings.

    `queues` are those of its work, and `reach` those that its author's token allowed. `next_at` is the first tick that
    has not been judged: it commits with whatever the earlier ones started, so no tick is judged twice. `purged` has
    the first and last of the started ticks whose records the retention has deleted.
    """

    uid: str
    text: bytes
    queues: Guard
    reach: tuple[str, ...] | None
    created_at: int
    updated_at: int
    next_at: int | None
    last_at: int | None = None
    started: int = 0
    running: tuple[str, ...] = ()
    waiting: tuple[Due, ...] = ()
    skipped: int = 0
    paused: bool = False
    error: str | None = None
    triggers: tuple[tuple[str, Firing], ...] = ()  # Only in format 1, whose migration moves them to their table
    purged: tuple[int, int] | None = None

    @property
    def settings(self) -> ScheduleSettings:
        return _decode(self.text)

    def is_open_to(self, token: Token) -> bool:
        return reaches(token.queues, self.queues or self.reach)


def draft(name: str, settings: ScheduleSettings, library: Library, token: Token, uid: str, now: int) -> Schedule:
    """A new schedule. Its settings are checked by making the work that a tick would make."""
    if (settings.handler is None) == (settings.definition is None):
        raise Refused("INVALID_ARGUMENT", "give `handler` for a task or `definition` for a workflow, and not both")
    for field in TASK_ONLY if settings.handler is None else ("version",):
        if getattr(settings, field) != getattr(_DEFAULTS, field):
            target = "definition" if settings.handler is None else "handler"
            raise Refused("INVALID_ARGUMENT", f"`{field}` does not go with `{target}`: leave it out")
    if settings.arguments and (bytes(settings.input) != values.NULL or bytes(settings.arguments) == values.NULL):
        raise Refused("INVALID_ARGUMENT", "`arguments` is an object, and takes the place of a tick and its `input`")
    if len(settings.input) + len(settings.arguments) > MAX_SCHEDULE_INPUT_BYTES:
        raise Refused("TOO_LARGE", "`input` is over a schedule's limit of 64 KiB: store it elsewhere, and pass a key")
    values.checked(settings.input, "input")
    values.check_key(settings.declared_by, "declared_by")
    text = msgspec.json.encode(replace(settings, name=None, paused=None))
    schedule = Schedule(name, uid, text, queues_of(settings, library), token.queues, now, now, None)
    token.require_reach(schedule.queues)
    trial = ScheduleTurn(schedule, library, lambda: uid, now)
    trial.start(Due(now, "TRIGGER"))
    return replace(schedule, next_at=trial.calendar.require_next(now))


def queues_of(settings: ScheduleSettings, library: Library) -> Guard:
    if settings.definition is None:
        return (settings.queue_id,)
    return library.find(settings.definition, settings.version).guard


def take_ending(schedule: Schedule, ended: Ended) -> Schedule:
    """A RECONCILING task waits for a person, perhaps for weeks, so it holds no tick back unless it is run again."""
    others = tuple(each for each in schedule.running if each != ended.id)
    running = (*others, ended.id)[-REMEMBERED:] if ended.state == "QUEUED" else others
    return schedule if running == schedule.running else replace(schedule, running=running)


def skipped_in_pause(schedule: Schedule, now: int) -> Firing | None:
    """The ticks of a pause that is still on. They are stored when it ends, so a paused schedule costs nothing."""
    if not schedule.paused or (first := schedule.next_at) is None or first > now:
        return None
    calendar = calendar_of(schedule.settings)
    if not (last := calendar.latest(first, now, 1)):
        return None
    count = calendar.count(first, last[0])
    return Firing(schedule.uid, schedule.uid, "CALENDAR", first, last[0], count, now, reason="PAUSED")


def trigger_key_id(schedule: Schedule, key: str) -> str:
    return schedule.uid + sha256(key.encode()).hexdigest()


def with_purged(schedule: Schedule, ticks: Sequence[int]) -> Schedule:
    known = (*ticks, *(schedule.purged or ()))
    return replace(schedule, purged=(min(known), max(known)))


class ScheduleTurn:
    """One look at a schedule. It has no effect until its `schedule`, `firings`, `tasks` and `instances` are saved."""

    def __init__(
        self, schedule: Schedule, library: Library, new_id: Callable[[], str], now: int, is_memory_full: bool = False
    ) -> None:
        self.schedule, self.settings = schedule, schedule.settings
        self.calendar = calendar_of(self.settings)
        self.firings: list[Firing] = []
        self.tasks: list[Admitted] = []
        self.instances: list[Started] = []
        self.effort = 1  # About how many ticks it has dealt with
        self._library, self._new_id, self._now, self._is_memory_full = library, new_id, now, is_memory_full

    def take_due_ticks(self) -> None:
        """Puts each tick that has come due in line, or skips it."""
        first, now, settings = self.schedule.next_at, self._now, self.settings
        if first is None or first > now or self.schedule.paused:
            return
        wanted = self.calendar.latest(first, now, settings.missed_limit + 1 if settings.missed == "ALL" else 1)
        on_time = bool(wanted) and now - wanted[-1] <= settings.grace_ms * MILLISECOND
        if not on_time and settings.missed != "LATEST":
            wanted = wanted[-settings.missed_limit :] if settings.missed == "ALL" else []
        self._skip_span(first, wanted[0] - 1 if wanted else now, "MISSED")
        schedule = self.schedule
        room = MAX_TICKS - len(schedule.waiting)
        # Ticks that catch up go in line even under SKIP, or each would be skipped for the one before it.
        # A tick that waits for the node's memory has not started, so the next does not overlap it.
        overlaps = schedule.running or (schedule.waiting and not self._is_memory_full)
        if settings.overlap == "SKIP" and len(wanted) == 1 and overlaps:
            room = 0
        if len(wanted) > room:
            self._skip("CALENDAR", wanted[room], wanted[-1], len(wanted) - room, "OVERLAP")
        waiting = (*schedule.waiting, *(Due(at, "CALENDAR") for at in wanted[:room]))
        self.schedule = replace(self.schedule, next_at=self.calendar.after(now), waiting=waiting)

    def may_start(self) -> bool:
        return bool(self.schedule.waiting) and (self.settings.overlap == "ALLOW" or not self.schedule.running)

    def start_waiting(self, most: int) -> None:
        for _ in range(most):
            if not self.may_start():
                return
            due = self.schedule.waiting[0]
            self.schedule = replace(self.schedule, waiting=self.schedule.waiting[1:])
            try:
                self.start(due)
            except Refused as refusal:
                self._skip(due.cause, due.at, due.at, 1, "REFUSED", refusal.message)
                self.schedule = replace(self.schedule, error=refusal.message)

    def start(self, due: Due, key_id: str | None = None) -> None:
        schedule, settings, made = self.schedule, self.settings, self._new_id()
        origin = Origin("schedule", schedule.id, schedule.uid)
        tick = {"schedule": schedule.id, "scheduled_at": to_text(due.at), "input": settings.input}
        value = NULL if (named := settings.arguments) else Raw(msgspec.json.encode(tick))
        if settings.handler is not None:
            options = {field: getattr(settings, field) for field in TASK_ONLY}
            submit = SubmitTask(settings.handler, value, business_key=settings.business_key, arguments=named, **options)
            self.tasks.append(admission.admit(submit, origin, made, self._now))
        else:
            # A newer version of the definition may use other queues than the one that its author was allowed.
            if not reaches(schedule.reach, queues_of(settings, self._library)):
                raise Refused("PERMISSION_DENIED", "the workflow now uses a queue that the schedule's author may not")
            request = StartWorkflow(
                settings.definition or "", value, None, settings.version, settings.business_key, arguments=named
            )
            self.instances.append(self._library.start(request, origin, made, self._now))
        task_id, workflow_id = (None, made) if settings.handler is None else (made, None)
        firing = Firing(
            made, schedule.uid, due.cause, due.at, due.at, 1, self._now, task_id, workflow_id, key_id=key_id
        )
        self.firings.append(firing)
        self.effort += 1 + len(value) // BYTES_PER_EFFORT
        self.schedule = replace(
            schedule,
            last_at=schedule.last_at if due.cause == "BACKFILL" else max(due.at, schedule.last_at or 0),
            started=schedule.started + 1,
            running=(*schedule.running, made)[-REMEMBERED:],
            error=None,
        )

    def set_paused(self, paused: bool) -> None:
        schedule = self.schedule
        if paused == schedule.paused:
            return
        if paused:
            self.take_due_ticks()
            for due in self.schedule.waiting:
                self._skip(due.cause, due.at, due.at, 1, "PAUSED")
            self.schedule = replace(self.schedule, paused=True, waiting=())
        else:
            self._skip_paused()
            self.schedule = replace(self.schedule, paused=False, error=None)

    def revise(self, drafted: Schedule) -> None:
        """Ticks that are due are judged by the settings under which they fell."""
        self.take_due_ticks()
        if self.schedule.paused:
            self._skip_paused()
        self.schedule = replace(
            self.schedule,
            text=drafted.text,
            queues=drafted.queues,
            reach=drafted.reach,
            updated_at=self._now,
            next_at=drafted.next_at,
            error=None,
        )
        self.settings = drafted.settings
        self.calendar = calendar_of(self.settings)

    def past_ticks(self, start: int, end: int) -> list[int]:
        if end < start:
            raise Refused("INVALID_ARGUMENT", "`end` is before `start`: swap them")
        ticks = list(islice(self.calendar.between(start, min(end, self._now)), MAX_TICKS + 1))
        if len(ticks) > MAX_TICKS:
            raise Refused("INVALID_ARGUMENT", f"`start` to `end` holds over {MAX_TICKS} ticks: backfill it in parts")
        return ticks

    def backfill(self, ticks: list[int], started: set[int], force: bool) -> list[int]:
        """Gives those of `ticks` that it has put in line."""
        self.take_due_ticks()
        taken = started.union(due.at for due in self.schedule.waiting)
        added = [tick for tick in ticks if tick not in taken]
        first, last = self.schedule.purged or (0, -1)
        if not force and (doubtful := [tick for tick in added if first <= tick <= last]):
            raise Refused(
                "CONFLICT",
                f"{len(doubtful)} of these ticks, from {to_text(doubtful[0])} through {to_text(doubtful[-1])}, may "
                "have run already, since their history is past the retention: leave them out, or pass `force`",
            )
        if len(self.schedule.waiting) + len(added) > MAX_TICKS:
            raise Refused("RESOURCE_EXHAUSTED", f"over {MAX_TICKS} ticks would be waiting: let some of them run first")
        waiting = (*self.schedule.waiting, *(Due(tick, "BACKFILL") for tick in added))
        self.schedule = replace(self.schedule, waiting=waiting)
        return added

    def _skip_paused(self) -> None:
        if self.schedule.next_at is not None:
            self._skip_span(self.schedule.next_at, self._now, "PAUSED")
            self.schedule = replace(self.schedule, next_at=self.calendar.after(self._now))

    def _skip_span(self, first: int, until: int, reason: SkipReason) -> None:
        if first <= until and (last := self.calendar.latest(first, until, 1)):
            count = self.calendar.count(first, last[0])
            self.effort += 0 if self.calendar.interval else count or MAX_TICKS
            self._skip("CALENDAR", first, last[0], count, reason)

    def _skip(
        self, cause: TickCause, first: int, last: int, count: int | None, reason: SkipReason, message: str | None = None
    ) -> None:
        uid = self.schedule.uid
        self.firings.append(
            Firing(self._new_id(), uid, cause, first, last, count, self._now, None, None, reason, message)
        )
        self.schedule = replace(self.schedule, skipped=self.schedule.skipped + self.firings[-1].ticks)
