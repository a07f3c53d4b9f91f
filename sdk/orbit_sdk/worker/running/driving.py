"""Runs a workflow's code for a drive, and after one of its steps."""

import logging
from typing import Any

from orbit_sdk.code.drives import Drives
from orbit_sdk.code.workflow import DriveHandler
from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running import reports
from orbit_sdk.worker.running.invoke import Invoke

log = logging.getLogger("orbit.worker")


def with_drives(drives: Drives, call: Invoke) -> Invoke:
    """Middleware and the like wrap steps, and not a workflow's own code. As `call`, the result never raises."""

    async def call_or_drive(handler: Handler[Any, Any], task: TaskContext) -> Report:
        if isinstance(handler, DriveHandler):
            try:
                return drives.drive(handler.workflow, task)
            except BaseException as error:
                reports.log_failure(task, report := reports.raised(handler, task, error), error)
                return report
        report = await call(handler, task)
        if task.grant.call and report.ending == "SUCCEEDED" and not task.grant.reconcile:
            try:
                return drives.run_ahead(task, report)
            except BaseException:  # The step's result stands, and a drive follows.
                log.exception("Workflow %s could not go on after its step", task.workflow_id)
        return report

    return call_or_drive
