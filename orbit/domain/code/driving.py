"""Moves a code workflow on: takes what its drives and steps report, asks for the next drive, and ends it."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import MILLISECOND, SECOND, Ended, Origin, earliest
from orbit.domain.code import news, signals, turns
from orbit.domain.code.run import CodeRun, drive_of
from orbit.domain.definitions.expressions import encode
from orbit.domain.tasks import admission
from orbit.domain.tasks.records import DRIVE
from orbit.domain.workflows import interpreter
from orbit.domain.workflows.records import CodeState
from orbit_sdk.wire.code import Began, Delivered, Mark, Problem, Returned, drive_handler
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.tasks import Policy, SubmitTask

NEWS_PER_DRIVE = 1000
NEWS_BYTES = 1 << 20
MOST_LOSSES = 4
LONGEST_PAUSE = 30 * SECOND
POLICY = Policy("IDEMPOTENT", max_attempts=1, attempt_timeout_ms=300_000)

_decode_outcome = msgspec.json.Decoder(Returned | Began).decode


def take_ending(run: CodeRun, ended: Ended) -> None:
    if ended.origin.step != DRIVE:
        was_awaited = interpreter.take_ending(run, ended)
        if was_awaited and ended.turn is not None and run.nodes and _may_drive(run, ended):
            turns.take(run, ended.turn, ended.reach, False)
    elif ended.id == run.code.drive and ended.state != "QUEUED":
        run.update(drive=None)
        if ended.turn is not None and turns.take(run, ended.turn, ended.reach, True):
            run.update(losses=0, idle_drives=0, not_before=0)
        else:
            _note_no_progress(run, ended)


def advance(run: CodeRun) -> None:
    if run.held_back:
        run.runnable.update(run.held_back)
        run.held_back.clear()
    if len(run.runnable) > 1:  # The interpreter takes the last first, and steps should start in the order of the code.
        run.runnable = dict.fromkeys(sorted(run.runnable, reverse=True))
    interpreter.advance(run)
    if run.instance.ending is None and run.instance.completed_at is None:
        _go_on(run)
    if run.instance.ending is not None and run.code.drive is not None:
        _withdraw_drive(run)
    if run.signals or run.code.signals:
        signals.close(run)
    run.store_page()


def next_wake(run: CodeRun) -> int | None:
    is_waiting = run.code.not_before > run.now and run.instance.completed_at is None
    return earliest(interpreter.next_wake(run), run.code.not_before if is_waiting else None)


def _may_drive(run: CodeRun, ended: Ended) -> bool:
    """A worker that serves only a step's queue has no say in the workflow."""
    return ended.reach is None or run.queue in ended.reach


