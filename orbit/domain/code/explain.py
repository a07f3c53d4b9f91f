"""Says what a code workflow is waiting for, and on which line."""

from itertools import islice

from msgspec.structs import replace

from orbit.domain.base import to_text
from orbit.domain.code.run import CodeRun
from orbit.domain.tasks.explain import SHOWN
from orbit.domain.workflows import explain
from orbit_sdk.wire.common import Cause

MEND_CODE = "deploy code that is mended, and it goes on by itself; or cancel it"
ACCEPT = "deploy code that matches the record; or use the record as it is, with `orbit workflows recover --force`"


def causes(run: CodeRun) -> list[Cause]:
    code, found = run.code, list[Cause]()
    if code.problem is not None and run.instance.is_blocked:
        fix = MEND_CODE if code.problem.number is None else ACCEPT
        found.append(Cause("BLOCKED", f"the workflow is blocked: {code.problem.error.message}", fix))
    found += explain.of_instance(run)
    if code.losses and code.drive is None and code.not_before > run.now and run.instance.ending is None:
        found.append(Cause("BACKOFF", f"its code did not finish, and runs again at {to_text(code.not_before)}"))
    if code.drive is not None:
        found.append(Cause(explain.WAITING_FOR_TASK, "it waits for a worker to run its code", None, (code.drive,)))
    if code.cancel == "asked" and run.instance.ending is None:
        found.append(Cause("CANCELLING", "its code is cancelled once the steps that have started have ended"))
    if run.held_back and run.abandoned:
        found.append(Cause("SETTLING", "no step starts until those that its code gave up have ended"))
    for step in islice(run.active.values(), SHOWN):
        call = run.nodes[step.name].call
        label = f"{'the undo of ' * step.undo}{call.name!r} at {call.line}"
        if call.kind == "SIGNAL" and run.instance.is_blocked:
            continue  # The signal may have come, and another would not help.
        if call.kind == "SIGNAL":
            key = f" with correlation key {call.key!r}" if call.key else ""
            until = "" if call.due_at is None else f" until {to_text(call.due_at)}"
            what = "request" if call.answers else "signal"
            message = f"it waits at {call.line} for {what} {call.name!r}{key}{until}"
            found.append(Cause("WAITING_FOR_SIGNAL", message, f"run `orbit workflows {what}`"))
        else:
            found += explain.of_step(run, step if call.kind == "TIMER" else replace(step, wake_at=None), label)
    if not found and run.instance.completed_at is None:
        return [Cause("WAITING_FOR_NOTHING", "its code waits, but for no step, timer or signal", "cancel it")]
    return found
