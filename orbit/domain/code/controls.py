"""What operators and parents can do to a code workflow, where that differs from a graph."""

from msgspec.structs import replace

from orbit.domain.base import Refused
from orbit.domain.code import signals
from orbit.domain.code.calls import shown_name
from orbit.domain.code.run import CodeRun
from orbit.domain.workflows import controls, interpreter, jobs, recovery
from orbit.domain.workflows.controls import Signature
from orbit.domain.workflows.records import Order
from orbit_sdk.wire.workflows import Recover


def apply_order(run: CodeRun, order: Order, by: Signature) -> None:
    """A cancel goes to the code, unless it is forced or there is no code to ask."""
    instance, code = run.instance, run.code
    can_ask = instance.ending is None and instance.completed_at is None and code.problem is None and code.mark
    if order.is_recall and instance.completed_at is None:
        run.instance = replace(instance, recalled=True)
    if order.signal is not None:
        signals.receive(run, order.signal)
    elif order.action != "cancel" or order.force == "all" or not can_ask:
        controls.apply_order(run, order, by)
        if order.action == "rejoin" and instance.completed_at is not None and run.instance.completed_at is None:
            _begin_again(run)
    elif code.cancel is None:
        if instance.paused:
            jobs.order_children(run, Order("resume"))
        run.sign("CANCEL", by)
        run.change("CANCEL_REQUESTED", by, state="SETTLING", paused=False)
        run.update(cancel="asked", cancel_at=run.now, cancel_error=controls.cancel_error(by))


def recover(run: CodeRun, request: Recover, by: Signature) -> bool:
    """With no `step`, a blocked instance is tried again, and `force` accepts the difference that blocks it."""
    instance, code = run.instance, run.code
    if request.step is not None:
        request = replace(request, step=_full_name(run, request.step))
    if instance.recovery is not None and request.idempotency_key in instance.recovery.keys:
        return False
    if instance.state == "FAILED" and not interpreter.failed_steps(run):
        raise Refused("CONFLICT", "its code has gone on from its last step and given up: start a new workflow")
    if request.step is not None or not instance.is_blocked:
        recovery.recover(run, request, by)
        if instance.completed_at is not None or code.problem is not None:
            _begin_again(run)
        return True
    assert code.problem is not None
    if request.action != "RETRY":
        raise Refused("INVALID_ARGUMENT", "a blocked workflow can only be tried again: leave `action` out")
    if request.force:
        if code.problem.number is None:
            raise Refused("CONFLICT", "only a call's name or arguments can be accepted: mend the code, or cancel")
        recovery.check_seen(run, request)
        by = {**by, "accepted": code.problem.error.message[:2000]}
        run.update(accepted=(*code.accepted, code.problem.number))
    run.sign("RETRY", by)
    run.change("RECOVERED", by)
    recovery.remember(run, by, request.idempotency_key)
    _begin_again(run)
    return True


def _begin_again(run: CodeRun) -> None:
    run.update(problem=None, tried=(), must_drive=True, losses=0, idle_drives=0, not_before=0)


def _full_name(run: CodeRun, name: str) -> str:
    """Of the calls with that name, the one that most needs a person."""
    stuck = interpreter.stuck_compensation(run)
    active = sorted(run.active.values(), key=lambda step: not (step.held or step.unfit))
    candidates = (*filter(None, [stuck]), *interpreter.failed_steps(run), *active)
    found = next(
        (step for step in candidates if shown_name(step.name) == name and (step.undo or not step.dropped)), None
    )
    if found is None:
        raise Refused("CONFLICT", f"the workflow has no open call of {name[:255]!r}: its code has gone past that")
    return found.name
