"""The methods that open `with` blocks: conditions, a step's endings, and parallel work."""

from dataclasses import replace
from typing import Any, Generic, TypeVar, cast

from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder.base import Base
from orbit_sdk.flow.builder.options import boolean
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import Operator, reference
from orbit_sdk.flow.graph import Branch, Condition, Draft, Graph, Need, Setback
from orbit_sdk.flow.values import operations
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import Handle, Reference, stand_in, value_of
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.definitions import ABSENT, PollStep, SignalStep

T = TypeVar("T")


class Scope(Handle, Generic[T]):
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
        for draft, setback in self._flow._implied_setbacks.get(condition.fact, ()):
            draft.tolerate(setback)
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
        draft = _step_of(result, "w.failed")
        draft.tolerate("FAILED")
        needs = frozenset({Need(draft, "FAILED")})
        error = Value(reference("errors", draft.name), shapes.shape_of(Failure), f"the error of {draft.name}", needs)
        return Scope(self, "w.failed(...)", cast(Failure, Reference(error)), _test(draft.ended("FAILED")))

    def timed_out(self, result: object, /) -> Scope[None]:
        """Catches the running out of the poll or signal wait that gave `result`."""
        draft = _step_of(result, "w.timed_out")
        if not _can_time_out(draft):
            raise BuildError(
                f"Step {draft.name!r} cannot time out: only a poll, or a signal with timeout=..., can. "
                "A task that runs out of time fails, so catch that with w.failed(...)"
            )
        draft.tolerate("TIMED_OUT")
        return Scope(self, "w.timed_out(...)", None, _test(draft.ended("TIMED_OUT")))

    def succeeded(self, result: T, /) -> Scope[T]:
        """The block's steps run only if the step that gave `result` did. An `otherwise` catches its other endings."""
        draft = _step_of(result, "w.succeeded")
        setbacks: tuple[Setback, ...] = ("TIMED_OUT",) if _can_time_out(draft) else ()
        if not isinstance(draft.step, SignalStep):
            setbacks += ("FAILED",)
        condition = draft.ended("SUCCEEDED")
        self._implied_setbacks[condition.fact] = [(draft, setback) for setback in setbacks]
        title = "wait.received()" if isinstance(draft.step, SignalStep) else "w.succeeded(...)"
        return Scope(self, title, result, _test(condition))

    def status(self, result: object, /) -> str:
        """How the step that gave `result` ended: "SUCCEEDED", "SKIPPED", or if caught, "FAILED" or "TIMED_OUT"."""
        name = _step_of(result, "w.status").name
        return stand_in(Value(Operator("$status", name), shapes.TEXT, f"the status of {name}"))


class Wait(Handle, Generic[T]):
    """A wait for a signal. `payload` can be used wherever the wait cannot have timed out."""

    misuse = "w.signal(...) returns the wait: read its .payload, or write `with wait.received() as payload:`"

    def __init__(self, flow: Branches, payload: T) -> None:
        self._flow = flow
        self.payload = payload
        flow._checker.note(self)

    def received(self) -> Scope[T]:
        """The block's steps run only if the signal came, and get its payload."""
        return self._flow.succeeded(self.payload)

    def timed_out(self) -> Scope[None]:
        """The block's steps run only if the time ran out. Without this branch, that fails the workflow."""
        return self._flow.timed_out(self.payload)


def _test(condition: Condition) -> Value:
    return Value(condition.tree, shapes.BOOLEAN, "a step's ending")


def _can_time_out(draft: Draft) -> bool:
    step = draft.step
    return isinstance(step, PollStep) or (isinstance(step, SignalStep) and step.timeout_ms is not ABSENT)


def _step_of(result: object, user: str) -> Draft:
    value = value_of(result.payload if isinstance(result, Wait) else result)
    if value.step is None:
        raise BuildError(f"{user} takes what a step returned, such as the result of w.task(...), not {value.label}")
    return value.step
