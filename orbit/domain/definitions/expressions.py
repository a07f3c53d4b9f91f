"""The strict expression tree. It works on JSON as bytes, so a value that is passed along stays exactly as it was."""

import operator
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any, Protocol

import msgspec
from msgspec import Raw

from orbit.domain import values
from orbit.domain.base import Refused
from orbit_sdk.wire.common import MAX_VALUE_BYTES

TRUE, FALSE = b"true", b"false"
ORDERINGS = {"$lt": operator.lt, "$le": operator.le, "$gt": operator.gt, "$ge": operator.ge}
COMPARISONS = ("$eq", "$ne", *ORDERINGS, "$in")
OPERATORS = ("$ref", "$literal", "$status", *COMPARISONS, "$and", "$or", "$not", "$if", "$first", "$join")
_KINDS = {b"{": "an object", b"[": "a list", b'"': "a string", b"t": "a boolean", b"f": "a boolean", b"n": "null"}

encode = msgspec.json.Encoder().encode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_array = msgspec.json.Decoder(list[Raw]).decode


class Fault(Exception):
    """Fails the step that it arises in."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Missing(Fault):
    def __init__(self, message: str) -> None:
        super().__init__("MISSING_VALUE", message)


class Scope(Protocol):
    def root(self, name: str) -> bytes: ...

    def of_step(self, root: str, step: str) -> bytes:
        """`root` is "steps", "errors" or "status"."""


Expression = Callable[[Scope], bytes]


class Compiler:
    """Collects the steps that a step's expressions use: for their outputs, and for how they ended."""

    def __init__(self) -> None:
        self.outputs: dict[str, None] = {}
        self.endings: dict[str, None] = {}
        self._roots: tuple[str, ...] = ()

    def compile(self, raw: Raw | bytes, where: str, extra_roots: tuple[str, ...] = ()) -> Expression:
        self._roots = ("input", "arguments", "instance_id", *extra_roots)
        try:
            return self._compile(values.checked(raw, "the expression"))
        except Refused as refusal:
            raise Refused(refusal.code, f"{where}: {refusal.message}") from None

    def _compile(self, text: bytes) -> Expression:
        members = children(text) if _may_have_operator(text) else None
        if isinstance(members, list):
            items = list(self._compile_elements(members))
            return lambda scope: join(b"[", (item(scope) for item in items), b"]")
        if members is None:
            return _constant(text)
        if not any(key.startswith("$") for key in members):
            fields = [(encode(key) + b":", self._compile(value)) for key, value in members.items()]
            return lambda scope: join(b"{", (key + value(scope) for key, value in fields), b"}")
        name, operand = next((key, value) for key, value in members.items() if key.startswith("$"))
        if len(members) > 1 or name not in OPERATORS:
            raise _invalid(f"{name[:80]!r} is not an operator standing alone: wrap the object in `$literal` to keep it")
        return self._operator(name, operand)

    def _compile_elements(self, elements: list[bytes]) -> Iterable[Expression]:
        """Constants in a row become one, since a function takes a hundred times the memory of a short one."""
        for varies, group in groupby(elements, _may_have_operator):
            run = list(group)
            yield from map(self._compile, run) if varies else (_constant(b",".join(run)),)

    def _operator(self, name: str, operand: bytes) -> Expression:
        if name == "$literal":
            return lambda scope: operand
        if name == "$ref":
            return self._reference(values.decode(operand))
        if name == "$status":
            if not isinstance(step := values.decode(operand), str):
                raise _invalid("`$status` takes the name of a step")
            self.endings[step] = None
            return lambda scope: scope.of_step("status", step)
        if name == "$not":
            inner = self._compile(operand)
            return lambda scope: FALSE if truth(inner(scope), name) else TRUE
        listed = children(operand)
        if not isinstance(listed, list) or not listed:
            raise _invalid(f"`{name}` takes a list of expressions")
        parts = [self._compile(part) for part in listed]
        if name in ("$and", "$or"):
            verdict = all if name == "$and" else any
            return lambda scope: TRUE if verdict(truth(part(scope), name) for part in parts) else FALSE
        if name == "$first":
            return lambda scope: _first(parts, scope)
        if name == "$join":
            return lambda scope: join(b'"', (_as_text(part(scope)) for part in parts), b'"', b"")
        if name == "$if":
            if len(parts) != 3:
                raise _invalid("`$if` takes a condition, the value if it is true, and the value if it is false")
            condition, if_true, if_false = parts
            return lambda scope: (if_true if truth(condition(scope), name) else if_false)(scope)
        if len(parts) != 2:
            raise _invalid(f"`{name}` takes exactly two expressions")
        left, right = parts
        return lambda scope: TRUE if _compare(name, values.decode(left(scope)), values.decode(right(scope))) else FALSE

    def _reference(self, path: Any) -> Expression:
        if not isinstance(path, list) or not path or any(type(part) not in (str, int) for part in path):
            raise _invalid('`$ref` takes a list of names and indexes, such as ["steps", "charge", "id"]')
        root = path[0]
        if root in self._roots:
            return lambda scope: _follow(scope.root(root), path, 1)
        if root not in ("steps", "errors") or len(path) < 2 or not isinstance(step := path[1], str):
            roots = ", ".join(self._roots)
            raise _invalid(f"`$ref` here begins with {roots}, or with steps or errors and a step's name")
        (self.outputs if root == "steps" else self.endings)[step] = None
        return lambda scope: _follow(scope.of_step(root, step), path, 2)


