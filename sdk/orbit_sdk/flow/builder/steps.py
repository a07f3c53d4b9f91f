"""The methods that add a task, a child workflow, a timer, a poll, a wait for a signal or a failure."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack, overload

import msgspec

from orbit_sdk.durations import Duration, to_ms
from orbit_sdk.flow import shapes
from orbit_sdk.flow.builder import inputs
from orbit_sdk.flow.builder.arguments import Key, StepOptions, fixed, handler_fields
from orbit_sdk.flow.builder.base import ChildWorkflow, result_of, result_type_of, wrapped_result
from orbit_sdk.flow.builder.branches import Branches, Wait
from orbit_sdk.flow.errors import BuildError
from orbit_sdk.flow.messages import Compensation, Done, Pending
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED, Omitted
from orbit_sdk.wire import definitions as wire
from orbit_sdk.wire.common import ABSENT

if TYPE_CHECKING:
    from orbit_sdk.flow.builder.type_variables import Given, In, Nothing, Out


class Steps(Branches):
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
        target = handler_fields(handler, options)
        work = self._once.work(handler, inputs.checked(handler, input, options.get("arguments")), compensate, options)
        self._note_output(name, result_type_of(handler))
        return self._add(name, wire.TaskStep(**target, **work), result_of(handler))

    def call(
        self,
        name: str,
        workflow: ChildWorkflow[In, Out] | str,
        input: Given[In, Nothing] | Omitted = OMITTED,
        *,
        arguments: Mapping[str, object] | None = None,
        version: int | None = None,
        business_key: Key | None = None,
        compensate: Handler[Compensation[In, Out], Any] | str | None = None,
    ) -> Out:
        """Runs a child workflow. One named by a string is pinned to `version`, or else to its newest."""
        child = self._child(workflow, version)
        options = {"business_key": business_key, "arguments": arguments}
        work = self._once.work(workflow, inputs.checked(workflow, input, arguments), compensate, options, True)
        self._note_output(name, result_type_of(workflow))
        return self._add(name, wire.CallStep(**child, **work), result_of(workflow))

    def sleep(self, name: str, duration: Duration) -> None:
        """Waits for a timedelta, a number of seconds, or `milliseconds(...)` of a reference."""
        self._add_step(name, wire.TimerStep(duration_ms=self._once.duration(duration, "w.sleep")))

    def sleep_until(self, name: str, instant: datetime) -> None:
        self._add_step(name, wire.TimerStep(until=self._once.instant(instant, "w.sleep_until")))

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
            **self._once.work(handler, inputs.checked(handler, input, options.get("arguments")), compensate, options),
            **fixed(max_rounds=max_rounds, signal=signal),
            interval_ms=to_ms(fixed(every=every).get("every", every), "every"),
            timeout_ms=self._once.duration(timeout, "timeout"),
            correlation_key=self._once.text(key, "key"),
            schema=ABSENT if signal is None else _schema(output),
        )
        self._note_output(name, output)
        return self._add(name, step, shapes.shape_of(output), omits_defaults=signal is not None)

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
        return Wait(self, self._add(name, step, shapes.shape_of(annotation), omits_defaults=True))

    def fail(self, name: str, message: str | None = None, *, code: str | None = None) -> None:
        """Fails the workflow on purpose. The error's code is the step's name by default."""
        step = wire.FailStep(**fixed(code=name if code is None else code), message=self._once.text(message, "message"))
        self._add_step(name, step)


def _schema(annotation: Any) -> msgspec.Raw:
    schema = shapes.schema_of(annotation)
    return msgspec.Raw(msgspec.json.encode(schema)) if schema else ABSENT
