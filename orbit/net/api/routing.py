"""The route table. A handler's annotations give its body, query and reply types, for decoding and for OpenAPI."""

import re
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, Literal, TypeVar, get_type_hints
from urllib.parse import parse_qsl, unquote

import msgspec

from orbit.domain import values
from orbit.domain.base import Refused, cut
from orbit.domain.definitions import decode_errors
from orbit.net.api.hints import with_hint
from orbit_sdk.wire.access import Scope

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

# Who answers: the namespace's actors; the node that holds the namespace, even if parked; or the node that was asked.
Reach = Literal["serving", "holder", "here"]
# What a route asks of a token: a scope, only that it is valid, or nothing at all.
Needs = Scope | Literal["any"] | None


class Route:
    """A handler takes the call, then by name its path parameters, `query` and `body`.

    A path parameter that ends in `_id`, other than `queue_id`, is 32 hex digits. With no scope, no token is needed.
    """

    def __init__(
        self,
        method: str,
        path: str,
        scope: Needs,
        handler: Callable[..., Awaitable[Any]],
        creates: bool,
        reach: Reach,
    ) -> None:
        self.reach = reach
        self.method, self.path, self.scope, self.handler, self.creates = method, path, scope, handler, creates
        hints = get_type_hints(handler)
        self.body_type: type[Any] | None = hints.get("body")
        self.query_type: type[Any] | None = hints.get("query")
        self.reply_type: Any = hints["return"]
        self.pattern = _pattern(path, name="[^/]+")
        # Many proxies decode %2F, so that the name `mail/eu` arrives as two segments.
        self.decoded_pattern = _pattern(path, name="[^/]+(?:/[^/]+)*") if scope else self.pattern
        self._decoder = msgspec.json.Decoder(self.body_type) if self.body_type else None

    def arguments(self, parameters: dict[str, str], query: str, body: bytes) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = {name: unquote(text, errors="strict") for name, text in parameters.items()}
            pairs = parse_qsl(query, keep_blank_values=True, errors="strict", max_num_fields=50) if query else []
        except ValueError:
            raise Refused("INVALID_ARGUMENT", "the URL is malformed: percent-encode it as UTF-8") from None
        for name, text in arguments.items():
            if is_id_parameter(name) and not values.is_id(text):
                raise Refused("NOT_FOUND", f"`{name}` {text[:80]!r} names nothing: an id is 32 lower-case hex digits")
        if len(fields := dict(pairs)) < len(pairs):
            raise Refused("INVALID_ARGUMENT", "a query parameter is given twice: give each once")
        if self.query_type is not None:
            try:
                arguments["query"] = msgspec.convert(fields, self.query_type, strict=False)
            except msgspec.ValidationError as error:
                mistake = with_hint(cut(str(error), 500), self.query_type)
                raise Refused("INVALID_ARGUMENT", f"bad query parameter: {mistake}") from None
            for name, text in fields.items():
                _check_as_meant(name, text, getattr(arguments["query"], name))
        elif fields and self.scope is not None:
            raise Refused("INVALID_ARGUMENT", f"unknown query parameter {pairs[0][0][:80]!r}: this route takes none")
        if self._decoder is not None:
            arguments["body"] = decoded(self._decoder, body or b"{}")
        return arguments


def _check_as_meant(name: str, text: str, value: object) -> None:
    """msgspec reads "null" as None and 20270101 as a second in 1970, and either would drop a filter."""
    if value is None:
        raise Refused("INVALID_ARGUMENT", f"query parameter `{name}` cannot be null: leave it out")
    if isinstance(value, datetime) and ":" not in text:
        raise Refused("INVALID_ARGUMENT", f"query parameter `{name}` must be a time, such as 2027-01-31T09:00:00Z")


ROUTES: list[Route] = []
_FIXED: dict[tuple[str, str], Route] = {}


def route(
    method: str, path: str, scope: Needs, creates: bool = False, reach: Reach = "serving"
) -> Callable[[Handler], Handler]:
    """With `creates`, the reply is 201 unless the handler sets `call.status`."""

    def register(handler: Handler) -> Handler:
        ROUTES.append(Route(method, path, scope, handler, creates, reach))
        if "{" not in path:
            _FIXED[method, path] = ROUTES[-1]
        return handler

    return register


def find(method: str, path: str) -> tuple[Route, dict[str, str]]:
    if fixed := _FIXED.get((method, path)):
        return fixed, {}
    for candidate in ROUTES:
        if candidate.method == method and (match := candidate.pattern.fullmatch(path)):
            return candidate, match.groupdict()
    methods = sorted({candidate.method for candidate in ROUTES if candidate.pattern.fullmatch(path)})
    if not methods and (matches := _matches_once_decoded(path)):
        if method in matches:
            return matches[method]
        methods = sorted(matches)
    if methods:
        hint = f"use {' or '.join(methods)}"
    elif (prefix_length := path.find("/v1/")) > 0:
        hint = f"take {path[:prefix_length][:200]!r} out of the URL, or have the proxy remove it"
    else:
        hint = "see /openapi.json"
    raise Refused("NOT_FOUND", f"there is no route {method} {path[:200]!r}: {hint}")


def _matches_once_decoded(path: str) -> dict[str, tuple[Route, dict[str, str]]]:
    """By method. The route with the most segments wins, so that the `/pause` after a name is not part of it."""
    found = [(each, match.groupdict()) for each in ROUTES if (match := each.decoded_pattern.fullmatch(path))]
    most = max((each.path.count("/") for each, _ in found), default=0)
    return {each.method: (each, parameters) for each, parameters in found if each.path.count("/") == most}


def _pattern(path: str, name: str) -> re.Pattern[str]:
    """`name` is the expression for a parameter that is not an id."""

    def group(parameter: re.Match[str]) -> str:
        return f"(?P<{parameter[1]}>{'[^/]+' if is_id_parameter(parameter[1]) else name})"

    return re.compile(re.sub(r"\\{(\w+)\\}", group, re.escape(path)))


def is_id_parameter(name: str) -> bool:
    return name.endswith("_id") and name != "queue_id"


def decoded(decoder: "msgspec.json.Decoder[T]", data: bytes | str | msgspec.Raw) -> T:
    try:
        return decoder.decode(data)
    except msgspec.ValidationError as error:
        raise Refused(
            "INVALID_ARGUMENT", with_hint(cut(decode_errors.locate(error, data), 1000), decoder.type)
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused("INVALID_ARGUMENT", f"the body must be JSON in UTF-8, with no lone surrogate: {error}") from None
    except RecursionError:
        raise Refused("INVALID_ARGUMENT", "the JSON exceeds the nesting limit of 64 levels: flatten it") from None
