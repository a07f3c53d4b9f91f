"""How each kind of step behaves. Maps are in `maps`. A `Fault` or `Refused` raised here fails the step."""

from typing import cast

from msgspec.structs import replace

from orbit.domain.base import MILLISECOND, SECOND, Ended, Origin, cut, to_micros
from orbit.domain.definitions.expressions import Fault, children, wrong_type
from orbit.domain.definitions.plan import Node
from orbit.domain.values import NULL
from orbit.domain.workflows import jobs, kept
from orbit.domain.workflows.records import Activation, Force, own_id
from orbit.domain.workflows.run import Local, Run, describe
from orbit_sdk.wire.code import PARTLY_DONE
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.definitions import FailStep, LoopStep, PollStep
from orbit_sdk.wire.workflows import StepState

ERRAND_AGAIN = 2 * SECOND


def stop(
    run: Run, activation: Activation, state: StepState, error: Failure, force: Force = "none", is_recall: bool = False
) -> None:
    """Ends a step in `state`, but only once all that it has in flight has reported a real outcome."""
    if jobs.in_flight(run, activation):
        # Code must undo a child that had its effect, even if it no longer waits for it.
        is_to_be_undone = run.instance.code is not None and run.plan.nodes[activation.name].undo is not None
        jobs.withdraw(run, activation, force, is_recall or is_to_be_undone)
        if activation.closing is None:
            run.save(activation, closing=state, error=error)
    else:
        run.end(activation, activation.closing or state, activation.error or error)


def trouble_event(ended: Ended) -> tuple[str, dict[str, str]]:
    if ended.error is None:
        return "CHILD_WENT_ON", {"child_id": ended.id}
    return "CHILD_NEEDS_ATTENTION", {"child_id": ended.id, **describe(ended.error)}


