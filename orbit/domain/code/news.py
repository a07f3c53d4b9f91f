"""What the code has yet to see."""

from collections import deque
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Raw

from orbit.domain import values
from orbit.domain.code.calls import CallNode
from orbit.domain.code.run import CodeRun
from orbit.domain.workflows import steps
from orbit.domain.workflows.records import Activation, Signal, own_id
from orbit_sdk.wire.code import CANCEL, Delivered
from orbit_sdk.wire.common import Failure

RECALLED = Failure("RECALLED", "a time-out or a cancel stopped it")


def news_of(run: CodeRun) -> list[Delivered]:
    """In order of time. At one time, an outcome or a signal comes before a timer."""
    ended = [run.steps[name] for name in run.ended]
    ended = [step for step in ended if not (step.dropped or steps.was_cut_short(step))]
    news = [of_step(run.nodes[step.name], step) for step in ended if step.kind != "TIMER"]
    signals = list(_of_signal_waits(run)) if run.signal_waits else []
    news += (each for each in signals if each.state == "SUCCEEDED")
    news += (of_step(run.nodes[step.name], step) for step in ended if step.kind == "TIMER")
    news += (each for each in signals if each.state != "SUCCEEDED")
    if run.code.cancel == "asked":
        news.append(Delivered(CANCEL, run.code.cancel_at, "CANCELLED"))
    return sorted(news, key=attrgetter("at"))


def of_step(node: CallNode, step: Activation) -> Delivered:
    ended_at = step.ended_at or 0
    return Delivered(
        node.call.number,
        min(step.wake_at, ended_at) if step.kind == "TIMER" and step.wake_at else ended_at,
        "SUCCEEDED" if step.state in ("SUCCEEDED", "SKIPPED", "ACTIVE") else step.state,
        step.job,
        Raw(step.output or values.NULL),
        step.error,
        step.uncertain,
        (step.state == "CANCELLED" and step.error == RECALLED) or steps.is_partly_done(step),
    )


def suits(node: CallNode, signal: Signal) -> bool:
    call = node.call
    is_in_time = call.due_at is None or signal.created_at <= call.due_at
    return (
        signal.state == "PENDING"
        and signal.name == call.name
        and call.key in (None, signal.correlation_key)
        and is_in_time
    )


def _of_signal_waits(run: CodeRun) -> Iterator[Delivered]:
    """The oldest wait gets the oldest signal that suits it. Nothing is consumed until a turn says so."""
    pending: dict[str, deque[Signal]] = {}
    for signal in run.signals.values():
        if signal.state == "PENDING":
            pending.setdefault(signal.name, deque()).append(signal)
    for node in run.signal_waits.values():
        call, candidates = node.call, pending.get(node.call.name, deque())
        if taken := next((each for each in candidates if suits(node, each)), None):
            candidates.remove(taken)
            yield Delivered(call.number, taken.created_at, "SUCCEEDED", own_id(taken), Raw(taken.payload))
        elif call.due_at is not None and call.due_at <= run.now:
            yield Delivered(call.number, call.due_at, "TIMED_OUT")
