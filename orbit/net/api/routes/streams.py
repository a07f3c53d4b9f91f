"""The streams of tasks and workflows, as pages of JSON and as server-sent events."""

from orbit.actors.reads.messages import ReadStream
from orbit.domain.base import MILLISECOND, Refused
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Instance
from orbit.net import events
from orbit.net.api.call import Call
from orbit.net.api.finding import Work, not_found, read_while_wanted
from orbit.net.api.routing import route
from orbit.net.http import EventStream
from orbit_sdk.wire.streams import Chunks, ChunksQuery, StreamQuery


@route("GET", "/v1/tasks/{task_id}/chunks", "tasks:read")
async def list_task_chunks(call: Call, task_id: str, query: ChunksQuery) -> Chunks:
    """Gives the next chunks of the task's stream. With `wait_ms`, it waits for one or for the end."""
    return await _read(call, Task, task_id, query.after, query.wait_ms)


@route("GET", "/v1/workflows/{workflow_id}/chunks", "workflows:read")
async def list_workflow_chunks(call: Call, workflow_id: str, query: ChunksQuery) -> Chunks:
    """Gives the next chunks of the workflow's stream. With `wait_ms`, it waits for one or for the end."""
    return await _read(call, Instance, workflow_id, query.after, query.wait_ms)


@route("GET", "/v1/tasks/{task_id}/stream", "tasks:read")
async def stream_task(call: Call, task_id: str, query: StreamQuery) -> EventStream:
    """Sends the task's chunks as server-sent events until it ends. `Last-Event-ID` takes the place of `after`."""
    return await _next_events(call, Task, task_id, query)


@route("GET", "/v1/workflows/{workflow_id}/stream", "workflows:read")
async def stream_workflow(call: Call, workflow_id: str, query: StreamQuery) -> EventStream:
    """Sends the workflow's chunks as server-sent events until it ends. `Last-Event-ID` takes the place of `after`."""
    return await _next_events(call, Instance, workflow_id, query)


async def _next_events(call: Call, kind: type[Work], work_id: str, query: StreamQuery) -> EventStream:
    last = call.request.headers.get(events.LAST_EVENT_ID, b"").strip()
    if last and not (last.isdigit() and len(last) <= 10):
        raise Refused("INVALID_ARGUMENT", "`Last-Event-ID` must be the `id` of an event, which is a chunk's offset")
    after, wait_ms = int(last or query.after), events.QUIET_MS if events.CONTINUES in call.request.headers else 0
    return events.part(await _read(call, kind, work_id, after, wait_ms), after)


async def _read(call: Call, kind: type[Work], work_id: str, after: int, wait_ms: int) -> Chunks:
    chunks = await read_while_wanted(call, ReadStream(kind, work_id, call.token, after, wait_ms * MILLISECOND, call.id))
    if chunks is None:
        raise not_found(kind, work_id)
    return chunks