def _note_no_progress(run: CodeRun, ended: Ended) -> None:
    """Drives that were lost together are tried again at different times, so that only one at fault is lost again."""
    code = run.code
    losses, idle_drives = code.losses + (ended.state == "FAILED"), code.idle_drives + 1
    pause = 0 if idle_drives < 3 and ended.state != "FAILED" else min(LONGEST_PAUSE, 2**idle_drives * 250 * MILLISECOND)
    spread = int(ended.id[:24], 16) * 2654435761 % 1000
    run.update(losses=losses, idle_drives=min(idle_drives, 20), not_before=run.now + pause * (500 + spread) // 1000)
    if losses >= MOST_LOSSES:
        error = ended.error or Failure(ended.state, "")
        message = f"its code did not finish {losses} times in a row: {error.message}"
        turns.block(run, Problem(replace(error, message=message)), *turns.builds(run))
        run.update(losses=0, idle_drives=0, not_before=0)


def _go_on(run: CodeRun) -> None:
    for name in [name for name in run.ended if run.steps[name].dropped]:
        run.retire(run.nodes[name], None)
    code = run.code
    if code.problem is not None and code.cancel is not None:
        interpreter.settle(run, "CANCELLED", code.cancel_error or code.problem.error, "safe")
        interpreter.advance(run)
    elif run.instance.paused or run.turn_is_full():
        return
    elif code.outcome is not None:
        if not run.active:
            _end_or_restart(run, _decode_outcome(code.outcome))
    elif code.problem is not None:
        _try_other_code(run)
    elif code.drive is None and code.not_before <= run.now and (run.ended or run.signal_waits or _is_due(code)):
        _drive(run, "")


def _is_due(code: CodeState) -> bool:
    """Whether it needs a drive even if no call has news."""
    return code.must_drive or not code.has_run or code.cancel == "asked"


def _try_other_code(run: CodeRun) -> None:
    untried = [build for build in turns.builds(run) if build not in run.code.tried]
    if run.code.drive is not None and run.code.drive_build not in untried:
        _withdraw_drive(run)
    if untried and run.code.drive is None and run.code.not_before <= run.now:
        _drive(run, untried[0])


def _withdraw_drive(run: CodeRun) -> None:
    run.effects.withdrawals.append((run.code.drive_queue, run.code.drive or "", "none"))
    run.update(drive=None)


def _drive(run: CodeRun, build: str) -> None:
    code = run.code
    every = news.news_of(run)
    if code.has_run and not code.must_drive and all(each.number in code.skipped for each in every):
        return
    has_signals = any(each.state == "PENDING" for each in run.signals.values())
    drive = replace(drive_of(run.instance), news=_first_of(every, code.skipped), has_signals=has_signals)
    value = encode(replace(drive, history=tuple(map(Raw, run.short_history()))))
    instance, handler = run.instance, drive_handler(run.instance.definition, build)
    request = SubmitTask(
        handler, queue_id=run.queue, handler_version=instance.version, traceparent=instance.traceparent
    )
    origin = Origin("workflow", run.id, DRIVE)
    task, _ = admission.admit(request, origin, run.new_id(run.now), run.now, POLICY, presumed_safe=True)
    run.effects.tasks.append((replace(task, spec=replace(task.spec, input=values.inline(value))), value))
    run.effects.places[run.queue] = run.effects.places.get(run.queue, 0) + 1
    run.update(drive=task.id, drive_build=build, drive_queue=run.queue)


def _first_of(every: list[Delivered], skipped: tuple[int, ...]) -> tuple[Delivered, ...]:
    """News that was skipped before takes no room, or it could keep out what it waits for."""
    count = size = 0
    for index, each in enumerate(every):
        if count >= NEWS_PER_DRIVE or size >= NEWS_BYTES:
            return tuple(every[:index])
        if each.number not in skipped:
            count, size = count + 1, size + len(each.value) + (len(each.error.traceback or "") if each.error else 0)
    return tuple(every)


def _end_or_restart(run: CodeRun, outcome: Returned | Began) -> None:
    if run.code.drive is not None:
        _withdraw_drive(run)
    if isinstance(outcome, Returned):
        run.update(outcome=None)
        interpreter.finish(run, "SUCCEEDED", bytes(outcome.value))
        return
    library, old = run.environment.library, run.code
    newest = library.find(run.instance.definition, None)
    plan = library.plan(newest)
    if plan.definition.code is None or (old.reach is not None and not set(newest.queues) <= set(old.reach)):
        newest, plan = library.find(newest.name, run.instance.version), run.plan
    run.clear_history()
    run.use_plan(plan)
    run.change("RESTARTED", {"version": str(newest.version)}, version=newest.version)
    mark = run.new_id(run.now)
    run.record(encode(replace(outcome, at=run.now, run=old.run + 1)))
    run.record(encode(Mark(mark)))
    cancel = old.cancel and "asked"  # The new run has not been told.
    run.update(
        mark=mark,
        run=old.run + 1,
        calls=0,
        size=0,
        outcome=None,
        accepted=(),
        skipped=(),
        has_run=False,
        cancel=cancel,
    )
    signals.offer_again(run)
    _drive(run, "")
