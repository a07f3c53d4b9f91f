"""What `Client` and `AsyncClient` share: submitting tasks, starting workflows and collecting their results."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from msgspec.structs import replace

from orbit_sdk import codec
from orbit_sdk.client import requests
from orbit_sdk.client.handles import Handle, deadline_after
from orbit_sdk.client.keys import key_or_new
from orbit_sdk.client.kinds import TASKS, WORKFLOWS, Kind
from orbit_sdk.client.merging.submits import Answer
from orbit_sdk.client.merging.waits import WAIT_GROUP_SIZE, WaitGroup
from orbit_sdk.client.operations import operation
from orbit_sdk.client.routes.namespace import NamespaceRoutes
from orbit_sdk.client.routes.schedules import ScheduleRoutes
from orbit_sdk.client.routes.search import SearchRoutes
from orbit_sdk.client.routes.streams import StreamRoutes
from orbit_sdk.client.routes.subscriptions import SubscriptionRoutes
from orbit_sdk.client.routes.tasks import TaskRoutes
from orbit_sdk.client.tracing import current_traceparent
from orbit_sdk.durations import Duration
from orbit_sdk.errors import InvalidArgument, OrbitError, OutcomeError
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.wire.common import Receipt
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow

H = TypeVar("H", bound=Handle[Any])
Options = Mapping[str, Any]

_ID = re.compile("[0-9a-f]{32}")


class ClientCore(TaskRoutes, ScheduleRoutes, SearchRoutes, StreamRoutes, SubscriptionRoutes, NamespaceRoutes):
    """Everything that both clients do. They add only the types."""

    @operation
    async def submit_batch(self, tasks: Iterable[SubmitTask]) -> list[Receipt | OrbitError]:
        """Submits tasks that differ in more than their input. Returns a receipt or an error for each, in order."""
        return await self._admit_each(TASKS, tasks)

    @operation
    async def start_batch(self, workflows: Iterable[StartWorkflow]) -> list[Receipt | OrbitError]:
        """`submit_batch` for published workflows."""
        return await self._admit_each(WORKFLOWS, workflows)

    async def _admit_each(self, kind: Kind, requests: Iterable[SubmitTask | StartWorkflow]) -> list[Answer]:
        traceparent = current_traceparent()
        keyed = [
            replace(each, idempotency_key=key_or_new(each.idempotency_key), traceparent=each.traceparent or traceparent)
            for each in requests
        ]
        bodies = [codec.encode(each) for each in keyed]
        return await self._admit_all(kind, bodies, [each.idempotency_key for each in keyed])

    async def _create(self, handle_type: type[H], target: Any, call: Call, key: str | None, options: Options) -> H:
        if handle_type.kind is TASKS:
            prefix = requests.task_prefix(target, self.queue_id, options)
        else:
            prefix = await self._workflow_prefix(target, options)
        result_type, key = _result_type(target), key_or_new(key)
        receipt = await self._session().admit(handle_type.kind, requests.complete(prefix, call, key), key)
        return handle_type(self, receipt.id or "", result_type, receipt.duplicate)

    async def _create_many(
        self, handle_type: type[H], target: Any, inputs: Iterable[object], keys: Sequence[str] | None, options: Options
    ) -> list[H]:
        encoded = requests.encode_all(target, inputs, options)
        if handle_type.kind is TASKS:
            prefix = requests.task_prefix(target, self.queue_id, options)
        else:
            prefix = await self._workflow_prefix(target, options)
        result_type, keys = _result_type(target), requests.keys_for(len(encoded), keys)
        bodies = [requests.complete(prefix, data, key) for data, key in zip(encoded, keys, strict=True)]
        created = [
            handle_type(self, answer.id or "", result_type, answer.duplicate) if isinstance(answer, Receipt) else answer
            for answer in await self._admit_all(handle_type.kind, bodies, keys)
        ]
        handles = [item for item in created if not isinstance(item, OrbitError)]
        _assign_wait_groups(handles)
        if len(handles) < len(created):
            raise _partial_failure(created)
        return handles

    async def _admit_all(self, kind: Kind, bodies: list[bytes], keys: Sequence[str | None]) -> list[Answer]:
        session = self._session()
        async with session.slots:
            answers = await session.submit_mergers[kind.noun].admit_all(bodies)
        for answer, key in zip(answers, keys, strict=True):
            if not isinstance(answer, Receipt):
                session.attach_key(answer, key)
        return answers

    async def _workflow_prefix(self, workflow: object, options: Options) -> bytes:
        if isinstance(workflow, str):
            return requests.workflow_prefix(workflow, options)
        if not isinstance(workflow, Workflow):
            raise TypeError(
                f"{workflow!r} is not a workflow: pass a function decorated with @app.workflow, or the name of a "
                "published definition. Run a task with client.submit"
            )
        version = options.get("version") or await self._version_of(workflow)
        return requests.workflow_prefix(workflow.name, {**options, "version": version})

    def _existing_handle(self, handle_type: type[H], id: str, of: object) -> H:
        # Checked here, since a node would refuse the whole of a merged wait.
        if not isinstance(id, str) or not _ID.fullmatch(id):
            raise InvalidArgument(f"{id!r} is not a {handle_type.kind.noun} id, which is 32 hex digits.")
        return handle_type(self, id, _result_type(of))

    async def _results(
        self, handles: Iterable[Handle[Any]], timeout: Duration | None, return_errors: bool
    ) -> list[Any]:
        deadline, handles = deadline_after(timeout), list(handles)
        for noun in {handle.kind.noun for handle in handles}:
            _assign_wait_groups(
                [handle for handle in handles if handle.kind.noun == noun and handle._wait_group is None]
            )
        results = []
        for handle in handles:
            try:
                results.append(await handle._result(deadline))
            except OutcomeError as error:
                if not return_errors:
                    raise
                results.append(error)
        return results


def _result_type(target: object) -> Any:
    return target.result_type if isinstance(target, (Handler, Workflow)) else Any


def _assign_wait_groups(handles: Sequence[Handle[Any]]) -> None:
    for start in range(0, len(handles), WAIT_GROUP_SIZE):
        members = handles[start : start + WAIT_GROUP_SIZE]
        group = WaitGroup([handle.id for handle in members])
        for handle in members:
            handle._wait_group = group


def _partial_failure(created: list[Any]) -> OrbitError:
    failed = [index for index, item in enumerate(created) if isinstance(item, OrbitError)]
    error: OrbitError = copy(created[failed[0]])
    error.message = f"{len(failed)} of {len(created)} items failed, first item {failed[0]}: {error.message}"
    error.args, error.batch = (error.message,), created
    error.__notes__ = ["The error's `batch` has a handle or an error for each input. Each error has its item's key."]
    return error
