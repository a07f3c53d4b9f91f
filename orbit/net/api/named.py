"""What the schedule and subscription routes share: listing and saving by name."""

from orbit.actors.triggers.messages import ListNamed, R
from orbit.domain.base import Refused
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit_sdk.wire.common import PageQuery


async def page(call: Call, actor: str, kind: type[R], query: PageQuery) -> tuple[list[R], str | None]:
    pager = Pager.of(call, query)
    first = "" if pager.position is None else pager.position + "\0"
    found = await call.ask(actor, ListNamed(kind, first, query.limit + 1, call.token))
    return found[: query.limit], pager.cursor(found[query.limit - 1].id if len(found) > query.limit else None)


def name_of(in_path: str | None, in_body: str | None) -> str:
    name = in_path or in_body
    if name is None:
        raise Refused("INVALID_ARGUMENT", "`name` is required: give it in the body, or PUT to a path that ends with it")
    if in_body not in (None, name):
        raise Refused("INVALID_ARGUMENT", "`name` differs from the one in the path: leave it out of the body")
    return name
