"""Queues, the namespace's settings, and the workers that serve them."""

from msgspec.structs import replace

from orbit.actors.forecasts.messages import ListWorkflowNeeds, WantedHandlers
from orbit.actors.namespace.messages import ListNeeds
from orbit.actors.runtime.actor import ask
from orbit.actors.tallies.messages import GetRecent
from orbit.actors.tasks.messages import Describe, Explain, GetNamespace, SetNamespace, SetQueue
from orbit.actors.workers.messages import ListWorkers
from orbit.domain.settings import NamespaceSettings
from orbit.net.api import views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Explanation, Page, PageQuery
from orbit_sdk.wire.forecasts import NeedsQuery
from orbit_sdk.wire.queues import NamespaceView, NeededHandlers, QueueView, UpdateNamespace, UpdateQueue, WorkerView
from orbit_sdk.wire.worker import HandlerOffer

ACTORS_WITH_WORK = ("permits", "queues", "schedule", "subscription")


@route("GET", "/v1/queues", "queues:read")
async def list_queues(call: Call, query: PageQuery) -> Page[QueueView]:
    """Lists queues by name."""
    names, cursor = Pager.of(call, query).names(filter(call.token.allows, call.context.queues), query.limit)
    return Page([await reply for reply in [ask(call.queue(name), Describe()) for name in names]], cursor)


@route("GET", "/v1/queues/{queue_id}", "queues:read")
async def get_queue(call: Call, queue_id: str) -> QueueView:
    """Gives a queue's settings, counts and waits."""
    return await ask(call.queue(queue_id), Describe())


@route("PUT", "/v1/queues/{queue_id}", "queues:write")
async def update_queue(call: Call, queue_id: str, body: UpdateQueue) -> QueueView:
    """Creates a queue or changes its settings. Omitted settings stay."""
    call.token.require_queues(queue_id)
    await call.ask("queues", SetQueue(queue_id, body, call.operator()))
    return await get_queue(call, queue_id)


@route("GET", "/v1/queues/{queue_id}/explain", "queues:read")
async def explain_queue(call: Call, queue_id: str) -> Explanation:
    """Names what holds a queue's permits or keeps its tasks waiting, and the fix."""
    queue, recent = call.queue(queue_id), await call.ask("tallies", GetRecent())
    return await ask(queue, Explain(recent=recent.get(queue_id, {})))


@route("GET", "/v1/namespace", "queues:read")
async def get_namespace(call: Call) -> NamespaceView:
    """Gives the namespace's quota and retention."""
    return _namespace_view(call, await call.ask("queues", GetNamespace()))


@route("PUT", "/v1/namespace", "queues:write")
async def update_namespace(call: Call, body: UpdateNamespace) -> NamespaceView:
    """Changes the namespace's quota or retention. Omitted settings stay."""
    call.token.require_all_queues()
    return _namespace_view(call, await call.ask("queues", SetNamespace(body, call.operator())))


@route("GET", "/v1/workers", "queues:read")
async def list_workers(call: Call, query: PageQuery) -> Page[WorkerView]:
    """Lists the connected workers."""
    workers = dict[str, WorkerView]()
    for each in await call.ask("workers", ListWorkers()):
        hello, since = each.hello, views.time(each.connected_at)
        if queues := tuple(filter(call.token.allows, hello.queues)):
            handlers = _without_policies(hello.handlers)
            workers[hello.worker_id] = WorkerView(
                hello.worker_id, hello.name, hello.capacity, each.running, each.draining, queues, handlers, since
            )
    ids, cursor = Pager.of(call, query).names(workers, query.limit)
    return Page([workers[worker_id] for worker_id in ids], cursor)


@route("GET", "/v1/handlers/needed", "queues:read")
async def list_needed_handlers(call: Call, query: NeedsQuery) -> NeededHandlers:
    """Lists every handler that unfinished or scheduled work can still call, and whether a connected worker has it."""
    offers = {(each.hello.queues, each.hello.handlers) for each in await call.ask("workers", ListWorkers())}
    served = {(each.name, each.version, queue) for queues, handlers in offers for queue in queues for each in handlers}
    wanted = WantedHandlers(call.token, frozenset(served), query.served)
    needs = [need for actor in ACTORS_WITH_WORK for need in await call.ask(actor, ListNeeds())]
    needs += await call.ask("forecasts", ListWorkflowNeeds(wanted))
    return NeededHandlers(
        [
            replace(need, served=(need.handler, need.handler_version, need.queue_id) in served)
            for need in dict.fromkeys(needs)
            if wanted.has(need.handler, need.handler_version, need.queue_id)
        ]
    )


def _without_policies(handlers: tuple[HandlerOffer, ...]) -> tuple[HandlerOffer, ...]:
    """Clients of version 0.1 refuse a handler with a field that they do not know."""
    return tuple(replace(handler, policy=None) for handler in handlers)


def _namespace_view(call: Call, settings: NamespaceSettings) -> NamespaceView:
    return NamespaceView(call.context.name, settings.max_concurrency, settings.retention_ms)
