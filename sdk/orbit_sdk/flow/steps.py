"""The part of `Flow` that adds steps which run once."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack, get_args, get_origin, overload

import msgspec
from msgspec import inspect as types

from orbit_sdk.callees import OMITTED
from orbit_sdk.durations import Duration
from orbit_sdk.flow import compatibility, inputs, shapes
from orbit_sdk.flow.branches import Branches, Wait
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.expressions import reference
from orbit_sdk.flow.graph import Draft, Need
from orbit_sdk.flow.messages import Compensation, Done, Pending
from orbit_sdk.flow.operators import Operators
from orbit_sdk.flow.options import Arguments, Key, StepOptions, fixed, fixed_ms, handler_fields
from orbit_sdk.flow.references import stand_in, value_of
from orbit_sdk.flow.shapes import Shape
from orbit_sdk.flow.values import Value
from orbit_sdk.flow.workflow import Workflow
from orbit_sdk.handlers import Handler
from orbit_sdk.wire import definitions as wire

if TYPE_CHECKING:
    from orbit_sdk.flow.signatures import Given, In, Nothing, Out


class Steps(Operators, Branches):
    def __init__(self, **checking: Any) -> None:
        super().__init__(**checking)
        self._children: dict[str, Workflow[Any, Any]] = {}
        self._once = Arguments(self._graph)

    @overload
    def task(
        self,
        name: str,
        handler: Handler[None, Out] | str,
        *,
        compensate: Handler[Compensation[None, Out], Any] | str | None = None,
        **options: Unpack[StepOptions],
    ) -> Out: ...
    @overload
    def task(
        self,
        name: str,
        handler: Handler[In, Out] | str,
        input: Given[In, Nothing],
        *,
        compensate: Handler[Compensation[In, Out], Any] | str | None = None,
        **options: Unpack[StepOptions],
    ) -> Out: ...
    def task(
        self, name: str, handler: Any, input: Any = OMITTED, *, compensate: Any = None, **options: Unpack[StepOptions]
    ) -> Any:
        """Runs a handler. `compensate` undoes it if the workflow later fails, is cancelled or runs out of time."""
        if not isinstance(name, str):
            raise BuildError("A step's first argument is its name: write w.task(name, handler, input)")
        step = wire.TaskStep(
            **handler_fields(handler, options),
            **self._once.work(handler, inputs.checked(handler, input), compensate, options),
        )
        return self._add(name, step, result_of(handler))

    def call(
        self,
        name: str,
        workflow: Workflow[In, Out] | str,
        input: Given[In, Nothing],
        *,
        version: int | None = None,
        business_key: Key | None = None,
        compensate: Handler[Compensation[In, Out], Any] | str | None = None,
    ) -> Out:
        """Runs a child workflow. One named by a string is pinned to `version`, or else to its newest."""
        child = self._child(workflow, version)
        work = self._once.work(workflow, inputs.checked(workflow, input), compensate, {"business_key": business_key})
        result: Out = self._add(name, wire.CallStep(**child, **work), result_of(workflow))
        return result

    def sleep(self, name: str, duration: Duration) -> None:
        """Waits for a timedelta, a number of seconds, or `milliseconds(...)` of a reference."""
        self._draft(name, wire.TimerStep(duration_ms=self._once.duration(duration, "w.sleep")))

    def sleep_until(self, name: str, instant: datetime) -> None:
        self._draft(name, wire.TimerStep(until=self._once.instant(instant, "w.sleep_until")))

    def poll(
        self,
        name: str,
        handler: Handler[In, Pending | Done[Out]] | str,
        input: Given[In, Nothing],
        *,
        every: Duration,
        max_rounds: int | None = None,
        timeout: Duration | None = None,
        signal: str | None = None,
        key: Key | None = None,
        compensate: Handler[Compensation[In, Out], Any] | str | None = None,
        **options: Unpack[StepOptions],
    ) -> Out:
        """Asks a handler until it returns `Done`, or until `signal` with the correlation `key` brings the result."""
        if key is not None and signal is None:
            raise BuildError("A poll's key correlates its final signal: name that with signal=...")
        output = wrapped_result(handler, Done, "A poll's handler returns Pending | Done[...]")
        step = wire.PollStep(
            **handler_fields(handler, options),
            **self._once.work(handler, inputs.checked(handler, input), compensate, options),
            **fixed(max_rounds=max_rounds, signal=signal),
            interval_ms=fixed_ms(every, "every"),
            timeout_ms=self._once.duration(timeout, "timeout"),
            correlation_key=self._once.text(key, "key"),
            schema=wire.ABSENT if signal is None else _schema(output),
        )
        result: Out = self._add(name, step, shapes.shape_of(output), sparse=signal is not None)
        return result

    def signal(
        self,
        name: str,
        payload: type[Out] | None = None,
        *,
        key: Key | None = None,
        timeout: Duration | None = None,
        signal: str | None = None,
    ) -> Wait[Out]:
        """Waits for a signal with the correlation `key` and a payload of the type. `signal` defaults to `name`."""
        annotation = Any if payload is None else payload
        step = wire.SignalStep(
            **fixed(signal=name if signal is None else signal),
            correlation_key=self._once.text(key, "key"),
            schema=_schema(annotation),
            timeout_ms=self._once.duration(timeout, "timeout"),
        )
        return Wait(self, self._add(name, step, shapes.shape_of(annotation), sparse=True))

    def fail(self, name: str, message: str | None = None, *, code: str | None = None) -> None:
        """Fails the workflow on purpose. The error's code is the step's name by default."""
        step = wire.FailStep(**fixed(code=name if code is None else code), message=self._once.text(message, "message"))
        self._draft(name, step)

    def _finish(self, result: object, result_type: Any) -> tuple[dict[str, wire.AnyStep], msgspec.Raw]:
        """The steps, and the expression for the workflow's output."""
        if self._unentered:
            raise BuildError(next(iter(self._unentered.values())))
        output, value = self._once.expression(result), value_of(result)
        compatibility.check(value.shape, shapes.shape_of(result_type), value.label, "The workflow's caller")
        return self._graph.finish(), output

    def _draft(self, name: str, step: wire.AnyStep) -> Draft:
        self._checker.check_step()
        return self._graph.add(name, step)

    def _add(self, name: str, step: wire.AnyStep, shape: Shape, *, sparse: bool = False) -> Any:
        draft = self._draft(name, step)
        return stand_in(Value(reference("steps", name), shape, name, frozenset({Need(draft)}), sparse, step=draft))

    def _child(self, workflow: object, version: int | None) -> dict[str, Any]:
        if isinstance(workflow, str):
            return fixed(definition=workflow, version=version)
        if not isinstance(workflow, Workflow):
            raise BuildError(f"{workflow!r} is not a workflow: pass a function decorated with @app.workflow, or a name")
        if version is not None:
            raise BuildError(f"The code of {workflow.name} decides its version: name it by a string to pin another")
        if self._children.setdefault(workflow.name, workflow).definition() != workflow.definition():
            raise BuildError(f"Two different child workflows are named {workflow.name!r}: rename one")
        return {"definition": workflow.name}


def result_of(work: object) -> Shape:
    return shapes.shape_of(getattr(work, "result_type", Any))


def wrapped_result(handler: object, wrapper: type, rule: str) -> Any:
    """The `T` of a handler that returns `wrapper[T]`, or Any for one that returns untyped JSON."""
    annotation = getattr(handler, "result_type", Any)
    variants = shapes.variants(shapes.shape_of(annotation))
    for variant in variants:
        if isinstance(variant, types.StructType) and get_origin(variant.cls) is wrapper:
            return get_args(variant.cls)[0]
    if not any(shapes.must_be(variant, types.DictType) or shapes.fields_of(variant) for variant in variants):
        raise BuildError(f"{rule}, but {handler!r} returns {shapes.describe(shapes.union(variants))}")
    return Any


def _schema(annotation: Any) -> msgspec.Raw:
    schema = shapes.schema_of(annotation)
    return msgspec.Raw(msgspec.json.encode(schema)) if schema else wire.ABSENT
