"""Handles: a task's or workflow's id, with the means to wait for it and control it."""

import math
from contextlib import nullcontext
from time import monotonic
from typing import Any, ClassVar, Generic, TypeVar, cast

from msgspec import Raw

from orbit_sdk import codec
from orbit_sdk.client.base import BaseClient
from orbit_sdk.client.kinds import TASKS, WORKFLOWS, Kind
from orbit_sdk.client.merging.waits import WaitGroup
from orbit_sdk.client.operations import Awaiting, Blocking
from orbit_sdk.client.routes.streams import StreamRoutes
from orbit_sdk.client.routes.tasks import TaskRoutes
from orbit_sdk.client.routes.workflows import WorkflowRoutes
from orbit_sdk.client.runtimes.on_threads import run_blocking
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.errors import OutcomeError
from orbit_sdk.handlers.context import CURRENT_TASK

Result = TypeVar("Result", covariant=True)


def deadline_after(timeout: Duration | None) -> float:
    return math.inf if timeout is None or timeout == math.inf else monotonic() + to_ms(timeout, "timeout") / 1000


class Handle(Generic[Result]):
    """`duplicate` says that the idempotency key was already in use, by another call or an earlier try of this one."""

    __slots__ = ("_own", "_result_type", "_wait_group", "client", "duplicate", "id")
    kind: ClassVar[Kind]

    def __init__(
        self, client: BaseClient, id: str, result_type: Any, duplicate: bool = False, group: WaitGroup | None = None
    ) -> None:
        self.client = client
        self.id = id
        self.duplicate = duplicate
        self._result_type = result_type
        self._wait_group = group
        self._own: BaseClient | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def _own_client(self) -> BaseClient:
        if self._own is None:
            self._own = self.client._for_handle(self._result_type)
        return self._own

    async def _raw_result(self, deadline: float) -> Raw:
        group = self._wait_group = self._wait_group or WaitGroup([self.id])
        outcome = group.known.get(self.id)
        if outcome is None:
            task = CURRENT_TASK.get(None)
            with nullcontext() if task is None else task.waiting_for(self.id, self.kind is WORKFLOWS):
                outcome = await self.client._session().wait_mergers[self.kind.noun].outcome(self.id, group, deadline)
        if outcome.state != "SUCCEEDED":
            self._own_client()._seen.put(self.id, outcome.seen)
            raise self.kind.errors.get(outcome.state, OutcomeError)(self.id, outcome.error, outcome.effect_uncertain)
        return outcome.result

    async def _result(self, deadline: float) -> Result:
        raw = await self._raw_result(deadline)
        try:
            return cast(Result, codec.decode(raw, self._result_type))
        except codec.DecodeError as error:
            raise codec.DecodeError(
                f"The {self.kind.noun} {self.id} succeeded, but its result does not fit {self._result_type!r}: {error}"
            ) from None


class BlockingHandle(Handle[Result], Blocking):
    __slots__ = ()

    def result(self, timeout: Duration | None = None) -> Result:
        """Waits for the result. Raises an `OutcomeError` if there is none, or `WaitTimeout`."""
        return run_blocking(self._result(deadline_after(timeout)))

    def raw_result(self, timeout: Duration | None = None) -> Raw:
        """Like `result`, but gives the JSON exactly as it was stored."""
        return run_blocking(self._raw_result(deadline_after(timeout)))


class AwaitingHandle(Handle[Result], Awaiting):
    __slots__ = ()

    async def result(self, timeout: Duration | None = None) -> Result:
        """Waits for the result. Raises an `OutcomeError` if there is none, or `WaitTimeout`."""
        return await self._result(deadline_after(timeout))

    async def raw_result(self, timeout: Duration | None = None) -> Raw:
        return await self._raw_result(deadline_after(timeout))


class _TaskMethods:
    __slots__ = ()
    kind: ClassVar[Kind] = TASKS

    get = TaskRoutes.get_task.for_handle()
    attempts = TaskRoutes.list_attempts.for_handle()
    stream = StreamRoutes.stream_task.for_handle()
    explain = TaskRoutes.explain_task.for_handle()
    cancel = TaskRoutes.cancel_task.for_handle()
    resolve = TaskRoutes.resolve_task.for_handle()
    dismiss = TaskRoutes.dismiss_task.for_handle()
    retry = TaskRoutes.retry_task.for_handle()


class _WorkflowMethods:
    __slots__ = ()
    kind: ClassVar[Kind] = WORKFLOWS

    get = WorkflowRoutes.get_workflow.for_handle()
    steps = WorkflowRoutes.list_steps.for_handle()
    items = WorkflowRoutes.list_items.for_handle()
    signals = WorkflowRoutes.list_signals.for_handle()
    events = WorkflowRoutes.list_events.for_handle()
    event = WorkflowRoutes.get_event.for_handle()
    source = WorkflowRoutes.get_source.for_handle()
    explain = WorkflowRoutes.explain_workflow.for_handle()
    signal = WorkflowRoutes.signal.for_handle()
    request = WorkflowRoutes.request_workflow.for_handle()
    state = WorkflowRoutes.get_state.for_handle()
    stream = StreamRoutes.stream_workflow.for_handle()
    pause = WorkflowRoutes.pause_workflow.for_handle()
    resume = WorkflowRoutes.resume_workflow.for_handle()
    cancel = WorkflowRoutes.cancel_workflow.for_handle()
    recover = WorkflowRoutes.recover_workflow.for_handle()
    resolve = WorkflowRoutes.resolve_workflow.for_handle()
    dismiss = WorkflowRoutes.dismiss_workflow.for_handle()


class TaskHandle(_TaskMethods, BlockingHandle[Result]):
    __slots__ = ()


class AsyncTaskHandle(_TaskMethods, AwaitingHandle[Result]):
    __slots__ = ()


class WorkflowHandle(_WorkflowMethods, BlockingHandle[Result]):
    __slots__ = ()


class AsyncWorkflowHandle(_WorkflowMethods, AwaitingHandle[Result]):
    __slots__ = ()
