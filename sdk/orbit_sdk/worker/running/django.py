"""Treats each attempt as Django treats a request: it gets working connections, and no language or time zone."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context
from typing import Any

from orbit_sdk.client.default import harness_is_open
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running.invoke import Invoke

log = logging.getLogger("orbit.worker")


def django_wrapper() -> Callable[[Invoke], Invoke]:
    """Call it on the thread that makes the worker or harness: that thread's connections are a test's own."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    own = connections.all(initialized_only=True) if connections and settings is not None and settings.configured else []
    return lambda call: _Requests(call, own).call if "django" in sys.modules else call


class _Requests:
    def __init__(self, call: Invoke, own: list[Any]) -> None:
        from asgiref import sync
        from django.conf import settings
        from django.db import connections
        from django.utils import timezone, translation

        self._call, self._own, self._pid = call, own, os.getpid()
        self._sync, self._settings, self._connections = sync, settings, connections
        self._activated, self._in_test = (timezone, translation), harness_is_open

    async def call(self, handler: Handler[Any, Any], task: TaskContext) -> Report:
        if self._settings.configured:
            for module in self._activated:
                module.deactivate()
        if self._in_test():
            with self._thread_with_test_connections():
                return await self._call(handler, task)
        with self._thread_of_its_own():
            if handler.callee_for(task.grant.reconcile).is_async:
                return await self._call(handler, task)
            self._close_old_connections()
            report = await self._call(handler, task)
            self._close_old_connections()
            return report

    def _close_old_connections(self) -> None:
        # A fork would close its parent's connections too.
        if not self._settings.configured or os.getpid() != self._pid:
            return
        for connection in self._connections.all(initialized_only=True):
            connection.queries_log.clear()
            # A worker may idle for hours, and a task that fails on a dead connection may need a person.
            connection.health_check_enabled = True
            try:
                if connection.in_atomic_block:  # A handler never left it, so no later one could commit.
                    del self._connections[connection.alias]
                    connection.close()
                else:
                    connection.close_if_unusable_or_obsolete()
            except Exception as error:
                log.warning("Closing the connection to the database %r failed: %s", connection.alias, error)

    @contextmanager
    def _thread_of_its_own(self) -> Iterator[Any]:
        """For `sync_to_async` and so the async ORM, as under ASGI. It starts on first use, and ends with the attempt.

        `async with ThreadSensitiveContext()` would need asyncio, and could not tell whether there is anything to close.
        """
        bridge, context = self._sync.SyncToAsync, self._sync.ThreadSensitiveContext()
        bridge.thread_sensitive_context.set(context)
        try:
            yield context
        finally:
            if thread := bridge.context_to_thread_executor.pop(context, None):
                Context().run(thread.submit, self._close_all)  # Outside the attempt, whose cancellation would drop it.
                thread.shutdown(wait=False)

    def _close_all(self) -> None:
        if self._settings.configured:
            self._connections.close_all()

    @contextmanager
    def _thread_with_test_connections(self) -> Iterator[None]:
        """Only those see the test's transaction. The test waits meanwhile, so they are never used twice at once."""
        executors = self._sync.SyncToAsync.context_to_thread_executor
        with self._thread_of_its_own() as context, ExitStack() as sharing:
            for connection in self._own:
                connection.inc_thread_sharing()
                sharing.callback(connection.dec_thread_sharing)
            executors[context] = ThreadPoolExecutor(1, initializer=self._adopt_test_connections)
            sharing.callback(lambda: executors.pop(context).shutdown(wait=False))  # So that none is closed.
            yield

    def _adopt_test_connections(self) -> None:
        for connection in self._own:
            self._connections[connection.alias] = connection
