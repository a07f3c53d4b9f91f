"""Passes the caller's OpenTelemetry span on to the work that it asks for."""

import sys
from collections.abc import Mapping
from typing import Any


def current_traceparent() -> str | None:
    """An application that has not imported OpenTelemetry has no span, and is spared the import."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


def in_current_trace(options: Mapping[str, Any]) -> Mapping[str, Any]:
    traceparent = current_traceparent()
    return options if traceparent is None or options.get("traceparent") else {**options, "traceparent": traceparent}
