"""Evaluates an expression of which some values do not exist yet, keeping all that is known."""

from collections.abc import Callable
from functools import lru_cache
from itertools import chain

from msgspec import Raw

from orbit.domain import values
from orbit.domain.definitions.expressions import (
    FALSE,
    TRUE,
    Compiler,
    Expression,
    Fault,
    Missing,
    children,
    encode,
    join,
)
from orbit.domain.definitions.fields import as_items
from orbit.domain.forecasts.parts import (
    BOOLEAN,
    TEXT,
    UNKNOWN,
    bounded,
    known,
    member,
    object_of,
    one_of,
    parts_in,
    texts_of,
    truth_of,
)
from orbit_sdk.wire.forecasts import Array, FirstOf, ListOf, OneOf, Part, Result

# At least one of these must be present.
Read = tuple[Result, ...]
# Takes a reference's root, and the step's name if it has one. Gives the value, and whether that may never come.
Lookup = Callable[[str, str], tuple[Part, bool]]


class Evaluation:
    """Raises a `Fault` only where the interpreter is sure to. `reads` gathers what is picked from future results."""

    def __init__(self, lookup: Lookup) -> None:
        self.reads: list[Read] = []
        self._lookup = lookup
        self._doubts = 0  # How many of the references so far were to a value that may never come

    def of(self, expression: Raw | bytes) -> Part:
        return bounded(self._evaluate(bytes(expression)))

    def _evaluate(self, text: bytes) -> Part:
        members = _members(text)
        if members is None:
            return known(text)
        if isinstance(members, list):
            items = list(map(self._evaluate, members))
            return Array(items) if (texts := texts_of(items)) is None else known(join(b"[", texts, b"]"))
        name = next(iter(members), "")
        if name.startswith("$"):
            return self._operator(name, members[name])
        return object_of({key: self._evaluate(member) for key, member in members.items()})

    def _operator(self, name: str, operand: bytes) -> Part:
        if name == "$literal":
            return known(operand)
        if name == "$status":
            return self._lookup("status", values.decode(operand))[0]
        if name == "$ref":
            return self._reference(values.decode(operand))
        listed = [operand] if name == "$not" else as_items(operand, name)
        if name == "$first":
            return self._first(listed)
        if name == "$if":
            return self._choose(*listed)
        if name in ("$and", "$or"):
            return self._verdict(listed, FALSE if name == "$and" else TRUE)
        texts = texts_of(map(self._evaluate, listed))
        if texts is None:
            return TEXT if name == "$join" else BOOLEAN
        return known(_compiled(name, len(texts))(_Operands(texts)))

    def _reference(self, path: list[str | int]) -> Part:
        start = 2 if path[0] in ("steps", "errors") else 1
        part, doubtful = self._lookup(str(path[0]), str(path[start - 1]))
        for key in path[start:]:
            doubtful = doubtful or isinstance(part, OneOf)
            part = member(part, key)
        self._doubts += doubtful
        self.reads += _reads_of(part)
        return part

    def _first(self, operands: list[bytes]) -> Part:
        options, reads, outer, doubts = list[Part](), list[list[Read]](), self.reads, self._doubts
        for operand in operands:
            self.reads, before = [], self._doubts
            try:
                options.append(self._evaluate(operand))
            except Missing:
                continue
            finally:
                own, self.reads = self.reads, outer
            reads.append(own)
            if self._doubts == before and not own and not _has_unknown(options[-1]):
                break
        if not options:
            raise Missing("`$first` finds nothing")
        self.reads += _merged(reads)
        if len(options) == 1:
            return options[0]
        return OneOf(options) if self._doubts > doubts else FirstOf(options)

    def _choose(self, condition: bytes, if_true: bytes, if_false: bytes) -> Part:
        test = truth_of(self._evaluate(condition))
        if test is not None:
            return self._evaluate(if_true if test else if_false)
        options, missing = list[Part](), False
        for branch in (if_true, if_false):
            try:
                options.append(self._evaluate(branch))
            except Fault as fault:
                missing = missing or isinstance(fault, Missing)
        self._doubts += missing
        if not options and not missing:
            raise Fault("WRONG_TYPE", "both values of `$if` fail")
        return one_of(options)

    def _verdict(self, operands: list[bytes], decisive: bytes) -> Part:
        undecided = False
        for operand in operands:
            try:
                test = truth_of(self._evaluate(operand))
            except Fault:
                if not undecided:
                    raise
                return BOOLEAN  # An earlier operand may settle it first.
            if test is (decisive == TRUE):
                return known(decisive)
            undecided = undecided or test is None
        return BOOLEAN if undecided else known(FALSE if decisive == TRUE else TRUE)


class _Operands:
    """A scope in which the interpreter's own operators find operands that are already evaluated."""

    def __init__(self, texts: list[bytes]) -> None:
        self._texts = texts

    def root(self, name: str) -> bytes:
        return self._texts[int(name)]

    def of_step(self, root: str, step: str) -> bytes:
        return self.root(step)


@lru_cache(maxsize=256)
def _compiled(operator: str, count: int) -> Expression:
    operands = [{"$ref": ["steps", str(index)]} for index in range(count)]
    return Compiler().compile(encode({operator: operands[0] if operator == "$not" else operands}), operator)


def _has_unknown(part: Part) -> bool:
    """Whether it may stand for a value that turns out to be absent."""
    return part == UNKNOWN or (not isinstance(part, ListOf) and any(map(_has_unknown, parts_in(part))))


def _reads_of(part: Part) -> list[Read]:
    if isinstance(part, Result):
        return [(part,)] if part.path else []
    if isinstance(part, OneOf | FirstOf):
        each = list(map(_reads_of, part.options))
        return _merged(each) if isinstance(part, FirstOf) else list(chain(*each))
    return []


def _merged(options: list[list[Read]]) -> list[Read]:
    """What is surely needed when any one of the options will do."""
    if len(options) == 1:
        return options[0]
    return [tuple(chain.from_iterable(chain(*options)))] if all(options) else []


def _members(text: bytes) -> dict[str, bytes] | list[bytes] | None:
    return children(text) if b"$" in text or b"\\u0024" in text else None