def _may_have_operator(text: bytes) -> bool:
    return b"{" in text and (b"$" in text or b"\\u0024" in text)


def _constant(text: bytes) -> Expression:
    return lambda scope: text


def children(value: bytes) -> dict[str, bytes] | list[bytes] | None:
    """An object's or array's members, each as the bytes that it was written with."""
    return _split(value) if len(value) < 2048 else _split_large(value)


def _split(value: bytes) -> dict[str, bytes] | list[bytes] | None:
    if value.startswith(b"{"):
        return {key: bytes(member) for key, member in _decode_object(value).items()}
    return list(map(bytes, _decode_array(value))) if value.startswith(b"[") else None


# Many steps or items often pick from one large value, and should not each parse it.
_split_large = lru_cache(maxsize=16)(_split)


def join(opening: bytes, parts: Iterable[bytes], closing: bytes, separator: bytes = b",") -> bytes:
    taken, size = [], len(opening) + len(closing) - len(separator)
    for part in parts:
        size += len(part) + len(separator)
        if size > MAX_VALUE_BYTES:
            raise Fault("TOO_LARGE", "a derived value is over the limit of 1 MiB: pass references, not the data")
        taken.append(part)
    return opening + separator.join(taken) + closing


def truth(value: bytes, needed_by: str) -> bool:
    if value != TRUE and value != FALSE:
        raise wrong_type(needed_by, "true or false", value)
    return value == TRUE


def wrong_type(needed_by: str, expected: str, value: bytes) -> Fault:
    """Names the kind of the value and not the value, which may be a secret."""
    return Fault("WRONG_TYPE", f"`{needed_by}` needs {expected}, and got {_kind_of(value)}")


def _kind_of(value: bytes) -> str:
    return _KINDS.get(value[:1], "a number")


def _follow(value: bytes, path: list[Any], start: int) -> bytes:
    for part in path[start:]:
        members = children(value)
        try:
            value = (members or {})[part]
        except (LookupError, TypeError):
            raise Missing(f"`$ref` {encode(path).decode()[:500]} finds no {str(part)[:100]!r}") from None
    return value


def _first(parts: list[Expression], scope: Scope) -> bytes:
    for part in parts[:-1]:
        try:
            return part(scope)
        except Missing:
            continue
    return parts[-1](scope)


def _as_text(value: bytes) -> bytes:
    if value.startswith(b'"'):
        return value[1:-1]
    if value[:1] not in b"-0123456789":
        raise wrong_type("$join", "strings and numbers", value)
    return value


def _compare(name: str, left: Any, right: Any) -> bool:
    if name in ("$eq", "$ne"):
        return _equal(left, right) == (name == "$eq")
    if name == "$in":
        if not isinstance(right, list):
            raise wrong_type(name, "a list on the right", encode(right))
        return any(_equal(left, member) for member in right)
    if {type(left), type(right)} <= {int, float} or type(left) is type(right) is str:
        return bool(ORDERINGS[name](left, right))
    kinds = f"{_kind_of(encode(left))} and {_kind_of(encode(right))}"
    raise Fault("WRONG_TYPE", f"`{name}` needs two numbers or two strings, and got {kinds}")


def _equal(left: Any, right: Any) -> bool:
    """As Python's, except that true is not 1."""
    if left != right or isinstance(left, bool) != isinstance(right, bool):
        return False
    if isinstance(left, dict):
        return all(_equal(member, right[key]) for key, member in left.items())
    return not isinstance(left, list) or all(map(_equal, left, right))


def _invalid(message: str) -> Refused:
    return Refused("INVALID_ARGUMENT", message)
