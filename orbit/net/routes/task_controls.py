"""Cancelling, resolving and retrying tasks, one at a time or by filter. Every change is audited."""

from collections.abc import Awaitable, Callable

from msgspec import Raw

from orbit.actors.admission import Retry
from orbit.actors.queue import ControlTasks
from orbit.actors.realm import Realm
from orbit.actors.runtime.actor import ask
from orbit.domain import admission, values
from orbit.domain.base import Refused
from orbit.domain.tasks import FINISHED, Task
from orbit.net import batches, views
from orbit.net.call import Call
from orbit.net.paging import Pager
from orbit.net.routes.tasks import find_task, selection, task_views
from orbit.net.routing import route
from orbit.store.tables import TASK_KEYS
from orbit_sdk.wire.common import MAX_BATCH, Control
from orbit_sdk.wire.tasks import Bulk, BulkResult, Resolution, Resolve, RetryTask, TaskView

# Gives the ids of the tasks that it changed, or would change.
Act = Callable[[list[Task]], Awaitable[list[str]]]


@route("POST", "/v1/tasks/{task_id}/cancel", "tasks:control")
async def cancel_task(call: Call, task_id: str, body: Control) -> TaskView:
    """Cancels a waiting task, or interrupts a running one. A finished or RECONCILING task keeps its state."""
    return await _control_one(call, ControlTasks((task_id,), call.operator(body.reason)))


@route("POST", "/v1/tasks/{task_id}/resolve", "tasks:control")
async def resolve_task(call: Call, task_id: str, body: Resolve) -> TaskView:
    """Ends a RECONCILING task with the outcome that really happened, or gives it one more attempt."""
    result = _result(body.outcome, body.result)
    return await _control_one(call, ControlTasks((task_id,), call.operator(body.reason), body.outcome, result))


@route("POST", "/v1/tasks/{task_id}/retry", "tasks:control", creates=True)
async def retry_task(call: Call, task_id: str, body: RetryTask) -> TaskView:
    """Makes a new task from a finished one, linked by its `source`."""
    values.check_key(body.idempotency_key, "idempotency_key")
    original = await find_task(call, task_id)
    [made] = await call.ask("admission", Retry(((original, body.idempotency_key),), call.operator(body.reason)))
    return views.task(*batches.made(call, made))


@route("POST", "/v1/tasks/cancel", "tasks:control")
async def cancel_tasks(call: Call, body: Bulk) -> BulkResult:
    """Cancels the unfinished tasks that match a filter."""
    _takes_no_outcome(body)
    return await _bulk(
        call,
        body,
        lambda task: task.state not in FINISHED and not task.cancel_requested,
        lambda tasks: _control_many(call, tasks, body, None, values.NULL),
    )


@route("POST", "/v1/tasks/resolve", "tasks:control")
async def resolve_tasks(call: Call, body: Bulk) -> BulkResult:
    """Gives one `outcome` to the RECONCILING tasks that match a filter."""
    if body.outcome is None:
        raise Refused("INVALID_ARGUMENT", "`outcome` is missing: give SUCCEEDED, FAILED or RETRY")
    result = _result(body.outcome, body.result)
    return await _bulk(
        call,
        body,
        lambda task: task.state == "RECONCILING",
        lambda tasks: _control_many(call, tasks, body, body.outcome, result),
    )


@route("POST", "/v1/tasks/retry", "tasks:control")
async def retry_tasks(call: Call, body: Bulk) -> BulkResult:
    """Retries the failed and cancelled tasks that match a filter, each at most once, and none that is uncertain."""
    _takes_no_outcome(body)

    async def retry(tasks: list[Task]) -> list[str]:
        keyed = tuple((task, _retry_key(task)) for task in tasks)
        made = await call.ask("admission", Retry(keyed, call.operator(body.reason)))
        for copy in made:
            if isinstance(copy, Refused) and copy.code == "RESOURCE_EXHAUSTED":
                raise copy  # The keys make it safe to repeat the request once there is room.
        return [task.id for task, copy in zip(tasks, made, strict=True) if not isinstance(copy, Refused) and copy[2]]

    async def not_yet_retried(tasks: list[Task]) -> list[str]:
        async def look(realm: Realm) -> list[str]:
            with realm.records.reading() as reading:
                await reading.fetch(TASK_KEYS, [_retry_key(task) for task in tasks])
                return [task.id for task in tasks if reading.get(TASK_KEYS, _retry_key(task)) is None]

        return await call.read(look)

    return await _bulk(call, body, admission.retried_in_bulk, retry, not_yet_retried)


def _retry_key(task: Task) -> str:
    return f"retry-of-{task.id}"


async def _control_one(call: Call, control: ControlTasks) -> TaskView:
    task = await find_task(call, control.task_ids[0])
    changed = await ask(call.queue(task.spec.queue), control)
    if not changed:
        raise Refused("CONFLICT", f"task {task.id} is in quarantine: release it first")
    return (await task_views(call, changed))[0]


async def _control_many(
    call: Call, tasks: list[Task], body: Bulk, outcome: Resolution | None, result: bytes
) -> list[str]:
    by_queue: dict[str, list[str]] = {}
    for task in tasks:
        by_queue.setdefault(task.spec.queue, []).append(task.id)
    by = call.operator(body.reason)
    replies = [
        ask(call.queue(queue), ControlTasks(tuple(ids), by, outcome, result, bulk=True))
        for queue, ids in by_queue.items()
    ]
    return [task.id for reply in replies for task in await reply]


async def _ids(tasks: list[Task]) -> list[str]:
    return [task.id for task in tasks]


async def _bulk(call: Call, body: Bulk, applies: Callable[[Task], bool], act: Act, rehearse: Act = _ids) -> BulkResult:
    matched, cursor = await Pager(call, body.cursor, body.filter).rows(selection(call, body.filter, MAX_BATCH))
    chosen = [task for task in matched if applies(task)]
    changed = await (rehearse if body.dry_run else act)(chosen) if chosen else []
    return BulkResult(body.dry_run, changed, len(matched) - len(changed), cursor)


def _result(outcome: Resolution, result: Raw) -> bytes:
    checked = values.checked(result, "result")
    if outcome != "SUCCEEDED" and checked != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`result` goes only with `outcome` SUCCEEDED: leave it out")
    return checked


def _takes_no_outcome(body: Bulk) -> None:
    if body.outcome is not None or bytes(body.result) != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`outcome` and `result` are only for resolving: leave them out")
