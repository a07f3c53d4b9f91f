"""The steps added so far, their order, and what is known to hold at each point of the workflow function."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import msgspec

from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import Operator, Tree, combine, encode, negate
from orbit_sdk.wire.common import ABSENT, MAX_KEY_BYTES, MAX_STEPS
from orbit_sdk.wire.definitions import AnyStep, FailStep, TimerStep

BadEnding = Literal["FAILED", "TIMED_OUT"]
Ending = Literal["SUCCEEDED", "FAILED", "TIMED_OUT"]
BAD_ENDINGS: tuple[BadEnding, ...] = ("FAILED", "TIMED_OUT")

# After more steps than this, a block starts from one joining step, so that edges stay linear in the number of steps.
MAX_FAN_IN = 16
_BRANCH_NAMES = {"FAILED": "w.failed(...)", "TIMED_OUT": "timed_out"}


@dataclass(frozen=True, eq=False)
class Condition:
    """A condition never changes once it can be evaluated, so two with the same `key` always agree."""

    tree: Tree

    @cached_property
    def key(self) -> bytes:
        return encode(self.tree)

    @cached_property
    def opposite(self) -> "Condition":
        return Condition(negate(self.tree))


@dataclass(eq=False)
class AddedStep:
    """A step whose place in the graph is fixed, but which a later branch may still let fail."""

    name: str
    step: AnyStep
    after: list["AddedStep"]
    guards: tuple[Condition, ...]
    conditions: frozenset[bytes]
    tolerated: set[BadEnding] = field(default_factory=set)
    ruled_out: set[BadEnding] = field(default_factory=set)

    @property
    def may_be_absent(self) -> bool:
        return bool(self.guards or self.tolerated)

    def ended(self, ending: Ending) -> Condition:
        return Condition(Operator("$eq", [Operator("$status", self.name), ending]))

    def tolerate(self, bad: BadEnding) -> None:
        if bad in self.ruled_out:
            raise BuildError(
                f"The result of {self.name!r} is used above as if the step always succeeded: "
                f"move its {_BRANCH_NAMES[bad]} branch before that use"
            )
        self.tolerated.add(bad)


@dataclass(frozen=True)
class Need:
    """A value exists only if `step` ended like this. With no step, only in the options of a map or loop."""

    step: AddedStep | None
    ending: Ending = "SUCCEEDED"


IN_REPEAT = frozenset({Need(None)})


@dataclass(eq=False)
class Block:
    """The function's body or a `with` block in it. Its next step comes after `previous`.

    `known` has the keys of the conditions that hold here, and `learned` those that still hold after the block.
    """

    previous: list[AddedStep]
    guards: tuple[Condition, ...] = ()
    known: set[bytes] = field(default_factory=set)
    condition: Condition | None = None
    parallel: bool = False
    instead_of: "Branch | None" = None
    ends: list[AddedStep] = field(default_factory=list)
    learned: set[bytes] = field(default_factory=set)
    fails: bool = False
    last_branch: "Branch | None" = None

    def __post_init__(self) -> None:
        self.start = self.previous
        self.conditions = frozenset(guard.key for guard in self.guards)

    def advance(self, ends: list[AddedStep], *, beside_last: bool = False) -> None:
        if self.parallel or beside_last:
            self.ends.extend(ends)
        else:
            self.ends = list(ends)
        if self.ends and not self.parallel:
            self.previous = list(self.ends)

    def learn(self, conditions: set[bytes]) -> None:
        self.learned |= conditions
        if not self.parallel:
            self.known |= conditions


@dataclass(frozen=True)
class Branch:
    """A finished conditional block, as `otherwise` needs it."""

    condition: Condition
    start: list[AddedStep]
    has_steps: bool


class Graph:
    def __init__(self) -> None:
        self.steps: dict[str, AddedStep] = {}
        self.blocks = [Block([])]

    @property
    def block(self) -> Block:
        if not self.blocks:
            raise BuildError("This workflow is already built: add steps only inside its function")
        return self.blocks[-1]

    def add(self, name: str, step: AnyStep) -> AddedStep:
        if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_KEY_BYTES:
            raise BuildError(f"A step's first argument is its name, text of 1 to {MAX_KEY_BYTES} bytes, not {name!r}")
        if name in self.steps:
            raise BuildError(f"Two steps are named {name!r}: give each its own name")
        if len(self.steps) == MAX_STEPS:
            raise BuildError(f"A workflow has at most {MAX_STEPS:,} steps: use w.map, w.loop or w.call for repeats")
        try:
            msgspec.json.decode(msgspec.json.encode(step), type=type(step))
        except (msgspec.ValidationError, TypeError) as error:
            raise BuildError(f"Step {name!r} has an invalid option: {error}") from None
        block = self.block
        added = self.steps[name] = AddedStep(name, step, block.previous, block.guards, block.conditions)
        block.advance([added])
        block.fails |= isinstance(step, FailStep)
        block.last_branch = None
        return added

    def open(self, condition: Condition | None, *, parallel: bool, instead_of: Branch | None) -> Block:
        outer, new = self.block, [condition] if condition else []
        if instead_of is None and len(outer.previous) > MAX_FAN_IN:
            self.add(f"(join {len(self.steps)})", TimerStep(duration_ms=msgspec.Raw(b"0"), internal=True))
        start = instead_of.start if instead_of else outer.previous
        known = outer.known | {each.key for each in new}
        self.blocks.append(Block(start, (*outer.guards, *new), known, condition, parallel, instead_of))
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
            outer.learn({inner.condition.opposite.key})
        if instead_of is None:
            outer.last_branch = Branch(inner.condition, inner.start, bool(inner.ends))

    def require(self, needs: Iterable[Need], *, repeating: bool = False) -> None:
        """Raises unless a value with these needs is sure to exist here."""
        for need in needs:
            if need.step is not None:
                self._require_ending(need.step, need.ending)
            elif not repeating:
                raise BuildError("An item, a loop's state and w.index exist only in the options of their map or loop")

    def _require_ending(self, added: AddedStep, ending: Ending) -> None:
        if self.steps.get(added.name) is not added:
            raise BuildError(f"Step {added.name!r} belongs to another workflow: pass its result as this one's input")
        known = self.block.known
        if added.ended(ending).key in known:
            return
        fallback = "or write w.first(value, fallback) to take the first value that is present"
        if ending != "SUCCEEDED":
            raise BuildError(f"The error of {added.name!r} exists only in its branch: use it there, {fallback}")
        if not added.conditions <= known:
            raise BuildError(
                f"Step {added.name!r} is in a branch that may not run, so its result may not exist here: "
                f"use it inside that branch, {fallback}"
            )
        for bad in BAD_ENDINGS:
            if added.ended(bad).opposite.key in known:
                continue
            if bad in added.tolerated:
                raise BuildError(
                    f"Step {added.name!r} may have ended {bad}, so its result may not exist here: use it under "
                    f"w.succeeded(...) or received(), end its {_BRANCH_NAMES[bad]} branch with w.fail, {fallback}"
                )
            added.ruled_out.add(bad)

    def finish(self) -> dict[str, AnyStep]:
        if len(self.blocks) > 1:
            raise BuildError("A block is still open at the end of the workflow: enter it with a `with` statement")
        self.blocks.clear()
        finished = {}
        any_absent = False
        for name, added in self.steps.items():
            guards = [guard.tree for guard in added.guards]
            finished[name] = msgspec.structs.replace(
                added.step,
                after=tuple(earlier.name for earlier in added.after),
                when=msgspec.Raw(encode(combine("$and", guards))) if guards else ABSENT,
                # With no `after`, a step depends only on the earlier steps that it refers to.
                always=any(earlier.may_be_absent for earlier in added.after) if added.after else any_absent,
                tolerate=tuple(bad for bad in BAD_ENDINGS if bad in added.tolerated),
            )
            any_absent |= added.may_be_absent
        return finished
