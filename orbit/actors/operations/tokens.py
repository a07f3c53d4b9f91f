"""The actor that keeps a namespace's tokens, and remembers those that it revoked, since nodes cache tokens."""

from functools import partial

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.operations.messages import ListTokens, RevokeToken, SaveToken
from orbit.actors.workers.messages import Revoked
from orbit.domain.access import Operator, Token
from orbit.domain.base import Refused
from orbit.store import tokens


class TokensActor(NamespaceMember):
    def __init__(self, context: NamespaceContext, revoked: set[str]) -> None:
        super().__init__(context)
        self._revoked = revoked

    def on_save_token(self, message: SaveToken) -> None:
        self._save(message.token, "token.create", message.by)

    async def on_revoke_token(self, message: RevokeToken) -> Token:
        token = await self.context.records.query(partial(tokens.by_id, token_id=message.token_id))
        if token is None:
            raise Refused("NOT_FOUND", f"there is no token {message.token_id} in this namespace")
        if token.queues is None:
            message.caller.require_all_queues()
        message.caller.require_queues(*token.queues or ())
        if token.revoked_at is None:
            token = replace(token, revoked_at=self.dispatcher.now)
            self._save(token, "token.revoke", message.by)
            self._revoked.add(token.id)
            self.context.refs["workers"].tell(Revoked(token.id))
        return token

    async def on_list_tokens(self, message: ListTokens) -> list[Token]:
        return await self.context.records.query(partial(tokens.newest, before=message.before, limit=message.limit))

    def _save(self, token: Token, action: str, by: Operator) -> None:
        self.context.records.group_commit.write_directly(partial(tokens.save, token=token))
        self.context.audit(by, action, token.id, token.name)
