"""A workflow that is an `async def` function."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Generic

from msgspec import Raw

from orbit_sdk.codec import EncodeError, storable
from orbit_sdk.flow import Workflow
from orbit_sdk.functions import P, WorkflowFunction
from orbit_sdk.handlers.callees import Callee
from orbit_sdk.handlers.handler import Handler, Input, Output
from orbit_sdk.handlers.options import TaskOptions, handler_settings
from orbit_sdk.wire.code import MAX_WORKFLOW_NAME_BYTES, Returned, drive_handler
from orbit_sdk.wire.common import MAX_VALUE_BYTES
from orbit_sdk.wire.definitions import Code, Definition
from orbit_sdk.wire.tasks import Policy


class CodeWorkflow(Workflow[Input, Output]):
    """Its parameters are read as a handler's are."""

    def __init__(
        self, function: Callable[..., Any], /, version: int = 1, queue: str | None = None, **options: Any
    ) -> None:
        self._take_options(function, options)
        if not inspect.signature(function).parameters:
            raise TypeError(f"Give {self.name} a first parameter, `run: Run`")
        if len(self.name.encode()) > MAX_WORKFLOW_NAME_BYTES:
            raise ValueError(f"The name of an `async def` workflow is at most {MAX_WORKFLOW_NAME_BYTES} bytes")
        settings = handler_settings("@app.workflow", {"version": version, "queue": queue or "default"}, TaskOptions, {})
        self.version: int = settings.get("version", 1)
        self.queue_id: str = settings["queue_id"]
        self.filename = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", "")
        self.callee = Callee(partial(function, None))
        self.callee.check_result_type()
        self.parameters = self.callee.parameters

    @cached_property
    def input_type(self) -> Any:
        return self.parameters.input_type

    @cached_property
    def result_type(self) -> Any:
        return self.callee.result_type

    @property
    def children(self) -> tuple[Workflow[Any, Any], ...]:
        """They are known only as it runs."""
        return ()

    def definition(self) -> Definition:
        return Definition(name=self.name, version=self.version, steps={}, code=Code(self.queue_id), **self._timeouts)

    def returned(self, value: object) -> Returned:
        try:
            return Returned(Raw(storable(self.callee.encode_result(value), MAX_VALUE_BYTES)))
        except EncodeError as error:
            raise EncodeError(f"What {self.name} returned cannot be stored. {error.reason}", error.path) from None


class CodeWorkflowFunction(CodeWorkflow[Input, Output], WorkflowFunction[P, Input, Output], Generic[P, Input, Output]):
    pass


class DriveHandler(Handler[Any, None]):
    """Stands for a workflow among an app's handlers, so that workers are granted its drives."""

    def __init__(self, workflow: CodeWorkflow[Any, Any]) -> None:
        name, policy = drive_handler(workflow.name), Policy("IDEMPOTENT", max_attempts=1, attempt_timeout_ms=300_000)
        super().__init__(
            _needs_a_worker, name=name, version=workflow.version, policy=policy, queue_id=workflow.queue_id
        )
        self.workflow = workflow


def _needs_a_worker(drive: object) -> None:
    raise RuntimeError("Only a worker, or orbit.testing, can run a workflow's code")
