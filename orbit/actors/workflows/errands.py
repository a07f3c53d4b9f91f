"""Sends a signal or starts an instance for a workflow's code, with a key so that it happens once."""

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.reads.messages import Find
from orbit.actors.runtime.actor import ask
from orbit.actors.runtime.messages import Stopped
from orbit.actors.workflows.messages import Address, DeliverSignal, RunErrand, StartInstances
from orbit.domain import values
from orbit.domain.access import Token
from orbit.domain.base import Ended, Refused
from orbit.domain.definitions.expressions import encode
from orbit.domain.workflows.records import Instance
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.workflows import SendSignal, StartWorkflow


async def run_errand(context: NamespaceContext, errand: RunErrand) -> None:
    """After a refusal that may pass, it says nothing, and the instance asks again."""
    origin, error, output = errand.origin, None, values.NULL
    try:
        output = await _carry_out(context, errand)
    except Stopped:
        return
    except Refused as refusal:
        if refusal.code in ("RESOURCE_EXHAUSTED", "UNAVAILABLE"):
            return
        error = Failure(refusal.code, refusal.message)
    state = "FAILED" if error else "SUCCEEDED"
    context.announce([Ended(origin.step, origin, state, output, error, False, context.dispatcher.now)])


async def _carry_out(context: NamespaceContext, errand: RunErrand) -> bytes:
    origin, request = errand.origin, errand.request
    token = Token(origin.id, 0, "", "a workflow", (), errand.reach, 0)
    request = replace(request, idempotency_key=request.idempotency_key or f"{origin.id}-{origin.step}")
    if isinstance(request, StartWorkflow):
        [started] = await ask(context.refs["definitions"], StartInstances((request,), token))
        if isinstance(started, Refused):
            raise started
        return encode(started[0].id)
    assert isinstance(request, SendSignal) and errand.receiver is not None
    await ask(context.refs["reads"], Find(Instance, errand.receiver, token))
    signal, _ = await ask(
        context.refs["workflow"], Address(errand.receiver, DeliverSignal(request, f"workflow {origin.id}"))
    )
    if signal.state == "REJECTED":
        raise Refused("CONFLICT", f"the signal was rejected: {signal.reason}")
    return values.NULL
