"""A function's instructions, in one form for every Python version: what follows each, and where its operands are from.

Operands are found with `dis.stack_effect`, so an instruction that is not named here is an unknown computation.
"""

import dis
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from types import CodeType
from typing import Any

# A variable's name, then the keys and (".", attribute) pairs that lead to a part of its value.
Path = tuple[Any, ...]

_KINDS = {
    "load": "LOAD_(FAST.*|DEREF|CLOSURE|GLOBAL|NAME)",
    "store": "(STORE|DELETE)_(FAST|DEREF|GLOBAL|NAME)",
    "constant": "LOAD_(CONST|SMALL_INT|COMMON_CONSTANT)",
    "attribute": "LOAD_(ATTR|METHOD)",
    "item": "BINARY_(SUBSCR|SLICE)",
    "call": "CALL|CALL_KW",
    "enter": "BEFORE_.*WITH|LOAD_SPECIAL",
    "is_none": "POP_JUMP.*_NONE",
    "test": "POP_JUMP.*|JUMP_IF.*|UNARY_NOT",
    "nothing": "NOP|NOT_TAKEN|RESUME|EXTENDED_ARG|JUMP.*|TO_BOOL|KW_NAMES|PRECALL|MAKE_CELL|COPY_FREE_VARS",
}
_NO_NEXT = re.compile("RETURN_(VALUE|CONST)|RERAISE|RAISE_VARARGS|JUMP_(FORWARD|BACKWARD.*)")
_NO_RESULT = re.compile("(STORE|DELETE|POP|END|JUMP)_.*|RETURN_VALUE")
_NO_OPERAND = ("LOAD_", "BUILD_", "RETURN_GENERATOR")
PART_STORES = ("STORE_SUBSCR", "STORE_ATTR")
_KEEPS_OPERAND = ("FOR_ITER", "MATCH_SEQUENCE", "MATCH_MAPPING", "GET_LEN")


@dataclass(eq=False, repr=False)
class Op:
    """`kind` is a key of `_KINDS`, or else the instruction's name. `handler` is where an exception would go."""

    kind: str
    arg: Any = None
    offset: int = -1
    line: int | None = None
    inputs: list["Op"] = field(default_factory=list)
    users: list["Op"] = field(default_factory=list)
    next: list["Op"] = field(default_factory=list)
    previous: list["Op"] = field(default_factory=list)
    handler: "Op | None" = None

    def handlers(self) -> Iterator["Op"]:
        """The first instruction of the handler of each `try` and `with` around this one, from the inside out."""
        op = self
        while op.handler:
            op = op.handler
            if op.kind == "PUSH_EXC_INFO":
                yield op

    def parts(self) -> set["Op"]:
        """Every instruction of the expression that this one completes."""
        return reach([self], lambda op: op.inputs)

    def path(self) -> Path:
        """The path that this reads or assigns, if it is written with constant keys. Otherwise it is empty."""
        match self.kind, self.inputs:
            case "load" | "store", _:
                return (self.arg,)
            case ("attribute", [owner]) | ("STORE_ATTR", [_, owner]) if start := owner.path():
                return *start, (".", self.arg)
            case ("item", [owner, key]) | ("STORE_SUBSCR", [_, owner, key]) if key.kind == "constant":
                return (*start, key.arg) if (start := owner.path()) else ()
        return ()

    def is_augmented(self) -> bool:
        """Whether this is the store that ends `x[key] += ...` or `x.name += ...`."""
        return self.inputs[0].kind == "BINARY_OP" and self.inputs[1] in self.inputs[0].parts()


def reach(starts: Iterable[Op], neighbours: Callable[[Op], Iterable[Op]]) -> set[Op]:
    found, todo = set(), list(starts)
    while todo:
        if (op := todo.pop()) not in found:
            found.add(op)
            todo += neighbours(op)
    return found


