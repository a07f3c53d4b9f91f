"""A running call of a user's function, and what it may have done since the builder last looked at it."""

from collections.abc import Iterator
from types import CodeType, FrameType

from orbit_sdk.flow.checks import early_evaluation
from orbit_sdk.flow.checks.bytecode import Op, Path, names_in
from orbit_sdk.flow.checks.calls import Call, Program
from orbit_sdk.flow.checks.snapshots import Parts, Results, variables
from orbit_sdk.flow.graph import Block

EITHER_WAY = "whichever way the branch goes when the workflow runs"
_READS_ANY_VARIABLE = ("locals", "globals", "eval", "exec")


class Frame(Call):
    """`changed` has the paths that a branch changed: the conditions under which each is right, and what happened."""

    def __init__(self, program: Program, frame: FrameType) -> None:
        super().__init__(program, frame.f_code, frame.f_globals)
        self.frame = frame
        self.op = self.code.ops[0]
        self.callee: Frame | None = None
        self.changed: dict[Path, tuple[frozenset[bytes], str]] = {}

    def variables(self) -> Parts:
        return variables(self.raw, self.globals, self.after)

    def mark_stop(self) -> None:
        """Notes a `with w.when(...)` that opens a branch each time, unlike `with a if x else b` or a helper's block."""
        for manager in self.op.parts().intersection(self.code.managers.values()):
            is_method = manager.kind == "call" and manager.inputs[0].kind == "attribute"
            is_only_choice = is_method and len(manager.next[0].previous) == 1
            if is_only_choice and not any(map(self.program.owns, self.values(manager.inputs[0]))):
                self.code.stops.add(self.op)

    def advance(self, callee: "Frame | None", block: Block, results: Results) -> Iterator[str]:
        """Moves to the frame's present instruction, and gives the problems on the way there."""
        op = self.code.at(self.frame.f_lasti)
        if self.op.offset >= 0:
            self.before = {name: [thing] for name, thing in self.after.items()}
        self.after = dict(self.frame.f_locals)
        if callee and callee is self.callee and op is self.op:
            return
        self.span = self.program.span(self.code, self.op, op, self.callee is not None)
        self.op, self.callee = op, callee
        ops = self.span.ops if callee else [*self.span.ops, op]
        for path, (conditions, change) in list(self.changed.items()):
            for use in () if conditions <= block.known else ops:
                if self._reads(use, path):
                    yield (
                        f"{change} for the code below, {EITHER_WAY}, and line {use.line} uses it. Write "
                        "w.choose(condition, a, b), change a copy that only the branch uses, or let a step in each "
                        "branch give a value under its own name and write w.first(a, b)"
                    )
            if (stores := self.span.stores(op, *path)) and None not in stores:
                # Assigned anew, it is right wherever the present block has run.
                self.changed[path] = block.conditions, change
                if not block.conditions:
                    del self.changed[path]
        yield from early_evaluation.problems(self, ops, results)

    def _reads(self, op: Op, path: Path) -> bool:
        name = path[0]
        if op.kind == "load":
            reads = op.arg in _READS_ANY_VARIABLE or (op.arg == name and self.uses(op, path[1:]))
        elif op.kind == "FOR_ITER":
            reads = any(part.kind == "load" and part.arg == name and part not in self.span for part in op.parts())
        else:
            reads = type(op.arg) is CodeType and name in names_in(op.arg) and name not in self.raw.co_varnames
        return reads and None in self.span.stores(op, *path)
