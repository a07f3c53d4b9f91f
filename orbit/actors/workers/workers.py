"""The parent of a namespace's worker sessions."""

from operator import attrgetter

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Begin, Declare, Inherit, Restore, Revoked
from orbit.actors.runtime.actor import Child, Ref, ask
from orbit.actors.runtime.messages import Ask
from orbit.actors.workers.session import UNAUTHENTICATED, Attach, SessionActor
from orbit.domain import values
from orbit.domain.base import Refused
from orbit.domain.tasks.policies import Declaration, declaration_of
from orbit.domain.tasks.records import Hold
from orbit.store.tables import DECLARATIONS
from orbit_sdk.wire.worker import Hello

MAX_SESSIONS = 10_000


class Connect(Ask[Ref], frozen=True):
    attach: Attach


class Connected(Ask[list[tuple[Hello, int, bool, int]]], frozen=True):
    """Gives each connected worker's hello, number of grants, whether it is draining, and when it connected."""


class WorkersActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._sessions: dict[str, SessionActor] = {}
        # Kept until the namespace serves, so that the rebuild uses up none of a worker's time to come back.
        self._inherited: list[Inherit] | None = []

    def children(self) -> list[tuple[str, Child]]:
        return list(self._sessions.items())

    async def on_restore(self, message: Restore) -> None:
        """A damaged declaration is left out: the worker that runs a task still brings its own."""
        stored = (await self.context.records.everything(DECLARATIONS)).records
        for declaration in sorted(stored, key=attrgetter("rank")):
            self.context.declarations.add(declaration)

    def on_begin(self, message: Begin) -> None:
        inherited, self._inherited = self._inherited or [], None
        for inherit in inherited:
            self.on_inherit(inherit)

    def on_inherit(self, message: Inherit) -> None:
        if self._inherited is not None:
            self._inherited.append(message)
            return
        by_worker: dict[str, list[Hold]] = {}
        for hold in message.holds:
            by_worker.setdefault(hold.holder.id, []).append(hold)
        for worker_id, holds in by_worker.items():
            self._session(worker_id).tell(Inherit(tuple(holds), message.stopping))

    async def on_connect(self, message: Connect) -> Ref:
        hello, token = message.attach.hello, message.attach.token
        if token.id in self.context.revoked:
            raise Refused(UNAUTHENTICATED.code, UNAUTHENTICATED.message)
        token.require_queues(*hello.queues)
        values.check_key(hello.name, "name")
        if hello.receipt and (loss := self.context.receipts.loss_shown_by(hello.receipt)):
            await self.context.halt(loss)
            raise Refused("UNAVAILABLE", f"the namespace is halted until `orbit-admin resume`: {loss}")
        if hello.worker_id not in self._sessions and len(self._sessions) >= MAX_SESSIONS:
            raise Refused("RESOURCE_EXHAUSTED", f"the namespace is at its limit of {MAX_SESSIONS} workers")
        session = self._session(hello.worker_id)
        await ask(session, message.attach)
        return session

    def on_declare(self, message: Declare) -> None:
        connected = self.context.declarations.connected
        if message.hello.worker_id in self._sessions and (declaration := declaration_of(message.hello)):
            connected[message.hello.worker_id] = declaration
            self._keep(declaration)

    def on_revoked(self, message: Revoked) -> None:
        for session in self.context.sessions.values():
            session.tell(message)

    def on_connected(self, message: Connected) -> list[tuple[Hello, int, bool, int]]:
        return [
            (session.attached.hello, len(session.holds), session.draining, session.attached_at)
            for session in self._sessions.values()
            if session.attached is not None
        ]

    def _session(self, worker_id: str) -> Ref:
        if worker_id not in self._sessions:
            session = self._sessions[worker_id] = SessionActor(self.context, worker_id, self._end)
            self.context.sessions[worker_id] = session.actor_ref
        return self.context.sessions[worker_id]

    def _end(self, worker_id: str) -> None:
        del self.context.sessions[worker_id]
        self._sessions.pop(worker_id).kill()
        connected = self.context.declarations.connected
        gone = connected.pop(worker_id, None)
        if gone is not None and all(other.id != gone.id for other in connected.values()):
            # The last worker to connect in a rolling deploy may have had the old code. Those that stay have the new.
            for other in {other.id: other for other in connected.values()}.values():
                if other.overlaps(gone):
                    self._keep(other)

    def _keep(self, declaration: Declaration) -> None:
        if not self.context.declarations.is_newest(declaration):
            added, dropped = self.context.declarations.add(declaration)
            shelf = self.context.records.shelf(DECLARATIONS)
            shelf.put(added)
            for old_id in dropped:
                shelf.delete(old_id)
