"""Checks the result that a person gives to a step's task. Once the workflow has read it, it cannot be corrected."""

from msgspec import Raw

from orbit.actors.reads.messages import Find, GetAny
from orbit.domain import values
from orbit.domain.base import cut
from orbit.domain.definitions.schemas import PayloadSchema
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.records import Activation, Instance
from orbit.net.api import workflow_views
from orbit.net.api.call import Call
from orbit.net.api.routes.workflows import plan_of


async def why_unfit(call: Call, task: Task, result: bytes) -> str | None:
    origin = task.spec.origin
    if origin.kind != "workflow" or task.state != "RECONCILING" or task.superseded:
        return None
    instance = await call.read(Find(Instance, origin.id, None))
    steps, _ = await call.read(GetAny(Activation, (origin.id + origin.step,)))
    if instance is None or not steps or steps[0].undo or (steps[0].kind, steps[0].state) != ("TASK", "ACTIVE"):
        return None
    if instance.code is not None:
        schema = bytes(workflow_views.open_call(steps[0], instance.revision).output_schema)
    else:
        plan, name = plan_of(call, instance), steps[0].name
        is_needed = result != values.NULL or name in plan.read_steps
        schema = plan.output_schemas.get(name, values.NULL) if is_needed else values.NULL
    if schema == values.NULL or not (mismatch := PayloadSchema(Raw(schema), "the step").mismatch(result)):
        return None
    return f"`result` does not fit its step {cut(mismatch, 1024)}. Give what the handler would have returned"
