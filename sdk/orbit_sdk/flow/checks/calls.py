"""One call of a user's function: what its expressions may hold, found without running any of the user's code."""

import inspect
import sys
from collections import Counter, OrderedDict, defaultdict
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, MethodType
from typing import Any

from orbit_sdk.flow.checks.bytecode import PART_STORES, Code, Op, Path, Span, binds, reach

SEQUENCES = (list, tuple)
DICTS = (dict, defaultdict, Counter, OrderedDict)
_COPYING = (list, tuple, reversed, enumerate, zip)
_TEXT_MAKERS = {"str", "repr", "format", "len", "next", "int", "round", "join", "isoformat", "strftime"}
_LOGGERS = {"print", "pprint", "debug", "info", "warn", "warning", "error", "exception", "critical", "log"}
# A signal's name and a failure's name are left out, since they are also data.
_NAMED_STEPS = {"task", "call", "sleep", "sleep_until", "poll", "map", "map_pages", "loop"}
ADDERS = ("append", "add", "extend", "insert", "update", "setdefault")
_COMPUTING = ("attribute", "item", "BINARY_OP", "FORMAT_", "CONVERT_VALUE", "BUILD_", "POP_TOP")


class Program:
    """Tells the user's code from that of libraries, and keeps its analysis for the length of a build."""

    def __init__(self, function: Any = None) -> None:
        # An installed package counts as the user's if it has the workflow function, or adds a step.
        self.packages = {package_of(getattr(inspect.unwrap(function), "__globals__", {}))}
        self.span = cache(Span)
        self._codes: dict[int, tuple[CodeType, Code]] = {}

    def code(self, code: CodeType) -> Code:
        if id(code) not in self._codes:
            self._codes[id(code)] = code, Code(code)
        return self._codes[id(code)][1]

    def owns(self, thing: Any) -> bool:
        """Takes a function, a method, a class or a module's globals."""
        if type(thing) in (FunctionType, MethodType):
            thing = getattr(thing, "__globals__", None)
        elif issubclass(type(thing), type):
            if thing.__module__ == "builtins":
                # Classes that `exec` makes claim this module too, but only they have this flag.
                return bool(thing.__flags__ & 1 << 9)
            thing = getattr(sys.modules.get(thing.__module__), "__dict__", {"__name__": thing.__module__})
        if type(thing) is not dict:
            return False
        package = package_of(thing)
        installed = package in sys.stdlib_module_names or "-packages" in str(thing.get("__file__"))
        return package != "orbit_sdk" and (package in self.packages or not installed)


def package_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


