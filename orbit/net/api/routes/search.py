"""Finding work by any of its keys, and the open failures in groups."""

from collections.abc import Callable, Iterable
from typing import Generic, Literal

from orbit.actors.reads.messages import GetAny, GetByKey, GroupFailures, Select
from orbit.domain import searching, values
from orbit.domain.failures import OpenFailure, OpenInstance, OpenTask
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import ID_LENGTH, Correlation, Instance
from orbit.net.api import views
from orbit.net.api.call import Call
from orbit.net.api.finding import Work
from orbit.net.api.listing import may_read
from orbit.net.api.paging import Pager, foreign_cursor
from orbit.net.api.routes.tasks import task_views
from orbit.net.api.routes.workflows import instance_views
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Page, PageQuery
from orbit_sdk.wire.search import FailureGroup, MatchedBy, SearchQuery, SearchResult

MOST_FOR_EACH_KEY = 50
MOST_RETRIES = 20


class Found(Generic[Work]):
    """The tasks or the instances that a search has found so far."""

    def __init__(self, call: Call, kind: type[Work], is_readable: Callable[[Work], bool]) -> None:
        self._call = call
        self._is_readable: Callable[[Work], bool] = is_readable
        self._kind: type[Work] = kind
        self.work: dict[str, Work] = {}
        self.matched_by: dict[str, MatchedBy] = {}
        self.truncated = False

    async def by_own_keys(self, keys: tuple[str, ...], **where: tuple[str, ...] | None) -> None:
        call = self._call
        by_key = call.read(GetByKey(self._kind, keys))
        labelled = call.read(Select(self._kind, MOST_FOR_EACH_KEY, {"business_key": keys, **where}, newest_first=True))
        await self.by_id((key.lower() for key in keys if values.is_id(key.lower())), "id")
        await self.by_id(await by_key, "idempotency_key")
        self._add(*await labelled, "business_key")

    async def by_id(self, ids: Iterable[str], why: MatchedBy) -> None:
        if wanted := tuple(each for each in dict.fromkeys(ids) if each not in self.work):
            records, count = await self._call.read(GetAny(self._kind, wanted))
            self._add(records, count < len(wanted), why)

    def newest_first(self) -> list[Work]:
        return [self.work[each] for each in sorted(self.work, reverse=True)]

    def _add(self, records: list[Work], has_more: object, why: MatchedBy) -> None:
        self.truncated |= bool(has_more)
        for work in records:
            if work.id not in self.work and work.id not in self._call.context.quarantined and self._is_readable(work):
                self.work[work.id], self.matched_by[work.id] = work, why


@route("GET", "/v1/search", "any")
async def search(call: Call, query: SearchQuery) -> SearchResult:
    """Gives the tasks and workflows with this id, idempotency key, business key or correlation key, and retries."""
    token, keys = call.token, searching.spellings(query.q)
    kinds: tuple[Literal["tasks", "workflows"], ...] = ("tasks", "workflows")
    not_searched = [kind for kind in kinds if f"{kind}:read" not in token.scopes]
    if len(not_searched) == len(kinds):
        token.require("tasks:read")
    tasks = Found(call, Task, lambda task: token.allows(task.spec.queue))
    instances = Found(call, Instance, lambda instance: may_read(call, instance))
    if keys and "tasks" not in not_searched:
        await tasks.by_own_keys(keys, queue=token.queues)
        for _ in range(MOST_RETRIES):
            await tasks.by_id([task.retried_as for task in tasks.work.values() if task.retried_as], "retry")
    if keys and "workflows" not in not_searched:
        waits = call.read(Select(Correlation, MOST_FOR_EACH_KEY, {"correlation_key": keys}, newest_first=True))
        await instances.by_own_keys(keys)
        correlations, more = await waits
        await instances.by_id((each.id[:ID_LENGTH] for each in correlations), "correlation_key")
        instances.truncated |= more is not None
    shown = await task_views(call, tasks.newest_first()), await instance_views(call, instances.newest_first())
    matched_by = tasks.matched_by | instances.matched_by
    has_more = tasks.truncated or instances.truncated or len(shown[0]) + len(shown[1]) < len(matched_by)
    return SearchResult([*filter(None, shown[0])], [*filter(None, shown[1])], matched_by, has_more, not_searched)


@route("GET", "/v1/tasks/failures", "tasks:read")
async def group_task_failures(call: Call, query: PageQuery) -> Page[FailureGroup]:
    """Groups the tasks that need attention by handler and error: the uncertain first, and then the largest."""
    return await _groups(call, OpenTask, call.token.queues, query)


@route("GET", "/v1/workflows/failures", "workflows:read")
async def group_workflow_failures(call: Call, query: PageQuery) -> Page[FailureGroup]:
    """Groups the instances that are open failures by definition and error, in the same order."""
    return await _groups(call, OpenInstance, None, query)


async def _groups(
    call: Call, kind: type[OpenFailure], queues: tuple[str, ...] | None, query: PageQuery
) -> Page[FailureGroup]:
    pager = Pager.of(call, query)
    if not ((position := pager.position or "0").isascii() and position.isdecimal() and len(position) < 10):
        raise foreign_cursor()
    found = await call.read(GroupFailures(kind, queues, int(position), query.limit + 1))
    shown = [
        FailureGroup(
            each.group,
            each.name,
            each.queue,
            each.state,
            each.uncertain,
            each.error,
            each.id,
            count,
            views.time(first),
            views.time(last),
            isinstance(each, OpenInstance) and each.can_be_recovered(call.context.clock()),
        )
        for each, count, first, last in found[: query.limit]
        if not isinstance(each, OpenInstance) or may_read(call, each)
    ]
    return Page(shown, pager.cursor(str(int(position) + query.limit) if len(found) > query.limit else None))
