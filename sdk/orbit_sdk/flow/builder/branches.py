"""The methods that open `with` blocks: conditions, a step's endings, and parallel work."""

from dataclasses import replace
from typing import Any, Generic, TypeVar, cast

from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder.arguments import boolean
from orbit_sdk.flow.builder.base import Base
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import Operator, reference
from orbit_sdk.flow.graph import AddedStep, BadEnding, Branch, Condition, Graph, Need
from orbit_sdk.flow.values import operations
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import NonValue, Reference, reference_to, value_of
from orbit_sdk.wire.common import ABSENT, Failure
from orbit_sdk.wire.definitions import PollStep, SignalStep

T = TypeVar("T")


class Scope(NonValue, Generic[T]):
    """What a `with` statement enters. Its steps run if `test` holds, or always if there is none."""

    def __init__(self, flow: Base, title: str, gives: T, test: Value | None = None, *, parallel: bool = False) -> None:
        self._flow, self._gives, self._test, self._parallel = flow, gives, test, parallel
        self._instead_of: Branch | None = None
        self.misuse = f"{title} opens a block: write `with {title}:` and put the steps inside it"
        flow._unentered[self] = self.misuse

    def _condition(self, graph: Graph) -> Condition | None:
        if self._test is None:
            return None
        graph.require(self._test.needs)
        return Condition(self._test.tree)

    def __enter__(self) -> T:
        graph = self._flow._graph
        self._flow._unentered.pop(self, None)
        condition = self._condition(graph)
        self._entry = self._flow._checker.enter_branch() if condition else None
        self._block = graph.open(condition, parallel=self._parallel, instead_of=self._instead_of)
        return self._gives

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._entry:
            self._flow._checker.leave_branch(self._entry, self._block, error)
        else:
            self._flow._graph.close(self._block)


class _Otherwise(Scope[None]):
    def _condition(self, graph: Graph) -> Condition:
        self._instead_of = graph.block.last_branch
        if self._instead_of is None:
            raise BuildError("w.otherwise() must come straight after the `with w.when(...):` block that it belongs to")
        condition = self._instead_of.condition
        for added, bad in self._flow._other_endings.get(condition.key, ()):
            added.tolerate(bad)
        return condition.opposite


class Branches(Base):
    def when(self, condition: bool, /) -> Scope[None]:
        """The block's steps run only if the condition holds."""
        return Scope(self, "w.when(...)", None, boolean(condition, "w.when"))

    def given(self, value: T | None, /) -> Scope[T]:
        """The block's steps run only if the value is not None."""
        optional = value_of(value)
        present: Any = Reference(replace(optional, shape=shapes.without_none(optional.shape)))
        test = operations.compare("$ne", optional, value_of(None))
        return Scope(self, "w.given(...)", present, test)

    def otherwise(self) -> Scope[None]:
        """The block's steps run only if those of the branch just before it do not."""
        return _Otherwise(self, "w.otherwise()", None)

    def parallel(self) -> Scope[None]:
        """Each step or block directly inside starts at once, unless it uses another's result. What follows waits."""
        return Scope(self, "w.parallel()", None, parallel=True)

    def sequence(self) -> Scope[None]:
        """Inside `parallel`, one branch whose steps run in order."""
        return Scope(self, "w.sequence()", None)

    def failed(self, result: object, /) -> Scope[Failure]:
        """Catches the failure of the step that gave `result`. The block's steps run only then, and get the error."""
        added = _step_of(result, "w.failed")
        added.tolerate("FAILED")
        needs = frozenset({Need(added, "FAILED")})
        error = Value(reference("errors", added.name), shapes.shape_of(Failure), f"the error of {added.name}", needs)
        return Scope(self, "w.failed(...)", cast(Failure, Reference(error)), _test(added.ended("FAILED")))

    def timed_out(self, result: object, /) -> Scope[None]:
        """Catches the running out of the poll or signal wait that gave `result`."""
        added = _step_of(result, "w.timed_out")
        if not _can_time_out(added):
            raise BuildError(
                f"Step {added.name!r} cannot time out: only a poll, or a signal with timeout=..., can. "
                "A task that runs out of time fails, so catch that with w.failed(...)"
            )
        added.tolerate("TIMED_OUT")
        return Scope(self, "w.timed_out(...)", None, _test(added.ended("TIMED_OUT")))

    def succeeded(self, result: T, /) -> Scope[T]:
        """The block's steps run only if the step that gave `result` did. An `otherwise` catches its other endings."""
        added = _step_of(result, "w.succeeded")
        others: tuple[BadEnding, ...] = ("TIMED_OUT",) if _can_time_out(added) else ()
        if not isinstance(added.step, SignalStep):
            others += ("FAILED",)
        condition = added.ended("SUCCEEDED")
        self._other_endings[condition.key] = [(added, bad) for bad in others]
        title = "wait.received()" if isinstance(added.step, SignalStep) else "w.succeeded(...)"
        return Scope(self, title, result, _test(condition))

    def status(self, result: object, /) -> str:
        """How the step that gave `result` ended: "SUCCEEDED", "SKIPPED", or if caught, "FAILED" or "TIMED_OUT"."""
        name = _step_of(result, "w.status").name
        return reference_to(Value(Operator("$status", name), shapes.TEXT, f"the status of {name}"))


class Wait(NonValue, Generic[T]):
    """A wait for a signal. `payload` can be used wherever the wait cannot have timed out."""

    misuse = "w.signal(...) returns the wait: read its .payload, or write `with wait.received() as payload:`"

    def __init__(self, flow: Branches, payload: T) -> None:
        self._flow = flow
        self.payload = payload
        flow._checker.record_read(self)

    def received(self) -> Scope[T]:
        """The block's steps run only if the signal came, and get its payload."""
        return self._flow.succeeded(self.payload)

    def timed_out(self) -> Scope[None]:
        """The block's steps run only if the time ran out. Without this branch, that fails the workflow."""
        return self._flow.timed_out(self.payload)


def _test(condition: Condition) -> Value:
    return Value(condition.tree, shapes.BOOLEAN, "a step's ending")


def _can_time_out(added: AddedStep) -> bool:
    step = added.step
    return isinstance(step, PollStep) or (isinstance(step, SignalStep) and step.timeout_ms is not ABSENT)


def _step_of(result: object, user: str) -> AddedStep:
    value = value_of(result.payload if isinstance(result, Wait) else result)
    if value.step is None:
        raise BuildError(f"{user} takes what a step returned, such as the result of w.task(...), not {value.label}")
    return value.step
