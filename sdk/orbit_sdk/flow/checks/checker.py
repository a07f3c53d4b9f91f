"""Checks the user's running functions each time that they call the builder or read a reference.

The bytecode tells which instructions may have run since the last check. They are searched for tests that Python
evaluated too early, and for uses of what a branch changed. Snapshots before and after each branch find the changes.
"""

import decimal
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any, NoReturn, TypeVar

from orbit_sdk.building import current_checker
from orbit_sdk.flow.checks import control_flow, early_evaluation
from orbit_sdk.flow.checks.bytecode import Op
from orbit_sdk.flow.checks.caches import is_filled_cache
from orbit_sdk.flow.checks.calls import Call, Program, package_of
from orbit_sdk.flow.checks.frames import EITHER_WAY, Frame
from orbit_sdk.flow.checks.snapshots import MAX_PATHS, UNSET, Parts, Results, Snapshot, differences
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.graph import Block, Graph
from orbit_sdk.flow.values.references import Reference

T = TypeVar("T")

_CATCH_A_STEP = (
    "cannot handle a step's failure, which comes only when the workflow runs. Move the step out of it, and write "
    "`with w.failed(result):` for `except`, a step after that block for `finally`, or compensate=... to undo"
)
_DEBUGGERS = ("bdb", "pdb", "_pydevd_bundle")


@dataclass
class BranchStart:
    """The variables and objects at the start of a branch."""

    frames: dict[Frame, tuple[Op, Parts]]
    snapshot: Snapshot
    rounding: object


