"""What `@app.task` and `@app.workflow` return: functions that submit or start themselves, with their own signatures."""

from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Generic, ParamSpec, Unpack

from orbit_sdk.client import requests
from orbit_sdk.client.default import default_async_client, default_client
from orbit_sdk.client.handles import AsyncTaskHandle, AsyncWorkflowHandle, TaskHandle, WorkflowHandle
from orbit_sdk.client.requests import OneStartOptions, OneSubmitOptions
from orbit_sdk.client.runtimes.on_threads import run_blocking
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler, Input, Output
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.outbox import writing
from orbit_sdk.outbox.table import Cursor

P = ParamSpec("P")


class _Sender:
    """A target with options. The target itself is one, with none."""

    _options: Mapping[str, Any] = {}
    _key: str | None = None
    _bound_target: Any = None

    def _with(self, other: "_Sender", options: Mapping[str, Any], known: type) -> Any:
        chosen = {**self._options, **requests.given(options, known)}
        other._bound_target, other._key = self._bound_target or self, chosen.pop("idempotency_key", self._key)
        other._options = chosen
        return other

    def _request(
        self, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> tuple[Any, Call, str | None, Mapping[str, Any]]:
        target: Any = self._bound_target or self
        return target, requests.encode_call(target, args, kwargs), self._key, self._options

    def _write_with_django(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> str:
        from orbit_sdk.django.outbox import write

        return write(*self._request(args, kwargs))


class Submitter(_Sender, Generic[P, Output]):
    """Each method takes the handler's own arguments, and raises at once for wrong ones."""

    def options(self, **options: Unpack[OneSubmitOptions]) -> "Submitter[P, Output]":
        """As `Client.submit` takes them. The handler itself is left as it is."""
        return self._with(Submitter(), options, OneSubmitOptions)  # type: ignore[no-any-return]

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> TaskHandle[Output]:
        """Returns once the task is committed."""
        request = self._request(args, kwargs)
        return run_blocking(default_client()._create(TaskHandle, *request))

    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncTaskHandle[Output]:
        request = self._request(args, kwargs)
        return await default_async_client()._create(AsyncTaskHandle, *request)

    def submit_in(self, cursor: Cursor, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Through the outbox, if and when the cursor's transaction commits. Gives the idempotency key."""
        return writing.write(cursor, *self._request(args, kwargs))

    def submit_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """`submit_in` for Django's current transaction."""
        return self._write_with_django(args, kwargs)


class Starter(_Sender, Generic[P, Output]):
    """`Submitter` for a workflow. Each method takes its arguments after `w`."""

    def options(self, **options: Unpack[OneStartOptions]) -> "Starter[P, Output]":
        return self._with(Starter(), options, OneStartOptions)  # type: ignore[no-any-return]

    def start(self, /, *args: P.args, **kwargs: P.kwargs) -> WorkflowHandle[Output]:
        request = self._request(args, kwargs)
        return run_blocking(default_client()._create(WorkflowHandle, *request))

    async def start_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncWorkflowHandle[Output]:
        request = self._request(args, kwargs)
        return await default_async_client()._create(AsyncWorkflowHandle, *request)

    def start_in(self, cursor: Cursor, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return writing.write(cursor, *self._request(args, kwargs))

    def start_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        return self._write_with_django(args, kwargs)


class TaskFunction(Handler[Input, Output], Submitter[P, Output], Generic[P, Input, Output]):
    """`Input` is the type of the first parameter."""


class DefFunction(TaskFunction[P, Input, Output]):
    """Tells type checkers what a direct call returns."""

    __call__: Callable[P, Output]


class AsyncFunction(TaskFunction[P, Input, Output]):
    """Tells type checkers that a direct call must be awaited."""

    __call__: Callable[P, Coroutine[Any, Any, Output]]


class WorkflowFunction(Workflow[Input, Output], Starter[P, Output], Generic[P, Input, Output]):
    """`Input` is the type of the first parameter after `w`."""
