"""The steps added so far, their order, and what is known to hold at each point of the workflow function."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import msgspec

from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import Operator, Tree, combine, encode, negate
from orbit_sdk.wire.common import MAX_KEY_BYTES, MAX_STEPS
from orbit_sdk.wire.definitions import ABSENT, AnyStep, FailStep, TimerStep

Setback = Literal["FAILED", "TIMED_OUT"]
Ending = Literal["SUCCEEDED", "FAILED", "TIMED_OUT"]
SETBACKS: tuple[Setback, ...] = ("FAILED", "TIMED_OUT")

# Past this many loose ends, a block starts from one joining step, so that edges stay linear in the number of steps.
MAX_FAN_IN = 16
_BRANCH_NAMES = {"FAILED": "w.failed(...)", "TIMED_OUT": "timed_out"}


@dataclass(frozen=True, eq=False)
class Condition:
    """A condition never changes once it can be evaluated, so two with the same `fact` always agree."""

    tree: Tree

    @cached_property
    def fact(self) -> bytes:
        return encode(self.tree)

    @cached_property
    def opposite(self) -> "Condition":
        return Condition(negate(self.tree))


@dataclass(eq=False)
class Draft:
    """A step whose place in the graph is fixed, but which a later branch may still let fail."""

    name: str
    step: AnyStep
    after: list["Draft"]
    guards: tuple[Condition, ...]
    facts: frozenset[bytes]
    tolerated: set[Setback] = field(default_factory=set)
    assumed_away: set[Setback] = field(default_factory=set)

    @property
    def may_be_absent(self) -> bool:
        return bool(self.guards or self.tolerated)

    def ended(self, ending: Ending) -> Condition:
        return Condition(Operator("$eq", [Operator("$status", self.name), ending]))

    def tolerate(self, setback: Setback) -> None:
        if setback in self.assumed_away:
            raise BuildError(
                f"The result of {self.name!r} is used above as if the step always succeeded: "
                f"move its {_BRANCH_NAMES[setback]} branch before that use"
            )
        self.tolerated.add(setback)


@dataclass(frozen=True)
class Need:
    """A value exists only if `step` ended like this. With no step, only in the options of a map or loop."""

    step: Draft | None
    ending: Ending = "SUCCEEDED"


IN_REPEAT = frozenset({Need(None)})


@dataclass(eq=False)
class Block:
    """The function's body or a `with` block in it. Its next step comes after `frontier`."""

    frontier: list[Draft]
    guards: tuple[Condition, ...] = ()
    known: set[bytes] = field(default_factory=set)
    condition: Condition | None = None
    parallel: bool = False
    instead_of: "Branch | None" = None
    ends: list[Draft] = field(default_factory=list)
    learned: set[bytes] = field(default_factory=set)
    fails: bool = False
    last_branch: "Branch | None" = None

    def __post_init__(self) -> None:
        self.start = self.frontier
        self.facts = frozenset(guard.fact for guard in self.guards)

    def advance(self, ends: list[Draft], *, beside_last: bool = False) -> None:
        if self.parallel or beside_last:
            self.ends.extend(ends)
        else:
            self.ends = list(ends)
        if self.ends and not self.parallel:
            self.frontier = list(self.ends)

    def learn(self, facts: set[bytes]) -> None:
        self.learned |= facts
        if not self.parallel:
            self.known |= facts


@dataclass(frozen=True)
class Branch:
    """A finished conditional block, as `otherwise` needs it."""

    condition: Condition
    start: list[Draft]
    has_steps: bool


