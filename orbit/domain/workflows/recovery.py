"""Recovering an instance: failed or stuck steps get new activations, and their child workflows go on.

A refusal comes before any change. A parent that is recovered sends each child that did not succeed a `rejoin` order.
The child then recovers its own failed steps, or tells the parent again how it ended.
"""

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import ChildLeft, Ended, Origin, Refused, to_text, with_key
from orbit.domain.workflows import interpreter, jobs, kept, skips
from orbit.domain.workflows.records import Activation, Recovery, Restart
from orbit.domain.workflows.run import Run
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.workflows import Recover

LOOK_AGAIN = "Check it as it is now, and then give that `activation` or `revision`"
START_OVER = "recover with `action` RESTART to run all of its steps again in a new child"


def recover(run: Run, request: Recover, by: dict[str, str]) -> bool:
    """Gives False for a repeat of the last recovery, which changes nothing."""
    output, last = _checked_output(run, request), run.instance.recovery
    if last is not None and request.idempotency_key in last.keys:
        return False
    check_seen(run, request)
    if output is not None and not run.can_keep(len(output)):
        raise Refused("TOO_LARGE", f"`output` cannot be kept, since {kept.OVER_LIMIT}")
    chosen = _recoverable(run, request)
    if request.activation is None and request.revision is None:
        _check_no_repeat(run, request, chosen[0])
    if output is not None and not request.force:
        skips.check_output(run, chosen[0], output)
    misled = skips.misled_by(run, chosen[0]) if chosen[0].skipped else []
    by = {**by, "action": request.action}
    run.sign(request.action, by, chosen[0] if len(chosen) == 1 else None)
    if chosen[0].undo:
        interpreter.renew_undo_budget(run, "RECOVERED", by)
    elif run.instance.state == "FAILED":
        run.effects.recovered = True
        _reopen(run, by, "spent" if request.action == "RESTART" else "none")
    else:
        run.change("RECOVERED", by)
    remember(run, by, request.idempotency_key)
    for old in chosen:
        _replace(run, old, output, "all" if request.action == "RESTART" else "none", by)
    if misled:
        run.sign("RETRY", by)
    for old in misled:
        _replace(run, old, None, "none", {**by, "action": "RETRY"})
    return True


def rejoin(run: Run, origin: Origin, by: dict[str, str]) -> None:
    instance = run.instance = replace(run.instance, origin=origin)
    if instance.completed_at is None:
        return
    if _left(run) != "can_go_on":
        run.effects.ending_again = True
        return
    run.sign("RETRY", by)
    _reopen(run, by, "none")
    remember(run, by, None)
    for old in interpreter.failed_steps(run):
        _replace(run, old, None, "none", by)


def take_child_ending(run: Run, ended: Ended) -> None:
    """Takes an ending for a step that has ended, whose child a person has recovered by itself since."""
    step = _latest(run, ended.origin)
    if (
        step is None
        or ended.state in ("SUCCEEDED", "TROUBLE")
        or not (ended.state == "RECOVERED" or step.child_recovered)
    ):
        return
    has_ended = run.instance.completed_at is not None
    if ended.state == "RECOVERED":
        run.save(step, child_recovered=True)
        run.effects.recovered = has_ended
    else:  # It failed again. Whoever saw only its first failure must not run it once more by recovering this instance.
        run.change("CHILD_FAILED_AGAIN", {"child_id": ended.id})
        remember(run, {"by": f"the operator of child {ended.id}"}, None)
        run.effects.ending_again = has_ended


def check_child(run: Run, origin: Origin) -> None:
    """Refuses to let a failed child go on by itself once its parent has dealt with the failure in another way."""
    if _latest(run, origin) is None:
        raise _conflict(f"its parent {run.id} has replaced or skipped it: pass `force` to recover it all the same")
    if run.undos or (run.instance.ending == "CANCELLED" and run.instance.origin.kind != "workflow"):
        raise _conflict(f"its parent {run.id} was cancelled or compensated: pass `force` to recover it all the same")


def _latest(run: Run, origin: Origin) -> Activation | None:
    return next((step for step in run.steps.values() if step.id == run.id + origin.step), None)


