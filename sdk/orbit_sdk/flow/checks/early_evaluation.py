"""Finds what Python evaluates while building but should wait for a run: `is`, type tests, clocks and random values."""

import dataclasses
import inspect
import operator
import os
import random
import secrets
import time
import uuid
from collections.abc import Iterator
from datetime import date, datetime
from enum import Enum
from types import CodeType, MethodType, SimpleNamespace
from typing import Any

import msgspec
from msgspec import inspect as types

from orbit_sdk.flow import shapes
from orbit_sdk.flow.checks.bytecode import Op
from orbit_sdk.flow.checks.calls import SEQUENCES, Call
from orbit_sdk.flow.checks.snapshots import Results
from orbit_sdk.flow.values.references import Reference

VARIES = (
    "Every run would get the value that it had while building. Let a task make the value, pass it in the input, "
    'or write w.text("Some words ", w.instance_id) for a unique key'
)
_CHANGING = [datetime.now, datetime.today, date.today, time.time, time.time_ns, uuid.uuid1, uuid.uuid4, os.urandom]
_CHANGING += [vars(module)[name] for module in (random, secrets) for name in module.__all__ if name.islower()]
# These read the clock unless they are given this many arguments.
_CLOCKS: dict[object, int] = {time.strftime: 2, time.localtime: 1, time.gmtime: 1, time.ctime: 1, time.asctime: 1}
_CLASSES = {types.NoneType: type(None), types.BoolType: bool, types.IntType: int, types.FloatType: float}
_CLASSES |= {types.StrType: str, types.ListType: list, types.DictType: dict, types.TypedDictType: dict}


def problems(call: Call, ops: list[Op], results: Results) -> Iterator[str]:
    for op in ops:
        if op.kind == "call" and op.inputs:
            for callee in call.values(op.inputs[0])[:1]:
                yield from _of_call(call, op, callee, results)
        elif op.kind in ("is_none", "IS_OP"):
            left, right = [*map(call.values, op.inputs), [None], [None]][:2]
            for things, others in ((left, right), (right, left)):
                for reference in _references(things):
                    if _may_be(reference, others[0] if others else ..., results):
                        label = reference._value.label
                        yield (
                            f"`{label} is ...` at {call.place(op)} would test the reference and not its value. Write "
                            f"`with w.given({label}) as value:`, w.is_none({label}), or compare with ==. "
                            "For a branch's result, write w.first(...)"
                        )
        elif op.kind in ("MATCH_SEQUENCE", "MATCH_MAPPING") and op.inputs:
            for reference in _references(call.values(op.inputs[0])):
                if may_be_instance(reference, dict if op.kind == "MATCH_MAPPING" else SEQUENCES):
                    yield not_its_value(reference, f"`match` at {call.place(op)}")
        elif op.kind in ("test", "CONTAINS_OP"):
            yield from _of_size(call, op, op.inputs[-1:], results)
        elif op.kind == "item" and results.gathered:
            starts = [getattr(part.arg, "start", part.arg) for key in op.inputs[1:2] for part in key.parts()]
            if any(type(start) is int and start < 0 for start in starts):
                lasts = [each[-1] for each in call.values(op.inputs[0]) if type(each) is list and each]
                if not all(map(results.is_present, _references(lasts))):
                    yield from _of_size(call, op, op.inputs[:1], results)


def problems_inside(
    call: Call, op: Op, callee: Any, given: list[list[Any]], names: tuple[str, ...], results: Results
) -> Iterator[str]:
    """Reads a function that ran without calling the builder. The last of `given` are passed by `names`."""
    if type(callee) is MethodType:
        callee, given = callee.__func__, [[callee.__self__], *given]
    if type(callee) is CodeType:
        inner = Call(call.program, callee, call.globals)
        inner.after = {name: call.after[name] for name in callee.co_freevars if name in call.after}
    elif inspect.isfunction(callee) and call.program.owns(callee):
        inner = Call.of(call.program, callee)
    else:
        return
    inner.callers = [*call.callers, (call, op)]
    if len(inner.callers) <= 4:
        parameters, count = inspect.getargs(inner.raw), inner.raw.co_argcount
        inner.before = _by_name(inner.raw.co_varnames[:count], given, names)
        if parameters.varargs:
            inner.before[parameters.varargs] = [[v for each in given[count : len(given) - len(names)] for v in each]]
        if parameters.varkw:
            extra = [name for name in names if name not in parameters.args]
            inner.before[parameters.varkw] = [{name: v for name in extra for v in inner.before.pop(name)}]
        yield from problems(inner, inner.span.ops, results)


def _by_name(parameters: tuple[str, ...], given: list[list[Any]], names: tuple[str, ...]) -> dict[str, list[Any]]:
    split = len(given) - len(names)
    return dict(zip(parameters, given[:split], strict=False)) | dict(zip(names, given[split:], strict=True))


