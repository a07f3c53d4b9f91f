"""Expression trees: plain JSON with operators in it, kept apart so that users' data is never taken for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import msgspec

from orbit_sdk.flow.errors import BuildError

Tree = Any
MISSING: Tree = object()


@dataclass(frozen=True)
class Operator:
    name: str
    argument: Tree


class PartialRecord(dict[str | int, Tree]):
    """A record that lacks `field`, for which each reader makes a new value. `uses` has the conditions of each use."""

    field: str
    uses: list[set[bytes]]


def partial_records(tree: Tree) -> list[PartialRecord]:
    if isinstance(tree, Operator):
        return partial_records(tree.argument)
    members = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    inside = [record for member in members for record in partial_records(member)]
    return [tree, *inside] if isinstance(tree, PartialRecord) else inside


def is_constant(tree: Tree) -> bool:
    if isinstance(tree, dict):
        return all(map(is_constant, tree.values()))
    if isinstance(tree, list):
        return all(map(is_constant, tree))
    return not isinstance(tree, Operator)


def encode(tree: Tree) -> bytes:
    return msgspec.json.encode(_to_json(tree))


def _to_json(tree: Tree) -> Any:
    if isinstance(tree, Operator):
        return {tree.name: _to_json(tree.argument)}
    if isinstance(tree, list):
        return [_to_json(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    reserved = next((key for key in tree if key.startswith("$")), None)
    if reserved is None:
        return {key: _to_json(item) for key, item in tree.items()}
    if not is_constant(tree):
        raise BuildError(f"An object with the key {reserved!r} cannot also hold references: build it in a task")
    return {"$literal": tree}


def reference(*path: str | int) -> Operator:
    return Operator("$ref", list(path))


def negate(tree: Tree) -> Tree:
    return tree.argument if _is(tree, "$not") else Operator("$not", tree)


def combine(name: str, trees: list[Tree]) -> Tree:
    """Applies an operator that has no effect on a single operand."""
    operands = [operand for tree in trees for operand in (tree.argument if _is(tree, name) else [tree])]
    return operands[0] if len(operands) == 1 else Operator(name, operands)


def alternatives(tree: Tree) -> list[Tree]:
    if tree is MISSING:
        return []
    return list(tree.argument) if _is(tree, "$first") else [tree]


def first_present(trees: list[Tree]) -> Tree:
    reachable = []
    for option in (option for tree in trees for option in alternatives(tree)):
        reachable.append(option)
        if is_constant(option):
            break
    return combine("$first", reachable) if reachable else MISSING


def select(tree: Tree, paths: Sequence[Sequence[str | int]]) -> Tree:
    """The tree for a field that may be at any of these paths."""
    options = alternatives(tree) if all(isinstance(each, Operator) for each in alternatives(tree)[:-1]) else [tree]
    return first_present([reduce(_member, path, option) for option in options for path in paths])


def _member(tree: Tree, key: str | int) -> Tree:
    """The tree for one field or element of `tree`, or MISSING if it is known to have none."""
    if _is(tree, "$ref"):
        return reference(*tree.argument, key)
    if _is(tree, "$first"):
        if not all(isinstance(option, Operator) for option in tree.argument[:-1]):
            raise BuildError(
                f"Cannot read {key!r} from a w.first(...) of objects built here: "
                "give w.first the fields themselves, or pass its whole value to a task"
            )
        return first_present([_member(option, key) for option in tree.argument])
    if _is(tree, "$if"):
        raise BuildError(
            f"Cannot read {key!r} from a w.choose(...): "
            "give w.choose the fields themselves, or pass its whole value to a task"
        )
    if isinstance(tree, dict):
        return tree.get(key, MISSING)
    if isinstance(tree, list) and isinstance(key, int) and key < len(tree):
        return tree[key]
    return MISSING


def _is(tree: Tree, name: str) -> bool:
    return isinstance(tree, Operator) and tree.name == name
