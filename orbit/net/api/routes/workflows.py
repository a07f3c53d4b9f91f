"""Starting and reading workflow instances."""

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec import Raw

from orbit.actors.reads.messages import Find, Select, SelectUnder
from orbit.actors.runtime.actor import ask
from orbit.actors.tasks.messages import Explain
from orbit.actors.workflows.messages import Address, ExplainInstance, StartInstances
from orbit.domain.base import Refused, under
from orbit.domain.definitions.plan import Plan
from orbit.domain.tasks.explain import QUARANTINED, summed_up
from orbit.domain.tasks.records import Task
from orbit.domain.workflows.explain import WAITING_FOR_TASK
from orbit.domain.workflows.records import PAGE, Activation, Instance, Item, Signal, item_id
from orbit.net.api import batches, views, workflow_views
from orbit.net.api.call import Call
from orbit.net.api.code_steps import calls_of
from orbit.net.api.finding import find, input_of, inputs_of, wait_for_any
from orbit.net.api.listing import matching_instances
from orbit.net.api.paging import Pager
from orbit.net.api.routing import route
from orbit_sdk.wire.common import Explanation, Outcome, Outcomes, Page, PageQuery, Receipts, Source, WaitMany, WaitQuery
from orbit_sdk.wire.workflows import (
    ItemQuery,
    ItemView,
    SignalView,
    StartWorkflow,
    StartWorkflows,
    StepView,
    WorkflowQuery,
    WorkflowView,
)

ITEM_READS = 20  # For one page that is filtered by what has no index

_start_decoder = msgspec.json.Decoder(StartWorkflow)


@route("POST", "/v1/workflows", "workflows:start", creates=True)
async def start_workflow(call: Call, body: StartWorkflow) -> WorkflowView:
    """Starts an instance. Repeating an idempotency key gives the original, with status 200, also after a deploy."""
    [start] = await call.ask("definitions", StartInstances(call.traced(body), call.token))
    return workflow_views.workflow(*batches.made(call, start), call.node_state.clock.now())


@route("POST", "/v1/workflows/batch", "workflows:start")
async def start_workflows(call: Call, body: StartWorkflows) -> Receipts:
    """Starts up to 1,000 instances. Each item of the reply has an `id` or an `error`."""
    batches.check_size(body.workflows, "workflows")
    return await batches.admit_each(
        call,
        body.workflows,
        _start_decoder,
        None,
        lambda each: call.ask("definitions", StartInstances(each, call.token)),
    )


@route("POST", "/v1/workflows/wait", "workflows:read")
async def wait_for_workflows(call: Call, body: WaitMany) -> Outcomes:
    """Waits until at least one of the instances has finished, and gives a page of those."""

    def outcome(instance: Instance) -> Outcome:
        seen = instance.revision if instance.state == "FAILED" else None
        return Outcome(instance.id, instance.state, Raw(instance.output), instance.error, instance.uncertain, seen=seen)

    return await wait_for_any(call, Instance, body, outcome)


@route("GET", "/v1/workflows", "workflows:read")
async def list_workflows(call: Call, query: WorkflowQuery) -> Page[WorkflowView]:
    """Lists instances, newest first."""
    pager = Pager.of(call, query)
    found = await matching_instances(call, query, pager.last_id())
    return found.page(pager, await instance_views(call, found.records))


@route("GET", "/v1/workflows/{workflow_id}", "workflows:read")
async def get_workflow(call: Call, workflow_id: str, query: WaitQuery) -> WorkflowView:
    """Gives an instance. With `wait_ms`, answers once it has finished, or when the wait is over."""
    return await instance_view(call, await find(call, Instance, workflow_id, query.wait_ms))


@route("GET", "/v1/workflows/{workflow_id}/source", "workflows:read")
async def get_source(call: Call, workflow_id: str) -> Source:
    """Tells what started an instance: a caller, a schedule or a parent."""
    return views.source((await find(call, Instance, workflow_id)).origin)


@route("GET", "/v1/workflows/{workflow_id}/steps", "workflows:read")
async def list_steps(call: Call, workflow_id: str, query: PageQuery) -> Page[StepView]:
    """Lists every activation of a step or compensation, oldest first. Code lists its calls as they ended."""
    instance = await find(call, Instance, workflow_id)
    if instance.code is not None:
        return await calls_of(call, instance, query)
    plan = plan_of(call, instance)
    steps, cursor = await Pager.of(call, query).rows(Select(Activation, query.limit, {}, *under(workflow_id)))
    shown = [
        workflow_views.step(
            step,
            workflow_views.runs_children(plan.nodes[step.name]),
            instance.revision,
            plan.output_schemas.get(step.name, b""),
        )
        for step in steps
        if step.name not in plan.internal
    ]
    return Page(shown, cursor)


