"""What operators and parents can do to an instance. A refusal comes before any change."""

from msgspec.structs import replace

from orbit.domain.access import Operator
from orbit.domain.base import Refused
from orbit.domain.failures import is_open_instance
from orbit.domain.workflows import interpreter, jobs, recovery, steps
from orbit.domain.workflows.records import Force, Instance, Order
from orbit.domain.workflows.run import Run
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.workflows import WorkflowAction

Signature = dict[str, str]
BY_PARENT: Signature = {"by": "the parent workflow"}


def signature(by: Operator) -> Signature:
    signed = {"by": by.token_name, "token_id": by.token_id, "request_id": by.request_id}
    return signed if by.reason is None else {**signed, "reason": by.reason}


def apply_order(run: Run, order: Order, by: Signature) -> None:
    """An order that is already in force, or comes too late, changes nothing."""
    instance = run.instance
    if order.origin is not None:
        recovery.rejoin(run, order.origin, by)
    elif instance.completed_at is not None:
        return
    elif order.is_recall and order.force != "all" and instance.code is None and instance.ending is None:
        _recall(run, order.force, by)
    elif order.action == "cancel":
        _cancel(run, order.force, by)
    elif order.action == "pause" and instance.state == "RUNNING":
        run.sign("PAUSE", by)
        run.change("PAUSED", by, state="PAUSED", paused=True)
        jobs.order_children(run, order)
    elif order.action == "resume" and instance.paused:
        run.sign("RESUME", by)
        run.change("RESUMED", by, state="SETTLING" if instance.ending else "RUNNING", paused=False)
        jobs.order_children(run, order)


def check_order(run: Run, order: Order) -> None:
    state = run.instance.state
    finished = run.instance.completed_at is not None
    if (order.action == "pause" and state == "SETTLING") or (finished and order.action != "cancel"):
        raise Refused("CONFLICT", f"the workflow is {state}, so there is nothing to {order.action}")


def allowed(instance: Instance, now: int) -> tuple[WorkflowAction, ...]:
    """What can have an effect on the instance as a whole."""
    is_live, stuck = instance.completed_at is None, instance.trouble and instance.trouble.code
    offered: dict[WorkflowAction, bool] = {
        "signal": is_live and instance.ending is None,
        "pause": instance.state == "RUNNING",
        "resume": instance.paused,
        "cancel": is_live and instance.undo_deadline is None,
        "recover": instance.can_go_on(now) or instance.is_blocked or stuck == "COMPENSATION_FAILED",
        "resolve": not is_live and instance.uncertain,
        "dismiss": is_open_instance(instance) and not instance.uncertain,
    }
    return tuple(action for action, is_allowed in offered.items() if is_allowed)


def _cancel(run: Run, force: Force, by: Signature) -> None:
    if all(act.action != "CANCEL" for act in run.instance.acts):
        run.sign("CANCEL", by)
        if run.instance.ending == "FAILED":  # It still ends for its first cause.
            run.change("CANCEL_REQUESTED", by)
    if run.instance.paused:
        run.instance = replace(run.instance, paused=False)
    interpreter.settle(run, "CANCELLED", cancel_error(by), force, by)


def _recall(run: Run, force: Force, by: Signature) -> None:
    """The graph is cancelled only once it turns out to have a step that was stopped, or that it would have to start."""
    if not run.instance.recalled:
        run.sign("CANCEL", by)
        run.change("CANCEL_REQUESTED", by, state="SETTLING", paused=False, recalled=True)
    for activation in list(run.active.values()):
        steps.stop(run, activation, "CANCELLED", steps.STOPPED, force, is_recall=True)


def cancel_error(by: Signature) -> Failure:
    return Failure("CANCELLED", by.get("reason", "the workflow was cancelled"))


def resolve(run: Run, by: Signature) -> bool:
    """Records that a person has dealt with the uncertain steps of a finished instance. Tells whether it had any."""
    if run.instance.completed_at is None:
        raise Refused("CONFLICT", f"the workflow is {run.instance.state}: resolve its tasks, or recover it")
    if was_uncertain := run.instance.uncertain:
        run.sign("RESOLVE", by)
        run.change("RESOLVED", by, uncertain=False)
    return was_uncertain


def dismiss(run: Run, revision: int | None, by: Signature) -> bool:
    """Closes a failure without recovering it. Tells whether it was open."""
    instance, recovered = run.instance, run.instance.recovery
    if instance.state != "FAILED":
        raise Refused("CONFLICT", f"the workflow is {instance.state}, and only a FAILED one is dismissed")
    if instance.uncertain:
        raise Refused("CONFLICT", "a step may have had its effect: check it, and resolve the workflow first")
    if revision is not None and recovered is not None and recovered.revision > revision:
        raise Refused("CONFLICT", f"{recovered.by!r} has recovered it since, and it has failed again: look at it again")
    if instance.dismissal is None:
        run.change("DISMISSED", by, dismissal=run.sign("DISMISS", by))
    return instance.dismissal is None
