"""Lets a `def` handler's thread finish an awaitable on the handlers' loop, to which the app's resources belong."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any

import sniffio

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.resources import Resource

_CANCEL_CHECK_SECONDS = 0.05


class LoopAccess:
    """Made on the loop, and used from other threads. Each library is imported only if it is the one that runs."""

    def __init__(self) -> None:
        self._call_soon: Callable[..., object]
        if sniffio.current_async_library() == "trio":
            import trio

            self._call_soon, self._start = trio.lowlevel.current_trio_token().run_sync_soon, _start_on_trio
        else:
            import asyncio

            self._call_soon, self._start = asyncio.get_running_loop().call_soon_threadsafe, _start_on_asyncio

    def wait_for(self, awaitable: Awaitable[Any], task: TaskContext) -> Any:
        """Cancels the awaitable if the attempt is cancelled. Returns or raises only once it has stopped."""
        outcome: Future[Any] = Future()
        started: Future[Callable[[], object]] = Future()
        context = copy_context()
        self._call_soon(lambda: started.set_result(context.run(self._start, awaitable, outcome)))
        while wait([outcome], _CANCEL_CHECK_SECONDS).not_done:
            if task.cancelled:
                self._call_soon(started.result())
                break
        return outcome.result()


async def _settle(awaitable: Awaitable[Any], outcome: Future[Any]) -> None:
    try:
        outcome.set_result(await awaitable)
    except BaseException as error:
        outcome.set_exception(error)


def _start_on_asyncio(awaitable: Awaitable[Any], outcome: Future[Any]) -> Callable[[], object]:
    import asyncio

    task = asyncio.create_task(_settle(awaitable, outcome))
    # One that is cancelled before its first step runs none of its code.
    task.add_done_callback(lambda _: None if outcome.done() else outcome.set_exception(asyncio.CancelledError()))
    return task.cancel


def _start_on_trio(awaitable: Awaitable[Any], outcome: Future[Any]) -> Callable[[], object]:
    import trio

    async def run() -> None:
        with scope:
            await _settle(awaitable, outcome)

    scope = trio.CancelScope()
    trio.lowlevel.spawn_system_task(run, context=copy_context())
    return scope.cancel


# Every app has this resource, since a resource is opened on that loop and can be had from any handler.
HANDLER_LOOP: Resource[LoopAccess] = Resource(LoopAccess)
