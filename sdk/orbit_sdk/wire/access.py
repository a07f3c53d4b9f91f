"""Tokens and their roles, the operation audit and quarantine."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from msgspec import Meta

from orbit_sdk.wire.common import Name, PageQuery, Request, Time, View

Scope = Literal[
    "queues:read",
    "queues:write",
    "tasks:submit",
    "tasks:read",
    "tasks:control",
    "workers:connect",
    "workers:consume",
    "workflows:define",
    "workflows:start",
    "workflows:read",
    "workflows:signal",
    "workflows:control",
    "workflows:audit:read",
    "schedules:read",
    "schedules:write",
    "subscriptions:read",
    "subscriptions:write",
    "tokens:read",
    "tokens:write",
    "audit:read",
    "node:read",
    "node:write",
]
SCOPES: tuple[Scope, ...] = get_args(Scope)

Role = Literal["producer", "worker", "operator", "viewer"]

# A client publishes a workflow when it first starts it, so a producer defines workflows too.
_PRODUCER: tuple[Scope, ...] = (
    "tasks:submit",
    "tasks:read",
    "workflows:define",
    "workflows:start",
    "workflows:read",
    "workflows:signal",
)
_VIEWER: tuple[Scope, ...] = (
    "queues:read",
    "tasks:read",
    "workflows:read",
    "workflows:audit:read",
    "schedules:read",
    "subscriptions:read",
    "audit:read",
    "node:read",
)
ROLES: dict[Role, tuple[Scope, ...]] = {
    "producer": _PRODUCER,
    # Handlers submit work with their worker's token, and a worker creates the schedules that its app declares.
    "worker": (*_PRODUCER, "workers:connect", "workers:consume", "schedules:write"),
    "operator": (
        *_VIEWER,
        "queues:write",
        "tasks:control",
        "workflows:signal",
        "workflows:control",
        "schedules:write",
        "subscriptions:write",
        "node:write",
    ),
    "viewer": _VIEWER,
}


def role_of(scopes: Iterable[str]) -> Role | None:
    """The role that has exactly these scopes."""
    held = set(scopes)
    return next((role for role, granted in ROLES.items() if held == set(granted)), None)


class CreateToken(Request, frozen=True):
    """A new token gets its `role`'s scopes and `scopes`, but no scope, queue or lifetime that its maker lacks."""

    name: Name
    scopes: Annotated[tuple[Scope, ...], Meta(max_length=64)] = ()
    queues: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=1000)] | None = None
    expires_at: Time | None = None
    role: Role | None = None


class TokenView(View, frozen=True):
    """`token` is set once, in the reply that creates it. `role` is the one that has exactly these scopes, if any."""

    id: str
    name: str
    scopes: tuple[str, ...]
    queues: tuple[str, ...] | None
    created_at: Time
    expires_at: Time | None
    revoked_at: Time | None
    token: str | None = None
    role: str | None = None


class AuditQuery(PageQuery, frozen=True):
    """Newest first. The `action` "task" matches "task.cancel" too."""

    action: Name | None = None
    target: Name | None = None
    token_name: Name | None = None
    created_after: Time | None = None
    created_before: Time | None = None


class AuditView(View, frozen=True):
    """An action by filter is one entry. It has the `count` of the tasks that it changed, and its `filter`."""

    id: str
    at: Time
    token_id: str
    token_name: str
    action: str
    target: str
    reason: str | None
    detail: str | None
    request_id: str
    count: int | None = None
    filter: dict[str, str] | None = None


class QuarantineView(View, frozen=True):
    """A task or workflow set aside because its row is corrupt or a rule raised on it."""

    id: str
    kind: Literal["task", "workflow"]
    reason: str
    at: Time