def ending_of(run: Run) -> Ended:
    """How a finished instance ended."""
    done = run.instance
    at = done.completed_at or run.now
    return Ended(done.id, done.origin, done.state, done.output, done.error, done.uncertain, at, _left(run))


def ending_of_purged(child_id: str, origin: Origin, now: int) -> Ended:
    error = Failure("CHILD_PURGED", f"child workflow {child_id} is past its retention: {START_OVER}")
    return Ended(child_id, origin, "FAILED", values.NULL, error, False, now, "spent")


def _left(run: Run) -> ChildLeft | None:
    if run.instance.state == "SUCCEEDED":
        return None
    if not run.undos and not _is_overdue(run):
        return "can_go_on"
    if run.instance.code is not None:  # It keeps only the steps that have an undo, so others may have had effects.
        return "spent"
    return "spent" if any(_has_lasting_effect(run, step) for step in run.steps.values()) else "nothing"


def _has_lasting_effect(run: Run, step: Activation) -> bool:
    job, undo = run.plan.nodes[step.name].job, run.undos.get(step.name)
    if job is None or job.presumed_safe:
        return False
    if job.child and step.state != "SUCCEEDED" and (step.map_progress or step.job) and step.child_left != "nothing":
        return True
    undone = undo is not None and undo.state == "SUCCEEDED" and not undo.skipped and (undo.job or undo.map_progress)
    return interpreter.left_effects(step) and not undone


def _is_overdue(run: Run) -> bool:
    return run.instance.deadline is not None and run.instance.deadline <= run.now


def _checked_output(run: Run, request: Recover) -> bytes | None:
    output = values.checked(request.output, "output")
    values.check_key(request.idempotency_key, "idempotency_key")
    if request.step is None and (request.action == "SKIP" or request.activation is not None):
        raise Refused("INVALID_ARGUMENT", "`step` is missing: name the step to skip, or whose `activation` this is")
    if request.action != "SKIP" and output != values.NULL:
        raise Refused("INVALID_ARGUMENT", "`output` goes only with `action` SKIP: leave it out")
    if request.step is not None and request.step not in run.plan.nodes:
        raise Refused("NOT_FOUND", f"`step` {request.step[:255]!r} is not in the workflow's definition")
    return output if request.action == "SKIP" else None


def check_seen(run: Run, request: Recover) -> None:
    last, name = run.instance.recovery, request.step or ""
    if last is not None and request.revision is not None and request.revision < last.revision:
        raise _conflict(f"it has changed since revision {request.revision}: {_history(run, name)}. {LOOK_AGAIN}")
    step = run.undos.get(name) or run.steps.get(name)
    if step and (request.activation not in (None, step.number) or request.compensation not in (None, step.undo)):
        raise _conflict(f"the step has changed: {_history(run, name)}. {LOOK_AGAIN}")


def _check_no_repeat(run: Run, request: Recover, step: Activation) -> None:
    """A request that does not say what was seen cannot be told from a repeat of an earlier one."""
    recovered_before = run.instance.recovery is not None if request.step is None else step.number > 1
    if recovered_before and (request.action != "SKIP" or step.state == "ACTIVE" or step.skipped):
        field = "`revision`" if request.step is None else "`activation`"
        raise _conflict(f"{_history(run, request.step or '')}. This may be a repeat: give the {field} that you checked")


def _history(run: Run, name: str) -> str:
    instance, step = run.instance, run.undos.get(name) or run.steps.get(name)
    now = f"the workflow is {instance.state} at revision {instance.revision}"
    if step is not None:
        now = (
            f"{'the compensation of ' * step.undo}step {run.shown(name)!r} is {step.state} at activation {step.number}"
        )
    last = instance.recovery
    return now if last is None else f"{last.by!r} recovered the workflow at {to_text(last.at)}, and {now}"


