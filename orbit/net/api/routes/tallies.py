"""How queues have fared, and what holds them up now."""

from orbit.actors.runtime.actor import ask
from orbit.actors.tallies.messages import GetRecent, GetTallies
from orbit.actors.tasks.messages import Explain, ListQueuesInUse
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.queues import Holdup
from orbit_sdk.wire.tallies import Tallies, TalliesQuery

ASKED_AT_ONCE = 100  # Renewals and reports wait behind these.
LIMITS = ("QUEUE_CONCURRENCY", "NAMESPACE_QUOTA", "RATE_LIMIT")  # They hold nothing up unless a task is ready.


@route("GET", "/v1/tallies", "queues:read")
async def get_tallies(call: Call, query: TalliesQuery) -> Tallies:
    """Gives what became of tasks in the last hour, day or week, by time and by queue and handler."""
    if query.queue_id is not None:
        call.queue(query.queue_id)
    return await call.ask("tallies", GetTallies(query, call.token))


@route("GET", "/v1/holdups", "queues:read")
async def list_holdups(call: Call, query: PageQuery) -> Page[Holdup]:
    """Lists by name every queue that is held up, failing, full or without its worker, with the causes."""
    pager, found = Pager.of(call, query), list[Holdup]()
    recent, ready = await call.ask("tallies", GetRecent()), await call.ask("permits", ListQueuesInUse())
    in_use = call.context.queues.keys() & {*recent, *ready}
    names, _ = pager.names(filter(call.token.allows, in_use), len(in_use))
    for start in range(0, len(names), ASKED_AT_ONCE):
        some = names[start : start + ASKED_AT_ONCE]
        replies = {name: ask(call.queue(name), Explain(recent=recent.get(name, {}))) for name in some}
        for name, reply in replies.items():
            if causes := [each for each in (await reply).causes if ready.get(name) or each.code not in LIMITS]:
                found.append(Holdup(name, causes))
        if len(found) > query.limit:
            return Page(found[: query.limit], pager.cursor(found[query.limit - 1].queue_id))
    return Page(found, None)
