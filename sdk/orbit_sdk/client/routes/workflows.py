"""Publishing definitions, and reading, signalling and controlling workflow instances."""

import math
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from time import monotonic
from typing import Any, TypedDict, Unpack

from msgspec import Raw
from msgspec.structs import replace

from orbit_sdk import codec
from orbit_sdk.client import requests
from orbit_sdk.client.base import BaseClient, as_raw, path
from orbit_sdk.client.keys import key_or_new
from orbit_sdk.client.operations import listing, operation
from orbit_sdk.client.requests import given
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.errors import RequestRefused, WaitTimeout
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.parameters import OMITTED
from orbit_sdk.wire.code import PublishedState
from orbit_sdk.wire.common import Control, Explanation, Source
from orbit_sdk.wire.definitions import Definition, DefinitionSummary, DefinitionView, WorkStep
from orbit_sdk.wire.workflows import (
    AddressedSignal,
    CancelWorkflow,
    DismissWorkflow,
    EventSummary,
    EventView,
    ItemView,
    Recover,
    RecoveryAction,
    SendSignal,
    SignalView,
    StepState,
    StepView,
    WorkflowState,
    WorkflowView,
)

DEFINITIONS = "/v1/workflow-definitions"
_LONGEST_WAIT = 30


class WorkflowFilters(TypedDict, total=False):
    definition: str | None
    state: WorkflowState | None
    business_key: str | None
    needs_attention: bool | None
    created_after: datetime | None
    created_before: datetime | None
    open_failure: bool | None
    failure_group: str | None
    text: str | None


class SignalOptions(TypedDict, total=False):
    """`expires_at` limits how long a signal that comes early is kept."""

    correlation_key: str | None
    idempotency_key: str | None
    expires_at: datetime | None


