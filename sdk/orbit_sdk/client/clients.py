"""The two clients. Generic methods are written out for each, since a shared `operation` cannot be generic."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, Unpack

from sniffio import current_async_library

from orbit_sdk.client.base import Query, T
from orbit_sdk.client.core import ClientCore
from orbit_sdk.client.handles import (
    AsyncTaskHandle,
    AsyncWorkflowHandle,
    AwaitingHandle,
    BlockingHandle,
    TaskHandle,
    WorkflowHandle,
)
from orbit_sdk.client.operations import Awaiting, Blocking, iterate
from orbit_sdk.client.requests import StartOptions, SubmitOptions, encode_input
from orbit_sdk.client.runtimes import Runtime
from orbit_sdk.client.runtimes.on_threads import ThreadRuntime, run_blocking
from orbit_sdk.durations import Duration
from orbit_sdk.errors import OutcomeError
from orbit_sdk.flow import Workflow
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.parameters import OMITTED, Omitted

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # The defaults apply when a handler or workflow is named by a string.
    In = TypeVar("In", default=Any)
    Out = TypeVar("Out", default=Any)
else:
    from typing import TypeVar

    In, Out = TypeVar("In"), TypeVar("Out")

Keys = Sequence[str] | None


class Client(ClientCore, Blocking):
    """A blocking client. Share one between threads: their submits and waits are merged into batches."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        """Calls that are under way, and all later ones, raise `ClientClosed`."""
        self._close()

    def submit(
        self,
        handler: Handler[In, Out] | str,
        input: In | Omitted | None = OMITTED,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> TaskHandle[Out]:
        """Returns once the task is committed. Options override what the handler was registered with."""
        call = encode_input(handler, input, options)
        return run_blocking(self._create(TaskHandle, handler, call, idempotency_key, options))

    def submit_many(
        self,
        handler: Handler[In, Out] | str,
        inputs: Iterable[In],
        *,
        idempotency_keys: Keys = None,
        **options: Unpack[SubmitOptions],
    ) -> list[TaskHandle[Out]]:
        """One task for each input, in order. Items fail one by one: see `OrbitError.batch`."""
        return run_blocking(self._create_many(TaskHandle, handler, inputs, idempotency_keys, options))

    def start(
        self,
        workflow: Workflow[In, Out] | str,
        input: In | Omitted | None = OMITTED,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[StartOptions],
    ) -> WorkflowHandle[Out]:
        """Publishes a `Workflow` on first use. A string names a definition that is already published."""
        call = encode_input(workflow, input, options)
        return run_blocking(self._create(WorkflowHandle, workflow, call, idempotency_key, options))

    def start_many(
        self,
        workflow: Workflow[In, Out] | str,
        inputs: Iterable[In],
        *,
        idempotency_keys: Keys = None,
        **options: Unpack[StartOptions],
    ) -> list[WorkflowHandle[Out]]:
        return run_blocking(self._create_many(WorkflowHandle, workflow, inputs, idempotency_keys, options))

    def task(self, id: str, handler: Handler[Any, Out] | None = None) -> TaskHandle[Out]:
        """The handle of an existing task. With `handler`, its result has that handler's type."""
        return self._existing_handle(TaskHandle, id, handler)

    def workflow(self, id: str, workflow: Workflow[Any, Out] | None = None) -> WorkflowHandle[Out]:
        return self._existing_handle(WorkflowHandle, id, workflow)

    def results(self, handles: Iterable[BlockingHandle[Out]], timeout: Duration | None = None) -> list[Out]:
        """Every result, in order. Raises the error of the first that has none. `timeout` covers them all."""
        return run_blocking(self._results(handles, timeout, return_errors=False))

    def outcomes(
        self, handles: Iterable[BlockingHandle[Out]], timeout: Duration | None = None
    ) -> list[Out | OutcomeError]:
        """Like `results`, but with the error in place of each result that is missing."""
        return run_blocking(self._results(handles, timeout, return_errors=True))

    def request(
        self,
        method: str,
        path: str,
        reply_type: type[T],
        body: object = None,
        *,
        query: Query | None = None,
        repeatable: bool | None = None,
    ) -> T:
        """Calls any route. After an unknown outcome, the request is sent again only if it is `repeatable`.

        By default GET and PUT are, and so is a struct that has an `idempotency_key`.
        """
        return run_blocking(self._request(method, path, reply_type, body, query=query, repeatable=repeatable))

    def paginate(
        self, path: str, item_type: type[T], *, query: Query | None = None, limit: int | None = None
    ) -> Iterator[T]:
        """The items of any list route."""
        return iterate(self._list(path, item_type, query, limit))

    def _current_loop(self) -> tuple[object, Callable[[], Runtime]]:
        return None, ThreadRuntime