class Kind:
    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        """Fixes what must never change afterwards, such as times. `previous` is the activation being recovered."""
        return new

    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        """Starts whatever it can. It is not called while the instance is paused, or the step is closing."""

    def wake(self, run: Run, activation: Activation) -> None:
        run.runnable[activation.id] = None

    def take_ending(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        if not activation.busy or ended.id != activation.job:
            return
        if ended.state == "TROUBLE":
            run.note_job(ended.id, trouble=ended.error)
            run.save(activation, *trouble_event(ended), trouble=ended.error)
            return
        held, unfit = ended.state == "RECONCILING", ended.state == "UNFIT"
        if held or unfit or run.held or run.unfit or run.troubled:
            run.note_job(ended.id, held, unfit)
        if activation.held and ended.resolved and not held:
            activation, act = run.note_resolution(activation, ended)
            activation = run.save(activation, act=act, held=False)
            if ended.state == "QUEUED":
                return
        if held or unfit or ended.state == "QUEUED":
            event = "UNCERTAIN" if held else "INPUT_DOES_NOT_FIT" if unfit else "RESOLVED"
            run.save(activation, event, {"task_id": ended.id}, held=held, unfit=unfit)
            return
        activation = replace(activation, busy=False, held=False, unfit=False, trouble=None, child_left=ended.left)
        if ended.state == "SUCCEEDED":
            self.succeeded(run, node, activation, ended)
        else:
            self.failed(run, replace(activation, uncertain=activation.uncertain or ended.uncertain), ended)

    def succeeded(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        run.end(activation, "SUCCEEDED", output=ended.output)

    def failed(self, run: Run, activation: Activation, ended: Ended) -> None:
        if ended.state == "CANCELLED" and activation.closing:
            run.end(activation, activation.closing, ended.error if is_partly_done(ended) else activation.error)
        else:
            run.end(activation, "FAILED", ended.error)

    def start_job(
        self, run: Run, node: Node, activation: Activation, scope: Run | Local, default: bytes = NULL
    ) -> None:
        job = jobs.job_of(node, activation)
        if not activation.busy and jobs.may_launch(run, activation, job):
            if activation.child_left is not None and activation.job is not None:
                job_id = jobs.rejoin(run, activation, activation.job)
            else:
                value = default if activation.undo else jobs.input_of(job, scope, default)
                job_id = jobs.launch(run, activation, job, scope, value)
            run.save(activation, job=job_id, busy=True, rounds=activation.rounds + 1, wake_at=None, child_left=None)

    def carry_on(self, run: Run, activation: Activation, kind: str) -> None:
        """Records a round that did not end the step."""
        if activation.closing:
            run.end(activation, activation.closing, activation.error)
        else:
            run.save(activation, kind, {"round": str(activation.rounds), "job_id": activation.job or ""})
            run.runnable[activation.id] = None


class Work(Kind):
    """TASK and CALL."""

    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        return new if previous is None else with_child_of(previous, node, new)

    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        self.start_job(run, node, activation, run)


class Undo(Kind):
    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        given = node.state(run) if node.state else jobs.input_of(node.job, run)
        undone = None if node.state else node.job  # A loop's arguments belong to one of its rounds.
        self.start_job(
            run, node, activation, run, jobs.undo_input(undone, run, given, kept.output_of(run.steps[node.name]))
        )


class Timer(Kind):
    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        if previous is not None and previous.wake_at is not None:
            return replace(new, wake_at=previous.wake_at)
        if node.instant is not None:
            return replace(new, wake_at=to_micros(node.instant(run), "until"))
        assert node.duration is not None
        return replace(new, wake_at=run.now + node.duration(run) * MILLISECOND)

    def wake(self, run: Run, activation: Activation) -> None:
        run.end(activation, "SUCCEEDED", output=NULL)


class Wait(Kind):
    """SIGNAL. Signals themselves are matched in `signals`."""

    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        deadline = None if node.timeout is None else run.now + node.timeout(run) * MILLISECOND
        if previous is not None and was_cut_short(previous):
            deadline, new = previous.deadline, replace(new, rounds=previous.rounds, wake_at=previous.wake_at)
        return replace(new, deadline=deadline, correlation_key=node.correlation(run) if node.correlation else None)


class Poll(Wait):
    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        if activation.wake_at is None or activation.wake_at <= run.now:
            self.start_job(run, node, activation, run)

    def succeeded(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        step, reply = cast(PollStep, node.step), children(ended.output)
        status = reply.get("status") if isinstance(reply, dict) else None
        if isinstance(reply, dict) and status == b'"DONE"':
            run.end(activation, "SUCCEEDED", output=reply.get("output", ended.output))
        elif status != b'"PENDING"':
            run.save(activation)
            raise wrong_type(
                "POLL", 'a result like {"status": "PENDING"} or {"status": "DONE", "output": 1}', ended.output
            )
        elif activation.rounds >= step.max_rounds:
            run.end(activation, "TIMED_OUT", Failure("POLL_EXHAUSTED", f"still PENDING after {step.max_rounds} rounds"))
        else:
            wake_at = ended.at + step.interval_ms * MILLISECOND
            run.set_timer(wake_at, activation.id)
            self.carry_on(run, replace(activation, wake_at=wake_at), "PENDING")

    def failed(self, run: Run, activation: Activation, ended: Ended) -> None:
        withdrawn = ended.state == "CANCELLED" and activation.closing is not None
        super().failed(run, replace(activation, rounds=activation.rounds - withdrawn), ended)


class Loop(Kind):
    """The carried state is the activation's `output`."""

    def open(self, run: Run, node: Node, new: Activation, previous: Activation | None) -> Activation:
        if previous is None or previous.output is None:
            state = node.state(run) if node.state else NULL
            if not run.can_keep(len(state)):
                raise Fault("TOO_LARGE", f"`state` cannot be kept, since {kept.OVER_LIMIT}")
            return replace(new, output=state)
        at_limit = previous.error is not None and previous.error.code == "LOOP_LIMIT"
        new = replace(new, output=previous.output, rounds=0 if at_limit else previous.rounds)
        return new if at_limit else with_child_of(previous, node, new)

    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        state = activation.output or NULL
        self.start_job(run, node, activation, Local(run, state, activation.rounds), state)

    def succeeded(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        if not run.can_keep(len(ended.output), instead_of=len(activation.output or NULL)):
            lost = f"iteration {activation.rounds} succeeded, and a retry would repeat it. Its result is not kept"
            error = Failure("TOO_LARGE", f"{lost}, since {kept.OVER_LIMIT}")
            self.failed(run, replace(activation, uncertain=True), replace(ended, error=error))
            return
        activation, limit = run.save(activation, output=ended.output), cast(LoopStep, node.step).max_iterations
        assert node.until is not None
        if node.until(Local(run, ended.output, activation.rounds - 1)):
            run.end(activation, "SUCCEEDED")
        elif activation.rounds >= limit:
            last = cut(ended.output.decode(), 8192)
            message = f"`until` did not hold after {limit} iterations; the last state is {last}"
            run.end(activation, "FAILED", Failure("LOOP_LIMIT", message))
        else:
            self.carry_on(run, activation, "ITERATED")

    def failed(self, run: Run, activation: Activation, ended: Ended) -> None:
        super().failed(run, replace(activation, rounds=activation.rounds - 1), ended)


class Errand(Kind):
    """START and SEND, which only code has. The node is asked again until it answers, and does each only once."""

    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        if (activation.wake_at or 0) <= run.now and not run.holds_back(activation):
            run.effects.errands.append(Origin("workflow", run.id, own_id(activation)))
            run.set_timer(run.save(activation, wake_at=run.now + ERRAND_AGAIN).wake_at, activation.id)

    def take_ending(self, run: Run, node: Node, activation: Activation, ended: Ended) -> None:
        run.end(replace(activation, wake_at=None), "FAILED" if ended.error else "SUCCEEDED", ended.error, ended.output)


class Fail(Kind):
    def start_work(self, run: Run, node: Node, activation: Activation) -> None:
        code = cast(FailStep, node.step).code
        raise Fault(code, node.message(run) if node.message else code)


def with_child_of(previous: Activation, node: Node, new: Activation) -> Activation:
    """Hands a child that did not succeed on to the step's next activation."""
    left = previous.child_left
    # Format 1 did not record it, so the child is asked.
    if left is None and (previous.state == "FAILED" or (previous.kind == "CALL" and was_cut_short(previous))):
        left = "can_go_on"
    if node.job and node.job.child and previous.job and jobs.goes_on_with(left, previous.restart):
        return replace(new, job=previous.job, child_left=left)
    return new


STOPPED = Failure("STOPPED", "the workflow is ending")


def is_partly_done(outcome: Activation | Ended) -> bool:
    """It is a child that was recalled too late to stop a step, and too early to finish."""
    return outcome.state == "CANCELLED" and outcome.error is not None and outcome.error.code == PARTLY_DONE


def was_cut_short(activation: Activation) -> bool:
    """It was stopped through no fault of its own, so a new activation inherits its budgets."""
    return activation.state == "CANCELLED" and activation.error == STOPPED