class Code:
    def __init__(self, code: CodeType) -> None:
        self.names = names_in(code)
        self.ops = [Op("nothing")]
        self._effects = {self.ops[0]: ("", 0, 0)}
        bytecode = dis.Bytecode(code)
        jumps = self._read(code, bytecode)
        self._offsets = [op.offset for op in self.ops]
        first_at = {op.offset: op for op in reversed(self.ops)}
        for op, following in zip(self.ops, [*self.ops[1:], None], strict=True):
            op.next = [following] if following and not _NO_NEXT.fullmatch(self._effects[op][0]) else []
            op.next += [first_at[jumps[op]]] if op in jumps else []
        starts: list[tuple[Op, list[Op | None]]] = []
        for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
            starts.append((first_at[entry.target], [None] * (entry.depth + entry.lasti + 1)))
            for op in self.ops[
                bisect_right(self._offsets, entry.start - 1) : bisect_right(self._offsets, entry.end - 1)
            ]:
                op.handler = first_at[entry.target]
        self._link([*starts, (self.ops[0], [])], jumps)
        # For the handler of each `with`, the expression that gave its context manager.
        self.managers: dict[Op, Op] = {}
        for op in self.ops:
            for following in filter(None, [*op.next, op.handler]):
                following.previous.append(op)
            if op.kind == "enter":
                entered = op
            elif op.handler and op.handler.next and op.handler.next[0].kind == "WITH_EXCEPT_START":
                self.managers.setdefault(op.handler, entered.inputs[0])
        # Instructions that are known to call the builder each time, so that no span passes through them.
        self.stops: set[Op] = set()
        # The lowest offset that each instruction can lead to, which bounds a search in a long function.
        self.lowest: dict[Op, int] = {}
        for op in self.ops:
            earlier = reach([op], lambda op: () if op in self.lowest else op.previous)
            self.lowest |= {each: op.offset for each in earlier if each not in self.lowest}

    def at(self, offset: int) -> Op:
        op = self.ops[bisect_right(self._offsets, offset) - 1]
        return op.next[0] if self._effects[op][0] == "PRECALL" else op

    def _read(self, code: CodeType, bytecode: dis.Bytecode) -> dict[Op, int]:
        jumps, keywords, hidden, owed = {}, (), Counter[str](), 0
        for each in bytecode:
            name, arg = each.opname, each.argval
            effect, on_jump = (dis.stack_effect(each.opcode, each.arg, jump=jump) + owed for jump in (False, True))
            owed = effect if name == "PRECALL" else 0
            kind = next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), name)
            if name == "KW_NAMES":
                keywords = code.co_consts[each.arg or 0]
            elif kind == "call":
                arg, keywords = keywords, ()
            elif name == "BINARY_OP":
                kind, arg = "item" if each.argrepr == "[]" else kind, each.argrepr
            elif name == "LOAD_FAST_AND_CLEAR":
                # A comprehension's variable hides another of its name, until it has been bound and then restored.
                kind, hidden[arg] = name, hidden[arg] + 2
            pieces = [(kind, arg, effect - owed)]
            if each.opcode in dis.haslocal and isinstance(arg, tuple):
                verbs = zip(re.findall("LOAD|STORE", name), arg, strict=True)
                pieces = [(verb.lower(), local, 1 if verb == "LOAD" else -1) for verb, local in verbs]
            for kind, arg, effect in pieces:
                if kind in ("load", "store") and hidden[arg]:
                    hidden[arg] -= kind == "store"
                    arg = f"~{arg}"
                self.ops.append(op := Op(kind, arg, each.offset, each.positions and each.positions.lineno))
                self._effects[op] = (name if len(pieces) == 1 else f"{kind.upper()}_", effect, on_jump)
            if each.opcode in dis.hasjrel:
                jumps[op] = each.argval
        return jumps

    def _link(self, todo: list[tuple[Op, list[Op | None]]], jumps: dict[Op, int]) -> None:
        """Runs the code on a stack of the instructions that made each value. None is a slot with no value in it."""
        done = set()
        while todo:
            op, before = todo.pop()
            if op in done:
                continue
            done.add(op)
            after = self._apply(op, before)
            for source in op.inputs:
                source.users.append(op)
            for following in op.next:
                jumped = jumps.get(op) == following.offset
                depth = len(before) + self._effects[op][2] if jumped else len(after)
                todo.append((following, (after if len(after) >= depth else before)[:depth]))

    def _apply(self, op: Op, stack: list[Op | None]) -> list[Op | None]:
        name, effect, _ = self._effects[op]
        if op.kind == "nothing":
            return stack
        if name == "COPY":
            return [*stack, stack[-op.arg]]
        if name == "SWAP":
            return [*stack[: -op.arg], stack[-1], *stack[1 - op.arg : -1], stack[-op.arg]]
        if name in _KEEPS_OPERAND:
            op.inputs = list(filter(None, stack))[-1:]
            return [*stack, op]
        if name == "PUSH_NULL":
            return [*stack, None]
        only_pushes = effect > 0 and name.startswith(_NO_OPERAND) and op.kind not in ("attribute", "enter")
        effect = -1 if name == "RETURN_VALUE" else effect
        taken = -effect if _NO_RESULT.fullmatch(name) else 0 if only_pushes else max(1, 1 - effect)
        kept = max(0, len(stack) - taken)
        op.inputs = list(filter(None, stack[kept:]))
        if name == "CALL_KW":
            op.arg = op.inputs.pop().arg
        if name == "UNPACK_SEQUENCE":
            return [*stack[:kept], *(Op("item", inputs=[*op.inputs, Op("constant", n)]) for n in range(op.arg)[::-1])]
        results = [op, *[None] * effect][: taken + effect]
        return [*stack[:kept], *(results[::-1] if op.kind == "load" else results)]


