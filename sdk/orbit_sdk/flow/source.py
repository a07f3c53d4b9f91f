"""Mistakes that no object can notice, since Python gives it no say in them, found in the caller's source instead.

Code with no source file, such as a line typed at a prompt, goes unchecked.
"""

import ast
import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from types import FrameType

from orbit_sdk.flow.errors import BuildError

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_STEPS = ("task", "call", "poll", "signal", "map", "map_pages", "loop")


@dataclass
class _Traps:
    """`branches` has what is wrong with each `with` block if it is a branch, by the lines of its header."""

    branches: dict[int, str] = field(default_factory=dict)
    identity_tests: set[tuple[int | None, int | None]] = field(default_factory=set)


def refuse_python_branching(depth: int) -> None:
    """Checks the `with` block that the caller `depth` frames up is entering as a conditional branch."""
    frame = sys._getframe(depth + 1)
    if problem := _traps_of(frame).branches.get(frame.f_lineno):
        raise BuildError(problem)


def refuse_identity_test(label: str, depth: int) -> None:
    """Checks that the caller `depth` frames up is not reading a field in order to test it with `is`."""
    frame = sys._getframe(depth + 1)
    if tests := _traps_of(frame).identity_tests:
        _, end_line, _, end_column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        if (end_line, end_column) in tests:
            raise BuildError(
                f"`{label} is ...` would test the reference and not its value. "
                f"Write `with w.given({label}) as value:`, w.is_none({label}), or compare with =="
            )


def _traps_of(frame: FrameType) -> _Traps:
    return _find_traps("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))


@lru_cache(maxsize=32)
def _find_traps(text: str) -> _Traps:
    traps = _Traps()
    try:
        module = ast.parse(text)
    except SyntaxError:
        # The file was edited after it was imported.
        return traps
    for node in ast.walk(module):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            traps.identity_tests.add((node.left.end_lineno, node.left.end_col_offset))
        elif isinstance(node, _FUNCTIONS):
            for block in _own_nodes(node):
                if isinstance(block, ast.With) and (problem := _early_return(block) or _leaked_assignment(block, node)):
                    last_line = block.items[-1].context_expr.end_lineno or block.lineno
                    traps.branches.update(dict.fromkeys(range(block.lineno, last_line + 1), problem))
    return traps


def _own_nodes(parent: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, _FUNCTIONS):
            yield node
            yield from _own_nodes(node)


def _early_return(block: ast.With) -> str | None:
    for node in _own_nodes(block):
        if isinstance(node, ast.Return):
            return (
                f"The `return` on line {node.lineno} would end the build, whichever way the branch goes when the "
                "workflow runs. Put the other steps under `with w.otherwise():`, and return w.first(a, b) at the end"
            )
    return None


def _leaked_assignment(block: ast.With, function: ast.AST) -> str | None:
    """Finds a variable that is meant to depend on the branch. The builder itself checks a step's result."""
    for node in _own_nodes(block):
        if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) or _is_step(node.value):
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if not isinstance(target, ast.Name):
            continue
        uses = [use for use in _own_nodes(function) if isinstance(use, ast.Name) and use.id == target.id]
        was_set = any(use.lineno < block.lineno and isinstance(use.ctx, ast.Store) for use in uses)
        # `results += [...]` gathers references, each of which is checked where it is used.
        replaces = was_set and not isinstance(node, ast.AugAssign)
        later = [(use.lineno, isinstance(use.ctx, ast.Store)) for use in uses if use.lineno > (block.end_lineno or 0)]
        if (replaces or isinstance(node.value, ast.Constant)) and later and not min(later)[1]:
            return (
                f"Line {node.lineno} would set `{target.id}` for the code below, whichever way the branch goes when "
                "the workflow runs. Let a step in each branch give a value under its own name, and write w.first(a, b)"
            )
    return None


def _is_step(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _STEPS