class WorkflowRoutes(BaseClient):
    @operation
    async def publish(self, workflow: Workflow[Any, Any] | Definition | Mapping[str, Any]) -> DefinitionView:
        """Publishes a workflow and its children, or a definition's JSON. The same content keeps its version.

        It becomes the version that a start by name gets.
        """
        if isinstance(workflow, Workflow):
            return await self._publish(workflow, True, {})
        return await self._request("POST", DEFINITIONS, DefinitionView, workflow, repeatable=True)

    @listing
    def list_definitions(self, *, limit: int | None = None) -> AsyncIterator[DefinitionSummary]:
        return self._list(DEFINITIONS, DefinitionSummary, limit=limit)

    @operation
    async def get_definition(self, name: str, version: int | None = None) -> DefinitionView:
        return await self._request("GET", path(DEFINITIONS + "/{}", name), DefinitionView, query={"version": version})

    @operation
    async def get_workflow(self, workflow_id: str, /, *, wait: Duration = 0) -> WorkflowView:
        """With `wait` (at most 60 s), answers as soon as the instance is finished."""
        query = {"wait_ms": to_ms(wait, "wait") or None}
        return self._seen.workflow(await self._request("GET", _instance(workflow_id), WorkflowView, query=query))

    @listing
    def list_workflows(
        self, *, limit: int | None = None, **filters: Unpack[WorkflowFilters]
    ) -> AsyncIterator[WorkflowView]:
        """Newest first."""
        return self._list("/v1/workflows", WorkflowView, given(filters, WorkflowFilters), limit, self._seen.workflow)

    @listing
    def list_steps(self, workflow_id: str, /, *, limit: int | None = None) -> AsyncIterator[StepView]:
        """Every activation of a step, oldest first."""
        route, seen = _instance(workflow_id, "/steps"), self._seen
        return self._list(route, StepView, None, limit, lambda step: seen.put(workflow_id, step.workflow_revision))

    @listing
    def list_items(
        self,
        workflow_id: str,
        /,
        step: str,
        *,
        state: StepState | None = None,
        compensation: bool = False,
        effect_uncertain: bool | None = None,
        needs_attention: bool | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[ItemView]:
        """The items of a map step, or with `compensation` of its undo, in order."""
        query = {
            "step": step,
            "state": state,
            "compensation": compensation or None,
            "effect_uncertain": effect_uncertain,
            "needs_attention": needs_attention,
        }
        return self._list(_instance(workflow_id, "/items"), ItemView, query, limit)

    @listing
    def list_signals(self, workflow_id: str, /, *, limit: int | None = None) -> AsyncIterator[SignalView]:
        return self._list(_instance(workflow_id, "/signals"), SignalView, limit=limit)

    @listing
    def list_events(self, workflow_id: str, /, *, limit: int | None = None) -> AsyncIterator[EventSummary]:
        """The timeline, newest first."""
        return self._list(_instance(workflow_id, "/events"), EventSummary, limit=limit)

    @operation
    async def get_event(self, workflow_id: str, /, event_id: str) -> EventView:
        return await self._request("GET", _instance(workflow_id, path("/events/{}", event_id)), EventView)

    @operation
    async def get_source(self, workflow_id: str, /) -> Source:
        """The caller, schedule or parent that started the instance."""
        return await self._request("GET", _instance(workflow_id, "/source"), Source)

    @operation
    async def explain_workflow(self, workflow_id: str, /) -> Explanation:
        """What the instance is waiting for."""
        return await self._request("GET", _instance(workflow_id, "/explain"), Explanation)

    @operation
    async def signal(
        self, workflow_id: str, /, name: str, payload: object = None, **options: Unpack[SignalOptions]
    ) -> SignalView:
        """The reply's `state` says whether the signal was consumed, kept for later or rejected."""
        body = SendSignal(name, as_raw(payload), **_keyed(options))
        return await self._request("POST", _instance(workflow_id, "/signals"), SignalView, body)

    @operation
    async def signal_by_key(
        self,
        workflow: Workflow[Any, Any] | str,
        business_key: str,
        name: str,
        payload: object = None,
        **options: Unpack[SignalOptions],
    ) -> SignalView:
        """Signals the newest instance of `workflow` that has this business key."""
        definition = workflow if isinstance(workflow, str) else workflow.name
        body = AddressedSignal(
            name, as_raw(payload), definition=definition, business_key=business_key, **_keyed(options)
        )
        return await self._request("POST", "/v1/workflows/signals", SignalView, body)

    @operation
    async def signal_or_start(
        self,
        workflow: Workflow[Any, Any] | str,
        input: object = OMITTED,
        *,
        business_key: str,
        signal: str,
        payload: object = None,
        arguments: Mapping[str, object] | None = None,
        **options: Unpack[SignalOptions],
    ) -> SignalView:
        """Signals the unfinished instance with this key, or starts one. A successor gets what that does not read."""
        call = requests.encode_input(workflow, input, {"arguments": arguments})
        message = SendSignal(signal, as_raw(payload), **_keyed(options))
        name, version = (
            (workflow, None) if isinstance(workflow, str) else (workflow.name, await self._version_of(workflow))
        )
        start = requests.complete(
            requests.workflow_prefix(name, {"business_key": business_key, "version": version}), call, None
        )
        body = {"start": Raw(start), "signal": message}
        return await self._request("POST", "/v1/workflows/signal-or-start", SignalView, body, repeatable=True)

    @operation
    async def request_workflow(
        self,
        workflow_id: str,
        /,
        name: str,
        payload: object = None,
        *,
        timeout: Duration | None = None,
        type: object = Any,
        **options: Unpack[SignalOptions],
    ) -> Any:
        """Sends a request, and gives its reply as `type`. Raises `RequestRefused` or `WaitTimeout`.

        After a time-out the workflow may still read it. Repeat it with the error's `idempotency_key` to wait on.
        """
        body = SendSignal(name, as_raw(payload), wants_reply=True, **_keyed(options))
        sent = await self._request("POST", _instance(workflow_id, "/signals"), SignalView, body)
        if (answer := await self._answer_to(sent, timeout)) is None:
            error = WaitTimeout(f"Workflow {workflow_id} has not answered {name!r} yet, and may still read it")
            error.idempotency_key = body.idempotency_key
            raise error
        if answer.reason is not None:
            raise RequestRefused(answer.reason)
        return codec.decode(answer.reply, type)

    @operation
    async def get_state(self, workflow_id: str, /, type: object = Any) -> Any:
        """What the workflow last gave to `set_state`, as `type`, or None."""
        value = (await self._request("GET", _instance(workflow_id, "/state"), PublishedState)).value
        return None if bytes(value) == b"null" else codec.decode(value, type)

    @operation
    async def pause_workflow(self, workflow_id: str, /, *, reason: str | None = None) -> WorkflowView:
        return await self._control(workflow_id, "/pause", Control(reason))

    @operation
    async def resume_workflow(self, workflow_id: str, /, *, reason: str | None = None) -> WorkflowView:
        return await self._control(workflow_id, "/resume", Control(reason))

    @operation
    async def cancel_workflow(
        self, workflow_id: str, /, *, reason: str | None = None, force: bool = False
    ) -> WorkflowView:
        """`force` also interrupts running RECONCILE_ONLY tasks, which makes them uncertain."""
        return await self._control(workflow_id, "/cancel", CancelWorkflow(reason, force))

    @operation
    async def recover_workflow(
        self,
        workflow_id: str,
        /,
        step: str | None = None,
        *,
        action: RecoveryAction = "RETRY",
        output: object = None,
        force: bool = False,
        activation: int | None = None,
        revision: int | None = None,
        reason: str | None = None,
        idempotency_key: str | None = None,
    ) -> WorkflowView:
        """Runs a failed or stuck step again, or skips it with `output`. With no `step`, retries all that failed.

        Raises `Conflict` if the workflow has been recovered since the step's `activation` or the workflow's `revision`
        was seen. By default, they are what was last seen here.
        """
        if activation is None:
            revision = self._seen.get(workflow_id) if revision is None else revision
            if step is not None:
                activation = await self._intended_activation(workflow_id, step, action, has_looked=revision is not None)
            elif revision is None:
                revision = 0
        key = key_or_new(idempotency_key)
        body = Recover(reason, step, action, as_raw(output), force, activation, None, revision, key)
        recovered = await self._request("POST", _instance(workflow_id, "/recover"), WorkflowView, body)
        self._seen.put(workflow_id, None)  # Nobody has seen how the new activations end.
        return recovered

    @operation
    async def resolve_workflow(self, workflow_id: str, /, *, reason: str | None = None) -> WorkflowView:
        """Says that someone has checked the uncertain steps of a finished workflow, so that it may be purged."""
        return await self._control(workflow_id, "/resolve", Control(reason))

    @operation
    async def dismiss_workflow(self, workflow_id: str, /, *, reason: str | None = None) -> WorkflowView:
        """Closes a FAILED workflow without recovering it, unless someone has recovered it since it was seen here."""
        return await self._control(workflow_id, "/dismiss", DismissWorkflow(reason, self._seen.get(workflow_id)))

    async def _intended_activation(self, workflow_id: str, step: str, action: RecoveryAction, has_looked: bool) -> int:
        """The activation to name when the caller gave none, so that the node refuses a recovery that is out of date.

        A caller who has not read the workflow may be repeating a retry, or skipping a step that someone has recovered.
        """
        if not has_looked and action != "SKIP":
            return 1
        every = [each async for each in self._list(_instance(workflow_id, "/steps"), StepView) if each.name == step]
        is_current = every and (has_looked or not (every[-1].state == "ACTIVE" or every[-1].skipped))
        return every[-1].activation if is_current else 1

    async def _answer_to(self, request: SignalView, timeout: Duration | None) -> SignalView | None:
        deadline = math.inf if timeout is None else monotonic() + to_ms(timeout, "timeout") / 1000
        while not is_settled(request):
            wait_ms = math.ceil(min(_LONGEST_WAIT, deadline - monotonic()) * 1000)
            if wait_ms <= 0:
                return None
            request = await self._get_signal(request, wait_ms)
        return request

    async def _get_signal(self, signal: SignalView, wait_ms: int) -> SignalView:
        route = _instance(signal.workflow_id, path("/signals/{}", signal.id))
        return await self._request("GET", route, SignalView, query={"wait_ms": wait_ms})

    async def _control(self, workflow_id: str, action: str, body: Control) -> WorkflowView:
        return await self._request("POST", _instance(workflow_id, action), WorkflowView, body, repeatable=True)

    async def _publish(self, workflow: Workflow[Any, Any], current: bool, done: dict[object, int]) -> DefinitionView:
        """`done` has the versions of the children that need no publishing."""
        definition = workflow.definition()
        for child in workflow.children:
            if child not in done:
                await self._publish(child, current, done)
        pinned = with_children(definition, {child.name: done[child] for child in workflow.children})
        query = None if current else {"current": False}
        published = await self._request("POST", DEFINITIONS, DefinitionView, pinned, query=query, repeatable=True)
        self._versions[workflow] = done[workflow] = published.version
        return published

    async def _version_of(self, workflow: Workflow[Any, Any], current: bool = True) -> int:
        """The version that this very code has, whatever a newer deploy has published since."""
        return self._versions.get(workflow) or (await self._publish(workflow, current, self._versions)).version


def with_children(definition: Definition, versions: Mapping[str, int]) -> Definition:
    """Pins the steps that run these child workflows."""
    steps = dict(definition.steps)
    for name, step in steps.items():
        if isinstance(step, WorkStep) and step.definition and step.definition in versions and step.version is None:
            steps[name] = replace(step, version=versions[step.definition])
    return replace(definition, steps=steps)


def is_settled(request: SignalView) -> bool:
    return request.answered or request.state in ("REJECTED", "EXPIRED")


def _instance(workflow_id: str, rest: str = "") -> str:
    return path("/v1/workflows/{}", workflow_id) + rest


def _keyed(options: SignalOptions) -> dict[str, Any]:
    return given(options, SignalOptions) | {"idempotency_key": key_or_new(options.get("idempotency_key"))}
