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


class BeginBulk(Ask[None], frozen=True):
    """From a route, before each page of an action by filter. Its changes are counted in the entry with this id."""

    entry_id: str
    filter: dict[str, str]


class EndBulk(Message, frozen=True):
    """From that route, after the page."""

    entry_id: str


# To `quarantine`


class SetAside(Ask[None], frozen=True):
    """From a task's or instance's owner, which found its row corrupt or saw a rule raise on it."""

    entry: Quarantined


class Release(Ask[Quarantined], frozen=True):
    """From a route, to let a task or instance go on."""

    id: str
    by: Operator