class Graph:
    def __init__(self) -> None:
        self.drafts: dict[str, Draft] = {}
        self.blocks = [Block([])]

    @property
    def block(self) -> Block:
        if not self.blocks:
            raise BuildError("This workflow is already built: add steps only inside its function")
        return self.blocks[-1]

    def add(self, name: str, step: AnyStep) -> Draft:
        if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_KEY_BYTES:
            raise BuildError(f"A step's first argument is its name, text of 1 to {MAX_KEY_BYTES} bytes, not {name!r}")
        if name in self.drafts:
            raise BuildError(f"Two steps are named {name!r}: give each its own name")
        if len(self.drafts) == MAX_STEPS:
            raise BuildError(f"A workflow has at most {MAX_STEPS:,} steps: use w.map, w.loop or w.call for repeats")
        try:
            msgspec.json.decode(msgspec.json.encode(step), type=type(step))
        except (msgspec.ValidationError, TypeError) as error:
            raise BuildError(f"Step {name!r} has an invalid option: {error}") from None
        block = self.block
        draft = self.drafts[name] = Draft(name, step, block.frontier, block.guards, block.facts)
        block.advance([draft])
        block.fails |= isinstance(step, FailStep)
        block.last_branch = None
        return draft

    def open(self, condition: Condition | None, *, parallel: bool, instead_of: Branch | None) -> Block:
        outer, added = self.block, [condition] if condition else []
        if instead_of is None and len(outer.frontier) > MAX_FAN_IN:
            self.add(f"(join {len(self.drafts)})", TimerStep(duration_ms=msgspec.Raw(b"0"), internal=True))
        start = instead_of.start if instead_of else outer.frontier
        known = outer.known | {each.fact for each in added}
        self.blocks.append(Block(start, (*outer.guards, *added), known, condition, parallel, instead_of))
        return self.block

    def close(self, inner: Block) -> None:
        if self.block is not inner:
            raise BuildError("Blocks must end in the reverse of the order they began in: nest their `with` statements")
        self.blocks.pop()
        outer, instead_of = self.block, inner.instead_of
        if inner.ends:
            outer.advance(inner.ends, beside_last=instead_of is not None and instead_of.has_steps)
        outer.last_branch = None
        if inner.condition is None:
            outer.learn(inner.learned)
            outer.fails |= inner.fails
            return
        if inner.fails:
            outer.learn({inner.condition.opposite.fact})
        if instead_of is None:
            outer.last_branch = Branch(inner.condition, inner.start, bool(inner.ends))

    def require(self, needs: Iterable[Need], *, repeating: bool = False) -> None:
        """Raises unless a value with these needs is sure to exist here."""
        for need in needs:
            if need.step is not None:
                self._require_ending(need.step, need.ending)
            elif not repeating:
                raise BuildError("An item, a loop's state and w.index exist only in the options of their map or loop")

    def _require_ending(self, draft: Draft, ending: Ending) -> None:
        if self.drafts.get(draft.name) is not draft:
            raise BuildError(f"Step {draft.name!r} belongs to another workflow: pass its result as this one's input")
        known = self.block.known
        if draft.ended(ending).fact in known:
            return
        fallback = "or write w.first(value, fallback) to take the first value that is present"
        if ending != "SUCCEEDED":
            raise BuildError(f"The error of {draft.name!r} exists only in its branch: use it there, {fallback}")
        if not draft.facts <= known:
            raise BuildError(
                f"Step {draft.name!r} is in a branch that may not run, so its result may not exist here: "
                f"use it inside that branch, {fallback}"
            )
        for setback in SETBACKS:
            if draft.ended(setback).opposite.fact in known:
                continue
            if setback in draft.tolerated:
                raise BuildError(
                    f"Step {draft.name!r} may have ended {setback}, so its result may not exist here: use it under "
                    f"w.succeeded(...) or received(), end its {_BRANCH_NAMES[setback]} branch with w.fail, {fallback}"
                )
            draft.assumed_away.add(setback)

    def finish(self) -> dict[str, AnyStep]:
        if len(self.blocks) > 1:
            raise BuildError("A block is still open at the end of the workflow: enter it with a `with` statement")
        self.blocks.clear()
        steps = {}
        any_absent = False
        for name, draft in self.drafts.items():
            guards = [guard.tree for guard in draft.guards]
            steps[name] = msgspec.structs.replace(
                draft.step,
                after=tuple(earlier.name for earlier in draft.after),
                when=msgspec.Raw(encode(combine("$and", guards))) if guards else ABSENT,
                # With no `after`, a step depends only on the earlier steps that it refers to.
                always=any(earlier.may_be_absent for earlier in draft.after) if draft.after else any_absent,
                tolerate=tuple(setback for setback in SETBACKS if setback in draft.tolerated),
            )
            any_absent |= draft.may_be_absent
        return steps
