"""Reading and controlling tasks, singly and in bulk."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import TypedDict, Unpack

from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk import codec
from orbit_sdk.client.base import BaseClient, as_raw, path
from orbit_sdk.client.keys import key_or_new
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.client.requests import given
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.wire.common import NULL, Control, Explanation
from orbit_sdk.wire.tasks import (
    AttemptView,
    Bulk,
    BulkResult,
    Resolution,
    Resolve,
    RetryTask,
    TaskFilter,
    TaskState,
    TaskView,
)


class TaskFilters(TypedDict, total=False):
    queue_id: str | None
    state: TaskState | None
    handler: str | None
    business_key: str | None
    created_after: datetime | None
    created_before: datetime | None
    needs_attention: bool | None
    failure_group: str | None
    text: str | None


class BulkOptions(TaskFilters, total=False):
    """`on_progress` is called with the result of each request, which covers up to 1,000 tasks.

    With the `as_of` of a dry run, a task that has changed since then is skipped.
    """

    task_ids: list[str] | tuple[str, ...] | None
    dry_run: bool
    as_of: str | None
    idempotency_key: str | None
    reason: str | None
    on_progress: Callable[[BulkResult], object] | None


class TaskRoutes(BaseClient):
    @operation
    async def get_task(self, task_id: str, /, *, wait: Duration = 0) -> TaskView:
        """With `wait` (at most 60 s), answers as soon as the task is finished or RECONCILING."""
        query = {"wait_ms": to_ms(wait, "wait") or None}
        return self._seen.task(await self._request("GET", path("/v1/tasks/{}", task_id), TaskView, query=query))

    @listing
    def list_tasks(self, *, limit: int | None = None, **filters: Unpack[TaskFilters]) -> AsyncIterator[TaskView]:
        """Newest first."""
        return self._list("/v1/tasks", TaskView, given(filters, TaskFilters), limit, self._seen.task)

    @listing
    def list_attempts(self, task_id: str, /, *, limit: int | None = None) -> AsyncIterator[AttemptView]:
        """Oldest first."""
        return self._list(path("/v1/tasks/{}/attempts", task_id), AttemptView, limit=limit)

    @operation
    async def explain_task(self, task_id: str, /) -> Explanation:
        """Why the task is not running now."""
        return await self._request("GET", path("/v1/tasks/{}/explain", task_id), Explanation)

    @operation
    async def cancel_task(self, task_id: str, /, *, reason: str | None = None) -> TaskView:
        route = path("/v1/tasks/{}/cancel", task_id)
        return await self._request("POST", route, TaskView, Control(reason), repeatable=True)

    @operation
    async def resolve_task(
        self,
        task_id: str,
        /,
        outcome: Resolution,
        result: object = None,
        *,
        generation: int | None = None,
        reason: str | None = None,
        idempotency_key: str | None = None,
    ) -> TaskView:
        """Says what became of the attempt with this `generation`, by default the one that was last seen here.

        RETRY gives the task one more attempt. Raises `Conflict` if that attempt has been resolved already.
        """
        route = path("/v1/tasks/{}", task_id)
        value = NULL if result is None else Raw(codec.encode_as(result, self._result_type, relayed=True))
        if generation is None and (generation := self._seen.get(task_id)) is None:
            task = await self._request("GET", route, TaskView)
            # A caller who has not read the task may be repeating the decision that led to the latest attempt.
            earlier = task.resolution if outcome == "RETRY" else None
            generation = earlier.generation if earlier else task.attempt_count
        body = Resolve(outcome, value, reason, generation, key_or_new(idempotency_key))
        resolved = await self._request("POST", f"{route}/resolve", TaskView, body)
        self._seen.put(task_id, None)
        return resolved

    @operation
    async def retry_task(
        self, task_id: str, /, *, reason: str | None = None, idempotency_key: str | None = None
    ) -> TaskView:
        """Makes a new task like this finished one, and returns the new one. A task is retried once."""
        body = RetryTask(reason, key_or_new(idempotency_key))
        return await self._request("POST", path("/v1/tasks/{}/retry", task_id), TaskView, body)

    @operation
    async def dismiss_task(self, task_id: str, /, *, reason: str | None = None) -> TaskView:
        """Closes a FAILED task without retrying it, so that it no longer needs attention."""
        route = path("/v1/tasks/{}/dismiss", task_id)
        return await self._request("POST", route, TaskView, Control(reason), repeatable=True)

    @operation
    async def dismiss_tasks(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Dismisses every FAILED task that matches, except those that are uncertain or already retried."""
        return await self._bulk("dismiss", options)

    @operation
    async def cancel_tasks(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Cancels every task that matches."""
        return await self._bulk("cancel", options)

    @operation
    async def resolve_tasks(
        self, outcome: Resolution, result: object = None, **options: Unpack[BulkOptions]
    ) -> BulkResult:
        """Resolves every RECONCILING task that matches."""
        return await self._bulk("resolve", options, outcome, result)

    @operation
    async def retry_tasks(self, **options: Unpack[BulkOptions]) -> BulkResult:
        """Retries the tasks that match, except those that are uncertain, already retried, or resolved by a person."""
        return await self._bulk("retry", options)

    async def _bulk(
        self, action: str, options: BulkOptions, outcome: Resolution | None = None, result: object = None
    ) -> BulkResult:
        filters = given(options, BulkOptions)
        dry_run, reason = filters.pop("dry_run", False), filters.pop("reason", None)
        on_progress, as_of = filters.pop("on_progress", None), filters.pop("as_of", None)
        key = key_or_new(filters.pop("idempotency_key", None))
        body = Bulk(TaskFilter(**filters), dry_run, None, reason, outcome, as_raw(result), as_of, key)
        parts: list[BulkResult] = []
        while not parts or body.cursor is not None:
            parts.append(await self._request("POST", f"/v1/tasks/{action}", BulkResult, body))
            if on_progress:
                on_progress(parts[-1])
            body = replace(body, cursor=parts[-1].next_cursor)
        items = [item for part in parts for item in part.items]
        task_ids = [task_id for part in parts for task_id in part.task_ids]
        return BulkResult(dry_run, task_ids, len(items) - len(task_ids), None, items, parts[0].as_of)
