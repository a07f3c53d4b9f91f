"""Snapshots of the objects that the user's code can reach, and which changes to them may outlast a branch."""

import gc
import io
import operator
import os
import sys
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache, partial
from itertools import count, islice
from random import Random
from types import CodeType, FrameType, FunctionType, GeneratorType, MemberDescriptorType, ModuleType
from typing import Any

from orbit_sdk.flow.checks.bytecode import Path, names_in
from orbit_sdk.flow.checks.calls import DICTS, Program, closure_of
from orbit_sdk.flow.expressions import Operator, alternatives
from orbit_sdk.flow.graph import Graph
from orbit_sdk.flow.values.references import NonValue, Reference

Parts = dict[Any, Any]
UNSET: Any = object()
LARGE = 100
# An object with more changed parts than this counts as changed throughout.
MAX_PATHS = 16
VALUES = {type(None), bool, int, float, str, bytes, range, Decimal, date, datetime, timedelta}
_LEAVES = VALUES | {Reference, CodeType, FrameType, ModuleType}
_LOGGING = ("logging", "structlog", "loguru")
# State that these types keep outside their attributes.
_HIDDEN: dict[Any, Callable[[Any], object]] = {
    bytearray | array: bytes,
    io.StringIO | io.BytesIO: lambda file: file in (sys.stdout, sys.stderr) or repr((file.tell(), file.getvalue())),
    Random: lambda chance: hash(Random.getstate(chance)),
    count: repr,
    threading.local: vars,
    ContextVar: lambda variable: variable.get(None),
    GeneratorType: lambda generator: generator.gi_frame and generator.gi_frame.f_lasti,
    type(os.environ): lambda environment: repr(dict(environment)),
}


