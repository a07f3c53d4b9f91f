"""An application's handlers, resources and workflows, gathered for workers and clients."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, TypeVar, Unpack, get_args, overload

from orbit_sdk.durations import Duration
from orbit_sdk.flow import Flow, Workflow
from orbit_sdk.flow.workflow import WorkflowDecorator, WorkflowOptions
from orbit_sdk.handlers.callables import label_of
from orbit_sdk.handlers.handler import AsyncHandler, DefHandler, Handler, Input, Output
from orbit_sdk.handlers.loop import HANDLER_LOOP
from orbit_sdk.handlers.policies import amend_policy
from orbit_sdk.handlers.resources import Resource
from orbit_sdk.schedules import Declaration, ScheduleOptions, Target, settings_of
from orbit_sdk.wire.common import MAX_KEY_BYTES
from orbit_sdk.wire.tasks import Backoff, Policy, Safety

Value = TypeVar("Value")
Scheduled = TypeVar("Scheduled", bound=Target)
Backend = Literal["asyncio", "trio"]


class TaskOptions(TypedDict, total=False):
    """Durations are seconds or timedeltas. A duration as `backoff` is the wait before the first retry."""

    name: str
    version: int
    aliases: Sequence[str]
    queue: str
    queue_id: str
    safety: Safety
    max_attempts: int
    attempt_timeout: Duration
    attempt_timeout_ms: int
    total_timeout: Duration
    total_timeout_ms: int
    reconcile_after_ms: int
    backoff: Duration | Backoff | Mapping[str, float]
    fails_on: type[Exception] | Sequence[type[Exception]]
    isolated: bool


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[[Input], Coroutine[Any, Any, Output]], /) -> AsyncHandler[Input, Output]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[[Input], Output], /) -> DefHandler[Input, Output]: ...
    @overload
    def __call__(self, function: Callable[[], Coroutine[Any, Any, Output]], /) -> Handler[None, Output]: ...
    @overload
    def __call__(self, function: Callable[[], Output], /) -> Handler[None, Output]: ...


class App:
    """`backend` is the kind of event loop that `async def` handlers and resources run on."""

    def __init__(self, backend: Backend = "asyncio") -> None:
        if backend not in get_args(Backend):
            raise ValueError(f'backend must be "asyncio" or "trio", not {backend!r}')
        self.backend = backend
        self.handlers: dict[tuple[str, int], Handler[Any, Any]] = {}
        self.workflows: dict[str, Workflow[Any, Any]] = {}
        self.resources: list[Resource[Any]] = [HANDLER_LOOP]
        self.schedules: dict[str, Declaration] = {}

    @overload
    def task(  # type: ignore[overload-overlap]
        self, function: Callable[[Input], Coroutine[Any, Any, Output]], /, **options: Unpack[TaskOptions]
    ) -> AsyncHandler[Input, Output]: ...
    @overload
    def task(
        self, function: Callable[[Input], Output], /, **options: Unpack[TaskOptions]
    ) -> DefHandler[Input, Output]: ...
    @overload
    def task(
        self, function: Callable[[], Coroutine[Any, Any, Output]], /, **options: Unpack[TaskOptions]
    ) -> Handler[None, Output]: ...
    @overload
    def task(self, function: Callable[[], Output], /, **options: Unpack[TaskOptions]) -> Handler[None, Output]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Registers a handler. Use it bare, or with `TaskOptions`."""
        if function is None:
            return lambda function: self.task(function, **options)
        if not callable(function):
            raise TypeError(f"@app.task takes its options by keyword, such as name={function!r}")
        handler = _make_handler(function, dict(options))
        keys = [(name, handler.version) for name in (handler.name, *handler.aliases)]
        for name, version in keys:
            if (name, version) in self.handlers:
                raise ValueError(f"Two handlers are named {name!r} at version {version}: change a name or a version")
        self.handlers.update(dict.fromkeys(keys, handler))
        return handler

    @overload
    def workflow(
        self, function: Callable[[Flow, Input], Output], /, **options: Unpack[WorkflowOptions]
    ) -> Workflow[Input, Output]: ...
    @overload
    def workflow(
        self, function: Callable[[Flow], Output], /, **options: Unpack[WorkflowOptions]
    ) -> Workflow[None, Output]: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> WorkflowDecorator: ...
    def workflow(self, function: Any = None, /, **options: Unpack[WorkflowOptions]) -> Any:
        """Registers a workflow. Use it bare, or with `WorkflowOptions`."""
        if function is None:
            return lambda function: self.workflow(function, **options)
        workflow: Workflow[Any, Any] = Workflow(function, **options)
        if self.workflows.setdefault(workflow.name, workflow) is not workflow:
            raise ValueError(f"Two workflows are named {workflow.name!r}: change a name")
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
            if (chosen := name or target.name) in self.schedules:
                raise ValueError(f"Two schedules are named {chosen!r}: give one another name=")
            self.schedules[chosen] = Declaration(target, options)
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
        self.resources.append(resource)
        return resource


def _make_handler(function: Callable[..., Any], options: dict[str, Any]) -> Handler[Any, Any]:
    known = TaskOptions.__annotations__
    if unknown := options.keys() - known:
        raise TypeError(f"@app.task has no option {min(unknown)!r}; it takes {', '.join(known)}")
    options = {option: value for option, value in options.items() if value is not None}
    name = options.pop("name", label_of(function))
    aliases = _as_tuple(options.pop("aliases", ()))
    queue_id = options.pop("queue", options.pop("queue_id", None))
    for text in (name, *aliases, *([] if queue_id is None else [queue_id])):
        if not isinstance(text, str) or not 0 < len(text.encode()) <= MAX_KEY_BYTES:
            raise ValueError(f"A handler's name, aliases and queue are text of 1 to {MAX_KEY_BYTES} bytes: {text!r}")
    version = options.pop("version", 1)
    if type(version) is not int or not 1 <= version < 2**31:
        raise ValueError(f"version must be a whole number from 1, not {version!r}")
    fails_on = _as_tuple(options.pop("fails_on", ()))
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in fails_on):
        raise TypeError(f"fails_on takes exception classes, not {fails_on!r}")
    isolated = options.pop("isolated", False)
    if not isinstance(isolated, bool):
        raise TypeError(f"isolated must be True or False, not {isolated!r}")
    policy = amend_policy(Policy(), options)
    return Handler(
        function,
        name=name,
        version=version,
        aliases=aliases,
        policy=policy,
        queue_id=queue_id,
        fails_on=fails_on,
        isolated=isolated,
    )


def _as_tuple(one_or_many: Any) -> tuple[Any, ...]:
    return tuple(one_or_many) if isinstance(one_or_many, list | tuple | set | frozenset) else (one_or_many,)
