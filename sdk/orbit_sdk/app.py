"""An application's handlers, resources and workflows, gathered for workers and clients."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from itertools import chain
from typing import Any, Concatenate, Literal, TypeVar, Unpack, get_args, overload

from orbit_sdk.code.run import Run
from orbit_sdk.code.workflow import CodeWorkflow, CodeWorkflowFunction, DriveHandler
from orbit_sdk.decorators import Coroutined, FlowWithInput, RunWithInput, TaskDecorator, WithInput, WorkflowDecorator
from orbit_sdk.flow import Flow, Workflow
from orbit_sdk.flow.workflow import WorkflowOptions
from orbit_sdk.functions import AsyncFunction, DefFunction, P, TaskFunction, WorkflowFunction
from orbit_sdk.handlers.callables import label_of, runs_on_loop
from orbit_sdk.handlers.context import Middleware, TaskContext
from orbit_sdk.handlers.handler import Handler, Input, Output
from orbit_sdk.handlers.loop import HANDLER_LOOP
from orbit_sdk.handlers.options import TaskDefaults, TaskOptions, handler_settings
from orbit_sdk.handlers.resources import Resource
from orbit_sdk.schedules import Declaration, ScheduleOptions, Target, settings_of

Value = TypeVar("Value")
Scheduled = TypeVar("Scheduled", bound=Target)
Around = TypeVar("Around", bound=Callable[[TaskContext], Iterator[Any] | Generator[Any, Any, Any]])
Backend = Literal["asyncio", "trio"]

_CLASHES = {
    "handlers": "Two handlers are named {0[0]!r} at version {0[1]}: change a name or a version",
    "workflows": "Two workflows are named {0!r}: change a name",
    "schedules": "Two schedules are named {0!r}: give one another name=",
}


class App:
    """`backend` is the kind of event loop that `async def` handlers and resources run on.

    The other options are defaults for the handlers that this app's own `task` registers.
    """

    def __init__(self, backend: Backend = "asyncio", **defaults: Unpack[TaskDefaults]) -> None:
        if backend not in get_args(Backend):
            raise ValueError(f'backend must be "asyncio" or "trio", not {backend!r}')
        self.backend = backend
        self.handlers: dict[tuple[str, int], Handler[Any, Any]] = {}
        self.workflows: dict[str, Workflow[Any, Any]] = {}
        self.resources: list[Resource[Any]] = [HANDLER_LOOP]
        self.schedules: dict[str, Declaration] = {}
        self._defaults = handler_settings("App", defaults, TaskDefaults, {})
        self._middleware: list[Middleware] = []
        self._included: list[App] = []
        self._included_by: list[App] = []

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: WithInput[P, Input, Coroutined[Output]], /, **options: Unpack[TaskOptions]
    ) -> AsyncFunction[P, Input, Output]: ...
    @overload
    def task(
        self, function: WithInput[P, Input, Output], /, **options: Unpack[TaskOptions]
    ) -> DefFunction[P, Input, Output]: ...
    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[P, Coroutined[Output]], /, **options: Unpack[TaskOptions]
    ) -> AsyncFunction[P, None, Output]: ...
    @overload
    def task(
        self, function: Callable[P, Output], /, **options: Unpack[TaskOptions]
    ) -> DefFunction[P, None, Output]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Registers a handler. Use it bare, or with `TaskOptions`."""
        if function is None:
            return lambda function: self.task(function, **options)
        if not callable(function):
            raise TypeError(f"@app.task takes its options by keyword, such as name={function!r}")
        named = {**options, "name": label_of(function)} if options.get("name") is None else options
        settings = handler_settings("@app.task", named, TaskOptions, self._defaults)
        handler: Handler[Any, Any] = TaskFunction(function, **settings)
        self._add("handlers", {(name, handler.version): handler for name in (handler.name, *handler.aliases)})
        return handler

    @overload
    def workflow(
        self, function: RunWithInput[P, Input, Output], /, **options: Unpack[WorkflowOptions]
    ) -> WorkflowFunction[P, Input, Output]: ...
    @overload
    def workflow(
        self, function: Callable[Concatenate[Run, P], Coroutined[Output]], /, **options: Unpack[WorkflowOptions]
    ) -> WorkflowFunction[P, None, Output]: ...
    @overload
    def workflow(
        self, function: FlowWithInput[P, Input, Output], /, **options: Unpack[WorkflowOptions]
    ) -> WorkflowFunction[P, Input, Output]: ...
    @overload
    def workflow(
        self, function: Callable[Concatenate[Flow, P], Output], /, **options: Unpack[WorkflowOptions]
    ) -> WorkflowFunction[P, None, Output]: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> WorkflowDecorator: ...
    def workflow(self, function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
        """Registers a workflow: code if it is `async def`, and else a graph. Use it bare, or with `WorkflowOptions`."""
        if function is None:
            return lambda function: self.workflow(function, **options)
        if callable(function) and runs_on_loop(function):
            given: dict[str, Any] = {"queue": self._defaults.get("queue_id"), **options}
            code: CodeWorkflow[Any, Any] = CodeWorkflowFunction(function, **given)
            self._add("workflows", {code.name if code.version == 1 else f"{code.name}, version {code.version}": code})
            self._add("handlers", {((driver := DriveHandler(code)).name, code.version): driver})
            return code
        workflow: Workflow[Any, Any] = WorkflowFunction(function, **options)
        self._add("workflows", {workflow.name: workflow})
        return workflow

    def schedule(
        self, cron: str | None = None, /, *, name: str | None = None, **options: Unpack[ScheduleOptions]
    ) -> Callable[[Scheduled], Scheduled]:
        """Declares a schedule, above `@app.task` or `@app.workflow`. It is named after that, unless `name` is given."""
        if cron is not None:
            if not isinstance(cron, str) or options.get("cron"):
                raise TypeError('Give @app.schedule one timing, as in @app.schedule("@daily") or (every=60)')
            options["cron"] = cron

        def declare(target: Scheduled) -> Scheduled:
            settings_of(target, options, check_types=False)  # They may be defined further down.
            self._add("schedules", {name or target.name: Declaration(target, options)})
            return target

        return declare

    @overload
    def resource(self, function: Callable[[], AsyncIterator[Value]], /) -> Resource[Value]: ...
    @overload
    def resource(self, function: Callable[[], Iterator[Value]], /) -> Resource[Value]: ...
    @overload
    def resource(self, function: Callable[[], Awaitable[Value]], /) -> Resource[Value]: ...
    @overload
    def resource(self, function: Callable[[], Value], /) -> Resource[Value]: ...
    def resource(self, function: Callable[[], Any], /) -> Resource[Any]:
        """Registers something that each worker opens once. The function returns it, or yields it and then closes it."""
        resource: Resource[Any] = Resource(function)
        self._add_resources([resource])
        return resource

    def middleware(self, function: Around, /) -> Around:
        """Registers a generator that takes the task and yields once, around each attempt. The first is outermost."""
        if not inspect.isgeneratorfunction(inspect.unwrap(function)):
            raise TypeError(
                f"{label_of(function)} is not middleware: write a plain `def` that takes the task and yields once. "
                "That wraps `async def` handlers too"
            )
        self._middleware.append(function)  # type: ignore[arg-type]
        return function

    def include(self, other: "App") -> None:
        """Serves all that another app has, now or later. Its defaults and middleware stay with its own handlers."""
        if not isinstance(other, App):
            raise TypeError(f"include takes an App, not {other!r}")
        if other.backend != self.backend:
            raise ValueError(f"An app on {self.backend} cannot include one on {other.backend}: give both one backend")
        if other in self._with_includers():
            raise ValueError("An app cannot include itself, or one that includes it")
        if other not in self._included:
            for kind in _CLASHES:
                self._add(kind, getattr(other, kind))
            self._add_resources(other.resources)
            self._included.append(other)
            other._included_by.append(self)

    def middleware_for(self, name: str, version: int) -> tuple[Middleware, ...]:
        """Outermost first."""
        if not self._included:
            return tuple(self._middleware)
        inner = (other.middleware_for(name, version) for other in self._included if (name, version) in other.handlers)
        return tuple(dict.fromkeys(chain(self._middleware, *inner)))

    def _with_includers(self) -> list["App"]:
        return [self, *(app for includer in self._included_by for app in includer._with_includers())]

    def _add(self, kind: str, new: dict[Any, Any]) -> None:
        tables = [getattr(app, kind) for app in self._with_includers()]
        for table in tables:
            for key, value in new.items():
                if table.get(key, value) is not value:
                    raise ValueError(_CLASHES[kind].format(key))
        for table in tables:
            table.update(new)

    def _add_resources(self, resources: list[Resource[Any]]) -> None:
        for app in self._with_includers():
            app.resources += [each for each in resources if each not in app.resources]
