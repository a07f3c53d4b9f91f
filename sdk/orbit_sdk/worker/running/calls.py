"""Calls handlers with the state that a direct call would see, and ends what they leave behind."""

import decimal
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any, NoReturn

from orbit_sdk.app import App
from orbit_sdk.code.drives import Drives
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.resources import OPEN_RESOURCES, Resource
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.children.hooks import WORKER_PID, clear_daemon_flag, install_hooks
from orbit_sdk.worker.children.scope import SCOPE, Scope
from orbit_sdk.worker.running.django import django_wrapper
from orbit_sdk.worker.running.driving import with_drives
from orbit_sdk.worker.running.invoke import Invoke, interrupted, invoke, invoke_blocking, wrapped
from orbit_sdk.worker.running.sentry import with_sentry
from orbit_sdk.worker.running.tracing import traced


class Calls:
    """Each call starts from `context`: the context variables of whoever made this, and those that resources set.

    `values` holds the resources' instances. One that is there beforehand is not opened.
    """

    def __init__(self, app: App, drives: Drives | None = None) -> None:
        self.values: dict[Resource[Any], Any] = {}
        self.context = self._creator_context = copy_context()
        self._app, self._drives = app, drives
        self._invoke: Invoke = invoke
        self._as_django_request = django_wrapper()
        self._decimals = _decimal_contexts()
        self._scopes: set[Scope] = set()

    def run_loop(self, run: Callable[[], object]) -> None:
        """Calls `run`, on a new thread, to run the event loop that opens the resources."""
        clear_daemon_flag()
        self._creator_context.copy().run(run)

    @asynccontextmanager
    async def resources_open(self) -> AsyncIterator[None]:
        install_hooks()
        WORKER_PID.set(os.getpid())
        SCOPE.set(None)
        OPEN_RESOURCES.set(self.values)
        for variable, value in self._decimals:
            variable.set(value.copy())
        async with AsyncExitStack() as closers:
            for resource in self._app.resources:
                if resource not in self.values:
                    closers.callback(self.values.pop, resource, None)
                    await resource.open(closers)
            self._invoke = wrapped(self._in_middleware, self._as_django_request, traced, with_sentry)
            if self._drives is not None and self._drives.workflows:
                self._invoke = with_drives(self._drives, self._invoke)
            self._decimals = _decimal_contexts()
            self.context = copy_context()
            yield

    def call_blocking(self, handler: Handler[Any, Any], task: TaskContext) -> Report:
        context = self.context.copy()
        scope = context.run(self._enter, task)
        report = context.run(invoke_blocking, handler, task, self._invoke)
        return report if self._leave(scope, report) else self._end(scope, report)

    async def call(
        self, handler: Handler[Any, Any], task: TaskContext, report_later: Callable[[Report], object]
    ) -> Report | None:
        """Needs a task of its own, made in `context`. If it returns None, another thread calls `report_later`."""
        scope = self._enter(task)
        report = await self._invoke(handler, task)
        if self._leave(scope, report):
            return report
        SCOPE.set(None)
        ending = threading.Thread(target=lambda: report_later(self._end(scope, report)), name="orbit-end", daemon=True)
        try:
            ending.start()
        except RuntimeError:  # The system allows no more threads.
            return self._end(scope, report)
        return None

    def abandon(self) -> None:
        """Kills the processes of the attempts that are still running, and lets them start no more."""
        scopes = self._scopes.copy()
        for scope in scopes:
            scope.abandoned = True
        for scope in scopes:
            scope.kill_processes()

    def _in_middleware(self, handler: Handler[Any, Any], task: TaskContext) -> Coroutine[Any, Any, Report]:
        return invoke(handler, task, self._app.middleware_for(handler.name, handler.version))

    def _enter(self, task: TaskContext) -> Scope:
        for variable, value in self._decimals:
            variable.set(value.copy())
        scope = Scope(task, self.values)
        SCOPE.set(scope)
        self._scopes.add(scope)
        return scope

    def _leave(self, scope: Scope, report: Report) -> bool:
        """Returns false if the scope needs `_end`."""
        if scope.forked:
            _exit_fork(report)
        scope.ended = not (scope.children or scope.work)
        if scope.children or not scope.ended:  # Another thread may have started a process just now.
            return False
        self._scopes.remove(scope)
        return True

    def _end(self, scope: Scope, report: Report) -> Report:
        if scope.abandoned and scope.children:  # The handler may have taken a killed process for a finished one.
            report = interrupted(scope.task.grant, "The worker stopped, and killed the handler's processes")
        Context().run(scope.end)
        self._scopes.remove(scope)
        return report


def _decimal_contexts() -> list[tuple[ContextVar[Any], decimal.Context]]:
    """`decimal` changes its context in place, so a copy of the context variables would still share it."""
    return [(variable, value.copy()) for variable, value in copy_context().items() if type(value) is decimal.Context]


def _exit_fork(report: Report) -> NoReturn:
    """A fork that leaves its handler must not go on as a second worker, with the tasks that the first one holds."""
    error = report.error
    status = 0 if error is None else 1
    if error is not None and error.type == "SystemExit":
        status = int(error.message) if error.message.isdecimal() else int(error.message not in ("SystemExit", "None"))
    with suppress(OSError, ValueError):
        if error is not None and error.code == "HANDLER_ERROR" and error.type != "SystemExit":
            print(error.traceback, file=sys.stderr)
        sys.stdout.flush()
    os._exit(status % 256)