def _recoverable(run: Run, request: Recover) -> list[Activation]:
    instance = run.instance
    if instance.state in ("SUCCEEDED", "CANCELLED"):
        raise _conflict(f"the workflow is {instance.state}: start a new one")
    if instance.state == "FAILED" and run.undos:
        raise _conflict("its steps have been compensated, so it cannot go on from them: start a new workflow")
    if instance.state == "FAILED" and _is_overdue(run):
        raise _conflict("the workflow's deadline has passed, and nothing moves a deadline: start a new workflow")
    if instance.state == "SETTLING":
        failed = [undo for undo in (interpreter.stuck_compensation(run),) if undo]
        active = [step for step in run.active.values() if step.undo or request.action == "SKIP"]
        hint = "while the workflow settles, only a compensation can be retried, and an active step skipped"
    else:
        failed, active = interpreter.failed_steps(run), list(run.active.values())
        hint = "recover names a step that failed or is still active"
        if request.action == "SKIP" and request.step and instance.code is None:
            failed += (step for step in run.steps.values() if step.skipped)  # To correct its output
    chosen = failed if request.step is None else [step for step in (*failed, *active) if step.name == request.step]
    if not chosen:
        raise _conflict(f"there is nothing here to recover: {hint}")
    if any((memory := run.map_memory.get(step.id)) and memory.in_flight for step in chosen):
        raise _conflict("the map has items in flight: wait for their tasks, or cancel or resolve them")
    if request.action != "SKIP" and not request.force:
        for job, job_id in (in_flight for step in chosen for in_flight in jobs.in_flight(run, step)):
            if job_id in run.held or not jobs.is_safe_to_repeat(run, job):
                raise _conflict(
                    f"{job_id} may still have its effect, and a retry could repeat it: "
                    "resolve or cancel it first, or pass `force`"
                )
    if request.action == "RESTART" and not request.force and any(step.child_recovered for step in chosen):
        raise _conflict("someone has recovered its child: go on with that by RETRY, or pass `force` to start another")
    if request.action == "RETRY":
        for step in (*chosen, *(_stopped(run) if instance.state == "FAILED" else ())):
            if step.child_left == "spent":
                cause = "was compensated or is past its deadline, and some of its steps were not undone"
                raise _conflict(f"a child of step {run.shown(step.name)!r} {cause}: {START_OVER}")
    return chosen


def _stopped(run: Run) -> list[Activation]:
    return [step for step in run.steps.values() if step.state == "CANCELLED"]


def _reopen(run: Run, by: dict[str, str], restart: Restart) -> None:
    """`restart` is for the steps that were stopped when the instance settled, which now start again."""
    run.instance = replace(run.instance, dismissal=None, recalled=False, lasting_step=None)
    run.change("RECOVERED", by, state="RUNNING", ending=None, error=None, completed_at=None, uncertain=False)
    run.to_undo = None
    for step in _stopped(run):
        if step.restart != restart:
            run.save(step, restart=restart)
    run.rebuild_ready()


def remember(run: Run, by: dict[str, str], key: str | None) -> None:
    last = run.instance.recovery
    recovery = Recovery(run.instance.revision, run.now, by["by"], with_key(last.keys if last else (), key))
    run.instance = replace(run.instance, recovery=recovery)


def _replace(run: Run, old: Activation, output: bytes | None, restart: Restart, by: dict[str, str]) -> None:
    node = run.plan.nodes[old.name]
    if old.restart != restart:
        old = run.save(old, restart=restart)
    if old.state == "ACTIVE":
        jobs.withdraw(run, old, "superseded")
        superseded = Failure("SUPERSEDED", "an operator gave the step a new activation")
        run.end(replace(old, uncertain=old.uncertain or old.busy), "CANCELLED", superseded)
    if output is None and old.undo:
        interpreter.activate(run, node, True, by)
    elif output is None:  # A step whose `when` could not be judged must not run just because it is retried.
        interpreter.reach(run, node, by=by)
    else:
        new = replace(interpreter.successor(run, node, old, old.undo), map_progress=old.map_progress, skipped=True)
        run.end(replace(new, act=run.instance.acts[-1]), "SUCCEEDED", output=output)
        if old.skipped:  # The steps that wait for it have now counted it twice.
            run.rebuild_ready()


def _conflict(message: str) -> Refused:
    return Refused("CONFLICT", message)