class Call:
    """`before` has what each variable may hold at the start of the span, and `after` what it holds at the end."""

    def __init__(self, program: Program, code: CodeType, namespace: dict[str, Any]) -> None:
        self.program, self.raw, self.code, self.globals = program, code, program.code(code), namespace
        self.span = program.span(self.code, self.code.ops[0], None, False)
        self.before: dict[str, list[Any]] = {}
        self.after: dict[str, Any] = {}
        # The calls that led here, if this one was only read and not seen running.
        self.callers: list[tuple[Call, Op]] = []
        # The reference that each instruction last gave.
        self.made: dict[Op, object] = {}

    @classmethod
    def of(cls, program: Program, function: Any) -> "Call":
        call = cls(program, function.__code__, function.__globals__)
        call.after = closure_of(function)
        return call

    def place(self, op: Op) -> str:
        return f"{self.raw.co_filename}:{op.line}"

    def values(self, op: Op, depth: int = 0) -> list[Any]:
        """What the expression may have given, as far as can be told."""
        if op in self.made:
            return [self.made[op]]
        if op.kind == "constant":
            return [op.arg]
        if depth > 12:
            return []
        if op.kind == "load":
            return self._variable(op, depth + 1)
        if op.kind == "FOR_ITER" and any(each not in self.span and each.kind != "load" for each in op.inputs):
            return []  # Its items were looked at when the loop began.
        inputs = [self.values(each, depth + 1) for each in op.inputs]
        firsts: list[Any] = [each[0] if each else ... for each in inputs]
        match op.kind, inputs:
            case "attribute", [owners]:
                return [found for owner in owners for found in _attribute(owner, op.arg)]
            case "item", [holders, keys]:
                return [found for holder in holders for key in keys[:1] for found in _item(holder, key)]
            case "FOR_ITER", [holders]:
                return [item for holder in holders if type(holder) in SEQUENCES for item in holder]
            case "GET_ITER" | "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE", [*_, last]:
                return last
            case "BUILD_TUPLE" | "BUILD_LIST", _:
                return [tuple(firsts)]
            case "BINARY_OP", _ if op.arg == "|" and all(type(each) is type for each in firsts):
                return [tuple(firsts)]
            case "BUILD_MAP" | "BUILD_CONST_KEY_MAP", _:
                names, items = (firsts[::2], firsts[1::2]) if op.kind == "BUILD_MAP" else (firsts[-1], firsts)
                return [{key: item for key, item in zip(names, items, strict=False) if type(key) in (str, int)}]
            case "call", [[callee, *_], *_] if not op.arg:
                return _result(callee, firsts[1:])
        return []

    def _variable(self, op: Op, depth: int) -> list[Any]:
        name, span = op.arg, self.span
        local = name.lstrip("~")
        if local not in (*self.raw.co_varnames, *self.raw.co_cellvars, *self.raw.co_freevars):
            return [space[name] for space in (self.globals, vars(sys.modules["builtins"])) if name in space][:1]

        def given_by(store: Op | None) -> list[Any]:
            if store is None:
                return self.before.get(name, [])
            return [value for source in store.inputs for value in self.values(source, depth)]

        stores = span.stores(op, name) if op in span else [None]
        found = [value for store in stores for value in given_by(store)]
        # What the variable holds now counts too, unless a later assignment explains it.
        last = span.stores(span.end, name) if span.end else [None]
        if local in self.after and any(store in last and (store or name not in self.before) for store in stores):
            later = [value for store in last if store not in stores for value in given_by(store)]
            if not any(value is self.after[local] for value in found + later):
                found.append(self.after[local])
        return found

    def uses(self, op: Op, part: Path, *, skip_return: bool = False) -> bool:
        """`affects_graph`, for one part of the value. It follows the part into the user's methods and functions."""
        user = op.users[0] if len(op.users) == 1 else None
        owners = self.values(op)
        if part and user and len(owners) == 1 and op is user.inputs[0]:
            owner = owners[0]
            member = inspect.getattr_static(type(owner), user.arg if user.kind == "attribute" else "__call__", None)
            is_stored = user.kind == "attribute" and (member is None or not callable(member)) and self.values(user)
            if user.path() and (type(owner) in DICTS if user.kind == "item" else is_stored and user.arg != "__dict__"):
                return user.path()[-1] == part[0] and self.uses(user, part[1:], skip_return=skip_return)
            function, result = (member.fget if type(member) is property else member), user
            if user.kind == "attribute" and function is member:
                result = user.users[0] if [each.kind for each in user.users] == ["call"] else op
            function = owner if type(owner) is FunctionType and user.kind == "call" else function
            is_called = result.kind == "call" or type(member) is property
            if is_called and type(function) is FunctionType and self.program.owns(function) and len(self.callers) < 4:
                inner = Call.of(self.program, function)
                inner.callers = [*self.callers, (self, result)]
                if function is not owner and inner.raw.co_argcount:
                    inner.after[inner.raw.co_varnames[0]] = owner
                    part = (inner.raw.co_varnames[0], *part)
                return inner.uses_variable(part, skip_return=True) or (
                    inner.uses_variable(part) and self.affects_graph(result, skip_return=skip_return)
                )
        return self.affects_graph(op, skip_return=skip_return)

    def uses_variable(self, path: Path, *, skip_return: bool = False) -> bool:
        loads = [op for op in self.code.ops if op.kind == "load" and op.arg == path[0]]
        is_unclear = not loads or CodeType in map(type, self.raw.co_consts) or "super" in self.code.names
        return is_unclear or any(self.uses(op, path[1:], skip_return=skip_return) for op in loads)

    def affects_graph(self, source: Op, *, trust_libraries: bool = False, skip_return: bool = False) -> bool:
        """False if the value only goes into logs and steps' names, or is only added to.

        With `trust_libraries`, it may also go to a library's function whose result is not used.
        """
        flow = reach([source], lambda op: [each for user in op.users for each in self._onward(op, user) or ()])
        for op in flow:
            for user in op.users:
                if user.kind == "store" and user.arg != source.arg and user.arg not in self.raw.co_varnames:
                    return True
                is_allowed = (
                    self._writes_outside(user) if trust_libraries else skip_return and user.kind == "RETURN_VALUE"
                )
                if self._onward(op, user) is None and not is_allowed:
                    return True
        return any(not op.users and op.kind != "POP_TOP" for op in flow)

    def _onward(self, op: Op, user: Op) -> list[Op] | None:
        """The instructions that pass on the value which `user` takes from `op`. None if it may do anything with it."""
        if user.kind == "store":
            later = reach(user.next, lambda op: () if binds(op, user.arg) else filter(None, [*op.next, op.handler]))
            return [op for op in later if op.kind == "load" and op.arg == user.arg]
        if user.kind in PART_STORES:
            return [] if (user.is_augmented() if op is user.inputs[0] else op is user.inputs[1]) else None
        if user.kind != "call":
            changes_another = user.kind == "BINARY_OP" and user.arg.endswith("=") and op is user.inputs[-1]
            return [user] if user.kind.startswith(_COMPUTING) and not changes_another else None
        callee, *arguments = user.inputs
        name = callee.arg if callee.kind in ("load", "attribute") else None
        if any(map(self.program.owns, callees := self.values(callee))):
            return None
        if name in _NAMED_STEPS and any(map(self._builds, callees)):
            return [] if len(arguments) > len(user.arg) and op is arguments[0] else None
        if self._is_library_statement(user) and (
            name in _LOGGERS or (op is callee and name in ("append", "add", "update"))
        ):
            return []
        return [user] if name in _TEXT_MAKERS else None

    def only_logs(self, op: Op) -> bool:
        """Whether this call is to a logger, or to a library's function for its result, as a clock is."""
        callees = self.values(op.inputs[0])
        if self._is_library_statement(op):
            return op.inputs[0].arg in _LOGGERS
        return bool(callees) and not any(map(self._builds, callees))

    def _writes_outside(self, op: Op) -> bool:
        """Whether this call gives its arguments to something like a file or a meter, and not to a local collection."""
        if not self._is_library_statement(op):
            return False
        callee = op.inputs[0]
        return not (callee.arg in ADDERS and any(each.arg in self.raw.co_varnames for each in callee.parts()))

    def _is_library_statement(self, op: Op) -> bool:
        if op.kind != "call" or [user.kind for user in op.users] != ["POP_TOP"]:
            return False
        return not any(
            type(each) in (FunctionType, MethodType) and self._builds(each) for each in self.values(op.inputs[0])
        )

    def _builds(self, function: Any) -> bool:
        return self.program.owns(function) or str(getattr(function, "__module__", "")).startswith("orbit_sdk.")


def _attribute(owner: object, name: str) -> list[Any]:
    found = inspect.getattr_static(owner, name, ...)
    if hasattr(type(found), "__get__"):
        is_plain = type(found).__module__ == "builtins" and type(found) is not property
        with suppress(AttributeError):
            return [getattr(owner, name)] if is_plain else []
        return []
    return [] if found is ... else [found]


def _item(holder: Any, key: object) -> list[Any]:
    if type(key) in (str, int) and type(holder) in (dict, *SEQUENCES):
        with suppress(LookupError, TypeError):
            return [holder[key]]
    return []


def _result(callee: Any, arguments: list[Any]) -> list[Any]:
    if inspect.isbuiltin(callee) and type(holder := callee.__self__) is dict:
        if callee.__name__ in ("items", "values"):
            return [list(callee())]
        return _item(holder, arguments[0]) if callee.__name__ in ("get", "pop") else []
    if type(callee) is type and callee in _COPYING and arguments and all(type(a) in SEQUENCES for a in arguments):
        return [list(callee(*arguments))]
    return []
