"""Starts and stops the tasks and child workflows that steps run."""

from msgspec import Raw
from msgspec.structs import replace

from orbit.domain.base import ChildLeft, Origin
from orbit.domain.definitions.expressions import Scope, encode, join
from orbit.domain.definitions.library import check_room
from orbit.domain.definitions.plan import Job, Node
from orbit.domain.tasks import admission, policies
from orbit.domain.values import NULL
from orbit.domain.workflows.records import Activation, Force, Order, Restart, own_id
from orbit.domain.workflows.run import Run
from orbit_sdk.wire.common import NULL as NO_INPUT
from orbit_sdk.wire.tasks import Policy, SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow


def job_of(node: Node, activation: Activation) -> Job:
    job = node.undo if activation.undo else node.job
    assert job is not None
    return job


def input_of(job: Job | None, scope: Scope, default: bytes = NULL) -> bytes:
    return default if job is None or job.input is None else job.input(scope)


def arguments_of(job: Job | None, scope: Scope) -> bytes:
    """Empty if it has none."""
    if job is None or not job.arguments:
        return b""
    return join(b"{", (encode(name) + b":" + value(scope) for name, value in job.arguments.items()), b"}")


def undo_input(job: Job | None, scope: Scope, given: bytes, output: bytes | None) -> bytes:
    members = [b'"input":' + given, b'"output":' + (output or NULL)]
    if named := arguments_of(job, scope):
        members.append(b'"arguments":' + named)
    return join(b"{", members, b"}")


def may_launch(run: Run, activation: Activation, job: Job) -> bool:
    """If not, the activation is stirred again once its queue has room, or in a later turn."""
    if run.holds_back(activation):
        return False
    if run.turn_is_full():
        run.runnable[activation.id] = None
        return False
    if job.request is None:
        return True
    queue = job.request.queue_id
    if run.environment.room_in(queue) > run.effects.places.get(queue, 0):
        return True
    run.blocked.setdefault(queue, {})[activation.id] = None
    return False


def launch(run: Run, activation: Activation, job: Job, scope: Scope, value: bytes, index: int = 0) -> str:
    effects, traceparent = run.effects, run.instance.traceparent
    options = {name: option(scope) for name, option in job.options.items()} if job.options else {}
    origin, job_id = Origin("workflow", run.id, own_id(activation), index, job.number), run.new_id(run.now)
    if job.arguments:
        options["arguments"] = Raw(named := arguments_of(job, scope))
        effects.size += len(named)
    input = NO_INPUT if job.omits_input else Raw(value)
    if job.request is not None:
        request = replace(job.request, input=input, traceparent=traceparent, **options)
        effects.tasks.append(
            admission.admit(request, origin, job_id, run.now, _declared(run, request), job.presumed_safe)
        )
        effects.places[request.queue_id] = effects.places.get(request.queue_id, 0) + 1
    elif job.child is not None:
        check_room(sum(run.environment.unfinished.values()) + len(effects.children))
        start = StartWorkflow(job.child[0], input, version=job.child[1], traceparent=traceparent, **options)
        child, child_input = run.environment.library.start(start, origin, job_id, run.now)
        effects.children.append((replace(child, depth=run.instance.depth + 1), child_input))
        effects.work += 4  # A child costs several times what a task does.
    effects.work += 1
    effects.size += len(value)
    return job_id


def goes_on_with(left: ChildLeft | None, restart: Restart) -> bool:
    """Whether a recovered step goes on with its child, so that the child's finished steps do not run again."""
    return left in {"none": ("can_go_on", "spent"), "spent": ("can_go_on",), "all": ()}[restart]


def rejoin(run: Run, activation: Activation, child_id: str, index: int = 0) -> str:
    origin = Origin("workflow", run.id, own_id(activation), index)
    run.effects.orders.append((child_id, Order("rejoin", origin=origin)))
    run.effects.work += 5
    return child_id


def is_safe_to_repeat(run: Run, job: Job) -> bool:
    request = job.request
    return (
        request is not None and policies.freeze(_declared(run, request), request.policy, job.presumed_safe).idempotent
    )


def _declared(run: Run, request: SubmitTask) -> Policy | None:
    return run.environment.declarations.find(request.queue_id, request.handler, request.handler_version)


def in_flight(run: Run, activation: Activation) -> list[tuple[Job, str]]:
    node = run.plan.nodes[activation.name]
    memory = run.map_memory.get(activation.id)
    in_flight = (
        [(job_of(node, activation), item.job) for item in memory.in_flight.values() if item.job] if memory else []
    )
    if activation.busy and activation.job is not None:
        in_flight.append((node.source if memory and node.source else job_of(node, activation), activation.job))
    return in_flight


def withdraw(run: Run, activation: Activation, force: Force, is_recall: bool = False) -> None:
    """Asks for what is in flight to be cancelled. Each job still reports how it really ended."""
    for job, job_id in in_flight(run, activation):
        if job.request is not None:
            run.effects.withdrawals.append((job.request.queue_id, job_id, force))
        else:
            order = Order("cancel", "safe" if force == "superseded" else force, is_recall=is_recall)
            run.effects.orders.append((job_id, order))


def order_children(run: Run, order: Order) -> None:
    for activation in run.active.values():
        run.effects.orders += ((job_id, order) for job, job_id in in_flight(run, activation) if job.child)
