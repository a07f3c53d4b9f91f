"""Cancelling, resolving, retrying and dismissing tasks, one at a time or by filter. Every change is audited."""

from collections.abc import Awaitable, Callable
from hashlib import blake2b

from msgspec import Raw, to_builtins
from msgspec.structs import replace

from orbit.actors.operations.messages import BeginBulk, EndBulk
from orbit.actors.reads.messages import MakeId
from orbit.actors.runtime.actor import ask, tell
from orbit.actors.runtime.messages import Ask
from orbit.actors.tasks.messages import CancelTasks, Controlled, DismissTasks, ResolveTasks, Retry
from orbit.domain import values
from orbit.domain.access import Operator
from orbit.domain.base import Refused, grouped
from orbit.domain.tasks import controls
from orbit.domain.tasks.controls import Verdict
from orbit.domain.tasks.records import Task, dismissal_of
from orbit.domain.workflows.records import ID_LENGTH
from orbit.net.api import batches, views
from orbit.net.api.call import Call
from orbit.net.api.finding import find, not_found
from orbit.net.api.listing import matching_tasks
from orbit.net.api.paging import Pager, foreign_cursor
from orbit.net.api.routes.tasks import task_view
from orbit.net.api.routing import route
from orbit.net.api.step_results import why_unfit
from orbit_sdk.wire.common import MAX_BATCH, Control
from orbit_sdk.wire.tasks import Bulk, BulkItem, BulkResult, Resolution, Resolve, RetryTask, TaskFilter, TaskView

SET_ASIDE = "it is in quarantine, or has been purged"

Command = Ask[list[Controlled]]


@route("POST", "/v1/tasks/{task_id}/cancel", "tasks:control")
async def cancel_task(call: Call, task_id: str, body: Control) -> TaskView:
    """Cancels a waiting task, or interrupts a running one. A finished or RECONCILING task keeps its state."""
    task, _ = await _command_one(call, task_id, CancelTasks((task_id,), call.operator(body.reason)))
    return await task_view(call, task)


@route("POST", "/v1/tasks/{task_id}/resolve", "tasks:control")
async def resolve_task(call: Call, task_id: str, body: Resolve) -> TaskView:
    """Records what really became of an attempt whose outcome is unknown, or gives the task one more."""
    values.check_key(body.idempotency_key, "idempotency_key")
    result = _result(body.outcome, body.result)
    verdict = Verdict(body.outcome, result, call.operator(body.reason), body.idempotency_key, body.generation)
    if body.outcome == "SUCCEEDED" and (unfit := await why_unfit(call, await find(call, Task, task_id), result)):
        raise Refused("INVALID_ARGUMENT", f"task {task_id} is left as it is: {unfit}")
    task, reason = await _command_one(call, task_id, ResolveTasks((task_id,), verdict))
    if reason is not None:
        raise Refused("CONFLICT", f"task {task_id} is left as it is: {reason}")
    return await task_view(call, task)


@route("POST", "/v1/tasks/{task_id}/retry", "tasks:control", creates=True)
async def retry_task(call: Call, task_id: str, body: RetryTask) -> TaskView:
    """Makes a new task from a finished one, once. The two are linked by `retried_as` and `source`."""
    values.check_key(body.idempotency_key, "idempotency_key")
    await find(call, Task, task_id)
    for _, made in await call.ask("admission", Retry(((task_id, body.idempotency_key),), call.operator(body.reason))):
        if isinstance(made, Refused):
            raise Refused(made.code, f"task {task_id} is not retried: {made.message}")
        return views.task(*batches.made(call, made))
    raise not_found(Task, task_id)


@route("POST", "/v1/tasks/{task_id}/dismiss", "tasks:control")
async def dismiss_task(call: Call, task_id: str, body: Control) -> TaskView:
    """Closes a FAILED task without retrying it, so that it no longer needs attention."""
    task, reason = await _command_one(call, task_id, DismissTasks((task_id,), call.operator(body.reason)))
    if reason is not None and (task.uncertain or dismissal_of(task) is None):
        raise Refused("CONFLICT", f"task {task_id} is not dismissed: {reason}")
    return await task_view(call, task)


@route("POST", "/v1/tasks/dismiss", "tasks:control")
async def dismiss_tasks(call: Call, body: Bulk) -> BulkResult:
    """Dismisses the FAILED tasks that match a filter, except those retried or uncertain."""
    _takes_no_outcome(body)
    return await _bulk(
        call,
        body,
        lambda task: controls.why_not_dismiss(task, body.as_of),
        lambda tasks, by: _command_many(call, tasks, lambda ids: DismissTasks(ids, by, body.as_of)),
    )


@route("POST", "/v1/tasks/cancel", "tasks:control")
async def cancel_tasks(call: Call, body: Bulk) -> BulkResult:
    """Cancels the unfinished tasks that match a filter."""
    _takes_no_outcome(body)
    return await _bulk(
        call,
        body,
        lambda task: controls.why_not_cancel(task, body.as_of, body.filter.state == "RUNNING"),
        lambda tasks, by: _command_many(call, tasks, lambda ids: CancelTasks(ids, by, body.as_of)),
    )


