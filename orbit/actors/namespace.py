"""The supervisor of one namespace's actors. Start-up, failover and crash recovery are this one path."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from orbit.actors.admission import AdmissionActor
from orbit.actors.definitions import DefinitionsActor
from orbit.actors.desk import DeskActor
from orbit.actors.ledger import Ledger
from orbit.actors.messages import Begin, Restore
from orbit.actors.permits import PermitsActor
from orbit.actors.persistence import Urgent
from orbit.actors.queues import QueuesActor
from orbit.actors.realm import Realm, RealmActor
from orbit.actors.records import Records
from orbit.actors.retention import RetentionActor
from orbit.actors.runtime.actor import Child, Link, LoopActor, ask, tell
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask, Blameless, Message, Overloaded, Stopped
from orbit.actors.runtime.promise import Promise
from orbit.actors.schedules import SchedulesActor
from orbit.actors.site import Site, Tenure
from orbit.actors.subscriptions import SubscriptionsActor
from orbit.actors.workers import WorkersActor
from orbit.actors.workflows import WorkflowsActor
from orbit.domain.base import Mint, Refused
from orbit.domain.receipts import TAKEOVERS_KEPT, Receipts, Takeover
from orbit.store import cluster, journal
from orbit.store.cluster import Claim, Fenced
from orbit.store.sql import StoreError, Transient
from orbit.store.tables import TAKEOVERS

log = logging.getLogger(__name__)

# Started and restored in this order, and stopped in reverse.
CAST: dict[str, Callable[[Realm], RealmActor]] = {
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
    def __init__(self, dispatcher: Dispatcher, link: Link, site: Site, tenure: Tenure) -> None:
        super().__init__(dispatcher, lambda error: link(_classified(error)))
        self._site, self._tenure = site, tenure
        self._realm: Realm | None = None
        self._cast: dict[str, RealmActor] = {}
        self._leaving = False
        self.actor_ref.tell(Rebuild())

    def children(self) -> list[tuple[str, Child]]:
        return list(self._cast.items())

    async def on_rebuild(self, message: Rebuild) -> None:
        site, tenure = self._site, self._tenure
        token = site.entropy(16).hex()
        claim = await site.storage.write(
            partial(cluster.claim, member=site.member, namespace=tenure.id, token=token, seen=tenure.seen)
        )
        tenure.fence = claim.fence
        tenure.overlap_until = max(tenure.overlap_until, site.scheduler.now() + claim.overlap)
        batches = await site.storage.write(partial(journal.read, namespace=tenure.id))
        realm = self._realm = self._open(claim)
        realm.records.ledger.tail.replay(batches)
        await self._record_takeover(realm, claim)
        for name, start in CAST.items():
            self._cast[name] = start(realm)
            realm.refs[name] = self._cast[name].actor_ref
        for ref in realm.refs.values():
            await ask(ref, Restore())
        realm.overlap = max(0, tenure.overlap_until - site.scheduler.now())
        for ref in realm.refs.values():
            tell(ref, Begin())
        if not self._leaving:
            log.info("serving namespace %r at epoch %d", tenure.name, claim.fence.epoch)
            site.set_realm(tenure, realm)

    def shut_down(self) -> Promise[None]:
        return ask(self.actor_ref, HandOver())

    async def on_hand_over(self, message: HandOver) -> None:
        """Commits what is open and lets its replies go, so that the next owner starts at once."""
        self._leaving = True
        serving = self._tenure.realm
        self._site.set_realm(self._tenure, None)
        if serving is not None and serving.owned():
            serving.records.ledger.closing = True
            await serving.records.ledger.flushed()
        self._close()
        if fence := self._tenure.fence:
            self._tenure.fence = None
            with suppress(StoreError):
                await self._site.storage.write(partial(cluster.release, fence=fence))

    def on_stop(self) -> None:
        self._close()

    async def _record_takeover(self, realm: Realm, claim: Claim) -> None:
        """It goes into this owner's first commit, since any commit replaces the time of the last owner's last."""
        shelf = realm.records.shelf(TAKEOVERS)
        shelf.put(Takeover(realm.new_id(), claim.clock, self._site.entropy(16)))
        takeovers = (await realm.records.everything(TAKEOVERS)).records
        for old in takeovers[1:-TAKEOVERS_KEPT]:
            shelf.delete(old.id)
        realm.receipts = Receipts(takeovers, claim.batch)  # A resume sets the batch number to its own time.

    def _open(self, claim: Claim) -> Realm:
        site, tenure = self._site, self._tenure
        clock = Clock(site.clock.now, max(site.clock.now(), claim.clock + 1))
        mint = Mint(site.entropy)
        ledger = Ledger(
            site.scheduler,
            site.storage,
            claim,
            lambda: max(clock.now(), mint.fencing_number),
            partial(site.committed, tenure),
            self.crash,
        )
        dispatcher = Dispatcher(site.scheduler, clock.now, ledger, refusals=(Refused, StoreError, Overloaded))
        ledger.wake = dispatcher.wake
        records = Records(site.scheduler, ledger, site.storage, tenure.id)

        def owned() -> bool:
            return tenure.fence is claim.fence and site.holds_lease()

        async def halt(reason: str) -> None:
            await site.storage.write(Urgent(cluster.halt_own, fence=claim.fence, reason=reason))
            site.poke()

        return Realm(tenure.name, dispatcher, records, mint, site.worker_lease, owned, halt, self.crash)

    def _close(self) -> None:
        if self._realm is not None:
            if self._tenure.realm is self._realm:
                self._site.set_realm(self._tenure, None)
            self._realm.records.ledger.close()
            self._realm.dispatcher.close()
        for actor in reversed(self._cast.values()):
            actor.kill()


def _classified(error: Exception) -> Exception:
    return Blameless(str(error)) if isinstance(error, Transient | Fenced | Overloaded | Stopped) else error
