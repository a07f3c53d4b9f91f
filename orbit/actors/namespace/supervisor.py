"""The supervisor of one namespace's actors. Start-up, failover and crash recovery are this one path."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from orbit.actors.forecasts.forecasts import ForecastsActor
from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Begin, Restore
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.operations.audit import AuditActor
from orbit.actors.operations.quarantine import QuarantineActor
from orbit.actors.operations.retention import RetentionActor
from orbit.actors.operations.tokens import TokensActor
from orbit.actors.reads.reads import ReadsActor
from orbit.actors.reads.waiters import Watched
from orbit.actors.runtime.actor import Child, Link, LoopActor, Ref, ask, tell
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask, Blameless, Message, Overloaded, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.storage.group_commit import GroupCommit
from orbit.actors.storage.persistence import Urgent
from orbit.actors.storage.records import Records
from orbit.actors.streams.streams import StreamsActor
from orbit.actors.tallies.tallies import TalliesActor
from orbit.actors.tasks.admission import AdmissionActor
from orbit.actors.tasks.permits import PermitsActor
from orbit.actors.tasks.queues import QueuesActor
from orbit.actors.triggers.schedules import SchedulesActor
from orbit.actors.triggers.subscriptions import SubscriptionsActor
from orbit.actors.workers.workers import WorkersActor
from orbit.actors.workflows.definitions import DefinitionsActor
from orbit.actors.workflows.workflows import WorkflowsActor
from orbit.domain.access import Quarantined
from orbit.domain.base import IdSource, Refused
from orbit.domain.definitions.library import EditableLibrary
from orbit.domain.receipts import TAKEOVERS_KEPT, Receipts, Takeover
from orbit.domain.settings import Backlog
from orbit.domain.tallies.counts import Counts
from orbit.domain.tasks.policies import EditableDeclarations
from orbit.domain.triggers.subscriptions import Listener
from orbit.store import cluster, journal
from orbit.store.cluster import Claim, Fenced
from orbit.store.sql import StoreError, Transient
from orbit.store.tables import TAKEOVERS

log = logging.getLogger(__name__)


class OwnedState:
    """The state that the context shows. Each part goes to the one actor that may change it."""

    def __init__(self) -> None:
        self.queues: dict[str, Ref] = {}
        self.sessions: dict[str, Ref] = {}
        self.declarations = EditableDeclarations()
        self.library = EditableLibrary()
        self.unfinished: Counter[tuple[str, int]] = Counter()
        self.quarantined: dict[str, Quarantined] = {}
        self.revoked: set[str] = set()
        self.watched: Watched = {}
        self.listeners: dict[str, Listener] = {}


def start_members(context: NamespaceContext, state: OwnedState) -> dict[str, NamespaceMember]:
    """They are restored in this order, and stopped in reverse."""
    for_callers = replace(context, records=context.records.for_callers())
    return {
        "subscription": SubscriptionsActor(context, state.listeners),  # First, to miss no change as others restore.
        "tallies": TalliesActor(context),  # Before any that ends a task
        "schedule": SchedulesActor(context),
        "permits": PermitsActor(context),
        "quarantine": QuarantineActor(context, state.quarantined),
        "streams": StreamsActor(context),
        "workers": WorkersActor(context, state.sessions, state.declarations),
        "queues": QueuesActor(context, state.queues),
        "admission": AdmissionActor(context),
        "definitions": DefinitionsActor(context, state.library),
        "workflow": WorkflowsActor(context, state.unfinished),
        "retention": RetentionActor(context),
        "tokens": TokensActor(for_callers, state.revoked),
        "audit": AuditActor(context),
        "reads": ReadsActor(for_callers, state.watched),
        "forecasts": ForecastsActor(for_callers),
    }


class Rebuild(Message, frozen=True):
    """From the actor itself, as it starts: claim the namespace, and load it."""


class HandOver(Ask[None], frozen=True):
    """From its supervisor, which is stopping it: commit what is open, and release the claim."""


class NamespaceActor(LoopActor):
    def __init__(self, dispatcher: Dispatcher, link: Link, node_state: NodeState, ownership: Ownership) -> None:
        super().__init__(dispatcher, lambda error: link(_classified(error)))
        self._node_state, self._ownership = node_state, ownership
        self._open: tuple[GroupCommit, Dispatcher] | None = None
        self._context: NamespaceContext | None = None
        self._members: dict[str, NamespaceMember] = {}
        self._leaving = False
        self.actor_ref.tell(Rebuild())

    def children(self) -> list[tuple[str, Child]]:
        return list(self._members.items())

    async def on_rebuild(self, message: Rebuild) -> None:
        node_state, ownership = self._node_state, self._ownership
        token, is_rebuild = node_state.entropy(16).hex(), bool(ownership.commits)
        claim = await node_state.storage.write(
            partial(cluster.claim, member=node_state.member, namespace=ownership.id, token=token, seen=ownership.seen)
        )
        ownership.fence = claim.fence
        ownership.overlap_until = max(ownership.overlap_until, node_state.scheduler.now() + claim.overlap)
        if is_rebuild:
            node_state.collect_garbage()
        batches = await node_state.storage.write(partial(journal.read, namespace=ownership.id))
        refs, state = dict[str, Ref](), OwnedState()
        context = self._context = await self._make_context(claim, batches, refs, state)
        self._members = start_members(context, state)
        refs.update((name, member.actor_ref) for name, member in self._members.items())
        for ref in refs.values():
            await ask(ref, Restore())
        for ref in refs.values():
            tell(ref, Begin(max(0, ownership.overlap_until - node_state.scheduler.now())))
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

    async def _record_takeover(self, records: Records, takeover: Takeover) -> list[Takeover]:
        """It goes into this owner's first commit, since any commit replaces the time of the last owner's last."""
        records.tail(TAKEOVERS).put(takeover)
        takeovers = (await records.everything(TAKEOVERS)).records
        records.tail(TAKEOVERS).delete(*(old.id for old in takeovers[1:-TAKEOVERS_KEPT]))
        return takeovers

    async def _make_context(
        self, claim: Claim, batches: list[tuple[int, bytes]], refs: dict[str, Ref], state: OwnedState
    ) -> NamespaceContext:
        node_state, ownership = self._node_state, self._ownership
        clock = Clock(node_state.clock.now, max(node_state.clock.now(), claim.clock + 1))
        ids = IdSource(node_state.entropy)

        def owned() -> bool:
            return ownership.fence is claim.fence and node_state.holds_lease()

        group_commit = GroupCommit(
            node_state.scheduler,
            node_state.storage,
            claim,
            lambda: max(clock.now(), ids.fencing_number),
            partial(node_state.committed, ownership),
            self.crash,
            owned,
            lambda: node_state.commit_time,
        )
        dispatcher = Dispatcher(
            node_state.scheduler, clock.now, group_commit, refusals=(Refused, StoreError, Overloaded)
        )
        group_commit.wake = dispatcher.wake
        self._open = group_commit, dispatcher
        group_commit.tail.replay(batches)
        records = Records(node_state.scheduler, group_commit, node_state.storage, ownership.id)
        opened_at, takeover = (
            node_state.scheduler.now(),
            Takeover(ids.id(dispatcher.now), claim.clock, node_state.entropy(16)),
        )
        takeovers = await self._record_takeover(records, takeover)

        async def halt(reason: str) -> None:
            await node_state.storage.write(Urgent(cluster.halt_own, fence=claim.fence, reason=reason))
            node_state.request_heartbeat()

        return NamespaceContext(
            name=ownership.name,
            opened_at=opened_at,
            lease=node_state.worker_lease,
            clock=clock.now,
            owned=owned,
            refs=MappingProxyType(refs),
            queues=MappingProxyType(state.queues),
            declarations=state.declarations,
            library=state.library,
            unfinished=MappingProxyType(state.unfinished),
            quarantined=MappingProxyType(state.quarantined),
            revoked=state.revoked,
            sessions=MappingProxyType(state.sessions),
            watched=state.watched.keys(),
            listeners=state.listeners.keys(),
            dispatcher=dispatcher,
            records=records,
            ids=ids,
            backlog=Backlog(),
            counts=Counts(),
            receipts=Receipts(takeovers, claim.batch),  # A resume sets the batch number to its own time.
            namespaces_on_node=lambda: node_state.storage.namespaces,
            after_commit=group_commit.hold,
            halt=halt,
            link=self.crash,
        )

    def _close(self) -> None:
        if self._context is not None and self._ownership.context is self._context:
            self._node_state.set_context(self._ownership, None)
        for part in self._open or ():
            part.close()
        for actor in reversed(self._members.values()):
            actor.kill()
        self._members, self._context = {}, None  # A crash's traceback may keep this actor for long.
        self._open = None


def _classified(error: Exception) -> Exception:
    return Blameless(str(error)) if isinstance(error, Transient | Fenced | Overloaded | Stopped) else error
