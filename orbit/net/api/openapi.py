"""The OpenAPI description of the route table."""

from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import _json_schema
from msgspec.inspect import Metadata, RawType, multi_type_info

from orbit.net.api.routing import ROUTES, Route, is_id_parameter
from orbit.net.http import EVENT_STREAM, JSON, EventStream, Response
from orbit_sdk.wire.common import HTTP_STATUS, ErrorCode, ErrorReply, Id, Name

Schema = dict[str, Any]

SCHEMAS = "#/components/schemas/"
TEXT = {"type": "string"}
EVENT = {"type": "object", "properties": {"id": TEXT, "event": {"enum": ["end", "error"]}, "data": TEXT}}
NOT_JSON: dict[Any, tuple[str, Schema]] = {Response: ("text/plain", TEXT), EventStream: (EVENT_STREAM, EVENT)}
ANY_JSON = Metadata(RawType(), {"description": "Any JSON"})
ABOUT = (
    "Durable tasks and workflows. Ids are 32 hex digits, and times are RFC 3339. Unknown fields are refused. "
    "Workers connect by WebSocket to /v1/workers/connect, whose protocol is not described here."
)
ERRORS: dict[ErrorCode, str] = {
    "INVALID_ARGUMENT": "The request is malformed, or breaks a rule. The message names the field and the fix.",
    "UNAUTHENTICATED": "The token is missing, unknown, revoked or expired.",
    "PERMISSION_DENIED": "The token lacks the scope or the queue.",
    "NOT_FOUND": "The namespace has no such thing.",
    "CONFLICT": "The state does not allow it, or the idempotency key was used for other content.",
    "TOO_LARGE": "The request or a value in it is over a limit.",
    "RESOURCE_EXHAUSTED": "A queue is full or the node is overloaded. Nothing was done: retry after `Retry-After`.",
    "UNAVAILABLE": "The outcome may be unknown: repeat the request, with the same idempotency key if it has one.",
}
REQUEST_ID = {"X-Request-Id": {"$ref": "#/components/headers/RequestId"}}


def api_routes() -> list[Route]:
    """All but the files that a browser loads."""
    return [route for route in ROUTES if route.scope is not None or route.reply_type is not Response]


@cache
def document() -> msgspec.Raw:
    routes = api_routes()
    used = [kind for route in routes for kind in (route.body_type, route.query_type, route.reply_type)]
    types = list(dict.fromkeys(kind for kind in [ErrorReply, Id, Name, *used] if kind not in (None, *NOT_JSON)))
    shape_of, components = _schemas(types)
    paths: dict[str, Schema] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, shape_of, components)
    for query_type in {route.query_type for route in routes} - {None, *(route.body_type for route in routes)}:
        del components[_name(shape_of[query_type])]
    errors = {code: _response(meaning, JSON, shape_of[ErrorReply]) for code, meaning in ERRORS.items()}
    description = {
        "openapi": "3.1.0",
        "info": {"title": "Orbit", "version": version("orbit"), "description": ABOUT},
        "servers": [{"url": "."}],  # Beside this document, which a proxy may serve under a path prefix
        "paths": paths,
        "components": {
            "schemas": components,
            "responses": errors,
            "headers": {"RequestId": {"required": True, "schema": shape_of[Id]}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return msgspec.Raw(msgspec.json.encode(description))


def _schemas(types: list[Any]) -> tuple[dict[Any, Schema], dict[str, Schema]]:
    """The steps of `msgspec.json.schema_components`, which itself fails on a `Raw` field that has a default."""
    infos = multi_type_info(types)
    named = _json_schema._collect_component_types(infos)
    for field in (field for info in named.values() for field in getattr(info, "fields", ())):
        if isinstance(field.type, RawType):
            field.type, field.default = ANY_JSON, msgspec.NODEFAULT
    names = _json_schema._build_name_map(named)
    generate = _json_schema._SchemaGenerator(names, None, SCHEMAS + "{name}").to_schema
    components = {names[kind]: generate(info, False) for kind, info in named.items()}
    return dict(zip(types, map(generate, infos), strict=True)), components


def _operation(route: Route, shape_of: dict[Any, Schema], components: dict[str, Schema]) -> Schema:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": shape_of[Id if is_id_parameter(name) else Name]}
        for name in route.pattern.groupindex
    ]
    if route.query_type is not None:
        query = components[_name(shape_of[route.query_type])]
        parameters += [
            {"name": name, "in": "query", "required": name in query["required"], "schema": _not_null(field)}
            for name, field in query["properties"].items()
        ]
    content = NOT_JSON.get(route.reply_type) or (JSON, shape_of[route.reply_type])
    responses = {"200": _response("A repeat: this is the original." if route.creates else "Done.", *content)}
    if route.creates:
        responses["201"] = _response("Created.", *content)
    responses |= {str(HTTP_STATUS[code]): {"$ref": f"#/components/responses/{code}"} for code in ERRORS}
    operation = {
        "operationId": route.handler.__name__,
        "tags": [route.path.split("/")[2] if route.path.startswith("/v1/") else "node"],
        "summary": " ".join((route.handler.__doc__ or "").split()),
        "security": [] if route.scope is None else [{"token": [] if route.scope == "any" else [route.scope]}],
        "parameters": parameters,
        "responses": responses,
    }
    if route.body_type is not None:
        body = shape_of[route.body_type]
        required = bool(components[_name(body)]["required"])
        operation["requestBody"] = {"required": required, "content": {JSON: {"schema": body}}}
    return operation


def _response(meaning: str, media_type: str, schema: Schema) -> Schema:
    return {"description": meaning, "headers": REQUEST_ID, "content": {media_type: {"schema": schema}}}


def _name(reference: Schema) -> str:
    return str(reference["$ref"]).removeprefix(SCHEMAS)


def _not_null(field: Schema) -> Schema:
    """A query string cannot say null: the parameter is left out."""
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    return field if not choices else choices[0] if len(choices) == 1 else {"anyOf": choices}
