"""Makes a step of each call of the code."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit.domain import arguments, values
from orbit.domain.base import Refused, to_datetime
from orbit.domain.definitions.plan import Job, Node
from orbit_sdk.wire.code import Issued
from orbit_sdk.wire.common import NULL
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import SendSignal, StartWorkflow

T = TypeVar("T")

_REQUESTS: dict[str, Any] = {
    kind: msgspec.json.Decoder(request).decode
    for kind, request in {"TASK": SubmitTask, "CALL": StartWorkflow, "START": StartWorkflow, "SEND": SendSignal}.items()
}
_SUCCESS = {"SUCCEEDED", "SKIPPED"}

decode_call = msgspec.json.Decoder(Issued).decode


class CallJob(Job):
    """Its values are fixed, where those of a graph's job are expressions."""

    def __init__(self, number: int, request: SubmitTask | StartWorkflow) -> None:
        self.number, self.presumed_safe, self.omits_input = number, False, request.input is NULL
        self.input = _fixed(bytes(request.input))
        named = arguments.members(request.arguments) if request.arguments else {}
        self.arguments = {name: _fixed(bytes(value)) for name, value in named.items()}
        if isinstance(request, SubmitTask):
            self.request, self.child, self.options = request, None, {}
        else:
            self.request, self.child = None, (request.definition, request.version or 0)
            self.options = {"business_key": _fixed(request.business_key)}


class CallNode(Node):
    """It needs no other step, and the code reads signals for it, so it has no `signal`."""

    when = source = timeout = duration = until = state = items = message = signal = schema = correlation = None
    job = undo = instant = None
    always = False
    passes = _SUCCESS

    def __init__(self, call: Issued) -> None:
        """Raises `Refused` for a request that is not valid."""
        self.call, self.name, self.kind = call, step_name(call.name, call.number), call.kind
        self.needs, self.dependents, self.routed_from = {}, [], []
        self.request: SubmitTask | StartWorkflow | SendSignal | None = None
        if call.kind in _REQUESTS:
            try:
                self.request = _REQUESTS[call.kind](call.request)
            except msgspec.DecodeError as error:
                raise Refused("INVALID_ARGUMENT", str(error)) from None
        if isinstance(self.request, SubmitTask | StartWorkflow) and call.kind != "START":
            self.job = CallJob(call.number, self.request)
        elif call.kind == "TIMER":
            self.instant = _fixed(to_datetime(call.due_at or 0))
        elif call.kind == "SIGNAL":
            self.correlation = _fixed(call.key)
        if (undo := call.undo) and self.job:
            task = SubmitTask(undo.handler, queue_id=undo.queue_id, handler_version=undo.handler_version)
            self.undo = CallJob(0, replace(task, input=Raw(values.NULL), policy=undo.policy, priority=undo.priority))


def step_name(name: str, number: int) -> str:
    """Steps are kept by name, so each call needs its own."""
    return f"{name}#{number}"


def shown_name(name: str) -> str:
    return name.rpartition("#")[0]


def _fixed(value: T) -> Callable[[object], T]:
    return lambda scope: value
