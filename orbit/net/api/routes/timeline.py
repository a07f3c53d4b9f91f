"""An instance's timeline."""

from orbit.actors.reads.messages import Select
from orbit.domain import values
from orbit.domain.base import Refused, under
from orbit.domain.workflows.records import Event, EventPage, Instance
from orbit.domain.workflows.run import EVENTS_PER_PAGE
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.finding import find, input_of
from orbit.net.api.paging import Pager
from orbit.net.api.routes.workflows import plan_of
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.workflows import EventSummary, EventView


@route("GET", "/v1/workflows/{workflow_id}/events", "workflows:audit:read")
async def list_events(call: Call, workflow_id: str, query: PageQuery) -> Page[EventSummary]:
    """Lists events without their details, newest first by time and then by id."""
    pager = Pager.of(call, query)
    before = pager.position if pager.position and values.is_id(pager.position) else None
    events, resume_at = await _events_before(call, workflow_id, before, query.limit)
    return Page([workflow_views.event(workflow_id, event) for event in events], pager.cursor(resume_at))


@route("GET", "/v1/workflows/{workflow_id}/events/{event_id}", "workflows:audit:read")
async def get_event(call: Call, workflow_id: str, event_id: str) -> EventView:
    """Gives one event with its detail."""
    events, _ = await _events_before(call, workflow_id, under(event_id)[1], 1)
    if not events or events[0].id != event_id:
        raise Refused("NOT_FOUND", f"workflow {workflow_id} has no event {event_id}")
    return workflow_views.event_detail(workflow_id, events[0])


async def _events_before(
    call: Call, workflow_id: str, before: str | None, limit: int
) -> tuple[list[Event], str | None]:
    """Also gives the id to go on from, if there may be more."""
    instance = await find(call, Instance, workflow_id)
    await input_of(call, instance)  # Refuses a corrupt instance.
    above, below = under(workflow_id)
    # Rows are full, except for each one that was open when the instance left memory.
    for rows in (limit // EVENTS_PER_PAGE + 2, limit + 1):
        chosen = Select(EventPage, rows, {}, above, below if before is None else workflow_id + before, True)
        pages, cursor = await Pager(call, None).rows(chosen)
        events = [event for page in pages for event in reversed(page.events) if before is None or event.id < before]
        if cursor is None or len(events) >= limit:
            break
    internal = plan_of(call, instance).internal
    shown = [event for event in events if event.aggregate != "workflow_step" or event.name not in internal]
    if len(shown) > limit:
        return shown[:limit], shown[limit - 1].id
    return shown, events[-1].id if events and cursor is not None else None
