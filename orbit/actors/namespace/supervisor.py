"""The supervisor of one namespace's actors. Start-up, failover and crash recovery are this one path."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Begin, Restore
from orbit.actors.namespace.reads import DeskActor
from orbit.actors.namespace.retention import RetentionActor
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.runtime.actor import Child, Link, LoopActor, ask, tell
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask, Blameless, Message, Overloaded, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.storage.group_commit import GroupCommit
from orbit.actors.storage.persistence import Urgent
from orbit.actors.storage.records import Records
from orbit.actors.tasks.admission import AdmissionActor
from orbit.actors.tasks.permits import PermitsActor
from orbit.actors.tasks.queues import QueuesActor
from orbit.actors.triggers.schedules import SchedulesActor
from orbit.actors.triggers.subscriptions import SubscriptionsActor
from orbit.actors.workers.workers import WorkersActor
from orbit.actors.workflows.definitions import DefinitionsActor
from orbit.actors.workflows.workflows import WorkflowsActor
from orbit.domain.base import IdSource, Refused
from orbit.domain.receipts import TAKEOVERS_KEPT, Receipts, Takeover
from orbit.store import cluster, journal
from orbit.store.cluster import Claim, Fenced
from orbit.store.sql import StoreError, Transient
from orbit.store.tables import TAKEOVERS

log = logging.getLogger(__name__)

# Started and restored in this order, and stopped in reverse.
MEMBERS: dict[str, Callable[[NamespaceContext], NamespaceMember]] = {
    "subscription": SubscriptionsActor,  # First, so that it hears of whatever changes as the others restore.
    "schedule": SchedulesActor,
    "permits": PermitsActor,
    "workers": WorkersActor,
    "queues": QueuesActor,
    "admission": AdmissionActor,
    "definitions": DefinitionsActor,
    "workflow": WorkflowsActor,
    "retention": RetentionActor,
    "desk": DeskActor,
}


class Rebuild(Message, frozen=True):
    pass


class HandOver(Ask[None], frozen=True):
    pass


class NamespaceActor(LoopActor):
    def __init__(self, dispatcher: Dispatcher, link: Link, node_state: NodeState, ownership: Ownership) -> None:
        super().__init__(dispatcher, lambda error: link(_classified(error)))
        self._node_state, self._ownership = node_state, ownership
        self._context: NamespaceContext | None = None
        self._members: dict[str, NamespaceMember] = {}
        self._leaving = False
        self.actor_ref.tell(Rebuild())

    def children(self) -> list[tuple[str, Child]]:
        return list(self._members.items())

    async def on_rebuild(self, message: Rebuild) -> None:
        node_state, ownership = self._node_state, self._ownership
        token = node_state.entropy(16).hex()
        claim = await node_state.storage.write(
            partial(cluster.claim, member=node_state.member, namespace=ownership.id, token=token, seen=ownership.seen)
        )
        ownership.fence = claim.fence
        ownership.overlap_until = max(ownership.overlap_until, node_state.scheduler.now() + claim.overlap)
        batches = await node_state.storage.write(partial(journal.read, namespace=ownership.id))
        context = self._context = self._open(claim)
        context.records.group_commit.tail.replay(batches)
        await self._record_takeover(context, claim)
        for name, start in MEMBERS.items():
            self._members[name] = start(context)
            context.refs[name] = self._members[name].actor_ref
        for ref in context.refs.values():
            await ask(ref, Restore())
        context.overlap = max(0, ownership.overlap_until - node_state.scheduler.now())
        for ref in context.refs.values():
            tell(ref, Begin())
        if not self._leaving:
            log.info("serving namespace %r at epoch %d", ownership.name, claim.fence.epoch)
            node_state.set_context(ownership, context)

    def shut_down(self) -> Promise[None]:
        return ask(self.actor_ref, HandOver())

    async def on_hand_over(self, message: HandOver) -> None:
        """Commits what is open and lets its replies go, so that the next owner starts at once."""
        self._leaving = True
        serving = self._ownership.context
        self._node_state.set_context(self._ownership, None)
        if serving is not None and serving.owned():
            serving.records.group_commit.closing = True
            await serving.records.group_commit.flushed()
        self._close()
        if fence := self._ownership.fence:
            self._ownership.fence = None
            with suppress(StoreError):
                await self._node_state.storage.write(partial(cluster.release, fence=fence))

    def on_stop(self) -> None:
        self._close()

    async def _record_takeover(self, context: NamespaceContext, claim: Claim) -> None:
        """It goes into this owner's first commit, since any commit replaces the time of the last owner's last."""
        shelf = context.records.shelf(TAKEOVERS)
        shelf.put(Takeover(context.new_id(), claim.clock, self._node_state.entropy(16)))
        takeovers = (await context.records.everything(TAKEOVERS)).records
        for old in takeovers[1:-TAKEOVERS_KEPT]:
            shelf.delete(old.id)
        context.receipts = Receipts(takeovers, claim.batch)  # A resume sets the batch number to its own time.

    def _open(self, claim: Claim) -> NamespaceContext:
        node_state, ownership = self._node_state, self._ownership
        clock = Clock(node_state.clock.now, max(node_state.clock.now(), claim.clock + 1))
        ids = IdSource(node_state.entropy)
        group_commit = GroupCommit(
            node_state.scheduler,
            node_state.storage,
            claim,
            lambda: max(clock.now(), ids.fencing_number),
            partial(node_state.committed, ownership),
            self.crash,
        )
        dispatcher = Dispatcher(
            node_state.scheduler, clock.now, group_commit, refusals=(Refused, StoreError, Overloaded)
        )
        group_commit.wake = dispatcher.wake
        records = Records(node_state.scheduler, group_commit, node_state.storage, ownership.id)

        def owned() -> bool:
            return ownership.fence is claim.fence and node_state.holds_lease()

        async def halt(reason: str) -> None:
            await node_state.storage.write(Urgent(cluster.halt_own, fence=claim.fence, reason=reason))
            node_state.request_heartbeat()

        return NamespaceContext(
            ownership.name, dispatcher, records, ids, node_state.worker_lease, owned, halt, self.crash
        )

    def _close(self) -> None:
        if self._context is not None:
            if self._ownership.context is self._context:
                self._node_state.set_context(self._ownership, None)
            self._context.records.group_commit.close()
            self._context.dispatcher.close()
        for actor in reversed(self._members.values()):
            actor.kill()


def _classified(error: Exception) -> Exception:
    return Blameless(str(error)) if isinstance(error, Transient | Fenced | Overloaded | Stopped) else error
