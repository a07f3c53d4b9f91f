"""Submitting and reading tasks."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from orbit.actors.reads.messages import Find, Get
from orbit.actors.runtime.actor import ask
from orbit.actors.tasks.messages import Explain, GetProgress, Submit
from orbit.domain.base import grouped
from orbit.domain.tasks import policies
from orbit.domain.tasks.explain import QUARANTINED, summed_up
from orbit.domain.tasks.records import PastAttempt, Task, attempt_id
from orbit.net.api import batches, views
from orbit.net.api.call import Call
from orbit.net.api.finding import find, inputs_of, not_found, wait_for_any
from orbit.net.api.listing import matching_tasks
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Explanation, Outcome, Outcomes, Page, PageQuery, Receipts, WaitMany, WaitQuery
from orbit_sdk.wire.tasks import AttemptView, SubmitTask, SubmitTasks, TaskQuery, TaskView

_submit_decoder = msgspec.json.Decoder(SubmitTask)


@route("POST", "/v1/tasks", "tasks:submit", creates=True)
async def submit_task(call: Call, body: SubmitTask) -> TaskView:
    """Submits a task. Repeating an idempotency key with the same content gives the original, with status 200."""
    call.token.require_queues(body.queue_id)
    [admission] = await call.ask("admission", Submit(call.traced(body), call.origin))
    return views.task(*batches.made(call, admission))


@route("POST", "/v1/tasks/batch", "tasks:submit")
async def submit_tasks(call: Call, body: SubmitTasks) -> Receipts:
    """Submits up to 1,000 tasks. Each item of the reply has an `id` or an `error`."""
    batches.check_size(body.tasks, "tasks")
    return await batches.admit_each(
        call,
        body.tasks,
        _submit_decoder,
        None if call.token.queues is None else lambda request: call.token.require_queues(request.queue_id),
        lambda requests: call.ask("admission", Submit(requests, call.origin)),
    )


@route("POST", "/v1/tasks/wait", "tasks:read")
async def wait_for_tasks(call: Call, body: WaitMany) -> Outcomes:
    """Waits until at least one of the tasks is finished or RECONCILING, and gives a page of those."""

    def outcome(task: Task) -> Outcome:
        seen = task.attempt_count if task.uncertain else None
        return Outcome(task.id, task.state, Raw(task.result), task.error, task.uncertain, seen=seen)

    return await wait_for_any(call, Task, body, outcome)


@route("GET", "/v1/tasks", "tasks:read")
async def list_tasks(call: Call, query: TaskQuery) -> Page[TaskView]:
    """Lists tasks, newest first."""
    pager = Pager.of(call, query)
    found = await matching_tasks(call, query, pager.last_id(), query.limit)
    found = found.those(lambda task: task.id not in call.context.quarantined)  # Their inputs may be corrupt.
    return found.page(pager, await task_views(call, found.records))


@route("GET", "/v1/tasks/{task_id}", "tasks:read")
async def get_task(call: Call, task_id: str, query: WaitQuery) -> TaskView:
    """Gives a task. With `wait_ms`, answers once it is finished or RECONCILING, or when the wait is over."""
    return await task_view(call, await find(call, Task, task_id, query.wait_ms))


@route("GET", "/v1/tasks/{task_id}/attempts", "tasks:read")
async def list_attempts(call: Call, task_id: str, query: PageQuery) -> Page[AttemptView]:
    """Lists a task's attempts, oldest first."""
    pager = Pager.of(call, query)
    task = await find(call, Task, task_id)
    first = int(pager.position) + 1 if pager.position and pager.position.isdecimal() else 1
    generations = range(first, task.attempt_count + 1)[: query.limit]
    latest = [task.attempt] if task.attempt and task.attempt.generation in generations else []
    keys = tuple(attempt_id(task.id, generation) for generation in generations[: len(generations) - len(latest)])
    past = [record.attempt for record in await call.read(Get(PastAttempt, keys))] if keys else []
    shown = [views.attempt(task, attempt) for attempt in past + latest]
    return Page(shown, pager.cursor(str(generations[-1]) if shown and generations[-1] < task.attempt_count else None))


@route("GET", "/v1/tasks/{task_id}/explain", "tasks:read")
async def explain_task(call: Call, task_id: str) -> Explanation:
    """Says why a task is not running now, and what would fix that."""
    if task_id in call.context.quarantined:
        return summed_up([QUARANTINED])
    task = await find(call, Task, task_id)
    return await ask(call.queue(task.spec.queue), Explain(task))


async def task_view(call: Call, task: Task) -> TaskView:
    [view] = await task_views(call, [task])
    if view is None:
        raise not_found(Task, task.id)
    return view


async def task_views(call: Call, tasks: Sequence[Task]) -> list[TaskView | None]:
    """Of as many as fit a page. None for one that has been deleted meanwhile."""
    inputs = await inputs_of(call, [(task.id, task.spec.input) for task in tasks])
    progress, declared = dict[str, bytes](), call.context.declarations.of_task
    started = grouped((task.spec.queue, task.id) for task in tasks if task.state in ("RUNNING", "RECONCILING"))
    for reply in [ask(call.context.queues[queue], GetProgress(ids)) for queue, ids in started]:
        progress |= await reply
    return [
        views.task(policies.adopt(task, declared(task.spec)), value, progress.get(task.id))
        if value is not None
        else await _view_again(call, task.id)
        for task, value in zip(tasks, inputs, strict=False)
    ]


async def _view_again(call: Call, task_id: str) -> TaskView | None:
    """A step of code may have succeeded meanwhile, and dropped its input."""
    task = await call.read(Find(Task, task_id, None))
    return None if task is None else (await task_views(call, [task]))[0]
