"""Tokens and what they allow; the audit of what was done with them; quarantine."""

from collections.abc import Callable, Container
from hashlib import sha256
from typing import Literal

from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.base import Record, Refused, Stored, first_id_at, to_micros
from orbit_sdk.wire.access import ROLES, CreateToken, Scope

TOKEN_PREFIX = "orb_"


# The queues that a token must have to reach something. None stands for every queue.
Guard = tuple[str, ...] | None


def reaches(allowed: Container[str] | None, guard: Guard) -> bool:
    """`allowed` are a token's queues, or None if it has all."""
    return allowed is None or (guard is not None and all(queue in allowed for queue in guard))


class Token(Record, frozen=True):
    """`digest` is all that is kept of the secret."""

    namespace: int
    digest: str
    name: str
    scopes: tuple[str, ...]
    queues: tuple[str, ...] | None
    created_at: int
    expires_at: int | None = None
    revoked_at: int | None = None

    def is_valid(self, now: int) -> bool:
        return self.revoked_at is None and (self.expires_at is None or now < self.expires_at)

    def require(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise Refused("PERMISSION_DENIED", f"the token lacks scope `{scope}`: use or create a token that has it")

    def allows(self, *queues: str) -> bool:
        return self.queues is None or all(queue in self.queues for queue in queues)

    def require_queues(self, *queues: str) -> None:
        if self.queues is not None:
            for queue in queues:
                if queue not in self.queues:
                    raise Refused(
                        "PERMISSION_DENIED", f"the token has no access to queue {queue[:255]!r}: use one that has"
                    )

    def require_reach(self, guard: Guard) -> None:
        if guard is None and self.queues is not None:
            raise Refused("PERMISSION_DENIED", "the workflow has no queue, and its publisher's token had every one")
        self.require_queues(*guard or ())

    def require_all_queues(self) -> None:
        if self.queues is not None:
            raise Refused("PERMISSION_DENIED", "this concerns every queue: use a token that is not limited to some")


def digest_of(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


def new_identity(now: int, entropy: Callable[[int], bytes]) -> tuple[str, str]:
    """A token's public id, and its secret."""
    return first_id_at(now)[:14] + entropy(9).hex(), TOKEN_PREFIX + entropy(24).hex()


def delegate(maker: Token, request: CreateToken, token_id: str, secret: str, now: int) -> Token:
    """A new token never allows more than the one that made it."""
    values.check_key(request.name, "name")
    scopes = tuple(dict.fromkeys((*(ROLES[request.role] if request.role else ()), *request.scopes)))
    if not scopes:
        raise Refused("INVALID_ARGUMENT", f"the token would allow nothing: give `scopes`, or a `role` of {list(ROLES)}")
    for scope in scopes:
        maker.require(scope)
    for queue in request.queues or ():
        values.check_key(queue, "queues")
        maker.require_queues(queue)
    expires_at = maker.expires_at if request.expires_at is None else to_micros(request.expires_at, "expires_at")
    if expires_at is not None and expires_at <= now:
        raise Refused("INVALID_ARGUMENT", "`expires_at` has passed: give a later time")
    if maker.expires_at is not None and expires_at is not None and expires_at > maker.expires_at:
        raise Refused("PERMISSION_DENIED", "`expires_at` is later than this token's own expiry: give an earlier time")
    queues = request.queues or maker.queues
    return Token(token_id, maker.namespace, digest_of(secret), request.name, scopes, queues, now, expires_at)


class Operator(Stored, frozen=True):
    """Who asked for an audited change, and why. A change by filter is counted in the audit entry `bulk_entry`."""

    token_id: str
    token_name: str
    request_id: str
    reason: str | None = None
    bulk_entry: str | None = None


class AuditEntry(Record, frozen=True):
    at: int
    by: Operator
    action: str
    target: str
    detail: str | None = None
    count: int | None = None
    filter: dict[str, str] | None = None


def counted(so_far: AuditEntry | None, change: AuditEntry, chosen: dict[str, str]) -> AuditEntry:
    """The one entry of an action by filter, with one more change. A request's cursor cannot add to another's entry."""
    if so_far is None:
        target = " ".join(f"{name}={value}" for name, value in chosen.items()) or "every task"
        detail = change.detail if change.action == "task.resolve" else None
        return AuditEntry(
            change.by.bulk_entry or change.id, change.at, change.by, change.action, target, detail, 1, chosen
        )
    signature = (so_far.action, so_far.by.token_id, so_far.by.reason, so_far.filter)
    if signature != (change.action, change.by.token_id, change.by.reason, chosen) or so_far.detail not in (
        None,
        change.detail,
    ):
        return change
    return replace(so_far, count=(so_far.count or 0) + 1)


class Quarantined(Record, frozen=True):
    """`mutex_key` stays held, since the task may be running or uncertain."""

    kind: Literal["task", "workflow"]
    reason: str
    at: int
    mutex_key: str | None = None
