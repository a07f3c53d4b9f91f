"""Messages to the actors of this folder."""

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.access import AuditEntry, Operator, Quarantined, Token

# To `tokens`


class SaveToken(Ask[None], frozen=True):
    """From a route, to store a token that it has made."""

    token: Token
    by: Operator


class RevokeToken(Ask[Token], frozen=True):
    """From a route, to revoke a token if the `caller` may."""

    token_id: str
    caller: Token
    by: Operator


class ListTokens(Ask[list[Token]], frozen=True):
    """From a route, for a page of tokens, newest first."""

    before: str | None
    limit: int


# To `audit`


class Audit(Message, frozen=True):
    """From any actor that has just done what an operator asked. The entry commits together with that change."""

    entry: AuditEntry


# To `quarantine`


class SetAside(Ask[None], frozen=True):
    """From a task's or instance's owner, which found its row corrupt or saw a rule raise on it."""

    entry: Quarantined


class Release(Ask[Quarantined], frozen=True):
    """From a route, to let a task or instance go on."""

    id: str
    by: Operator
