"""Schedules: saving, steering, previewing, and the history of their ticks."""

from itertools import islice

from msgspec.structs import asdict, replace

from orbit.actors.reads.messages import GetWorkStates, Select
from orbit.actors.triggers.messages import BackfillSchedule, DeleteNamed, FindNamed, SaveSchedule, SetPaused, Trigger
from orbit.domain.base import SECOND, to_micros
from orbit.domain.triggers.calendars import calendar_of
from orbit.domain.triggers.schedules import Firing, Schedule, skipped_in_pause
from orbit.net.api import named, views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import NULL, Control, Page, PageQuery
from orbit_sdk.wire.schedules import (
    Backfill,
    PreviewSchedule,
    ScheduleSettings,
    ScheduleView,
    TickView,
    Times,
    TriggerSchedule,
)

PREVIEW_HORIZON = 200 * 366 * 86_400 * SECOND
ABOVE_EVERY_ID = "f" * 32


@route("POST", "/v1/schedules", "schedules:write", creates=True)
async def create_schedule(call: Call, body: ScheduleSettings) -> ScheduleView:
    """Creates a schedule. The same name and settings again give it with status 200; other settings are a conflict."""
    schedule, is_new = await _save(call, None, body)
    call.status = 201 if is_new else 200
    return _view(call, schedule)


@route("POST", "/v1/schedules/preview", "schedules:read")
async def preview_schedule(call: Call, body: PreviewSchedule) -> Times:
    """Gives the next `count` times of a cron expression or interval, each later than `after`, within 200 years."""
    now, calendar = call.node_state.clock.now(), calendar_of(body)
    calendar.require_next(now)
    after = now if body.after is None else to_micros(body.after, "after")
    ticks = calendar.between(after + 1, after + PREVIEW_HORIZON)
    return Times([views.time(tick) for tick in islice(ticks, body.count)])


@route("GET", "/v1/schedules", "schedules:read")
async def list_schedules(call: Call, query: PageQuery) -> Page[ScheduleView]:
    """Lists schedules by name."""
    schedules, cursor = await named.page(call, "schedule", Schedule, query)
    return Page([_view(call, schedule) for schedule in schedules], cursor)


@route("GET", "/v1/schedules/{name}", "schedules:read")
async def get_schedule(call: Call, name: str) -> ScheduleView:
    """Gives a schedule's settings, next tick and counts."""
    return _view(call, await call.ask("schedule", FindNamed(Schedule, name, call.token)))


@route("PUT", "/v1/schedules/{name}", "schedules:write")
async def put_schedule(call: Call, name: str, body: ScheduleSettings) -> ScheduleView:
    """Creates a schedule or replaces all of its settings. Its history stays, and so does `paused` if omitted."""
    return _view(call, (await _save(call, name, body))[0])


@route("DELETE", "/v1/schedules/{name}", "schedules:write")
async def delete_schedule(call: Call, name: str) -> ScheduleView:
    """Deletes a schedule. Work that it has started goes on."""
    return _view(call, await call.ask("schedule", DeleteNamed(Schedule, name, call.token, call.operator())))


@route("POST", "/v1/schedules/{name}/pause", "schedules:write")
async def pause_schedule(call: Call, name: str, body: Control) -> ScheduleView:
    """Skips the ticks that are waiting, and all until it is resumed."""
    return _view(call, await call.ask("schedule", SetPaused(name, True, call.token, call.operator(body.reason))))


@route("POST", "/v1/schedules/{name}/resume", "schedules:write")
async def resume_schedule(call: Call, name: str, body: Control) -> ScheduleView:
    """Goes on from the next tick."""
    return _view(call, await call.ask("schedule", SetPaused(name, False, call.token, call.operator(body.reason))))


@route("POST", "/v1/schedules/{name}/trigger", "schedules:write", creates=True)
async def trigger_schedule(call: Call, name: str, body: TriggerSchedule) -> TickView:
    """Starts its work now, even if it is paused or the last start is unfinished."""
    trigger = Trigger(name, body.idempotency_key, call.token, call.operator(body.reason))
    firing, is_new = await call.ask("schedule", trigger)
    call.status = 201 if is_new else 200
    return _tick_view(name, firing)


@route("POST", "/v1/schedules/{name}/backfill", "schedules:write")
async def backfill_schedule(call: Call, name: str, body: Backfill) -> Times:
    """Puts in line up to 1,000 past ticks that have not started, and gives their times."""
    start, end = to_micros(body.start, "start"), to_micros(body.end, "end")
    added = await call.ask(
        "schedule", BackfillSchedule(name, start, end, body.force, call.token, call.operator(body.reason))
    )
    return Times([views.time(tick) for tick in added])


@route("GET", "/v1/schedules/{name}/ticks", "schedules:read")
async def list_ticks(call: Call, name: str, query: PageQuery) -> Page[TickView]:
    """Lists what a schedule has started and skipped, newest first."""
    schedule = await call.ask("schedule", FindNamed(Schedule, name, call.token))
    pager, firings, cursor = Pager.of(call, query), list[Firing](), None
    if pager.position is None and (skipped := skipped_in_pause(schedule, call.context.clock())):
        firings, cursor = [skipped], pager.cursor(ABOVE_EVERY_ID)
    if room := query.limit - len(firings):
        stored, cursor = await pager.rows(Select(Firing, room, {"schedule": schedule.uid}, newest_first=True))
        firings += stored
    task_ids = tuple(each.task_id for each in firings if each.task_id)
    states = await call.read(GetWorkStates(task_ids, tuple(each.workflow_id for each in firings if each.workflow_id)))
    ticks = [_tick_view(name, each) for each in firings]
    return Page([replace(tick, outcome=states.get(tick.task_id or tick.workflow_id or "")) for tick in ticks], cursor)


async def _save(call: Call, in_path: str | None, body: ScheduleSettings) -> tuple[Schedule, bool]:
    name = named.name_of(in_path, body.name)
    return await call.ask("schedule", SaveSchedule(name, body, in_path is not None, call.token, call.operator()))


def _view(call: Call, schedule: Schedule) -> ScheduleView:
    in_pause = skipped_in_pause(schedule, call.context.clock())
    arguments = schedule.settings.arguments or NULL
    return ScheduleView(
        **asdict(replace(schedule.settings, name=schedule.id, paused=schedule.paused, arguments=arguments)),
        next_tick_at=None if schedule.paused else views.maybe_time(schedule.next_at),
        last_tick_at=views.maybe_time(schedule.last_at),
        running=schedule.running,
        waiting=len(schedule.waiting),
        started=schedule.started,
        skipped=schedule.skipped + (in_pause.ticks if in_pause else 0),
        error=schedule.error,
        created_at=views.time(schedule.created_at),
        updated_at=views.time(schedule.updated_at),
    )


def _tick_view(name: str, firing: Firing) -> TickView:
    return TickView(
        firing.id,
        name,
        "STARTED" if firing.reason is None else "SKIPPED",
        firing.cause,
        views.time(firing.at),
        views.time(firing.through),
        firing.count,
        firing.task_id,
        firing.workflow_id,
        firing.reason,
        firing.message,
        views.time(firing.recorded_at),
    )
