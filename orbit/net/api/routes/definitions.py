"""Publishing and reading workflow definitions."""

from msgspec import Raw

from orbit.actors.workflows.messages import FindDefinition, ListDefinitions, Publish
from orbit.domain.workflows.records import Published
from orbit.net.api import views
from orbit.net.api.call import Call
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.definitions import Definition, DefinitionQuery, DefinitionSummary, DefinitionView, PublishQuery


@route("POST", "/v1/workflow-definitions", "workflows:define", creates=True)
async def publish_definition(call: Call, query: PublishQuery, body: Definition) -> DefinitionView:
    """Publishes an immutable version. With no `version`, known content keeps its number; new content gets the next."""
    published, is_new = await call.ask("definitions", Publish(body, call.token, call.operator(), query.current))
    if not is_new:
        call.status = 200
    return _view(call, published)


@route("GET", "/v1/workflow-definitions", "workflows:read")
async def list_definitions(call: Call, query: PageQuery) -> Page[DefinitionSummary]:
    """Lists every version, by name and then version."""
    visible = {published.id: published for published in await call.ask("definitions", ListDefinitions(call.token))}
    ids, cursor = Pager.of(call, query).names(visible, query.limit)
    shown = map(visible.__getitem__, ids)
    return Page(
        [DefinitionSummary(one.name, one.version, one.queues, views.time(one.created_at)) for one in shown], cursor
    )


@route("GET", "/v1/workflow-definitions/{name}", "workflows:read")
async def get_definition(call: Call, name: str, query: DefinitionQuery) -> DefinitionView:
    """Gives one version, by default the one published last."""
    published = await call.ask("definitions", FindDefinition(name, query.version))
    call.token.require_reach(published.guard)
    return _view(call, published)


def _view(call: Call, published: Published) -> DefinitionView:
    needs = {name: tuple(node.needs) for name, node in call.context.library.plan(published).nodes.items()}
    created_at = views.time(published.created_at)
    return DefinitionView(published.name, published.version, published.queues, created_at, Raw(published.text), needs)
