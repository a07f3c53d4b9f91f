"""`try`, `with`, and jumps out of a branch. A step fails when the workflow runs, long after Python could handle it."""

import inspect
from contextlib import ExitStack, suppress
from typing import Any

from orbit_sdk.flow.checks.bytecode import Op, reach
from orbit_sdk.flow.checks.calls import Call, package_of
from orbit_sdk.flow.checks.frames import Frame
from orbit_sdk.flow.values.references import Reference


def handles_errors(call: Call, op: Op, *, count_finally: bool) -> bool:
    """Whether a `try` or a context manager around the instruction would react to an exception."""
    for handler in op.handlers():
        if handler in call.code.managers:
            if _manager_reacts(call, call.code.managers[handler], op):
                return True
        elif (count_finally or _is_except(handler)) and not _logs_and_raises(call, handler):
            return True
    return False


def _logs_and_raises(call: Call, handler: Op) -> bool:
    ops = reach([handler], lambda op: op.next)
    calls = [op for op in ops if op.kind == "call" or op.kind == "CALL_FUNCTION_EX"]
    raises_again = all(op.next or op.kind == "RERAISE" or (op.kind, op.arg) == ("RAISE_VARARGS", 0) for op in ops)
    return raises_again and all(map(call.only_logs, calls))


def _is_except(handler: Op) -> bool:
    start = reach([handler], lambda op: op.next if len(op.next) == 1 and op.kind != "POP_TOP" else ())
    return handler.next[0].kind == "POP_TOP" or any(op.kind.startswith("CHECK_E") for op in start)


def _manager_reacts(call: Call, manager: Op, inside: Op) -> bool:
    is_made_here = manager.kind == "call"
    for thing in call.values(manager.inputs[0] if is_made_here else manager):
        maker: Any = thing if is_made_here else type(thing)
        if maker is ExitStack:
            calls = [op for op in call.code.ops if op.kind == "call" and op.offset < inside.offset]
            entered = [op.inputs[-1] for op in calls if op.inputs and op.inputs[0].arg == "enter_context"]
            return any(_manager_reacts(call, op, op) for op in entered if op.offset > manager.offset)
        if inspect.isclass(maker):
            leave = getattr(maker, "__exit__", None)
            return issubclass(maker, suppress) or (
                call.program.owns(leave) and _exit_reacts(Call.of(call.program, leave))
            )
        if call.program.owns(generator := getattr(maker, "__wrapped__", None)):
            inner = Call.of(call.program, generator)
            return inner.code is not call.code and any(
                handles_errors(inner, op, count_finally=False) for op in yields(inner)
            )
    return False


def _exit_reacts(call: Call) -> bool:
    if "__exit__" in call.raw.co_names:
        return False  # It hands over to another context manager, such as a block of the builder.
    details = call.raw.co_varnames[1 : call.raw.co_argcount + bool(call.raw.co_flags & inspect.CO_VARARGS)]
    returned = [(op.inputs or [op])[0] for op in call.code.ops if op.kind in ("RETURN_VALUE", "RETURN_CONST")]
    looks = any(op.kind == "load" and op.arg in details and call.affects_graph(op) for op in call.code.ops)
    return looks or any(op.arg not in (None, False) for op in returned)


def yields(call: Call) -> list[Op]:
    return [op for op in call.code.ops if op.kind == "YIELD_VALUE"]


def left_early(call: Call, entered_at: Op, left_at: Op) -> bool:
    """Whether a `with` that is ending goes on to other code than it would after swallowing an exception."""
    still_inside = set(left_at.handlers())
    ended = [each for each in entered_at.next[0].handlers() if each in call.code.managers and each not in still_inside]
    if not ended or left_at.kind != "call":
        return False
    usual = ended[-1]
    while usual.kind != "test":
        usual = usual.next[0]
    actual, usual = left_at.next[0], next(op for op in usual.next if _skip(op).kind != "RERAISE")
    # The compiler may have copied the code that follows, so the two are compared until they meet.
    while (actual := _skip(actual)) is not (usual := _skip(usual)):
        if (actual.kind, repr(actual.arg)) != (usual.kind, repr(usual.arg)) and len(actual.next) < 2:
            return True
        if len(actual.next) != 1 or len(usual.next) != 1:
            return (actual.kind, len(actual.next)) != (usual.kind, len(usual.next)) or (
                bool(actual.next) and actual.line != usual.line
            )
        actual, usual = actual.next[0], usual.next[0]
    return False


def _skip(op: Op) -> Op:
    passed = set()
    while op.kind in ("nothing", "POP_TOP", "POP_EXCEPT") and op not in passed:
        passed.add(op)
        op = op.next[0]
    return op


def is_cleaning_up(frame: Frame) -> bool:
    """Whether the frame runs as a `with` ends, and would also run after an exception."""
    caller = frame.frame.f_back
    by_contextlib = (
        caller is not None and "exit" in caller.f_code.co_name and package_of(caller.f_globals) == "contextlib"
    )
    if by_contextlib and (pauses := yields(frame)):
        return any(handler not in frame.code.managers for op in pauses for handler in op.handlers())
    return by_contextlib or frame.raw.co_name == "__exit__"


def yields_a_constant(frame: Frame, entered_at: Op) -> bool:
    caller = frame.frame.f_back
    if not frame.raw.co_flags & inspect.CO_GENERATOR or (caller and package_of(caller.f_globals) == "contextlib"):
        return False
    inside = [op for op in yields(frame) if op in frame.program.span(frame.code, entered_at, frame.op, False)]
    return any(Reference not in (type(v) for part in op.parts() for v in frame.values(part)) for op in inside)
