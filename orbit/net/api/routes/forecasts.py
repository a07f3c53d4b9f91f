"""The calls that waiting work can still make, for checking new code against."""

import msgspec

from orbit.actors.forecasts.messages import GetForecasts, Subject
from orbit.domain import values
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager, foreign_cursor
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Count, Page
from orbit_sdk.wire.forecasts import Forecast, ForecastQuery, TaskForecastQuery

_decode_mark = msgspec.json.Decoder(tuple[str, tuple[Count, ...] | None]).decode


@route("GET", "/v1/forecasts/tasks", "tasks:read")
async def forecast_tasks(call: Call, query: TaskForecastQuery) -> Page[Forecast]:
    """Lists the handler and input of each unfinished task."""
    queues = call.token.queues if query.queue_id is None else (query.queue_id,)
    call.token.require_queues(*queues or ())
    return await _page(call, query, "tasks", queues)


@route("GET", "/v1/forecasts/workflows", "workflows:read")
async def forecast_workflows(call: Call, query: ForecastQuery) -> Page[Forecast]:
    """Lists the calls that each unfinished instance can still make, with what is known of their inputs."""
    return await _page(call, query, "workflows")


@route("GET", "/v1/forecasts/schedules", "schedules:read")
async def forecast_schedules(call: Call, query: ForecastQuery) -> Page[Forecast]:
    """Lists the calls that each schedule's next tick can make. It needs `workflows:read` too."""
    call.token.require("workflows:read")
    return await _page(call, query, "schedules")


@route("GET", "/v1/forecasts/subscriptions", "subscriptions:read")
async def forecast_subscriptions(call: Call, query: ForecastQuery) -> Page[Forecast]:
    """Lists the handler of each subscription, with the events that it can get."""
    return await _page(call, query, "subscriptions")


async def _page(
    call: Call, query: ForecastQuery, subject: Subject, queues: tuple[str, ...] | None = None
) -> Page[Forecast]:
    pager, is_key = Pager(call, query.cursor, query), values.is_id if subject in ("tasks", "workflows") else bool
    try:
        after = None if pager.position is None else _decode_mark(pager.position)
    except msgspec.DecodeError:
        raise foreign_cursor() from None
    if after is not None and not is_key(after[0]):  # Ids go into SQL as they are.
        raise foreign_cursor()
    items, mark = await call.ask("forecasts", GetForecasts(subject, call.token, query.limit, after, queues))
    return Page(items, pager.cursor(mark and msgspec.json.encode(mark).decode()))
