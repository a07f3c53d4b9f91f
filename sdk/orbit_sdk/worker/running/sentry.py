"""A Sentry scope for each attempt, so that no tag, user or breadcrumb reaches another task's report."""

import sys
from typing import Any

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running.invoke import Invoke


def in_sentry_scope(call: Invoke) -> Invoke:
    """Returns `call` itself unless the application has imported Sentry's SDK 2. The report comes from the error log."""
    isolation_scope = getattr(sys.modules.get("sentry_sdk"), "isolation_scope", None)
    if isolation_scope is None:
        return call

    async def call_in_scope(handler: Handler[Any, Any], task: TaskContext) -> Report:
        with isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_transaction_name(handler.name, "task")
            scope.set_tags({"task_id": task.id, "handler": handler.name, "queue": task.queue_id})
            return await call(handler, task)

    return call_in_scope
