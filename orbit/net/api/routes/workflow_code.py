"""What only a workflow that is written as code has: its state, its calls, its history, and a start by signal."""

from msgspec import Raw

from orbit.actors.reads.messages import Get
from orbit.actors.workflows.messages import SignalOrStart
from orbit.domain.base import Refused
from orbit.domain.code.records import HistoryPage, StoredState, page_id
from orbit.domain.code.run import drive_of, first_call
from orbit.domain.definitions.expressions import encode
from orbit.domain.workflows.records import Instance
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.code_steps import newest_calls_of
from orbit.net.api.finding import find, input_of
from orbit.net.api.routing import route
from orbit_sdk.wire.code import History, HistoryQuery, PublishedState
from orbit_sdk.wire.common import NULL, Page, PageQuery
from orbit_sdk.wire.workflows import SignalView, StartWithSignal, StepView

HISTORY_BYTES = 4 << 20
MOST_PAGES = 500


@route("GET", "/v1/workflows/{workflow_id}/state", "workflows:read")
async def get_state(call: Call, workflow_id: str) -> PublishedState:
    """Gives what the workflow's code last published, or null. It needs no worker."""
    instance = await find(call, Instance, workflow_id)
    if instance.code is None or not instance.code.has_state:
        return PublishedState(NULL)
    [state] = await call.read(Get(StoredState, (workflow_id,)))
    return PublishedState(Raw(state.value))


@route("GET", "/v1/workflows/{workflow_id}/calls", "workflows:read")
async def list_calls(call: Call, workflow_id: str, query: PageQuery) -> Page[StepView]:
    """Lists a code workflow's steps and waits since its last restart: the open ones, then the rest, newest first."""
    instance = await find(call, Instance, workflow_id)
    if instance.code is None:
        raise Refused("CONFLICT", "the workflow is a graph, which makes no calls: read its steps")
    return await newest_calls_of(call, instance, query)


@route("GET", "/v1/workflows/{workflow_id}/history", "workflows:read")
async def get_history(call: Call, workflow_id: str, query: HistoryQuery) -> History:
    """Gives the records that the workflow's code is replayed against."""
    instance = await find(call, Instance, workflow_id)
    if (code := instance.code) is None:
        raise Refused("CONFLICT", "the workflow is a graph, which is not replayed: read its steps")
    first = max(query.page, code.first_page)
    # Pages are small unless a value is large, which the size of the whole history shows.
    count = max(4, min(MOST_PAGES, HISTORY_BYTES * (code.pages - code.first_page) // (code.size + 1)))
    numbers = range(first, min(code.pages, first + count))
    pages = await call.read(Get(HistoryPage, tuple(page_id(workflow_id, each) for each in numbers), is_page=True))
    entries = [Raw(entry) for page in pages for entry in page.entries]
    if not code.run and not first:
        value = await input_of(call, instance)
        entries.insert(0, Raw(encode(first_call(instance, value))))
    drive = drive_of(instance)
    return History(entries, max(first, first + len(pages) - 1), first + len(pages) < code.pages, drive)


@route("GET", "/v1/workers/history/{workflow_id}", "workers:consume")
async def get_history_to_replay(call: Call, workflow_id: str, query: HistoryQuery) -> History:
    """The same for a worker, whose token need not read workflows."""
    return await get_history(call, workflow_id, query)


@route("POST", "/v1/workflows/signal-or-start", "workflows:signal", creates=True)
async def signal_or_start(call: Call, body: StartWithSignal) -> SignalView:
    """Signals the unfinished instance that has this business key, or starts one. It also needs `workflows:start`."""
    call.token.require("workflows:start")
    if body.start.business_key is None:
        raise Refused("INVALID_ARGUMENT", "`start` needs a `business_key`, by which the instance is found")
    signal, is_new = await call.ask("workflow", SignalOrStart(call.traced(body.start)[0], body.signal, call.token))
    if not is_new:
        call.status = 200
    return workflow_views.signal(signal)
