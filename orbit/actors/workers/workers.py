"""The parent of a namespace's worker sessions."""

import shlex
from functools import partial
from operator import attrgetter

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Begin, Restore
from orbit.actors.runtime.actor import Child, Ref, ask
from orbit.actors.storage.room import Room
from orbit.actors.tasks.messages import EnsureQueues
from orbit.actors.workers.messages import (
    AwaitSent,
    Connect,
    Declare,
    DescribeWorker,
    Inherit,
    ListWorkers,
    ReturnRoom,
    Revoked,
    SessionEnded,
    TakeRoom,
    WarnWorker,
    WorkerStatus,
)
from orbit.actors.workers.session import UNAUTHENTICATED, SessionActor
from orbit.actors.workflows.messages import Publish, WorkersChanged
from orbit.domain import memory, values
from orbit.domain.access import Operator, Token
from orbit.domain.base import Refused, grouped
from orbit.domain.tasks.policies import Declaration, EditableDeclarations, declaration_of
from orbit.store.tables import DECLARATIONS
from orbit_sdk.wire.definitions import Definition
from orbit_sdk.wire.worker import Hello

MAX_SESSIONS = 10_000


class WorkersActor(NamespaceMember):
    writes = (DECLARATIONS,)

    def __init__(self, context: NamespaceContext, refs: dict[str, Ref], declarations: EditableDeclarations) -> None:
        super().__init__(context)
        self._refs, self._declarations, self._overlap = refs, declarations, 0
        self._sessions: dict[str, Child] = {}
        self._room = Room(lambda: memory.share_of(memory.GRANTS, context.namespaces_on_node()))
        # Kept until the namespace serves, so that the rebuild uses up none of a worker's time to come back.
        self._inherited: list[Inherit] | None = []

    def children(self) -> list[tuple[str, Child]]:
        return list(self._sessions.items())

    async def on_restore(self, message: Restore) -> None:
        """A damaged declaration is left out: the worker that runs a task still brings its own."""
        stored = (await self.context.records.everything(DECLARATIONS)).records
        for declaration in sorted(stored, key=attrgetter("rank")):
            self._declarations.add(declaration)

    def on_begin(self, message: Begin) -> None:
        inherited, self._inherited, self._overlap = self._inherited or [], None, message.overlap
        for inherit in inherited:
            self.on_inherit(inherit)

    def on_inherit(self, message: Inherit) -> None:
        if self._inherited is not None:
            self._inherited.append(message)
            return
        for worker_id, holds in grouped((hold.holder.id, hold) for hold in message.holds):
            self._session(worker_id).tell(Inherit(holds, message.stopping, self._overlap))

    async def on_connect(self, message: Connect) -> None:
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
        queues = self.context.queues
        wanted = tuple(queue for queue in hello.named_queues if queue not in queues and token.allows(queue))
        if wanted and "queues:write" in token.scopes:
            await ask(
                self.context.refs["queues"], EnsureQueues(wanted, Operator(token.id, token.name, hello.worker_id))
            )
        problems = [problem for each in hello.workflows if (problem := await self._publish(each, token, hello))]
        await ask(session := self._session(hello.worker_id), message.attach)
        for problem in problems:
            session.tell(WarnWorker(problem))
        if missing := [queue for queue in hello.queues if queue not in queues]:
            names, command = ", ".join(map(repr, missing[:20])), f"orbit queues set {shlex.quote(missing[0])}"
            session.tell(
                WarnWorker(
                    f"There is no queue {names}, so no task can come from it: correct the name, or run `{command}`"
                )
            )

    def on_declare(self, message: Declare) -> None:
        connected = self._declarations.connected
        if message.hello.worker_id in self._sessions and (declaration := declaration_of(message.hello)):
            is_new = all(other.id != declaration.id for other in connected.values())
            connected[message.hello.worker_id] = declaration
            self._keep(declaration)
            if is_new:
                self.context.refs["workflow"].tell(WorkersChanged())

    async def on_take_room(self, message: TakeRoom) -> bool:
        if not message.wait:
            return self._room.take(message.worker_id, message.size)
        await self._room.take_in_turn(message.worker_id, message.size)
        return True

    def on_return_room(self, message: ReturnRoom) -> None:
        session = self._refs.get(message.worker_id)
        sent = self.context.committed() if session is None else ask(session, AwaitSent())
        sent.when_done(partial(self._room.give_back, message.worker_id, message.size))

    def on_revoked(self, message: Revoked) -> None:
        for session in self._refs.values():
            session.tell(message)

    async def on_list_workers(self, message: ListWorkers) -> list[WorkerStatus]:
        replies = [ask(session, DescribeWorker()) for session in self._refs.values()]
        return [status for reply in replies if (status := await reply)]

    def on_session_ended(self, message: SessionEnded) -> None:
        del self._refs[message.worker_id]
        self._sessions.pop(message.worker_id).kill()
        connected = self._declarations.connected
        gone = connected.pop(message.worker_id, None)
        if gone is not None and all(other.id != gone.id for other in connected.values()):
            self.context.refs["workflow"].tell(WorkersChanged())
            # The last worker to connect in a rolling deploy may have had the old code. Those that stay have the new.
            for other in {other.id: other for other in connected.values()}.values():
                if other.overlaps(gone):
                    self._keep(other)

    async def _publish(self, definition: Definition, token: Token, hello: Hello) -> str | None:
        """So that a code workflow can be started by name once a worker has it. Gives a warning if it cannot."""
        if definition.code is None:
            return None
        by = Operator(token.id, token.name, hello.worker_id)
        try:
            await ask(self.context.refs["definitions"], Publish(definition, token, by, current=False))
        except Refused as refusal:
            if definition.code.queue_id in hello.queues:
                return f"Cannot publish the workflow {definition.name!r}: {refusal.message}"
        return None

    def _session(self, worker_id: str) -> Ref:
        if worker_id not in self._sessions:
            session = self._sessions[worker_id] = SessionActor(self.context, worker_id)
            self._refs[worker_id] = session.actor_ref
        return self._refs[worker_id]

    def _keep(self, declaration: Declaration) -> None:
        if not self._declarations.is_newest(declaration):
            added, dropped = self._declarations.add(declaration)
            self.writer(DECLARATIONS).put(added)
            self.writer(DECLARATIONS).delete(*dropped)
