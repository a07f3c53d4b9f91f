"""Calls a handler once, inside its middleware, and turns whatever happens into a report."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from orbit_sdk.handlers.context import CURRENT_TASK, Middleware, TaskContext
from orbit_sdk.handlers.endings import Permanent, Retry, Uncertain
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.handlers.loop import HANDLER_LOOP
from orbit_sdk.handlers.parameters import Call
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running import reports
from orbit_sdk.worker.running.middleware import Entered, enter, leave
from orbit_sdk.worker.running.reports import interrupted as interrupted

Invoke = Callable[[Handler[Any, Any], TaskContext], Coroutine[Any, Any, Report]]


async def invoke(handler: Handler[Any, Any], task: TaskContext, middleware: Sequence[Middleware] = ()) -> Report:
    """Runs the handler, or its reconciler for a reconcile grant. Never raises, and never suspends for a `def`.

    It sets `current_task()`, so give each call a context of its own, as a new asyncio or Trio task has.
    """
    grant, entered = task.grant, list[Entered]()
    callee = handler.callee_for(grant.reconcile)
    CURRENT_TASK.set(task)
    value: Any = None
    error: BaseException | None = None
    describe = reports.not_called
    try:
        for each in middleware:
            entered.append(enter(each, task))
        describe = reports.unreadable
        args, kwargs = callee.read(Call(grant.input if grant.has_input else None, grant.arguments))
        describe = reports.raised
        value = callee.function(*args, **kwargs)
        # Only its result shows that a `def`, such as a lambda, calls an `async def`.
        if hasattr(type(value), "__await__"):
            value = await value if callee.is_async else HANDLER_LOOP.get().wait_for(value, task)
    except BaseException as raised:
        error, report = raised, describe(handler, task, raised)
    else:
        report = reports.judged(handler, grant, value) if grant.reconcile else reports.returned(handler, grant, value)
    # A decoder's traceback may quote the input.
    hidden = error if describe is reports.unreadable else None
    while entered:
        if (other := leave(entered.pop(), value, error)) is None:
            continue
        if isinstance(other, Permanent | Retry | Uncertain) or (error is not None and other.__cause__ is error):
            error, report = other, reports.raised(handler, task, other)
        elif error is None:
            error, report = other, reports.failed_afterwards(grant, other)
        else:
            reports.log_second_error(grant, other)
    if report.error is not None:
        reports.log_failure(task, report, None if error is hidden else error)
    return report


def wrapped(call: Invoke, *wrappers: Callable[[Invoke], Invoke]) -> Invoke:
    """`call` inside the wrappers, innermost first. An error from another library there still ends the attempt."""
    outer = call
    for wrapper in wrappers:
        outer = wrapper(outer)

    async def call_and_report(handler: Handler[Any, Any], task: TaskContext) -> Report:
        try:
            return await outer(handler, task)
        except Exception as error:
            report = reports.integration_failed(task.grant, error)
            reports.log_failure(task, report, error)
            return report

    return call if outer is call else call_and_report


def invoke_blocking(handler: Handler[Any, Any], task: TaskContext, call: Invoke = invoke) -> Report:
    """`invoke` for a `def` handler, on the calling thread and with no event loop."""
    try:
        call(handler, task).send(None)
    except StopIteration as finished:
        report: Report = finished.value
        return report
    raise TypeError(f"{handler.name} is async: await invoke() instead")
