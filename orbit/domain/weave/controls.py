"""What operators and parents can do to an instance. A refusal comes before any change."""

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.access import Operator
from orbit.domain.base import Refused
from orbit.domain.weave import interpreter, jobs
from orbit.domain.weave.records import Activation, Force, Order
from orbit.domain.weave.run import Run
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.workflows import Recover

Signature = dict[str, str]
BY_PARENT: Signature = {"by": "the parent workflow"}


def signature(by: Operator) -> Signature:
    signed = {"by": by.token_name, "token_id": by.token_id, "request_id": by.request_id}
    return signed if by.reason is None else {**signed, "reason": by.reason}


def obey(run: Run, order: Order, by: Signature) -> None:
    """An order that is already in force, or comes too late, changes nothing."""
    instance = run.instance
    if instance.completed_at is not None:
        return
    if order.action == "cancel":
        _cancel(run, order.force, by)
    elif order.action == "pause" and instance.state == "RUNNING":
        run.change("PAUSED", by, state="PAUSED", paused=True)
        jobs.order_children(run, order)
    elif order.action == "resume" and instance.paused:
        run.change("RESUMED", by, state="SETTLING" if instance.ending else "RUNNING", paused=False)
        jobs.order_children(run, order)


def check_order(run: Run, order: Order) -> None:
    state = run.instance.state
    finished = run.instance.completed_at is not None
    if (order.action == "pause" and state == "SETTLING") or (finished and order.action != "cancel"):
        raise Refused("CONFLICT", f"the workflow is {state}, so there is nothing to {order.action}")


def _cancel(run: Run, force: Force, by: Signature) -> None:
    if run.instance.paused:
        run.instance = replace(run.instance, paused=False)
    error = Failure("CANCELLED", by.get("reason", "the workflow was cancelled"))
    interpreter.settle(run, "CANCELLED", error, force, by)


def recover(run: Run, request: Recover, by: Signature) -> None:
    output = values.checked(request.output, "output")
    if request.action == "SKIP" and request.step is None:
        raise Refused("INVALID_ARGUMENT", "`step` is missing: name the step to skip")
    if request.action == "RETRY" and output != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`output` goes only with `action` SKIP: leave it out")
    if request.step is not None and request.step not in run.plan.nodes:
        raise Refused("NOT_FOUND", f"`step` {request.step[:255]!r} is not in the workflow's definition")
    chosen = _recoverable(run, request)
    by = {**by, "action": request.action}
    if chosen[0].undo:
        interpreter.renew_undo_budget(run, "RECOVERED", by)
    elif run.instance.state == "FAILED":
        run.change("RECOVERED", by, state="RUNNING", ending=None, error=None, completed_at=None, uncertain=False)
        run.to_undo = None
        run.rebuild_ready()
    else:
        run.change("RECOVERED", by)
    for old in chosen:
        _replace(run, old, output if request.action == "SKIP" else None, by)


def _recoverable(run: Run, request: Recover) -> list[Activation]:
    instance = run.instance
    if instance.state in ("SUCCEEDED", "CANCELLED"):
        raise _conflict(f"the workflow is {instance.state}: start a new one")
    if instance.state == "FAILED" and run.undos:
        raise _conflict("its steps have been compensated, so it cannot go on from them: start a new workflow")
    if instance.state == "FAILED" and instance.deadline is not None and instance.deadline <= run.now:
        raise _conflict("the workflow's deadline has passed, and nothing moves a deadline: start a new workflow")
    if instance.state == "SETTLING":
        failed = [undo for undo in (interpreter.stuck_compensation(run),) if undo]
        active = [step for step in run.active.values() if step.undo or request.action == "SKIP"]
        hint = "while the workflow settles, only a compensation can be retried, and an active step skipped"
    else:
        failed, active = interpreter.failed_steps(run), list(run.active.values())
        hint = "recover names a step that failed or is still active"
    chosen = failed if request.step is None else [step for step in (*failed, *active) if step.name == request.step]
    if not chosen:
        raise _conflict(f"there is nothing here to recover: {hint}")
    if any((spread := run.spreads.get(step.id)) and spread.flying for step in chosen):
        raise _conflict("the map has items in flight: wait for their tasks, or cancel or resolve them")
    if request.action == "RETRY" and not request.force:
        for job, job_id in (flying for step in chosen for flying in jobs.in_flight(run, step)):
            if job.request is None or job.request.policy.safety != "IDEMPOTENT":
                raise _conflict(
                    f"{job_id} may still have its effect, and a retry could repeat it: "
                    "resolve or cancel it first, or pass `force`"
                )
    return chosen


def _replace(run: Run, old: Activation, output: bytes | None, by: Signature) -> None:
    node = run.plan.nodes[old.name]
    if old.state == "ACTIVE":
        jobs.withdraw(run, old, "safe")
        superseded = Failure("SUPERSEDED", "an operator gave the step a new activation")
        run.end(replace(old, uncertain=old.uncertain or old.busy), "CANCELLED", superseded)
    if output is None and old.undo:
        interpreter.activate(run, node, True, by)
    elif output is None:  # A step whose `when` could not be judged must not run just because it is retried.
        interpreter.reach(run, node, by=by)
    else:
        new = replace(interpreter.successor(run, node, old, old.undo), fan=old.fan)
        run.end(run.save(new, "STARTED", by), "SUCCEEDED", output=output)


def _conflict(message: str) -> Refused:
    return Refused("CONFLICT", message)