class AsyncClient(ClientCore, Awaiting):
    """`Client` for asyncio and Trio. It belongs to no task, so any number of them may share it."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        self._close()

    async def close(self) -> None:
        self._close()

    aclose = close

    async def submit(
        self,
        handler: Handler[In, Out] | str,
        input: In | Omitted | None = OMITTED,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> AsyncTaskHandle[Out]:
        call = encode_input(handler, input, options)
        return await self._create(AsyncTaskHandle, handler, call, idempotency_key, options)

    async def submit_many(
        self,
        handler: Handler[In, Out] | str,
        inputs: Iterable[In],
        *,
        idempotency_keys: Keys = None,
        **options: Unpack[SubmitOptions],
    ) -> list[AsyncTaskHandle[Out]]:
        return await self._create_many(AsyncTaskHandle, handler, inputs, idempotency_keys, options)

    async def start(
        self,
        workflow: Workflow[In, Out] | str,
        input: In | Omitted | None = OMITTED,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[StartOptions],
    ) -> AsyncWorkflowHandle[Out]:
        call = encode_input(workflow, input, options)
        return await self._create(AsyncWorkflowHandle, workflow, call, idempotency_key, options)

    async def start_many(
        self,
        workflow: Workflow[In, Out] | str,
        inputs: Iterable[In],
        *,
        idempotency_keys: Keys = None,
        **options: Unpack[StartOptions],
    ) -> list[AsyncWorkflowHandle[Out]]:
        return await self._create_many(AsyncWorkflowHandle, workflow, inputs, idempotency_keys, options)

    def task(self, id: str, handler: Handler[Any, Out] | None = None) -> AsyncTaskHandle[Out]:
        return self._existing_handle(AsyncTaskHandle, id, handler)

    def workflow(self, id: str, workflow: Workflow[Any, Out] | None = None) -> AsyncWorkflowHandle[Out]:
        return self._existing_handle(AsyncWorkflowHandle, id, workflow)

    async def results(self, handles: Iterable[AwaitingHandle[Out]], timeout: Duration | None = None) -> list[Out]:
        return await self._results(handles, timeout, return_errors=False)

    async def outcomes(
        self, handles: Iterable[AwaitingHandle[Out]], timeout: Duration | None = None
    ) -> list[Out | OutcomeError]:
        return await self._results(handles, timeout, return_errors=True)

    async def request(
        self,
        method: str,
        path: str,
        reply_type: type[T],
        body: object = None,
        *,
        query: Query | None = None,
        repeatable: bool | None = None,
    ) -> T:
        return await self._request(method, path, reply_type, body, query=query, repeatable=repeatable)

    def paginate(
        self, path: str, item_type: type[T], *, query: Query | None = None, limit: int | None = None
    ) -> AsyncIterator[T]:
        return self._list(path, item_type, query, limit)

    def _current_loop(self) -> tuple[object, Callable[[], Runtime]]:
        module = _runtime_module(current_async_library())
        return module.current_loop(), module.LoopRuntime


@cache
def _runtime_module(library: str) -> Any:
    """Imported late, so that a program loads only the library that it runs on."""
    return import_module(f"orbit_sdk.client.runtimes.on_{library}")
