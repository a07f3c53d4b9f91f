"""The actor that answers reads and carries out an operator's namespace-wide commands."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Generic, TypeVar

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Reinstate, Revoked
from orbit.actors.runtime.actor import ask
from orbit.actors.runtime.messages import Ask
from orbit.domain.access import Operator, Quarantined, Token
from orbit.domain.base import Refused
from orbit.store import tokens
from orbit.store.table import Corrupt
from orbit.store.tables import QUARANTINE

T = TypeVar("T")


class Read(Ask[T], Generic[T], frozen=True):
    """The reply waits for the commit of all that `look` saw, so it shows committed state only."""

    look: Callable[[NamespaceContext], Awaitable[T]]


class SaveToken(Ask[None], frozen=True):
    token: Token
    by: Operator


class ReleaseFromQuarantine(Ask[Quarantined], frozen=True):
    id: str
    by: Operator


class DeskActor(NamespaceMember):
    async def on_read(self, message: Read[T]) -> T:
        return await message.look(self.context)

    def on_save_token(self, message: SaveToken) -> None:
        context, token = self.context, message.token
        context.records.group_commit.write_directly(partial(tokens.save, token=token))
        context.audit(message.by, "token.create" if token.revoked_at is None else "token.revoke", token.id, token.name)
        if token.revoked_at is not None:
            context.revoked.add(token.id)
            context.refs["workers"].tell(Revoked(token.id))

    async def on_release_from_quarantine(self, message: ReleaseFromQuarantine) -> Quarantined:
        context = self.context
        entry = context.quarantined.get(message.id)
        if entry is None:
            raise Refused("NOT_FOUND", f"{message.id} is not in quarantine")
        try:
            await ask(context.refs["queues" if entry.kind == "task" else "workflow"], Reinstate(entry.id))
        except Corrupt as corrupt:
            raise Refused("CONFLICT", f"{corrupt}: put the row back from a backup, then release it") from None
        if entry.id not in context.quarantined:
            context.records.shelf(QUARANTINE).delete(entry.id)
        context.audit(message.by, "quarantine.release", entry.id)
        return entry