class Checker:
    """After `budget` items of large collections, branches check only their ends, and the build's end the rest."""

    def __init__(self, graph: Graph, *, budget: float = 100_000, is_on: bool = True) -> None:
        self.program, self.results, self.is_on = Program(), Results(graph), is_on
        self._graph, self._budget = graph, budget
        self._large: dict[int, Snapshot] = {}
        self._root: FrameType | None = None
        self._frames: dict[FrameType, Frame] = {}
        self._stack: list[Frame] = []
        self._seen: set[int] = set()
        self._refusal: BuildError | None = None

    def run(self, function: Callable[..., T], /, *arguments: object, **by_name: object) -> T:
        """Raises the first refusal even if the function caught it."""
        self._root, token = sys._getframe(), current_checker.set(self)
        self.program = Program(function)
        try:
            result = function(*arguments, **by_name)
        except BuildError as error:
            raise self._refusal or error from (self._refusal or error).__cause__
        except Exception:
            self._finish()
            raise
        else:
            self._finish()
            self.check_function(function, *arguments, **by_name)
            return result
        finally:
            self._root = None
            current_checker.reset(token)

    def refuse(self, message: str) -> NoReturn:
        error = BuildError(message)
        self._refusal = self._refusal or error
        raise error

    def refuse_use(self, message: str) -> NoReturn:
        """Only the user's own code may not catch this refusal. A logger or a debugger may."""
        if (frames := self._check_frames()) and frames[0].frame is _outside_sdk():
            self.refuse(message)
        raise BuildError(message)

    def refuse_handler_call(self, name: str) -> NoReturn:
        self.refuse(
            f"Calling {name} would run it now, and not when the workflow runs. Write w.task(name, {name}, input). "
            "To compute a constant while building, call a plain function"
        )

    def missed_a_change(self) -> bool:
        """Whether an item of a large collection changed at a time when branches were not looking at it."""
        for key, snapshot in self._large.items():
            for holder, _, old, new in snapshot.changes():
                only_resized = id(holder) == key and (old is UNSET or new is UNSET)
                if not only_resized and not (type(new) is Reference and (old is None or old is UNSET)):
                    return True
        return False

    def check_step(self) -> None:
        for frame in self._check_frames(by_flow=True):
            if control_flow.handles_errors(frame, frame.op, count_finally=True):
                self.refuse(f"The `try` or context manager around {frame.place(frame.op)} {_CATCH_A_STEP}")
            if control_flow.is_cleaning_up(frame):
                self.refuse(f"The clean-up at {frame.place(frame.op)} {_CATCH_A_STEP}")

    def enter_branch(self) -> BranchStart:
        frames = {frame: (frame.op, frame.variables()) for frame in self._check_frames(by_flow=True)}
        for frame in self._stack[:1]:
            frame.mark_stop()
        return BranchStart(frames, self._snapshot(names for _, names in frames.values()), _rounding())

    def leave_branch(self, entry: BranchStart, block: Block, error: BaseException | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, BuildError):
            self._check_frames()
            self.refuse(
                f"{error!r} was raised while building, {EITHER_WAY}. To fail there, write w.fail(name, message)"
            )
        frames = [] if error else [frame for frame in self._check_frames() if frame in entry.frames]
        self._graph.close(block)
        assert block.condition
        if not frames or block.condition.key in self._graph.block.known:
            return
        place = frames[0].place(entry.frames[frames[0]][0])
        if any(control_flow.left_early(frame, entry.frames[frame][0], frame.op) for frame in frames):
            self.refuse(
                f"A `return`, `break` or `continue` in the branch at {place} would end the build of what follows it, "
                f"{EITHER_WAY}. Put the other steps under `with w.otherwise():`, and return w.first(a, b) at the end"
            )
        if control_flow.yields_a_constant(frames[0], entry.frames[frames[0]][0]) or entry.rounding != _rounding():
            self.refuse(
                f"The branch at {place} would yield a value or change decimal's context, {EITHER_WAY}. "
                "Pick a value with w.choose(condition, a, b)"
            )
        self._record_changes(entry, frames, block.condition.key, place)

    def _record_changes(self, entry: BranchStart, frames: list[Frame], condition: bytes, place: str) -> None:
        changed = []
        starts = {frame: entry.frames[frame][0] for frame in frames}
        for holder, key, old, new in entry.snapshot.changes():
            if self.results.may_replace(old, new, condition):
                self.results.gather(holder, condition)
                self.results.added_to.add(id(holder))
            elif not is_filled_cache(entry.snapshot, (holder, key, old, new), starts, self._seen):
                changed.append((holder, key))
        now = {frame: frame.variables() for frame in frames}
        paths = self._snapshot(now.values()).paths_to(changed) if changed else {}
        for frame, names in now.items():
            verbs = {(name, *path): "change" for name, thing in names.items() for path in paths.get(id(thing), ())}
            for name, old, new in differences(entry.frames[frame][1], names):
                if any(path[0] == name for path in frame.changed) or not self.results.may_replace(old, new, condition):
                    verbs[name,] = "set"
            for (name, *rest), verb in verbs.items():
                variable = name.partition(".")[0]
                path = (name, *rest) if name == variable and len(frame.changed) < 4 * MAX_PATHS else (variable,)
                earlier, _ = frame.changed.get(path, (frozenset[bytes](), ""))
                frame.changed[path] = earlier | {condition}, f"The branch at {place} would {verb} `{name}`"

    def _snapshot(self, namespaces: Iterable[Parts]) -> Snapshot:
        return Snapshot(self.program, [thing for names in namespaces for thing in names.values()], self._skip)

    def _skip(self, collection: Any) -> bool:
        self._budget -= len(collection)
        if self._budget < 0 and id(collection) not in self._large:
            self._large[id(collection)] = Snapshot(self.program, [collection])
        return self._budget < 0

    def record_read(self, reference: object, *, may_be_missing: bool = False) -> None:
        """Remembers which instruction gives this reference, and through `return` which of its callers'."""
        frames = self._check_frames()
        for frame in frames if may_be_missing else ():
            if control_flow.handles_errors(frame, frame.op, count_finally=False):
                self.refuse(
                    f"The `try` around {frame.place(frame.op)} cannot catch a missing key or field, which shows only "
                    "when the workflow runs. Write w.first(value[key], fallback)"
                )
        caller = _outside_sdk()
        for frame in frames if frames and frames[0].frame is caller else ():
            if frame.op.kind in ("attribute", "item", "call", "COMPARE_OP"):
                frame.made[frame.op] = reference
            if [user.kind for user in frame.op.users] != ["RETURN_VALUE"]:
                break

    def check_first(self, options: Iterable[object]) -> None:
        for option in options:
            if type(option) is Reference:
                self.results.given_to_first.update(need.step for need in option._value.needs)
            elif id(option) in self.results.added_to and self.results.may_lack_some(option):
                self.refuse(f"This collection holds a branch's result {EITHER_WAY}: give w.first its items")

    def check_type_test(self, reference: Reference, caller: FrameType) -> None:
        while package_of(caller.f_globals) in ("abc", "typing") and caller.f_back:
            caller = caller.f_back
        if not self.program.owns(caller.f_globals) and package_of(caller.f_globals) not in ("functools", "json"):
            return
        for frame in self._check_frames()[:1]:
            op = frame.op
            is_test = op.kind == "MATCH_CLASS" or (op.kind == "call" and op.inputs[0].arg == "isinstance")
            classes = frame.values(op.inputs[1 if op.kind == "MATCH_CLASS" else 2]) if is_test else []
            if early_evaluation.may_be_instance(reference, tuple(classes)) if classes else frame.affects_graph(op):
                self.refuse(early_evaluation.not_its_value(reference, f"The test of a type at {frame.place(op)}"))

    def check_function(self, function: Any, /, *arguments: object, **by_name: object) -> None:
        """Reads a function that has run, unless its frame was looked at."""
        if self.is_on and self.program.owns(function) and id(function.__code__) not in self._seen:
            call, given = Call.of(self.program, function), [[each] for each in (*arguments, *by_name.values())]
            for problem in early_evaluation.problems_inside(
                call, call.code.ops[1], function, given, tuple(by_name), self.results
            ):
                self.refuse(problem)

    def call_for_items(self, function: Callable[[Any], T], item: object) -> T:
        """One result of a function that is given to a map or loop must serve for every item."""
        steps, snapshot = len(self._graph.steps), self._snapshot([{"function": function}])
        result = function(item)
        self._check_frames()
        self.check_function(function, item)
        if len(self._graph.steps) > steps or self._keeps_state(function, snapshot):
            self.refuse(
                "A function that is given to w.map or w.loop runs while building and not for each item, so it cannot "
                "add steps or keep state. Compute from the item and w.index, or give a child workflow as the work"
            )
        return result

    def _keeps_state(self, function: Any, snapshot: Snapshot) -> bool:
        changes = [change[:2] for change in snapshot.changes() if not is_filled_cache(snapshot, change, {}, self._seen)]
        paths = snapshot.paths_to(changes).get(id(function), set())
        if type(function) is not FunctionType or () in paths:
            return bool(paths)
        call = Call.of(self.program, function)
        return any(call.uses_variable(path) for path in paths)

    def _check_frames(self, *, by_flow: bool = False) -> list[Frame]:
        """Checks what has run since the last check, and returns the user's frames, the innermost first."""
        if not self.is_on or self._root is None:
            return []
        stack, raw = [], _outside_sdk()
        if by_flow and raw and package_of(raw.f_globals) not in sys.stdlib_module_names:
            self.program.packages.add(package_of(raw.f_globals))
        while raw is not self._root:
            if raw is None and by_flow:
                self.refuse("A workflow function must add its steps on its own thread. Write `with w.parallel():`")
            if raw is None or (not by_flow and package_of(raw.f_globals) in _DEBUGGERS):
                return []
            if raw in self._frames or self.program.owns(raw.f_globals):
                stack.append(self._frames.get(raw) or self._frames.setdefault(raw, Frame(self.program, raw)))
            raw = raw.f_back
        for frame in self._stack:
            if frame not in stack:
                self._advance(frame, None)
                if not frame.raw.co_flags & inspect.CO_GENERATOR:
                    del self._frames[frame.frame]
        for frame, callee in zip(stack, [None, *stack], strict=False):
            self._advance(frame, callee)
        self._stack = stack
        return stack

    def _finish(self) -> None:
        if self._refusal:
            raise self._refusal
        for frame in self._frames.values():
            self._advance(frame, None)

    def _advance(self, frame: Frame, callee: Frame | None) -> None:
        self._seen.add(id(frame.raw))
        for problem in frame.advance(callee, self._graph.block, self.results):
            self.refuse(problem)


def _outside_sdk() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame and package_of(frame.f_globals) == "orbit_sdk" and frame.f_code is not Checker.run.__code__:
        frame = frame.f_back
    return frame


def _rounding() -> object:
    return decimal.getcontext().prec, decimal.getcontext().rounding
