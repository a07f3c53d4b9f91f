"""Moves an instance on: applies results, fires timers, activates steps, settles, compensates and ends."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Literal

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import MILLISECOND, Ended, Refused, earliest
from orbit.domain.definitions.expressions import Fault
from orbit.domain.definitions.plan import Node
from orbit.domain.workflows import jobs, signals, steps
from orbit.domain.workflows.maps import Map, has_every_result
from orbit.domain.workflows.records import PAGE, Activation, Force
from orbit.domain.workflows.run import Run, describe, failure_of
from orbit_sdk.wire.code import PARTLY_DONE
from orbit_sdk.wire.common import Failure

KINDS: dict[str, steps.Kind] = {
    "TASK": steps.Work(),
    "CALL": steps.Work(),
    "TIMER": steps.Timer(),
    "SIGNAL": steps.Wait(),
    "POLL": steps.Poll(),
    "LOOP": steps.Loop(),
    "FAIL": steps.Fail(),
    "MAP": Map(),
    "START": steps.Errand(),
    "SEND": steps.Errand(),
}
UNDO = steps.Undo()

TIMED_OUT = Failure("TIMED_OUT", "the step's deadline passed")
DEADLINE_EXCEEDED = Failure("DEADLINE_EXCEEDED", "the workflow's `timeout_ms` passed")
RECALLED_BY_PARENT = Failure("CANCELLED", "its parent stopped it before it had finished")


def begin(run: Run) -> None:
    run.change("STARTED")


def take_ending(run: Run, ended: Ended) -> bool:
    """Tells whether the ending was for an active step."""
    activation = run.active.get(run.id + ended.origin.step)
    if activation is not None and ended.state != "RECOVERED":
        if run.instance.recalled and _leaves_lasting_effect(run, activation, ended):
            run.instance = replace(run.instance, lasting_step=run.shown(activation.name))
        _guarded(run, activation, _kind(activation).take_ending, ended)
    return activation is not None


def advance(run: Run) -> None:
    """Does all that can be done now. Call it after results, so that a stored result is judged before a time-out."""
    has_deadline = run.instance.deadline is not None
    while run.instance.completed_at is None:
        if run.failure is not None:
            failure, run.failure = run.failure, None
            settle(run, "FAILED", failure)
        elif run.turn_is_full() or not (
            ((run.timers or has_deadline) and _fire_timer(run))
            or ((run.runnable or run.ready) and _start_next(run))
            or (not run.active and _wind_up(run))
        ):
            break
    if run.ended_waits:
        signals.reject_unwanted(run)


def settle(
    run: Run, ending: Literal["FAILED", "CANCELLED"], error: Failure, force: Force = "none", by: Any = None
) -> None:
    """Starts nothing new, and stops what it can. The first cause decides how the instance ends."""
    if run.instance.ending is None:
        run.change("SETTLING", {**describe(error), **(by or {})}, state="SETTLING", ending=ending, error=error)
    elif force == "none":
        return
    cut_short = error is DEADLINE_EXCEEDED
    for activation in [activation for activation in run.active.values() if not activation.undo]:
        steps.stop(run, activation, "CANCELLED", error if cut_short else steps.STOPPED, force)


def activate(run: Run, node: Node, undo: bool = False, by: dict[str, str] | None = None) -> None:
    previous = (run.undos if undo else run.steps).get(node.name)
    new = successor(run, node, previous, undo)
    if by is not None:  # A recovery has just signed the instance.
        new = replace(new, act=run.instance.acts[-1])
    try:
        if undo:
            new = replace(new, deadline=run.instance.undo_deadline)
        new = run.save(_kind(new).open(run, node, new, previous), "STARTED", by)
    except (Fault, Refused) as error:
        run.end(new, "FAILED", Failure(error.code, str(error)))
        return
    run.watch(new)
    if node.signal is not None and run.signals and not undo:
        signals.take_early(run, new, node.signal)


def successor(run: Run, node: Node, previous: Activation | None, undo: bool = False) -> Activation:
    new = Activation(run.id + run.new_id(run.now), node.name, node.kind, run.now)
    if previous is not None:
        new = replace(new, number=previous.number + 1, uncertain=previous.uncertain, call=previous.call)
    return replace(new, undo=True, call=run.steps[node.name].call) if undo else new


def next_wake(run: Run) -> int | None:
    """When the instance next has something to do by itself. It is 0 if it has now."""
    instance = run.instance
    if instance.completed_at is not None:
        return None
    if run.turn_is_full():
        return 0
    deadline = instance.deadline if instance.ending is None and (instance.deadline or 0) > run.now else None
    return earliest(run.timers.next_time(partial(_is_live, run)), deadline) if run.timers else deadline


def stuck_compensation(run: Run) -> Activation | None:
    undo = run.undos.get(run.to_undo[-1].name) if run.to_undo else None
    return undo if undo is not None and undo.state not in ("ACTIVE", "SUCCEEDED") else None


def needs_attention(run: Run) -> bool:
    return bool(
        run.held or run.unfit or run.troubled or (run.to_undo and (run.instance.paused or stuck_compensation(run)))
    )


def failed_steps(run: Run) -> list[Activation]:
    nodes = run.plan.nodes
    return [
        step
        for step in run.steps.values()
        if step.state in ("FAILED", "TIMED_OUT") and step.state not in nodes[step.name].passes
    ]


def _leaves_lasting_effect(run: Run, activation: Activation, ended: Ended) -> bool:
    """Steps with which code cleans up after its cancel do not count."""
    node, code = run.plan.nodes[activation.name], run.instance.code
    is_clean_up = code is not None and code.cancel == "delivered" and not activation.closing
    if node.job is None or node.undo or activation.undo or is_clean_up or ended.origin.index == PAGE:
        return False
    if node.job.child:
        return ended.state == "SUCCEEDED" or steps.is_partly_done(ended)
    may_have_run = ended.state == "SUCCEEDED" or (ended.uncertain and ended.state in ("FAILED", "CANCELLED"))
    return may_have_run and not jobs.is_safe_to_repeat(run, node.job)


def _kind(activation: Activation) -> steps.Kind:
    return UNDO if activation.undo and activation.kind != "MAP" else KINDS[activation.kind]


def _guarded(run: Run, activation: Activation, act: Callable[..., None], *arguments: Any) -> None:
    try:
        act(run, run.plan.nodes[activation.name], activation, *arguments)
    except (Fault, Refused) as error:
        steps.stop(run, run.active[activation.id], "FAILED", Failure(error.code, str(error)))


def _is_live(run: Run, timer: tuple[int, str]) -> bool:
    at, record_id = timer
    if activation := run.active.get(record_id):
        return activation.closing is None and at in (activation.wake_at, activation.deadline)
    return record_id in run.signals and run.signals[record_id].state == "PENDING"


def _fire_timer(run: Run) -> bool:
    """Fires the earliest that is due, be it a step's or the instance's own deadline."""
    deadline = run.instance.deadline if run.instance.ending is None else None
    due = run.timers.pop_due(run.now if deadline is None else min(run.now, deadline), partial(_is_live, run))
    if due is None:
        if deadline is None or run.now < deadline or all(map(has_every_result, run.active.values())):
            return False
        settle(run, "FAILED", DEADLINE_EXCEEDED)
        return True
    at, record_id = due
    run.effects.work += 1
    activation = run.active.get(record_id)
    if activation is None:
        signals.expire(run, run.signals[record_id])
    elif at == activation.deadline:
        steps.stop(run, activation, "TIMED_OUT", TIMED_OUT)
    else:
        _kind(activation).wake(run, activation)
    return True


def _start_next(run: Run) -> bool:
    instance = run.instance
    overdue = instance.deadline is not None and instance.deadline <= run.now and instance.ending is None
    if instance.paused and not overdue:
        return False
    if run.runnable:
        activation = run.active.get(run.runnable.popitem()[0])
        if activation is not None and activation.closing is None:
            if run.blocked:
                run.unblock(activation.id)
            _guarded(run, activation, _kind(activation).start_work)
        return True
    if not run.ready or instance.ending is not None:
        return False
    reach(run, run.ready.popleft(), overdue)
    return True


def reach(run: Run, node: Node, overdue: bool = False, by: dict[str, str] | None = None) -> None:
    """Activates or skips a step whose inputs have settled."""
    run.effects.work += 1
    try:
        wanted = _is_wanted(run, node)
    except (Fault, Refused) as error:
        run.end(successor(run, node, run.steps.get(node.name)), "FAILED", Failure(error.code, str(error)))
        return
    if not wanted:
        run.end(successor(run, node, run.steps.get(node.name)), "SKIPPED")
    elif overdue:
        settle(run, "FAILED", DEADLINE_EXCEEDED)
    elif run.instance.recalled and run.instance.code is None:
        settle(run, "CANCELLED", RECALLED_BY_PARENT)
    else:
        activate(run, node, False, by)


def _is_wanted(run: Run, node: Node) -> bool:
    latest = run.steps
    if node.routed_from:
        if not any(latest[name].state == state for name, state in node.routed_from):
            return False
    elif node.needs and not node.always and not any(latest[name].state == "SUCCEEDED" for name in node.needs):
        return False
    return node.when is None or node.when(run)


def _wind_up(run: Run) -> bool:
    """With nothing in flight, takes the next step towards the end. Tells whether it took one."""
    instance = run.instance
    if instance.ending is not None:
        return _compensate(run)
    if instance.code is not None:  # Its function says when it ends.
        return False
    if run.ready or (instance.paused and (instance.deadline is None or run.now < instance.deadline)):
        return False
    if unrecovered := failed_steps(run):
        settle(run, "FAILED", failure_of(unrecovered[0]))
        return True
    if instance.recalled and any(step.state == "CANCELLED" for step in run.steps.values()):
        settle(run, "CANCELLED", RECALLED_BY_PARENT)
        return True
    try:
        finish(run, "SUCCEEDED", values.checked(run.plan.output(run), "output", derived=True))
    except (Fault, Refused) as error:
        settle(run, "FAILED", Failure(error.code, f"`output`: {error}"))
    return True


def _compensate(run: Run) -> bool:
    """Undoes steps one at a time, newest first: a step is always activated after those that it depends on."""
    if run.to_undo is None:
        owed = filter(left_effects, run.steps.values()) if run.plan.compensates else ()
        run.to_undo = sorted((step for step in owed if run.plan.nodes[step.name].undo), key=attrgetter("id"))
    while run.to_undo and (undo := run.undos.get(run.to_undo[-1].name)) and undo.state == "SUCCEEDED":
        run.to_undo.pop()
    if not run.to_undo:
        finish(run, run.instance.ending or "FAILED", values.NULL)
        return True
    if run.instance.paused or stuck_compensation(run):
        return False
    if run.instance.undo_deadline is None:
        renew_undo_budget(run, "COMPENSATING")
    activate(run, run.plan.nodes[run.to_undo[-1].name], undo=True)
    return True


def renew_undo_budget(run: Run, event: str, by: dict[str, str] | None = None) -> None:
    run.change(event, by, undo_deadline=run.now + run.plan.definition.compensation_timeout_ms * MILLISECOND)


def left_effects(step: Activation) -> bool:
    partly_done = step.map_progress.succeeded if step.map_progress else step.kind == "LOOP" and step.rounds
    return step.state == "SUCCEEDED" or step.uncertain or bool(partly_done) or steps.is_partly_done(step)


def finish(run: Run, state: Literal["SUCCEEDED", "FAILED", "CANCELLED"], output: bytes) -> None:
    if run.signals:
        signals.reject_pending(run)
    error, lasting = run.instance.error, run.instance.lasting_step
    if state == "CANCELLED" and lasting is not None:
        error = Failure(PARTLY_DONE, f"it was stopped too late for step {lasting!r}, and has not undone that step")
    uncertain = error is not None and any(step.uncertain and step.name not in run.undos for step in run.steps.values())
    run.change(
        state,
        describe(error) if error else None,
        state=state,
        output=output,
        error=error,
        completed_at=run.now,
        paused=False,
        uncertain=uncertain,
        no_failed_step=state == "FAILED" and not failed_steps(run),
    )