def _of_call(call: Call, op: Op, callee: Any, results: Results) -> Iterator[str]:
    arguments = op.inputs[1:]
    if type(callee) is CodeType or call.program.owns(callee):
        given, names = list(map(call.values, arguments)), op.arg
        fields = _by_name(getattr(callee, "__match_args__", ()), given, names)
        declared = shapes.fields_of(shapes.shape_of(callee)) if inspect.isclass(callee) else None
        for name, field in (declared or {}).items():
            is_left_out = fields.keys().isdisjoint([name, field.key, *field.other_keys])
            if is_left_out and field.factory and not inspect.isclass(field.factory):
                yield from _of_call(call, op, field.factory, results)
        if inspect.isclass(callee) and hasattr(callee, "__post_init__"):
            record = SimpleNamespace(**{name: values[0] for name, values in fields.items() if values})
            callee, given, names = callee.__post_init__, [[record]], ()
        elif inspect.isclass(callee):
            callee, given = callee.__init__, [[], *given]
        yield from problems_inside(call, op, callee, given, names, results)
    elif inspect.isroutine(callee) or type(callee) is type:
        name = getattr(callee, "__name__", "")
        if callee in _CHANGING or len(arguments) < _CLOCKS.get(callee, 0):
            # A call that may have been passed over, such as a default, is left to the second build.
            has_run = all(each.span.surely_runs(at) for each, at in [*call.callers, (call, op)])
            if has_run and call.affects_graph(op, trust_libraries=True):
                yield f"{name}() at {call.place(op)} gives a new result each time. {VARIES}"
        elif callee in (map, filter) and len(arguments) == 2:
            items = [item for each in call.values(arguments[1]) if type(each) in SEQUENCES for item in each]
            for function in call.values(arguments[0]):
                yield from problems_inside(call, op, function, [items], (), results)
                for reference in _references(items) if function is type else ():
                    yield not_its_value(reference, f"type() at {call.place(op)}")
        elif callee in (len, sum, bool):
            yield from _of_size(call, op, [part for each in arguments for part in each.parts()], results)
        elif name in ("list", "sorted", "join", "keys") and [user.kind for user in op.users] != ["GET_ITER"]:
            holders = arguments or op.inputs[0].inputs
            yield from _of_size(call, op, [op for op in holders if dict in map(type, call.values(op))], results)
        elif callee in (type, hasattr, operator.is_, operator.is_not, dataclasses.is_dataclass) and arguments:
            for reference in _references(call.values(arguments[0])):
                is_known = callee is hasattr and not shapes.can_be(
                    reference._value.shape, types.AnyType, types.NoneType
                )
                if not is_known and call.affects_graph(op):
                    yield not_its_value(reference, f"{name}() at {call.place(op)}")


def _of_size(call: Call, op: Op, operands: list[Op], results: Results) -> Iterator[str]:
    for operand in operands if results.gathered else ():
        if any(map(results.may_lack_some, call.values(operand))) and (op.kind == "test" or call.affects_graph(op)):
            what = f"`{operand.arg}`" if operand.kind in ("load", "attribute") else "a collection"
            yield (
                f"{call.place(op)} asks what is in {what}, which holds a branch's result whichever way the branch "
                "goes when the workflow runs. Give its items to w.first(...), or test w.status(result)"
            )


def _references(things: list[Any]) -> list[Reference]:
    return [thing for thing in things if type(thing) is Reference]


def _may_be(reference: Reference, other: object, results: Results) -> bool:
    if other is None or issubclass(type(other), bool | Enum):
        kind = types.NoneType if other is None else types.BoolType if type(other) is bool else types.EnumType
        fits = shapes.can_be(reference._value.shape, kind, types.AnyType, types.LiteralType)
        return fits or not results.is_present(reference)
    # Anything else is a marker of the program's own, which no value from JSON can be.
    return other is msgspec.UNSET or (other is not reference and type(other) in (Reference, str, int))


def may_be_instance(reference: Reference, classes: Any) -> bool:
    """Python will say no, which is right if the declared type rules the classes out."""
    for variant in shapes.variants(reference._value.shape):
        kind: Any = _CLASSES.get(type(variant)) or getattr(variant, "cls", None)
        try:
            family = [kind] if type(variant) in _CLASSES else [kind, *type.__subclasses__(kind)]
            if any(issubclass(each, classes) for each in family):
                return True
        except TypeError:
            return True  # The declared type, or the class asked for, is not known.
    return False


def not_its_value(reference: Reference, question: str) -> str:
    label = reference._value.label
    return (
        f"{question} would look at the reference {label} and not at its value. Compare one of its fields in "
        f"`with w.when(...):`, write w.is_none({label}), or let a task look at the value"
    )
