"""Signals, and the audited controls: pause, resume, cancel, recover, resolve and dismiss."""

from typing import Literal

from orbit.actors.reads.messages import Find, Select, SelectUnder
from orbit.actors.workflows.messages import Address, CheckChild, ControlInstance, DeliverSignal
from orbit.domain.base import MILLISECOND, SECOND, Refused
from orbit.domain.workflows.records import Instance, Order, Signal
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.finding import find, read_while_wanted
from orbit.net.api.paging import Pager
from orbit.net.api.routes.workflows import instance_view
from orbit.net.api.routing import route
from orbit_sdk.wire.common import GENERATED_KEY_PREFIX, Control, WaitQuery
from orbit_sdk.wire.workflows import (
    AddressedSignal,
    CancelWorkflow,
    DismissWorkflow,
    Recover,
    SendSignal,
    SignalView,
    WorkflowView,
)

REPEATS_WITHIN = 3600 * SECOND


@route("POST", "/v1/workflows/{workflow_id}/signals", "workflows:signal", creates=True)
async def send_signal(call: Call, workflow_id: str, body: SendSignal) -> SignalView:
    """Sends a signal, and gives what became of it. Repeating an idempotency key gives the original, with status 200."""
    await find(call, Instance, workflow_id)
    signal, is_new = await call.ask("workflow", Address(workflow_id, DeliverSignal(body, call.token.name)))
    if not is_new:
        call.status = 200
    return workflow_views.signal(signal)


@route("GET", "/v1/workflows/{workflow_id}/signals/{signal_id}", "workflows:signal")
async def get_signal(call: Call, workflow_id: str, signal_id: str, query: WaitQuery) -> SignalView:
    """Gives a signal. With `wait_ms`, answers once a request has its answer, or when the wait is over."""
    await find(call, Instance, workflow_id)
    signal = await read_while_wanted(
        call, Find(Signal, workflow_id + signal_id, None, query.wait_ms * MILLISECOND, call.id)
    )
    if signal is None:
        raise Refused("NOT_FOUND", f"workflow {workflow_id} has no signal {signal_id}")
    return workflow_views.signal(signal)


@route("POST", "/v1/workflows/signals", "workflows:signal", creates=True)
async def send_addressed_signal(call: Call, body: AddressedSignal) -> SignalView:
    """Sends a signal to the newest instance of a definition that has this business key."""
    newest = Select(Instance, 2, {"business_key": body.business_key, "definition": body.definition}, newest_first=True)
    found, _ = await Pager(call, None).rows(newest)
    if not found:
        raise Refused("NOT_FOUND", "no workflow has this `definition` and `business_key`: start it first")
    if len(found) > 1 and (original := await _sent_before(call, body, *found)):
        call.status = 200
        return workflow_views.signal(original)
    return await send_signal(call, found[0].id, body)


async def _sent_before(call: Call, body: AddressedSignal, newest: Instance, previous: Instance) -> Signal | None:
    """A client that repeats a signal after a lost reply must not reach an instance that has started meanwhile."""
    is_new = newest.created_at > call.node_state.clock.now() - REPEATS_WITHIN
    if not (is_new and previous.signals and (body.idempotency_key or "").startswith(GENERATED_KEY_PREFIX)):
        return None
    found = await call.read(SelectUnder(Signal, previous.id, skip_corrupt=True))
    original = next((each for each in found if each.idempotency_key == body.idempotency_key), None)
    if original is not None:
        await find(call, Instance, previous.id)  # Refuses a token that may not reach it.
    return original


@route("POST", "/v1/workflows/{workflow_id}/pause", "workflows:control")
async def pause_workflow(call: Call, workflow_id: str, body: Control) -> WorkflowView:
    """Starts nothing new, here or in its children. Results and signals are still collected, and deadlines run."""
    return await _control(call, workflow_id, Order("pause"), body)


@route("POST", "/v1/workflows/{workflow_id}/resume", "workflows:control")
async def resume_workflow(call: Call, workflow_id: str, body: Control) -> WorkflowView:
    """Lets a paused instance and its children go on."""
    return await _control(call, workflow_id, Order("resume"), body)


@route("POST", "/v1/workflows/{workflow_id}/cancel", "workflows:control")
async def cancel_workflow(call: Call, workflow_id: str, body: CancelWorkflow) -> WorkflowView:
    """Settles an instance, compensates, and ends it as CANCELLED."""
    return await _control(call, workflow_id, Order("cancel", "all" if body.force else "safe"), body)


@route("POST", "/v1/workflows/{workflow_id}/recover", "workflows:control")
async def recover_workflow(call: Call, workflow_id: str, body: Recover) -> WorkflowView:
    """Gives a failed or stuck step, or compensation, a new activation."""
    instance = await find(call, Instance, workflow_id)
    origin = instance.origin
    while origin.kind == "workflow" and instance.state == "FAILED" and not body.force:
        if await call.read(Find(Instance, origin.id, None)) is None:
            break
        origin = await call.ask("workflow", Address(origin.id, CheckChild(origin)))
    return await _control(call, workflow_id, body, body)


@route("POST", "/v1/workflows/{workflow_id}/resolve", "workflows:control")
async def resolve_workflow(call: Call, workflow_id: str, body: Control) -> WorkflowView:
    """Clears `effect_uncertain` of a finished instance, once a person has checked its steps, so that it is purged."""
    return await _control(call, workflow_id, "resolve", body)


@route("POST", "/v1/workflows/{workflow_id}/dismiss", "workflows:control")
async def dismiss_workflow(call: Call, workflow_id: str, body: DismissWorkflow) -> WorkflowView:
    """Closes a FAILED instance without recovering it, so that it is no longer an open failure."""
    return await _control(call, workflow_id, body, body)


async def _control(
    call: Call, workflow_id: str, action: Order | Recover | DismissWorkflow | Literal["resolve"], body: Control
) -> WorkflowView:
    await find(call, Instance, workflow_id)
    instance = await call.ask("workflow", Address(workflow_id, ControlInstance(action, call.operator(body.reason))))
    return await instance_view(call, instance)