@route("POST", "/v1/tasks/resolve", "tasks:control")
async def resolve_tasks(call: Call, body: Bulk) -> BulkResult:
    """Gives one `outcome` to the RECONCILING tasks that match a filter, or to finished ones if it has their `state`."""
    if body.outcome is None:
        raise Refused("INVALID_ARGUMENT", "`outcome` is missing: give SUCCEEDED, FAILED or RETRY")
    result, by = _result(body.outcome, body.result), call.operator(body.reason)
    as_of = body.as_of or ("f" * 32 if body.dry_run else None)  # A dry run sees everything up to now.
    verdict = Verdict(body.outcome, result, by, body.idempotency_key, None, as_of, body.filter.state is not None)
    return await _bulk(
        call,
        body,
        lambda task: controls.why_not_resolve(task, verdict, call.context.clock()),
        lambda tasks, by: _command_many(call, tasks, lambda ids: ResolveTasks(ids, replace(verdict, by=by))),
        result=result if body.outcome == "SUCCEEDED" else None,
    )


@route("POST", "/v1/tasks/retry", "tasks:control")
async def retry_tasks(call: Call, body: Bulk) -> BulkResult:
    """Retries the failed and cancelled tasks that match a filter, except those retried, uncertain or resolved."""
    _takes_no_outcome(body)
    # Each copy's key begins with this, so a repeat of the request knows its own copies.
    prefix = f"retry-{blake2b((body.idempotency_key or call.id).encode(), digest_size=16).hexdigest()}-"

    def why_not(task: Task) -> str | None:
        if (task.spec.idempotency_key or "").startswith(prefix):
            return "this same request made it"
        if task.retried_as is not None and body.idempotency_key is not None and not body.dry_run:
            return None  # Admission can tell whether this same request did.
        return controls.why_not_retry(task, True, body.as_of)

    async def retry(tasks: list[Task], by: Operator) -> list[Controlled]:
        keyed = tuple((task.id, prefix + task.id) for task in tasks)
        made = await call.ask("admission", Retry(keyed, by, True, body.as_of))
        return [(task, copy.message if isinstance(copy, Refused) else None) for task, copy in made]

    return await _bulk(call, body, why_not, retry, copies_inputs=not body.dry_run)


async def _command_one(call: Call, task_id: str, command: Command) -> Controlled:
    task = await find(call, Task, task_id)
    for controlled in await ask(call.queue(task.spec.queue), command):
        return controlled
    raise Refused("CONFLICT", f"task {task.id} is in quarantine: release it first")


async def _command_many(call: Call, tasks: list[Task], make: Callable[[tuple[str, ...]], Command]) -> list[Controlled]:
    replies = [
        ask(call.queue(queue), make(ids)) for queue, ids in grouped((task.spec.queue, task.id) for task in tasks)
    ]
    return [controlled for reply in replies for controlled in await reply]


async def _bulk(
    call: Call,
    body: Bulk,
    why_not: Callable[[Task], str | None],
    act: Callable[[list[Task], Operator], Awaitable[list[Controlled]]],
    copies_inputs: bool = False,
    result: bytes | None = None,
) -> BulkResult:
    """`why_not` judges a task as it was listed. The actor behind `act` judges it again, as it is by then."""
    values.check_key(body.idempotency_key, "idempotency_key")
    now_id, pager = await call.read(MakeId()), Pager(call, body.cursor, body.filter)
    # A cursor has the id of the action's audit entry, and then that of the last task.
    position = pager.last_id() or now_id
    entry_id, below = position[:ID_LENGTH], position[ID_LENGTH:] or None
    if not values.is_id(entry_id):
        raise foreign_cursor()
    found = await matching_tasks(call, body.filter, below, MAX_BATCH)
    if copies_inputs:
        found = found.first(values.how_many_fit(task.spec.input for task in found.records))
    matched, set_aside = found.records, call.context.quarantined
    outcomes = {task.id: (task, SET_ASIDE if task.id in set_aside else why_not(task)) for task in matched}
    if result is not None:
        outcomes = {id: (task, why or await why_unfit(call, task, result)) for id, (task, why) in outcomes.items()}
    if not body.dry_run and (chosen := [task for task, reason in outcomes.values() if reason is None]):
        outcomes |= {task.id: (task, SET_ASIDE) for task in chosen}
        await call.ask("audit", BeginBulk(entry_id, _as_text(body.filter)))
        try:
            acted = await act(chosen, replace(call.operator(body.reason), bulk_entry=entry_id))
        finally:
            tell(call.context.refs["audit"], EndBulk(entry_id))
        outcomes |= {task.id: (task, reason) for task, reason in acted}
    items = [
        BulkItem(task.id, not reason, task.state, reason, task.retried_as, task.spec.handler, task.spec.business_key)
        for task, reason in outcomes.values()
    ]
    cursor = pager.cursor(found.resume_at and entry_id + found.resume_at)
    changed = [item.task_id for item in items if item.changed]
    return BulkResult(body.dry_run, changed, len(items) - len(changed), cursor, items, body.as_of or now_id)


def _as_text(chosen: TaskFilter) -> dict[str, str]:
    if chosen.task_ids is not None:
        return {"task_ids": f"{len(chosen.task_ids)} given"}
    return {name: str(value).lower() if type(value) is bool else value for name, value in to_builtins(chosen).items()}


def _result(outcome: Resolution, result: Raw) -> bytes:
    checked = values.checked(result, "result")
    if outcome != "SUCCEEDED" and checked != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`result` goes only with `outcome` SUCCEEDED: leave it out")
    return checked


def _takes_no_outcome(body: Bulk) -> None:
    if body.outcome is not None or bytes(body.result) != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`outcome` and `result` are only for resolving: leave them out")
