"""Says what an instance is waiting for."""

from collections.abc import Iterator
from itertools import chain, islice

from orbit.domain.base import cut, to_text
from orbit.domain.tasks.explain import MEND_HANDLER, RESOLVE, SHOWN
from orbit.domain.tasks.records import INPUT_DOES_NOT_FIT
from orbit.domain.workflows import interpreter, jobs
from orbit.domain.workflows.records import Activation
from orbit.domain.workflows.run import Run
from orbit_sdk.wire.common import Cause, Failure

RECOVER = "mend the cause, then run `orbit workflows recover`"
WAITING_FOR_TASK = "WAITING_FOR_TASK"


def causes(run: Run) -> list[Cause]:
    steps = (of_step(run, each, f"step {each.name!r}") for each in islice(run.active.values(), SHOWN))
    return [*of_instance(run), *chain.from_iterable(steps)]


def of_instance(run: Run) -> list[Cause]:
    instance, found = run.instance, list[Cause]()
    if instance.state == "FAILED" and instance.error:
        can_go_on = instance.can_go_on(run.now) and interpreter.failed_steps(run)
        return [Cause("FAILED", f"the workflow failed: {instance.error.message}", RECOVER if can_go_on else None)]
    if instance.paused:
        found.append(Cause("PAUSED", "the workflow is paused", "run `orbit workflows resume`"))
    if run.held:
        message = f"{len(run.held)} of its tasks have an unknown outcome"
        found.append(Cause("RECONCILING", message, RESOLVE, tuple(sorted(run.held)[:SHOWN])))
    if run.unfit:
        message = f"{len(run.unfit)} of its tasks have an input that their handler cannot read"
        found.append(Cause(INPUT_DOES_NOT_FIT, message, MEND_HANDLER, tuple(sorted(run.unfit)[:SHOWN])))
    if stuck := interpreter.stuck_compensation(run):
        found.append(Cause("COMPENSATION_FAILED", _undo_failed(run, stuck), RECOVER))
    for child, why in islice(run.troubled.items(), SHOWN):
        found.append(Cause("CHILD_NEEDS_ATTENTION", _of_child(child, why), f"run `orbit workflows explain {child}`"))
    if instance.state == "SETTLING" and instance.error:
        found.append(Cause("SETTLING", f"the workflow is settling, since {instance.error.message}"))
    elif instance.state == "SETTLING" and instance.recalled and instance.code is None:
        found.append(Cause("SETTLING", "its parent has stopped it, and its started steps decide how it ends"))
    return found


def trouble(run: Run) -> Failure:
    """Why an instance that needs attention does. It has no counts, since its parent is told of each change."""
    if run.instance.is_blocked and run.instance.code and (problem := run.instance.code.problem):
        code, message = "BLOCKED", f"its code is blocked: {problem.error.message}"
    elif stuck := interpreter.stuck_compensation(run):
        code, message = "COMPENSATION_FAILED", _undo_failed(run, stuck)
    elif run.held:
        code, message = "RECONCILING", "a task of it has an unknown outcome"
    elif run.unfit:
        code, message = INPUT_DOES_NOT_FIT, "a task of it has an input that its handler cannot read"
    elif run.troubled:
        code, message = "CHILD_NEEDS_ATTENTION", _of_child(*next(iter(run.troubled.items())))
    else:
        code, message = "PAUSED", "its compensation waits until it is resumed"
    return Failure(code, cut(message, 1024))


def _undo_failed(run: Run, undo: Activation) -> str:
    return (
        f"the compensation of step {run.shown(undo.name)!r} failed: {undo.error.message if undo.error else undo.state}"
    )


def _of_child(child: str, why: Failure) -> str:
    return f"child workflow {child} needs a person, since {why.message}"


def of_step(run: Run, activation: Activation, step: str) -> Iterator[Cause]:
    signal = run.plan.nodes[activation.name].signal
    for queue in (queue for queue, waiting in run.blocked.items() if activation.id in waiting):
        yield Cause("QUEUE_FULL", f"{step} waits for room in queue {queue!r}", "raise the queue's `max_backlog`")
    in_flight = jobs.in_flight(run, activation)
    if tasks := tuple(job_id for job, job_id in in_flight if job.request and job_id not in run.held)[:SHOWN]:
        yield Cause(WAITING_FOR_TASK, f"{step} waits for task {tasks[0]}", None, tasks)
    if child := next((job_id for job, job_id in in_flight if job.child and job_id not in run.troubled), None):
        yield Cause("WAITING_FOR_CHILD", f"{step} waits for workflow {child}", f"run `orbit workflows explain {child}`")
    if activation.wake_at is not None:
        yield Cause("SLEEPING", f"{step} sleeps until {to_text(activation.wake_at)}")
    if signal is not None and not activation.undo:
        key = f" with correlation key {activation.correlation_key!r}" if activation.correlation_key else ""
        yield Cause("WAITING_FOR_SIGNAL", f"{step} waits for signal {signal!r}{key}", "run `orbit workflows signal`")
