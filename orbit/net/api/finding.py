"""Finds tasks and instances by id, and waits for them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from orbit.actors.reads.messages import Find, FindAtRest, GetInputs, StopWaiting
from orbit.actors.runtime.actor import tell
from orbit.actors.runtime.messages import Ask
from orbit.actors.runtime.promise import Promise
from orbit.domain.base import MILLISECOND, Refused
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Instance
from orbit.net.api.batches import check_size
from orbit.net.api.call import Call
from orbit.net.http import api_error
from orbit_sdk.wire.common import Outcome, Outcomes, WaitMany

T = TypeVar("T")
Work = TypeVar("Work", Task, Instance)


def not_found(kind: type[Work], missing_id: str) -> Refused:
    noun = "task" if kind is Task else "workflow"
    return Refused("NOT_FOUND", f"there is no {noun} {missing_id} in this namespace: it may be past its retention")


async def find(call: Call, kind: type[Work], wanted_id: str, wait_ms: int = 0) -> Work:
    """Refuses one that the caller's token does not reach."""
    work = await read_while_wanted(call, Find(kind, wanted_id, call.token, wait_ms * MILLISECOND, call.id))
    if work is None:
        raise not_found(kind, wanted_id)
    return work


async def wait_for_any(call: Call, kind: type[Work], body: WaitMany, outcome_of: Callable[[Work], Outcome]) -> Outcomes:
    check_size(body.ids, "ids")
    ids = tuple(dict.fromkeys(body.ids))
    found = await read_while_wanted(call, FindAtRest(kind, ids, call.token, body.wait_ms * MILLISECOND, call.id))
    return Outcomes(
        [
            Outcome(each, refused=api_error(work or not_found(kind, each), call.id))
            if work is None or isinstance(work, Refused)
            else outcome_of(work)
            for each, work in found
        ]
    )


def read_while_wanted(call: Call, message: Ask[T]) -> Promise[T]:
    answer = call.read(message)
    if call.request.abandoned is not None:
        # A callback that held `call` would be a cycle, and keep the request's body until the next collection.
        call.request.abandoned.when_done(partial(tell, call.context.refs["reads"], StopWaiting(call.id)))
    return answer


async def inputs_of(call: Call, owners: Sequence[tuple[str, bytes | int]]) -> Sequence[bytes | None]:
    """The inputs of as many of these as fit a page. None for one that has gone since its owner was read."""
    inline = [stored for _, stored in owners if isinstance(stored, bytes)]
    return inline if len(inline) == len(owners) else await call.read(GetInputs(tuple(owners)))


async def input_of(call: Call, instance: Instance) -> bytes:
    [value] = await inputs_of(call, [(instance.id, instance.input)])
    if value is None:
        raise not_found(Instance, instance.id)
    return value
