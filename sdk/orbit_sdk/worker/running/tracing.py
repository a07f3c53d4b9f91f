"""An OpenTelemetry span around each attempt, for applications that have set up a tracer provider."""

import sys
from typing import Any

from orbit_sdk.handlers.context import TaskContext
from orbit_sdk.handlers.handler import Handler
from orbit_sdk.wire.worker import Report
from orbit_sdk.worker.running.invoke import Invoke


def traced(call: Invoke) -> Invoke:
    """Returns `call` itself, at no cost for each task, unless this process records spans."""
    if "opentelemetry.trace" not in sys.modules:
        return call
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return call
    tracer = trace.get_tracer("orbit")
    propagator = TraceContextTextMapPropagator()

    async def call_in_span(handler: Handler[Any, Any], task: TaskContext) -> Report:
        with tracer.start_as_current_span(
            f"{'reconcile' if task.grant.reconcile else 'process'} {handler.name}",
            propagator.extract({"traceparent": task.traceparent or ""}),
            trace.SpanKind.CONSUMER,
            {
                "messaging.system": "orbit",
                "messaging.destination.name": task.queue_id,
                "messaging.message.id": task.id,
                "orbit.generation": task.generation,
            },
        ) as span:
            report = await call(handler, task)
            span.set_attribute("orbit.ending", report.ending)
            if report.error is not None:
                span.set_status(trace.StatusCode.ERROR, report.error.message)
            return report

    return call_in_span
