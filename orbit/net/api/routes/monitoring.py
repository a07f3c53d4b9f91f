"""What a node publishes for other programs to read: its metrics, and a description of its routes."""

from msgspec import Raw
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from orbit.net.api import openapi
from orbit.net.api.call import NodeCall, OpenCall
from orbit.net.api.routing import route
from orbit.net.http import Response


@route("GET", "/metrics", "node:read", reach="here")
async def get_metrics(call: NodeCall) -> Response:
    """Gives this node's metrics in Prometheus's text format. It is never forwarded."""
    return Response(200, await call.metrics.scrape(call.ownership), CONTENT_TYPE_PLAIN_0_0_4)


@route("GET", "/openapi.json", None)
async def get_openapi(call: OpenCall) -> Raw:
    """Describes these routes in OpenAPI 3.1."""
    return openapi.document()