@route("GET", "/v1/workflows/{workflow_id}/items", "workflows:read")
async def list_items(call: Call, workflow_id: str, query: ItemQuery) -> Page[ItemView]:
    """Lists the items of a MAP step that have started, with their results, in order."""
    node = plan_of(call, await find(call, Instance, workflow_id)).nodes.get(query.step)
    if node is None or node.kind != "MAP":
        raise Refused("NOT_FOUND", f"`step` {query.step[:255]!r} is not a MAP step of this workflow")
    pager, steps = Pager.of(call, query), await call.read(SelectUnder(Activation, workflow_id))
    map_progress = next(
        (
            step.map_progress
            for step in steps
            if step.name == node.name and step.map_progress and step.undo == query.compensation
        ),
        None,
    )
    if map_progress is None:
        return Page([])
    prefix = workflow_id + map_progress.id
    states = (
        "ACTIVE" if query.needs_attention else ("ACTIVE", "FAILED", "CANCELLED") if query.effect_uncertain else None
    )
    chosen = Select(Item, query.limit, {"state": query.state or states}, item_id(prefix, PAGE), under(prefix)[1])
    is_child = workflow_views.runs_children(node) and not query.compensation
    if query.effect_uncertain is not None or query.needs_attention is not None:
        chosen = msgspec.structs.replace(chosen, limit=1000)
    for _ in range(ITEM_READS):
        items, cursor = await pager.rows(chosen)
        shown = [view for item in items if _matches(view := workflow_views.item(item, is_child), query)]
        if len(shown) > query.limit:
            return Page(shown[: query.limit], pager.cursor(item_id(prefix, shown[query.limit - 1].index)))
        if shown or cursor is None:
            break
        pager = Pager(call, cursor, query)
    return Page(shown, cursor)


def _matches(item: ItemView, query: ItemQuery) -> bool:
    return query.effect_uncertain in (None, item.effect_uncertain) and query.needs_attention in (
        None,
        item.needs_attention,
    )


@route("GET", "/v1/workflows/{workflow_id}/signals", "workflows:read")
async def list_signals(call: Call, workflow_id: str, query: PageQuery) -> Page[SignalView]:
    """Lists an instance's signals, oldest first."""
    await find(call, Instance, workflow_id)
    signals, cursor = await Pager.of(call, query).rows(Select(Signal, query.limit, {}, *under(workflow_id)))
    return Page(list(map(workflow_views.signal, signals)), cursor)


@route("GET", "/v1/workflows/{workflow_id}/explain", "workflows:read")
async def explain_workflow(call: Call, workflow_id: str) -> Explanation:
    """Says what an instance is waiting for, and what would move it on."""
    if workflow_id in call.context.quarantined:
        return summed_up([QUARANTINED])
    instance = await find(call, Instance, workflow_id)
    if instance.state in ("SUCCEEDED", "CANCELLED"):
        return Explanation(f"The workflow is {instance.state}.", [])
    causes = await call.ask("workflow", Address(workflow_id, ExplainInstance()))
    for waiting in [cause for cause in causes if cause.code == WAITING_FOR_TASK]:
        if waiting.task_ids[0] in call.context.quarantined:
            causes.append(msgspec.structs.replace(QUARANTINED, task_ids=waiting.task_ids[:1]))
            continue
        task = await call.read(Find(Task, waiting.task_ids[0], call.token))
        if task is not None:  # A drive leaves no record.
            causes += (await ask(call.queue(task.spec.queue), Explain(task))).causes
    return summed_up(list(dict.fromkeys(causes)))


async def instance_view(call: Call, instance: Instance) -> WorkflowView:
    return workflow_views.workflow(instance, await input_of(call, instance), now=call.node_state.clock.now())


async def instance_views(call: Call, instances: Sequence[Instance]) -> list[WorkflowView | None]:
    """Of as many as fit a page. None for one that has been purged meanwhile."""
    inputs = await inputs_of(call, [(instance.id, instance.input) for instance in instances])
    view = partial(workflow_views.workflow, now=call.node_state.clock.now())
    return [None if value is None else view(each, value) for each, value in zip(instances, inputs, strict=False)]


def plan_of(call: Call, instance: Instance) -> Plan:
    return call.context.library.plan(call.context.library.find(instance.definition, instance.version))
