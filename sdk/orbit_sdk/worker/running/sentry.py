"""Reports failed attempts to Sentry, each in a scope of its own, so that no tag or breadcrumb reaches another task."""

import logging
import sys
from typing import Any

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running.invoke import Invoke

log = logging.getLogger("orbit.worker")


def with_sentry(call: Invoke) -> Invoke:
    """Returns `call` itself unless the application has imported Sentry's SDK, of version 2 or later."""
    if not hasattr(sys.modules.get("sentry_sdk"), "isolation_scope"):
        return call
    import sentry_sdk
    from sentry_sdk.integrations.logging import ignore_logger

    ignore_logger(log.name)  # Only version 2 reports logged errors by itself, and it would report each twice.
    log.addFilter(_report_error)

    async def call_in_scope(handler: Handler[Any, Any], task: TaskContext) -> Report:
        with sentry_sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_transaction_name(handler.name, "task")
            for tag, value in (("handler", handler.name), ("queue", task.queue_id), ("task_id", task.id)):
                scope.set_tag(tag, value)  # The first releases of version 2 have no `set_tags`.
            return await call(handler, task)

    return call_in_scope


def _report_error(record: logging.LogRecord) -> bool:
    import sentry_sdk

    if record.levelno >= logging.ERROR:
        tags = {"task_id": task_id} if (task_id := getattr(record, "task_id", None)) else {}
        if record.exc_info:
            sentry_sdk.capture_exception(record.exc_info, tags=tags)
        else:
            sentry_sdk.capture_message(record.getMessage(), "error", tags=tags)
    return True
