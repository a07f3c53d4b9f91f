"""Applies a worker's turn. All of it is checked before any of it counts."""

import msgspec
from msgspec.structs import replace

from orbit.domain import arguments, values
from orbit.domain.access import Guard, reaches
from orbit.domain.base import Origin, Refused, bounded
from orbit.domain.code import news, signals
from orbit.domain.code.calls import CallNode
from orbit.domain.code.records import StoredState
from orbit.domain.code.run import CodeRun
from orbit.domain.definitions.expressions import encode
from orbit.domain.tasks import admission
from orbit.domain.workflows import interpreter, jobs, kept, steps
from orbit.domain.workflows.records import Activation
from orbit.domain.workflows.run import describe
from orbit.domain.workflows.signals import settle as settle_signal
from orbit_sdk.wire import code as wire
from orbit_sdk.wire.code import CANCEL, Began, Delivered, Dropped, Issued, Problem, Raised, Returned, Turn
from orbit_sdk.wire.common import NULL, Failure
from orbit_sdk.wire.tasks import SubmitTask
from orbit_sdk.wire.workflows import StartWorkflow

DROPPED = Failure("DROPPED", "the workflow's code no longer waits for it")
MOST_BUILDS = 20

_decode = msgspec.json.Decoder(Turn).decode


def take(run: CodeRun, text: bytes, reach: Guard, is_drive: bool) -> bool:
    """Tells whether the turn counted. `reach` has the queues of the worker's token."""
    code = run.code
    if run.instance.ending is not None or code.outcome is not None or (code.problem and not is_drive):
        return False
    turn = None
    try:
        turn = _decode(text)
        if turn.after != code.mark or not _has_seen_the_present(run, turn):
            return False
        if turn.problem is not None:
            block(run, turn.problem, turn.build)
            return True
        nodes = _checked(run, turn, reach)
    except (Refused, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        # Otherwise a drive follows, and gives the same turn.
        if is_drive:
            failure = Failure(error.code if isinstance(error, Refused) else "INVALID_ARGUMENT", str(error))
            block(run, Problem(failure), *([turn.build] if turn else builds(run)))
        return is_drive
    _apply(run, turn, nodes, reach)
    return True


def block(run: CodeRun, problem: Problem, *failed_builds: str) -> None:
    problem = replace(problem, error=bounded(problem.error))
    tried = tuple(dict.fromkeys((*run.code.tried, *failed_builds)))
    if run.code.problem is None or run.code.problem.error != problem.error:
        run.change("BLOCKED", describe(problem.error))
    run.update(problem=problem, tried=tried[-max(MOST_BUILDS, len(failed_builds)) :], must_drive=True)


def builds(run: CodeRun) -> list[str]:
    """Of the workflow's code, on the workers that are connected."""
    instance = run.instance
    names = run.environment.declarations.connected_handlers(run.queue, instance.version, wire.DRIVE_PREFIX)
    found = (name.removeprefix(wire.DRIVE_PREFIX).partition("/") for name in names)
    return sorted(build for build, _, workflow in found if build and workflow == instance.definition)


def _has_seen_the_present(run: CodeRun, turn: Turn) -> bool:
    """False if news that it delivered has changed since, as when a person retried the step or the signal expired."""
    seen: set[object] = set()
    for entry in turn.entries:
        if type(entry) is Delivered:
            node, signal = run.calls.get(entry.number), run.signals.get(run.id + (entry.id or ""))
            if entry.number in seen or (signal and signal.id in seen):
                return False
            seen.update((entry.number, signal and signal.id))
            if entry.number == CANCEL:
                is_true = run.code.cancel == "asked"
            elif node is None or run.steps[node.name].dropped:
                is_true = False
            elif node.name in run.ended:
                real = news.of_step(node, run.steps[node.name])
                is_true = (real.state, real.id) == (entry.state, entry.id)
            elif entry.state == "TIMED_OUT":
                is_true = node.kind == "SIGNAL" and node.call.due_at is not None and node.call.due_at <= run.now
            else:
                is_true = node.kind == "SIGNAL" and signal is not None and news.suits(node, signal)
            if not is_true:
                return False
    return True


def _checked(run: CodeRun, turn: Turn, reach: Guard) -> dict[int, CallNode]:
    nodes, size, seen = dict[int, CallNode](), run.kept_bytes, set[int]()
    for entry in turn.entries:
        if type(entry) is Issued:
            if entry.number != run.code.calls + len(nodes) + 1:
                raise Refused("INVALID_ARGUMENT", f"call {entry.number} is out of order")
            try:
                nodes[entry.number] = _checked_call(run, entry, reach)
            except Refused as refusal:
                raise Refused(refusal.code, f"{entry.name!r} at {entry.line}: {refusal.message}") from None
            size += len(entry.request)
        elif isinstance(entry, Dropped | Delivered):
            if entry.number in seen or not (
                entry.number in nodes or entry.number in run.calls or type(entry) is Delivered
            ):
                raise Refused("INVALID_ARGUMENT", f"call {entry.number} is not open")
            seen.add(entry.number)
    restart = "call `run.restart` once `run.restart_due` is true"
    if nodes and run.code.calls + len(nodes) > wire.MAX_CALLS:
        raise Refused("TOO_LARGE", f"the workflow is at its limit of {wire.MAX_CALLS} calls: {restart}")
    if nodes and run.code.size > wire.MAX_HISTORY_BYTES:
        raise Refused("TOO_LARGE", f"the workflow's history is at its limit of 256 MiB: {restart}")
    if nodes and (len(run.nodes) + len(nodes) - len(seen) > wire.MAX_OPEN_CALLS or size > kept.MAX_KEPT_BYTES):
        limit = f"{wire.MAX_OPEN_CALLS} calls that are open or have an undo, or 64 MiB of their values"
        raise Refused("TOO_LARGE", f"the workflow is at its limit of {limit}: use a semaphore, or child workflows")
    for value in (*turn.chunks, *[each.value for each in turn.answers], *([turn.state] if turn.state else ())):
        values.checked(value, "value")
    if isinstance(turn.ending, Returned):
        values.checked(turn.ending.value, "output")
    elif isinstance(turn.ending, Began):
        arguments.pack(turn.ending.input or NULL, turn.ending.arguments)
    return nodes


def _checked_call(run: CodeRun, call: Issued, reach: Guard) -> CallNode:
    node, environment = CallNode(call), run.environment
    values.check_key(call.name, "name")
    values.check_key(call.key, "key")
    if len(call.schema) > wire.MAX_SCHEMA_BYTES:
        raise Refused("TOO_LARGE", "`schema` is over the limit of 8 KiB: leave it out")
    queues: Guard = ()
    if isinstance(node.request, SubmitTask):
        admission.admit(node.request, Origin("caller", ""), "", run.now)
        if node.request.debounce_key is not None:
            raise Refused("INVALID_ARGUMENT", "a step cannot have a `debounce_key`")
        queues = (node.request.queue_id,)
    elif isinstance(node.request, StartWorkflow):
        if call.kind == "CALL" and run.instance.depth >= wire.MAX_DEPTH:
            raise Refused("TOO_LARGE", f"children nest past the limit of {wire.MAX_DEPTH}: loop with `run.restart`")
        child, _ = environment.library.start(node.request, Origin("caller", ""), "", run.now)
        queues = environment.library.find(child.definition, child.version).guard
    elif call.kind == "SEND" and not values.is_id(call.key or ""):
        raise Refused("INVALID_ARGUMENT", "the id of a workflow is 32 hex digits")
    if call.undo is not None and queues is not None:
        queues = (*queues, call.undo.queue_id)
    if not reaches(reach, queues):
        raise Refused("PERMISSION_DENIED", "the worker's token has no access to its queue: use one that has")
    if missing := [queue for queue in queues or () if queue not in environment.queues]:
        raise Refused("NOT_FOUND", f"there is no queue {missing[0][:255]!r}: create it, and recover the workflow")
    return node


def _apply(run: CodeRun, turn: Turn, nodes: dict[int, CallNode], reach: Guard) -> None:
    if run.code.problem is not None:
        run.change("UNBLOCKED")
    size, never_started = run.effects.size, {each.number for each in turn.entries if type(each) is Dropped}
    for entry in turn.entries:
        if type(entry) is Delivered:
            _deliver(run, entry)
            continue
        run.record(
            encode(Issued(entry.number, entry.kind, entry.name, entry.fingerprint) if type(entry) is Issued else entry)
        )
        if type(entry) is Issued and entry.number not in never_started:
            _open(run, nodes[entry.number])
        elif type(entry) is Dropped and entry.number in run.calls:
            _drop(run, run.calls[entry.number])
    run.record(encode(wire.Mark(turn.mark)))
    run.update(
        mark=turn.mark,
        has_run=True,
        calls=run.code.calls + len(nodes),
        size=run.code.size + run.effects.size - size,
        skipped=turn.skipped,
        partial=turn.partial,
        must_drive=turn.partial,
        problem=None,
        tried=(),
        reach=reach,
    )
    for number in turn.recalled:
        if number in run.calls:
            _recall(run, run.calls[number])
    for rejected in turn.rejected:
        if (signal := run.signals.get(run.id + rejected.signal_id)) and signal.state == "PENDING":
            settle_signal(run, replace(signal, start=None), "REJECTED", rejected.refusal)
    for answer in turn.answers:
        signals.answer(run, answer)
    run.effects.chunks += map(bytes, turn.chunks)
    if turn.state:
        run.effects.records[run.id] = StoredState(run.id, bytes(turn.state))
        run.update(has_state=True)
    if turn.ending is not None:
        _end(run, turn.ending)


def _open(run: CodeRun, node: CallNode) -> None:
    call = node.call
    run.add(node)
    own = {"call": encode(call), "wake_at": call.due_at, "correlation_key": call.key}
    step = run.save(Activation(run.id + run.new_id(run.now), node.name, node.kind, run.now), "STARTED", **own)
    run.watch(step)
    run.effects.opened.add(step.id)
    run.effects.work += 1


def _drop(run: CodeRun, node: CallNode) -> None:
    step = run.steps[node.name]
    is_unsafe = node.job is not None and not jobs.is_safe_to_repeat(run, node.job)
    step = run.save(step, dropped="unsafe" if is_unsafe else "safe")
    if step.state == "ACTIVE":
        steps.stop(run, step, "CANCELLED", DROPPED, "safe")


def _recall(run: CodeRun, node: CallNode) -> None:
    """An errand that has been asked for cannot be recalled."""
    step = run.steps[node.name]
    if step.state == "ACTIVE" and not step.closing and (node.job is not None or step.wake_at is None):
        steps.stop(run, step, "CANCELLED", news.RECALLED, is_recall=True)


def _deliver(run: CodeRun, entry: Delivered) -> None:
    """The time is the one that the code saw, which for a result that came with the turn is the worker's estimate."""
    at = entry.at
    if entry.number == CANCEL:
        run.update(cancel="delivered")
        run.record(encode(Delivered(CANCEL, at, "CANCELLED")))
        return
    node = run.calls[entry.number]
    if node.name not in run.ended and entry.state == "TIMED_OUT":
        run.end(run.steps[node.name], "TIMED_OUT")
    elif node.name not in run.ended:
        signal = run.signals[run.id + (entry.id or "")]
        signals.consume(run, signal, node.call.name, node.call.answers)
        run.end(run.steps[node.name], "SUCCEEDED", output=signal.payload)
        run.update(has_read_signal=True)
    run.retire(node, encode(replace(news.of_step(node, run.steps[node.name]), at=at, id=entry.id)))


def _end(run: CodeRun, ending: Returned | Raised | Began) -> None:
    if isinstance(ending, Raised):
        if ending.error is not None:
            interpreter.settle(run, "FAILED", bounded(ending.error))
        else:
            interpreter.settle(
                run, "CANCELLED", run.code.cancel_error or Failure("CANCELLED", "its code was cancelled"), "safe"
            )
        return
    run.update(outcome=encode(ending))
    for node in list(run.calls.values()):
        if not run.steps[node.name].dropped:
            _drop(run, node)
