"""A code workflow's signals. It keeps in memory only those that are pending, and requests that it has yet to answer."""

from msgspec import json
from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import Origin, Refused, cut
from orbit.domain.code.records import SignalKey, signal_key_id
from orbit.domain.code.run import CodeRun
from orbit.domain.workflows import signals
from orbit.domain.workflows.records import Order, Signal, own_id
from orbit_sdk.wire.code import Answer
from orbit_sdk.wire.workflows import MAX_SIGNALS, SendSignal, StartWorkflow

UNANSWERED = "the workflow ended without an answer"


def check_room(run: CodeRun, request: SendSignal) -> None:
    """Nothing keeps out a signal that the code waits for, or else unread ones could block it for good."""
    times = 2 if any(node.call.name == request.name for node in run.signal_waits.values()) else 1
    size = run.signal_bytes + len(request.payload)
    if len(run.signals) >= times * MAX_SIGNALS or size > times * signals.MAX_SIGNAL_BYTES:
        limit = f"the workflow has {MAX_SIGNALS} signals, or 64 MiB of them, that it has not read"
        raise Refused("RESOURCE_EXHAUSTED", f"{limit}: try again once it has")


def receive(run: CodeRun, signal: Signal) -> Signal:
    """One with a `start` is kept even by an instance that is ending, which will pass it on."""
    signals.add(run, signal)
    if signal.idempotency_key is not None:
        key = SignalKey(signal_key_id(run.id, signal.idempotency_key), signal.id)
        run.effects.records[key.id] = key
    if run.instance.completed_at is not None:
        signals.settle(run, replace(signal, start=None), "REJECTED", f"the workflow is already {run.instance.state}")
    elif run.instance.ending is not None and signal.start is None:
        signals.settle(run, signal, "REJECTED", "the workflow is ending, and waits for no more signals")
    else:
        run.set_timer(signal.expires_at, signal.id)
    return run.signals[signal.id]


def consume(run: CodeRun, signal: Signal, step: str, answers: bool) -> None:
    """A request that is read as a plain signal is answered with null."""
    signal = replace(signal, reply=values.NULL) if signal.wants_reply and not answers else signal
    signals.settle(run, signal, "CONSUMED", None, step)


def answer(run: CodeRun, given: Answer) -> None:
    signal = run.signals.get(run.id + given.signal_id)
    if signal is not None and signal.awaits_reply:
        changes = {"reply": bytes(given.value)} if given.refusal is None else {"reason": cut(given.refusal, 4096)}
        signals.save(run, replace(signal, **changes), 3, "ANSWERED")


def offer_again(run: CodeRun) -> None:
    """After a restart, the new run reads the requests that the last one left unanswered."""
    for signal in [each for each in run.signals.values() if each.awaits_reply]:
        signals.save(run, replace(signal, state="PENDING", consumed_by=None, settled_at=None, expires_at=None), 3)


def close(run: CodeRun) -> None:
    """Call it at the end of each turn of the node."""
    if run.instance.completed_at is not None:
        for signal in [each for each in run.signals.values() if each.awaits_reply]:
            answer(run, Answer(own_id(signal), refusal=UNANSWERED))
        _pass_on(run, [each for each in run.signals.values() if each.start and each.state == "REJECTED"])
    for signal in [each for each in run.effects.records.values() if type(each) is Signal and not each.is_open]:
        if run.signals.pop(signal.id, None):
            run.signal_bytes -= len(signal.payload)
            run.effects.closed_signals.append(signal.id)
    if (open_ids := tuple(map(own_id, run.signals.values()))) != run.code.signals:
        run.update(signals=open_ids)


def _pass_on(run: CodeRun, unread: list[Signal]) -> None:
    """An instance that read none, though it began with one, would only be followed by another like it, for ever."""
    if not unread or not (run.code.has_read_signal or unread[0].created_at > run.instance.created_at):
        return
    request = json.decode(unread[0].start or b"", type=StartWorkflow)
    started = run.environment.library.start(request, Origin("caller", run.id), run.new_id(run.now), run.now)
    run.effects.children.append(started)
    for signal in unread:
        moved = replace(signal, id=started[0].id + own_id(signal), state="PENDING", reason=None, settled_at=None)
        run.effects.orders.append((started[0].id, Order("signal", signal=moved)))
        signals.save(run, replace(signal, reason=f"it was passed on to workflow {started[0].id}"), 3, "PASSED_ON")
