"""Recognises a function that fills its own cache. It returns the same whether or not a branch called it first."""

from collections.abc import Mapping
from typing import Any

from orbit_sdk.flow.checks.bytecode import PART_STORES, Op, names_in
from orbit_sdk.flow.checks.calls import ADDERS, Call
from orbit_sdk.flow.checks.frames import Frame
from orbit_sdk.flow.checks.snapshots import UNSET, VALUES, Snapshot

_LOOK_UPS = ("is_none", "IS_OP", "test", "CONTAINS_OP", "item", "STORE_SUBSCR", "RETURN_VALUE")
_NAMING = ("load", "store", "attribute", "STORE_ATTR")
_GENERATED = ("__init__", "__eq__", "__repr__")


def is_filled_cache(
    snapshot: Snapshot, change: tuple[Any, ...], starts: Mapping[Frame, Op], builders: set[int]
) -> bool:
    """Whether one function alone names the changed part, as its cache.

    `starts` has where each running function began the branch. `builders` has the ids of code that adds steps.
    """
    holder, key, old, new = change
    keys = [each for _, each in snapshot.parents[id(holder)]] if type(holder) is dict else [key]
    if (old is not None and old is not UNSET) or len(keys) != 1:
        return False
    name = keys[0][-1] if type(keys[0]) is tuple and keys[0] else keys[0]
    branch = [
        op for each, start in starts.items() for op in each.code.ops if start.offset <= op.offset < each.op.offset
    ]
    edits = any(op.kind in PART_STORES or (op.kind == "attribute" and op.arg in ADDERS) for op in branch)
    is_named = any(op.kind in _NAMING and op.arg == name for frame in starts for op in frame.code.ops)
    if is_named or (edits and type(new) not in VALUES):
        return False  # The running code uses it directly, or may have changed what it got.
    written = [each for each in snapshot.functions if each.__name__ not in _GENERATED]
    users = [each for each in written if name in (*names_in(each.__code__), *each.__code__.co_freevars)]
    return (
        len(users) == 1 and id(users[0].__code__) not in builders and _caches(Call.of(snapshot.program, users[0]), name)
    )


def _caches(call: Call, name: object) -> bool:
    """Matches `if cache is None: cache = ...; return cache`, and the same for `cache[key]`."""
    ops = call.code.ops
    reads = {op for op in ops if op.kind in ("load", "attribute") and op.arg == name}
    stores = [op for op in ops if op.kind in ("store", *PART_STORES) and (op.arg == name or reads & {*op.inputs})]
    if len(stores) != 1 or any(user.kind not in _LOOK_UPS for op in reads for user in op.users):
        return False
    value, *target = stores[0].inputs or [Op("nothing")]
    in_target = {part.arg for op in target for part in op.parts() if part.kind == "load"}
    returned = [(op.inputs or [op])[0] for op in ops if op.kind in ("RETURN_VALUE", "RETURN_CONST")]
    return (
        in_target >= set(call.raw.co_varnames[: call.raw.co_argcount + call.raw.co_kwonlyargcount])
        and reads.isdisjoint(value.parts())
        and all(op in reads or (op.kind == "item" and op.inputs[0] in reads) for op in returned)
    )
