"""A workflow function, and the definition that it builds."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from random import Random
from typing import Any, TypedDict, Unpack

from msgspec import Raw

from orbit_sdk.codec import EncodeError
from orbit_sdk.codec.annotations import unwrap
from orbit_sdk.codec.reading import Unreadable
from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow.builder.base import ChildWorkflow
from orbit_sdk.flow.builder.flow import Flow
from orbit_sdk.flow.checks.calls import Program
from orbit_sdk.flow.checks.early_evaluation import VARIES
from orbit_sdk.flow.checks.snapshots import Snapshot
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import reference
from orbit_sdk.flow.shapes import shape_of
from orbit_sdk.flow.values.operations import Value
from orbit_sdk.flow.values.references import Reference
from orbit_sdk.handlers.callables import VARIADIC, Annotations, signature_of
from orbit_sdk.handlers.handler import Input, Output
from orbit_sdk.handlers.parameters import Parameters
from orbit_sdk.wire.common import ABSENT, MAX_KEY_BYTES
from orbit_sdk.wire.definitions import Definition, Parameter

_being_built: ContextVar[tuple[Workflow[Any, Any], ...]] = ContextVar("being_built", default=())
_REFERENCE_ADVICE = (
    "A reference has no value until the workflow runs. Build a pydantic model with w.make(Model, ...), a duration "
    "with w.milliseconds(...) and text with w.text(...). Anything else is work for a task"
)


class WorkflowOptions(TypedDict, total=False):
    """`timeout` bounds the whole instance, and `compensation_timeout` the undoing that may follow.

    `version` and `queue` are for an `async def` workflow.
    """

    name: str
    timeout: Duration
    compensation_timeout: Duration
    version: int
    queue: str


class Workflow(ChildWorkflow[Input, Output]):
    """The function runs on first use, to build the definition."""

    def __init__(self, function: Callable[..., Output], /, **options: Unpack[WorkflowOptions]) -> None:
        self._take_options(function, {**options})
        if options.keys() & {"version", "queue"}:
            raise TypeError("version and queue are for an `async def` workflow: a graph's steps have their own")
        self._signature, self._annotations = signature_of(function), Annotations(function)
        every = list(self._signature.parameters.values())
        if not every or any(each.kind in VARIADIC for each in every):
            raise BuildError(f"Write {self.name} as a plain `def` that takes (w: Flow), and then named parameters")
        # One with no parameter takes any input, such as a tick, and ignores it.
        ignored = inspect.Parameter("input", inspect.Parameter.POSITIONAL_ONLY, default=None)
        self._own_parameters = every[1:]
        self.parameters = Parameters(self.name, every[1:] or [ignored], self._annotations, relayed=True)

    def _take_options(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if not callable(function):
            raise TypeError(f"@app.workflow takes its options by keyword, such as name={function!r}")
        known = WorkflowOptions.__annotations__
        if unknown := options.keys() - known:
            raise TypeError(f"@app.workflow has no option {min(unknown)!r}; it takes {', '.join(known)}")
        self.__doc__ = function.__doc__
        self.function = function
        self.name: str = options.get("name", getattr(function, "__name__", ""))
        if not isinstance(self.name, str) or not 0 < len(self.name.encode()) <= MAX_KEY_BYTES:
            raise ValueError(f"A workflow's name is text of 1 to {MAX_KEY_BYTES} bytes: {self.name!r}")
        self._timeouts: dict[str, Any] = {
            f"{option}_ms": to_ms(options[option], option)
            for option in ("timeout", "compensation_timeout")
            if options.get(option) is not None
        }

    def __repr__(self) -> str:
        return f"<Workflow {self.name!r}>"

    @cached_property
    def input_type(self) -> Any:
        return self._type_of(self.parameters.first_name)

    @cached_property
    def result_type(self) -> Any:
        return self._annotations.result_type(self._signature.return_annotation)

    @property
    def children(self) -> tuple[Workflow[Any, Any], ...]:
        """The workflows that this one's own steps run. They must be published before it."""
        return self._built[1]

    def definition(self) -> Definition:
        """The same code always gives the same definition. Raises `BuildError` if the function misuses the builder."""
        return self._built[0]

    @cached_property
    def _built(self) -> tuple[Definition, tuple[Workflow[Any, Any], ...]]:
        callers = _being_built.get()
        if self in callers:
            chain = " -> ".join(workflow.name for workflow in (*callers, self))
            raise BuildError(f"A workflow cannot call itself ({chain}): repeat work with w.loop")
        token = _being_built.set((*callers, self))
        try:
            outside = Snapshot(Program(self.function), [self.function])
            definition, flow = self._build()
            if flow._checker.missed_a_change():
                self._build(budget=math.inf)
            elif all(isinstance(holder, Random) for holder, *_ in outside.changes()):
                # A function that changed something outside itself is not run again.
                self._refuse_difference(definition)
        except Exception as error:
            # Some libraries check a value's type without calling on it, so all that shows is their own complaint.
            if not isinstance(error, BuildError) and "reference" in str(error).lower():
                error.add_note(_REFERENCE_ADVICE)
            error.add_note(f"While building the workflow {self.name!r}")
            raise
        finally:
            _being_built.reset(token)
        return definition, tuple(flow._children.values())

    def _build(self, **checking: Any) -> tuple[Definition, Flow]:
        flow = Flow(**checking)
        given = {each.name: self._reference_to(each.name) for each in self._own_parameters}
        by_name = {each.name: given.pop(each.name) for each in self._own_parameters if each.kind is each.KEYWORD_ONLY}
        result = flow._checker.run(self.function, flow, *given.values(), **by_name)
        steps, output = flow._finish(result, self.result_type)
        fields = {"parameters": self._declared_parameters(), "output_schemas": flow._output_schemas(), **self._timeouts}
        return Definition(name=self.name, steps=steps, output=output, **fields), flow

    def _type_of(self, name: str) -> Any:
        annotation = self.parameters.type_of(name)
        for note in unwrap(annotation)[1]:
            if isinstance(note, Unreadable):
                raise BuildError(f"Cannot read the input type of {self.name}, as {note.reason}")
        return annotation

    def _reference_to(self, name: str) -> Reference:
        tree = reference("input") if name == self.parameters.first_name else reference("arguments", name)
        return Reference(Value(tree, shape_of(self._type_of(name)), name, omits_defaults=True))

    def _declared_parameters(self) -> tuple[Parameter, ...]:
        """A node needs them only to fill in defaults and to check names."""
        parameters, declared = self.parameters, list[Parameter]()
        if len(parameters.named) == 1 and parameters.default is None:
            return ()
        for each in sorted(parameters.named.values(), key=lambda each: each is not parameters.first):
            try:
                default = (
                    ABSENT if each.default is each.empty else Raw(parameters.encode_value(each.name, each.default))
                )
            except EncodeError as error:
                raise BuildError(f"The default of {each.name} does not fit its type. {error}") from None
            declared.append(Parameter(each.name, default))
        return tuple(declared)

    def _refuse_difference(self, first: Definition) -> None:
        try:
            second, _ = self._build(is_on=False)
        except Exception:
            return  # It cannot run twice, as when it creates a file, so there is nothing to compare.
        if first != second:
            names = [f"Step {name!r}" for name, step in first.steps.items() if step != second.steps.get(name)]
            raise BuildError(
                f"{names[0] if names else 'The workflow'} has a new result each time it is built, as from a clock, "
                f"a random id or the repr of a reference. {VARIES}"
            )