class Span:
    """The instructions that may have run after `start`, on the way to `end`. With no `end`, the whole function."""

    def __init__(self, code: Code, start: Op, end: Op | None, may_repeat_start: bool) -> None:
        self.start, self.end = start, end
        # A block of the builder never swallows an exception.
        left_out = {None, *(handler for handler in start.handlers() if handler in code.managers)}

        def onward(op: Op) -> list[Op]:
            options = [each for each in [*op.next, op.handler] if each and each not in left_out]
            return [each for each in options if end is None or code.lowest[each] <= end.offset]

        stops = {end, None if may_repeat_start else start, *(code.stops if end else ())}
        self._passed = reach(onward(start), lambda op: () if op in stops else onward(op))
        if end:
            self._passed -= stops
            self._passed &= reach(end.previous, lambda op: op.previous if op in self._passed else ())
        self.ops = sorted(self._passed, key=lambda op: op.offset)
        self.stores = cache(self._stores)

    def __contains__(self, op: Op) -> bool:
        return op in self._passed

    def surely_runs(self, op: Op) -> bool:
        others = reach(self.start.next, lambda each: each.next if each in self and each is not op else ())
        return self.end not in others and not any(each.kind.startswith("RETURN_") and not each.next for each in others)

    def _stores(self, op: Op, *path: Any) -> list[Op | None]:
        """The assignments that may have given the path its value at `op`. None is its value at the start."""
        before = reach(op.previous, lambda op: op.previous if op in self and not binds(op, *path) else ())
        return [*(op for op in before if op in self and binds(op, *path)), *[None][: self.start in before]]


def binds(op: Op, *path: Any) -> bool:
    """Whether the instruction replaces the value at the path, or a value that holds it."""
    if op.kind == "call" and op.inputs and (callee := op.inputs[0].path())[-1:] == ((".", "update"),):
        return any((*callee[:-1], key) == path[: len(callee)] for key in op.arg)
    is_store = op.kind == "store" or (op.kind in PART_STORES and not op.is_augmented())
    return is_store and bool(target := op.path()) and target == path[: len(target)]


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that a function names, with those of the functions inside it."""
    return frozenset(code.co_names).union(*(names_in(inner) for inner in code.co_consts if type(inner) is CodeType))
