"""The tasks and instances that match a filter, newest first. What no index answers is scanned, a window at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import replace

from orbit.actors.reads.messages import GetAny, Select
from orbit.domain import searching
from orbit.domain.access import reaches
from orbit.domain.base import Record, Refused, time_of
from orbit.domain.failures import OpenInstance, OpenTask, is_open_instance, is_open_task, open_instance, open_task
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Instance
from orbit.net.api import views
from orbit.net.api.call import Call
from orbit.net.api.finding import inputs_of
from orbit.net.api.paging import Pager, created_between
from orbit_sdk.wire.access import AuditQuery
from orbit_sdk.wire.common import MAX_BATCH, Page
from orbit_sdk.wire.tasks import TaskFilter, TaskQuery
from orbit_sdk.wire.workflows import WorkflowQuery

R = TypeVar("R", bound=Record)
V = TypeVar("V")

SCANNED_ROWS = MAX_BATCH


class Matches(Struct, Generic[R], frozen=True):
    """If there may be more, every id from the last page's end down to `resume_at` has been looked at."""

    records: list[R]
    resume_at: str | None
    is_scan: bool = False

    def first(self, count: int) -> "Matches[R]":
        if count >= len(self.records):
            return self
        return Matches(self.records[:count], self.records[count - 1].id, self.is_scan)

    def those(self, is_wanted: Callable[[R], bool]) -> "Matches[R]":
        return replace(self, records=list(filter(is_wanted, self.records)))

    def page(self, pager: Pager, shown: Sequence[V | None]) -> Page[V]:
        """`shown` are the views of as many of the records as fit, with None for those that have gone."""
        resume_at = self.first(len(shown)).resume_at
        scanned_to = views.time(time_of(resume_at)) if self.is_scan and resume_at else UNSET
        return Page([view for view in shown if view is not None], pager.cursor(resume_at), scanned_to)


async def matching_tasks(call: Call, chosen: TaskQuery | TaskFilter, below: str | None, limit: int) -> Matches[Task]:
    if isinstance(chosen, TaskFilter) and chosen.task_ids is not None:
        return await _named_tasks(call, chosen, below)
    if chosen.queue_id is not None:
        call.token.require_queues(chosen.queue_id)
    where: dict[str, Any] = {
        "queue": chosen.queue_id or call.token.queues,
        "state": chosen.state,
        "handler": chosen.handler,
    }
    wanted, group = chosen.needs_attention, chosen.failure_group

    def is_wanted(task: Task) -> bool:
        if group is not None and not (is_open_task(task) and open_task(task).group == group):
            return False
        return wanted in (None, is_open_task(task)) and chosen.state in (None, task.state)

    is_scan = chosen.text is not None or wanted is False
    if (wanted or group) and chosen.business_key is None:
        found = await _through(call, OpenTask, Task, where | {"failure_group": group}, chosen, below, limit, is_scan)
    else:
        found = await newest(call, Task, where | {"business_key": chosen.business_key}, chosen, below, limit, is_scan)
    found = found.those(is_wanted) if wanted is not None or group else found
    found = await _with_text(call, found, chosen.text, lambda task: (task.spec.input, task.spec.has_arguments))
    return found.first(limit)


async def _named_tasks(call: Call, chosen: TaskFilter, below: str | None) -> Matches[Task]:
    if chosen != TaskFilter(task_ids=chosen.task_ids):
        raise Refused("INVALID_ARGUMENT", "`task_ids` goes with no other filter: leave the others out")
    ids = sorted({each for each in chosen.task_ids or () if below is None or each < below}, reverse=True)
    tasks, count = await call.read(GetAny(Task, tuple(ids)))
    found = Matches(tasks, ids[count - 1] if count < len(ids) else None)
    return found.those(lambda task: call.token.allows(task.spec.queue))


async def matching_instances(call: Call, chosen: WorkflowQuery, below: str | None) -> Matches[Instance]:
    where: dict[str, Any] = {"definition": chosen.definition, "state": chosen.state}
    wanted, group, limit = chosen.open_failure, chosen.failure_group, chosen.limit

    def is_wanted(instance: Instance) -> bool:
        if group is not None and not (is_open_instance(instance) and open_instance(instance).group == group):
            return False
        is_open = is_open_instance(instance)
        return wanted in (None, is_open) and chosen.state in (None, instance.state) and may_read(call, instance)

    is_scan = chosen.text is not None or wanted is False
    if (wanted or group) and chosen.business_key is None and chosen.needs_attention is None:
        where["failure_group"] = group
        found = await _through(call, OpenInstance, Instance, where, chosen, below, limit, is_scan)
    else:
        where |= {"business_key": chosen.business_key, "attention": chosen.needs_attention}
        found = await newest(call, Instance, where, chosen, below, limit, is_scan)
    found = await _with_text(call, found.those(is_wanted), chosen.text, lambda each: (each.input, each.has_arguments))
    return found.first(limit)


def may_read(call: Call, instance: Instance | OpenInstance) -> bool:
    name = instance.definition if isinstance(instance, Instance) else instance.name
    return call.token.queues is None or reaches(
        call.token.queues, call.context.library.find(name, instance.version).guard
    )


async def newest(
    call: Call,
    kind: type[R],
    where: Mapping[str, Any],
    chosen: TaskQuery | TaskFilter | WorkflowQuery | AuditQuery,
    below: str | None,
    limit: int,
    is_scan: bool,
) -> Matches[R]:
    above, before = created_between(chosen.created_after, chosen.created_before)
    select = Select(kind, SCANNED_ROWS if is_scan else limit, where, above, below or before, True)
    return Matches(*await call.read(select), is_scan)


async def _through(call: Call, index: type[Record], kind: type[R], *selection: Any) -> Matches[R]:
    """Selects from a small table that has the same ids."""
    listed = await newest(call, index, *selection)
    records, count = await call.read(GetAny(kind, tuple(each.id for each in listed.records)))
    return Matches(records, listed.first(count).resume_at, listed.is_scan)


async def _with_text(
    call: Call, found: Matches[Any], text: str | None, input_of: Callable[[Any], tuple[bytes | int, bool]]
) -> Matches[Any]:
    if text is None:
        return found
    found = found.those(lambda work: work.id not in call.context.quarantined)  # Their inputs may be corrupt.
    inputs = await inputs_of(call, [(work.id, input_of(work)[0]) for work in found.records])
    found, by_id = (
        found.first(len(inputs)),
        {work.id: value for work, value in zip(found.records, inputs, strict=False) if value is not None},
    )
    found = found.those(lambda work: work.id in by_id)
    return found.those(lambda work: searching.has_text(text, by_id[work.id], input_of(work)[1], work.error))