class Snapshot:
    """The parts of each object. Of a large collection for which `skip` says so, only the end is kept."""

    def __init__(self, program: Program, roots: Iterable[object], skip: Callable[[Any], bool] | None = None) -> None:
        self.program = program
        self.objects: dict[int, tuple[Any, int, Parts]] = {}
        todo: list[Any] = list(roots)
        while todo:
            if type(thing := todo.pop()) not in _LEAVES and id(thing) not in self.objects:
                is_large = type(thing) in (list, tuple, dict, set, frozenset, deque) and len(thing) > LARGE
                start = len(thing) - 1 if is_large and skip and skip(thing) else 0
                self.objects[id(thing)] = thing, start, (parts := self._parts(thing, start))
                todo += parts.values()

    def changes(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each object that has changed since, with the key of a part and its old and new value."""
        for thing, start, old in self.objects.values():
            new = self._parts(thing, start)
            if list(old) != list(new) or not all(map(operator.is_, old.values(), new.values())):
                found = [(thing, *difference) for difference in differences(old, new)]
                is_reordered = not found and list(old) != list(new) and not isinstance(thing, set)
                yield from [(thing, None, old, new)] if is_reordered else found

    def paths_to(self, changes: Iterable[tuple[object, Any]]) -> dict[int, set[Path]]:
        """For the id of each object that holds one of these parts at any depth, the paths from it to the parts."""
        found: dict[int, set[Path]] = defaultdict(set)
        todo: list[tuple[object, Any, Path]] = [(thing, key, ()) for thing, key in changes]
        while todo:
            thing, key, rest = todo.pop()
            is_key = type(key) in (str, int) and type(thing) in DICTS
            is_variable = type(thing) is FunctionType and type(key) is str and key.isidentifier()
            is_attribute = type(key) is tuple and key[:1] == (".",) and not isinstance(thing, dict)
            paths = found[id(thing)]
            path = (key, *rest) if (is_key or is_variable or is_attribute) and len(paths) < MAX_PATHS else ()
            if () not in paths and path not in paths:
                paths.add(path)
                todo += [(*parent, path) for parent in self.parents[id(thing)]]
        return found

    @cached_property
    def functions(self) -> list[FunctionType]:
        return [
            thing for thing, _, _ in self.objects.values() if type(thing) is FunctionType and self.program.owns(thing)
        ]

    @cached_property
    def parents(self) -> dict[int, list[tuple[Any, Any]]]:
        """For the id of each object, what holds it and under which key."""
        parents = defaultdict(list)
        for thing, _, parts in self.objects.values():
            for key, part in parts.items():
                parents[id(part)].append((thing, key))
        return parents

    def _parts(self, thing: Any, start: int) -> Parts:
        kind: Any = type(thing)
        if start:
            if kind is dict:
                return dict(list(islice(reversed(thing.items()), max(0, len(thing) - start)))[::-1])
            return dict(enumerate(thing[start:])) if kind in (list, tuple) else {"length": len(thing)}
        if kind is dict or kind is list:
            return thing.copy() if kind is dict else dict(enumerate(thing))
        if kind is FunctionType and self.program.owns(thing):
            defaults = {"()": thing.__defaults__, "(*)": thing.__kwdefaults__, ".": vars(thing)}
            return variables(thing.__code__, thing.__globals__, closure_of(thing)) | defaults
        if issubclass(kind, type):
            members = vars(thing).items() if self.program.owns(thing) else [("__", None)]
            found = {name: part for name, part in members if not name.endswith("_") or type(part) is FunctionType}
            return found | dict(enumerate(filter(self.program.owns, thing.__bases__)))
        if (package := str(kind.__module__).partition(".")[0]) in (*_LOGGING, "orbit_sdk"):
            return {"function": vars(thing).get("function")} if kind.__name__ == "Workflow" else {}
        parts: Parts = {}
        is_own = self.program.owns(kind)
        slots, readers, cached = _layout(kind)
        for read in readers:
            with suppress(ValueError):
                parts["(state)"] = read(thing)
        if issubclass(kind, dict):
            parts |= thing.items()
        elif issubclass(kind, set | frozenset):
            parts |= {item: item for item in thing}
        elif issubclass(kind, list | tuple | deque):
            parts |= enumerate(thing)
        elif (package in ("builtins", "itertools") and not is_own and kind is not FunctionType) or kind is partial:
            length = operator.length_hint(thing) if hasattr(kind, "__length_hint__") else None
            return parts | dict(enumerate([length, *gc.get_referents(thing)]))
        attributes: Parts = {}
        for name in ("__dict__", *slots):
            with suppress(AttributeError, TypeError):
                value = object.__getattribute__(thing, name)
                attributes |= value if name == "__dict__" else {name: value}
        for name, value in attributes.items():
            # A library's private attributes are mostly caches.
            if name not in cached and (is_own or name == "__wrapped__" or not str(name).startswith("_")):
                parts[".", name] = value
        return parts | {"(class)": kind} if is_own else parts


@lru_cache(maxsize=1024)
def _layout(kind: type) -> tuple[list[str], list[Callable[[Any], object]], set[str]]:
    members = [member for base in kind.__mro__ for member in vars(base).items()]
    slots = [name for name, member in members if type(member) is MemberDescriptorType and name != "__dict__"]
    readers = [read for kinds, read in _HIDDEN.items() if issubclass(kind, kinds)]
    return (
        slots,
        readers,
        {"__pydantic_fields_set__", *(name for name, each in members if type(each) is cached_property)},
    )


def variables(code: CodeType, namespace: Parts, local: Parts) -> Parts:
    """The locals, the globals that the code names, and as "module.name" the attributes of modules that it names."""
    names = names_in(code)
    found = {name: namespace[name] for name in names if name in namespace} | local
    for name, module in list(found.items()):
        if type(module) is ModuleType:
            found |= {f"{name}.{each}": vars(module)[each] for each in names if each in vars(module)}
    return dict(sorted(found.items(), key=operator.itemgetter(0)))


def differences(old: Parts, new: Parts) -> Iterator[tuple[Any, Any, Any]]:
    for key in old | new:
        before, after = old.get(key, UNSET), new.get(key, UNSET)
        if before is not after and not (type(before) is type(after) and type(after) in VALUES and before == after):
            yield key, before, after


class Results:
    """A branch's results may leave it, since the graph knows where each is present."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # Each collection that holds results, and the conditions under which it holds all of them.
        self.gathered: dict[int, tuple[object, set[bytes]]] = {}
        self.added_to: set[int] = set()
        self.given_to_first: set[object] = set()

    def may_replace(self, old: Any, new: Any, condition: bytes) -> bool:
        """An earlier branch's result may be replaced once `w.first` has taken it, as happens in a loop."""
        if type(old) is Reference and not self.is_present(old):
            is_free = any(need.step in self.given_to_first for need in old._value.needs)
            return (is_free or not old._value.needs) and self._is_result(new, condition)
        return (old is UNSET or old is None) and self._is_result(new, condition)

    def gather(self, holder: object, condition: bytes) -> None:
        self.gathered.setdefault(id(holder), (holder, set()))[1].add(condition)

    def may_lack_some(self, holder: object) -> bool:
        return id(holder) in self.gathered and not self.gathered[id(holder)][1] <= self._graph.block.known

    def is_present(self, reference: Reference) -> bool:
        return any(conditions <= self._graph.block.known for conditions in self._conditions(reference))

    def _is_result(self, thing: Any, condition: bytes) -> bool:
        if issubclass(type(thing), NonValue):
            thing = vars(thing).get("payload")
        if type(thing) is Reference:
            ended = {need.step.ended(need.ending).key for need in thing._value.needs if need.step}
            return condition in ended or all(condition in conditions for conditions in self._conditions(thing))
        if type(thing) not in (list, tuple, dict):
            return False
        # A tuple may pair a result with its name.
        items = [
            item
            for item in (thing.values() if type(thing) is dict else thing)
            if (type(thing), type(item)) != (tuple, str)
        ]
        if is_result := bool(items) and all(self._is_result(item, condition) for item in items):
            self.gather(thing, condition)
        return is_result

    def _conditions(self, reference: Reference) -> Iterator[frozenset[bytes]]:
        """The reference has a value if all the conditions in any one of these sets hold."""
        if steps := [need.step for need in reference._value.needs if need.step]:
            yield frozenset().union(*(step.conditions for step in steps))
            return
        for option in alternatives(reference._value.tree):
            match option:
                case Operator("$ref", ["steps", name, *_]) | Operator("$status", name) if name in self._graph.steps:
                    yield self._graph.steps[name].conditions
                case _:
                    yield frozenset()
