"""What the schedule and subscription routes share: reading and saving by name."""

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.triggers.named_records import N, NamedRecords
from orbit.domain.base import Refused
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit_sdk.wire.common import PageQuery


async def find(call: Call, named: NamedRecords[N], name: str) -> N:
    async def look(context: NamespaceContext) -> N:
        return named.find(name, call.token)

    return await call.read(look)


async def page(call: Call, named: NamedRecords[N], query: PageQuery) -> tuple[list[N], str | None]:
    pager = Pager.of(call, query)

    async def look(context: NamespaceContext) -> tuple[list[N], str | None]:
        visible = (name for name, record in named.by_name.items() if record.is_open_to(call.token))
        names, cursor = pager.names(visible, query.limit)
        return [named.by_name[name] for name in names], cursor

    return await call.read(look)


def name_of(in_path: str | None, in_body: str | None) -> str:
    name = in_path or in_body
    if name is None:
        raise Refused("INVALID_ARGUMENT", "`name` is required: give it in the body, or PUT to a path that ends with it")
    if in_body not in (None, name):
        raise Refused("INVALID_ARGUMENT", "`name` differs from the one in the path: leave it out of the body")
    return name
