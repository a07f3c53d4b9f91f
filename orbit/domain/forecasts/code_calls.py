"""What a code workflow has asked for and may yet start. What it will ask for next, only its code knows."""

from collections.abc import Iterator

from msgspec import Struct

from orbit.domain import arguments
from orbit.domain.code.calls import CallNode, decode_call
from orbit.domain.forecasts import parts
from orbit.domain.forecasts.outlook import Snapshot
from orbit.domain.forecasts.parts import UNKNOWN, Given, known
from orbit.domain.values import NULL
from orbit.domain.workflows.interpreter import left_effects
from orbit.domain.workflows.records import Activation
from orbit_sdk.wire.definitions import TaskCall
from orbit_sdk.wire.forecasts import Part, Result
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow


class Owed(Struct, frozen=True):
    """A task or workflow to start for the call `name`. `number` rises from 1, and stays as the instance moves on."""

    number: int
    name: str
    target: SubmitTask | TaskCall | StartWorkflow
    given: Given


def owed_by(snapshot: Snapshot, first: int) -> Iterator[Owed]:
    """The calls that have not started, and the undos that could be needed, in order from the number `first`."""
    steps = (step for step in snapshot.steps.values() if step.kind in ("TASK", "CALL", "START"))
    for call, step in sorted(((decode_call(step.call), step) for step in steps), key=lambda each: each[0].number):
        undo, number = snapshot.undos.get(step.name), 2 * call.number
        if number + 1 < first:
            continue
        request = CallNode(call).request
        assert isinstance(request, SubmitTask | StartWorkflow)
        will_start = step.state == "ACTIVE" and not (step.busy or step.closing or snapshot.instance.ending)
        if will_start:
            value, is_packed = arguments.pack(request.input, request.arguments)
            yield Owed(number, call.name, request, parts.given(*arguments.unpack(value, is_packed)))
        if call.undo is None or (undo and (undo.state == "SUCCEEDED" or undo.busy)):
            continue
        if will_start or step.busy or left_effects(step):
            members = {"input": known(bytes(request.input)), "output": _output(step, request)}
            members |= {"arguments": known(bytes(request.arguments))} if request.arguments else {}
            yield Owed(number + 1, call.name, call.undo, Given(parts.object_of(members)))


def _output(step: Activation, request: SubmitTask | StartWorkflow) -> Part:
    if step.state != "ACTIVE":
        return known(step.output or NULL)
    if isinstance(request, SubmitTask):
        return Result(request.handler, request.handler_version, request.queue_id)
    return UNKNOWN
