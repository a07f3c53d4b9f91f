"""Signals: each is PENDING, and then once CONSUMED, REJECTED or EXPIRED."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import Refused, cut, to_micros
from orbit.domain.definitions.expressions import Fault
from orbit.domain.definitions.plan import Node
from orbit.domain.tasks.admission import key_conflict
from orbit.domain.workflows import jobs, kept
from orbit.domain.workflows.records import Activation, Signal, own_id
from orbit.domain.workflows.run import Run
from orbit_sdk.wire.workflows import MAX_SIGNALS, SendSignal, SignalState

# All of an instance's signals are in memory while it is, and those still pending are rewritten together at its end.
MAX_SIGNAL_BYTES = 64 << 20


class Finished(Refused):
    """The instance has ended, so a signal that may start another should."""


def check(run: Run, request: SendSignal) -> Signal | None:
    """Refuses a bad signal, and gives the original of a repeated one."""
    check_fields(request)
    if request.wants_reply:
        raise Refused("INVALID_ARGUMENT", "a graph cannot reply to a request: send it a plain signal")
    for signal in run.signals.values() if request.idempotency_key else ():
        if signal.idempotency_key == request.idempotency_key:
            return checked_repeat(request, signal)
    _check_room(run, new_signal(run, request))
    return None


def check_fields(request: SendSignal) -> None:
    values.checked(request.payload, "payload")
    for field in ("name", "correlation_key", "idempotency_key"):
        values.check_key(getattr(request, field), field)
    if request.expires_at is not None:
        to_micros(request.expires_at, "expires_at")


def checked_repeat(request: SendSignal, original: Signal) -> Signal:
    alike = (original.name, original.correlation_key) == (request.name, request.correlation_key)
    if (
        not alike
        or original.wants_reply != request.wants_reply
        or not values.same(original.payload, bytes(request.payload))
    ):
        raise key_conflict(f"signal {own_id(original)}")
    return original


def new_signal(run: Run, request: SendSignal, sender: str | None = None, start: bytes | None = None) -> Signal:
    if start is not None and run.instance.completed_at is not None:
        raise Finished("CONFLICT", f"the workflow is already {run.instance.state}")
    return Signal(
        run.id + run.new_id(run.now),
        request.name,
        bytes(request.payload),
        request.correlation_key,
        request.idempotency_key,
        run.now,
        None if request.expires_at is None else to_micros(request.expires_at, "expires_at"),
        wants_reply=request.wants_reply,
        start=start,
        sender=sender,
    )


def add(run: Run, signal: Signal) -> None:
    run.instance = replace(run.instance, signals=run.instance.signals + 1)
    run.signal_bytes += len(signal.payload)
    save(run, signal, 1)


def _check_room(run: Run, signal: Signal) -> None:
    """Signals that were of no use must not keep out one that is, and nothing keeps out the one that a step awaits."""
    if _fits(run.signals.values(), signal):
        return
    waits, is_live = _open_waits(run, signal.name), run.instance.completed_at is None
    takers = (wait for wait in waits if _correlates(wait, signal) and not _misfit(run.plan.nodes[wait.name], signal))
    if (signal.expires_at is None or signal.expires_at > run.now) and next(takers, None):
        if run.can_keep(len(signal.payload)):
            return
        raise Refused("TOO_LARGE", f"`payload` cannot be kept, since {kept.OVER_LIMIT}")
    reason = "no waiting step can take this one" if waits or not is_live else _why_never_taken(run, signal)
    useful = [each for each in run.signals.values() if each.state != "REJECTED"]
    if reason is None and _fits(useful, signal) and _fits(run.signals.values(), signal, times=2):
        return
    limit = f"the workflow is at its limit of {MAX_SIGNALS} signals, or 64 MiB of them"
    raise Refused("RESOURCE_EXHAUSTED", f"{limit}, and {reason}" if reason else f"{limit}: use child workflows")


def _fits(signals: Collection[Signal], new: Signal, times: int = 1) -> bool:
    size = sum(len(each.payload) for each in (*signals, new))
    return len(signals) < times * MAX_SIGNALS and size <= times * MAX_SIGNAL_BYTES


def _open_waits(run: Run, name: str) -> list[Activation]:
    return [wait for wait_id in run.waits.get(name, ()) if not (wait := run.active[wait_id]).closing]


def receive(run: Run, request: SendSignal, sender: str) -> str:
    add(run, signal := new_signal(run, request, sender))
    open_waits = _open_waits(run, signal.name)
    matching = [wait for wait in open_waits if _correlates(wait, signal)]
    if run.instance.completed_at is not None:
        settle(run, signal, "REJECTED", f"the workflow is already {run.instance.state}")
    elif matching:
        _offer(run, signal, matching)
    elif open_waits:
        settle(run, signal, "REJECTED", f"step {open_waits[0].name!r} waits for another `correlation_key`")
    elif reason := _why_never_taken(run, signal):
        settle(run, signal, "REJECTED", reason)
    else:
        run.set_timer(signal.expires_at, signal.id)
    return signal.id


def take_early(run: Run, wait: Activation, name: str) -> None:
    """Gives a wait that has just opened the oldest signal that suits it."""
    for signal in [signal for signal in run.signals.values() if signal.state == "PENDING" and signal.name == name]:
        if wait.id in run.active and _correlates(wait, signal):
            _offer(run, signal, [wait])


def reject_unwanted(run: Run) -> None:
    """Rejects the pending signals whose last wait has just ended."""
    names, run.ended_waits = run.ended_waits, set()
    for signal in [signal for signal in run.signals.values() if signal.state == "PENDING" and signal.name in names]:
        if next(_waits_to_come(run, signal.name), None) is None:
            settle(run, signal, "REJECTED", "every step that waits for it has ended")


def reject_pending(run: Run) -> None:
    for signal in [signal for signal in run.signals.values() if signal.state == "PENDING"]:
        settle(run, signal, "REJECTED", "the workflow ended with nothing waiting for it")


def expire(run: Run, signal: Signal) -> None:
    settle(run, signal, "EXPIRED", "`expires_at` passed before a step waited for it")


def settle(run: Run, signal: Signal, state: SignalState, reason: str | None, winner: str | None = None) -> None:
    save(run, replace(signal, state=state, reason=reason, consumed_by=winner, settled_at=run.now), 2)


def _waits_to_come(run: Run, name: str) -> Iterator[Node]:
    """A wait that failed or was stopped counts, since a recovery opens it again."""
    for node in run.plan.waits.get(name, ()):
        if node.name not in run.steps or run.steps[node.name].state not in node.passes:
            yield node


def _why_never_taken(run: Run, signal: Signal) -> str | None:
    """A sender must not be told that a signal is pending when nothing will ever read it."""
    if run.instance.ending is not None:
        return "the workflow is ending, and waits for no more signals"
    reason = None
    for node in _waits_to_come(run, signal.name):
        if (reason := _other_key(run, node, signal) or _misfit(node, signal)) is None:
            return None
    if reason is not None:
        return reason
    if signal.name in run.plan.waits:
        return "every step that waits for it has ended"
    takes = ", ".join(map(repr, islice(run.plan.waits, 10))) or "none"
    reason = f"no step of this workflow waits for a signal of that name (it takes {takes})"
    in_flight = (flight for activation in run.active.values() for flight in jobs.in_flight(run, activation))
    child = next((job_id for job, job_id in in_flight if job.child), None)
    return (
        reason if child is None else f"{reason}, and signals do not pass to children: send it to one, such as {child}"
    )


def _other_key(run: Run, node: Node, signal: Signal) -> str | None:
    with suppress(Fault, Refused):  # The step will fail over it.
        if (
            node.correlation
            and node.correlation_is_known
            and node.correlation(run) not in (None, signal.correlation_key)
        ):
            return f"step {node.name!r} waits for another `correlation_key`"
    return None


def _misfit(node: Node, signal: Signal) -> str | None:
    mismatch = node.schema.mismatch(signal.payload) if node.schema else None
    return mismatch and cut(f"`payload` does not fit the schema of step {node.name!r} {mismatch}", 1024)


def _correlates(wait: Activation, signal: Signal) -> bool:
    return wait.correlation_key in (None, signal.correlation_key)


def _offer(run: Run, signal: Signal, waits: list[Activation]) -> None:
    if signal.expires_at is not None and signal.expires_at <= run.now:
        expire(run, signal)
        return
    reason = None
    for wait in waits:
        if (reason := _misfit(run.plan.nodes[wait.name], signal)) is None:
            settle(run, signal, "CONSUMED", None, wait.name)
            jobs.withdraw(run, wait, "safe")  # A poll's query in flight has lost the race.
            run.end(wait, "SUCCEEDED", output=signal.payload)
            return
    settle(run, signal, "REJECTED", reason)


def save(run: Run, signal: Signal, revision: int, event: str | None = None) -> None:
    run.signals[signal.id] = run.effects.records[signal.id] = signal
    details = {"correlation_key": signal.correlation_key, "consumed_by": signal.consumed_by, "reason": signal.reason}
    if revision == 1:
        details["by"] = signal.sender
    detail = {name: text for name, text in details.items() if text is not None}
    run.event("workflow_signal", own_id(signal), revision, event or signal.state, signal.name, detail)
