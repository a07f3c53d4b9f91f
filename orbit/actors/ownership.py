"""The actor that keeps this node's lease, and decides which namespaces the node serves."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial

from orbit.actors.messages import Ring
from orbit.actors.namespace import NamespaceActor
from orbit.actors.persistence import Urgent
from orbit.actors.runtime.actor import Alarm, Child, Link, LoopActor, ask
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.actors.runtime.supervisor import Budget, ChildSpec, StartChild, StopChild, Strategy, Supervisor
from orbit.actors.site import Site, Tenure
from orbit.store import cluster
from orbit.store.cluster import Fence, Placement, Roster
from orbit.store.sql import StoreError, Transient

log = logging.getLogger(__name__)

HAND_OVER_WITHIN = 5 * SECOND
SHORTEST_GAP = 100 * MILLISECOND
TWIN_LEASES = 3
CLOCK_TOLERANCE = 50 * MILLISECOND
CLOCK_JUMP = 10 * SECOND
ANCHOR_WITHIN = 150 * MILLISECOND


class Leave(Ask[None], frozen=True):
    pass


class OwnershipActor(LoopActor):
    def __init__(self, dispatcher: Dispatcher, link: Link, site: Site) -> None:
        super().__init__(dispatcher, link)
        self.namespaces = Supervisor(dispatcher, self.crash, Strategy.ONE_FOR_ONE, Budget(parks=True))
        self._site = site
        self._alarm = Alarm(self, Ring(), routine=True)
        self._asked_at = dispatcher.now - SHORTEST_GAP
        self._beating = self._leaving = self._left = False
        self._steady_since = self._alone_at = dispatcher.now
        self._anchor_within = ANCHOR_WITHIN
        self._orphaned_since: dict[int, int] = {}
        self._stopping: set[int] = set()
        self._given: dict[int, tuple[str, int]] = {}  # To which node, and until when it has first refusal
        site.poke = lambda: self._alarm.ring_by(self._asked_at + SHORTEST_GAP)
        site.is_parked = self.namespaces.is_parked
        site.poke()

    def children(self) -> list[tuple[str, Child]]:
        return [("namespaces", self.namespaces)]

    async def on_ring(self, message: Ring) -> None:
        site = self._site
        if self._beating or self._left:
            self._alarm.ring_by(self.dispatcher.now + SHORTEST_GAP)
            return
        self._beating, self._asked_at = True, site.scheduler.now()
        seen = {tenure.id: tenure.seen for tenure in site.tenures.values()}
        fences = {tenure.id: tenure.fence for tenure in site.tenures.values()}
        try:
            roster = await site.storage.write(Urgent(cluster.heartbeat, member=site.member, seen=seen))
        except StoreError as error:
            if not site.cut_off:
                log.warning("cannot renew this node's lease: %s", error)
            site.cut_off = True
            if not site.holds_lease():  # Another node may serve by now, so nobody should go on waiting here.
                for realm in [tenure.realm for tenure in site.tenures.values() if tenure.realm is not None]:
                    realm.link(Transient("this node's lease has run out"))
                site.notify()
            self._alarm.ring_by(self.dispatcher.now + 2 * SHORTEST_GAP)
        else:
            site.cut_off = False
            if site.lease_until is None and site.scheduler.now() - self._asked_at > self._anchor_within:
                # The clock would lag by as long as this answer took. A distant database gets more time at each try.
                self._beating, self._anchor_within = False, 2 * self._anchor_within
                site.poke()
                return
            self._set_clock(roster.time)
            self._follow(roster, fences)
            site.lease_until = self._asked_at + site.member.lease
            site.notify()
            lapse = site.scheduler.now() + roster.next_lapse + MILLISECOND  # A takeover need not wait for the routine.
            self._alarm.ring_by(min(self._asked_at + site.member.lease // 4, lapse))
        self._beating = False

    def shut_down(self) -> Promise[None]:
        return ask(self.actor_ref, Leave())

    async def on_leave(self, message: Leave) -> None:
        self._leaving = True
        await self.namespaces.shut_down()
        self._site.poke = lambda: None
        self._left = True  # No heartbeat may follow, or it would put the node's row back.
        with suppress(StoreError):
            await self._site.storage.write(partial(cluster.leave, member=self._site.member))

    def on_stop(self) -> None:
        self._alarm.cancel()
        for tenure in self._site.tenures.values():
            tenure.mine, tenure.fence = False, None

    def _set_clock(self, database_time: int) -> None:
        site = self._site
        if site.lease_until is None:
            site.clock = Clock(site.scheduler.now, database_time)
        drift = database_time - site.clock.now()
        jumped = abs(drift) > CLOCK_JUMP + site.scheduler.now() - self._asked_at
        if jumped and not site.clock_alarm:
            log.error("the database's time jumped by %d s: this node keeps to its own until restarted", drift // SECOND)
        site.clock_alarm = jumped
        if not jumped and abs(drift) > CLOCK_TOLERANCE:
            site.clock.steer(MILLISECOND if drift > 0 else -MILLISECOND)

    def _follow(self, roster: Roster, fences: dict[int, Fence | None]) -> None:
        site, now = self._site, self.dispatcher.now
        others = {node: address for node, address in roster.nodes.items() if address != site.member.address}
        self._look_for_twin(len(roster.nodes) - len(others) > 1)
        if others != site.nodes:
            site.nodes, self._steady_since = others, now
        share = -(-sum(not place.halted for place in roster.namespaces) // (len(others) + 1))
        mine = sum(tenure.mine for tenure in site.tenures.values())
        for place in roster.namespaces:
            if place.id not in site.tenures:
                site.tenures[place.id] = Tenure(place.id, place.name, site.vanished.pop((place.id, place.name), 0))
            tenure = site.tenures[place.id]
            if place.halted and not tenure.halted:
                log.error("namespace %r is halted until `orbit-admin resume`: %s", place.name, place.halted)
            tenure.seen, tenure.halted = max(tenure.seen, place.batch), place.halted
            tenure.address = others.get(place.node or "")
            if tenure.mine:
                self._check(tenure, place, fences.get(place.id))
            elif tenure.address is None and not place.halted and self._should_claim(tenure, mine < share):
                mine += 1
                tenure.mine = True
                start = partial(NamespaceActor, self.dispatcher, site=site, tenure=tenure)
                self.namespaces.actor_ref.tell(StartChild(ChildSpec(tenure.name, start, HAND_OVER_WITHIN)))
            if tenure.mine or tenure.address:
                self._orphaned_since.pop(place.id, None)
            tenure.wanted = False
        for missing in site.tenures.keys() - {place.id for place in roster.namespaces}:
            tenure = site.tenures.pop(missing)
            site.vanished[tenure.id, tenure.name] = tenure.seen
            if tenure.mine:
                log.error("the database lost commits: it no longer has namespace %r", tenure.name)
                tenure.fence = None
                self._give_up(tenure)
        if others and now > self._steady_since + site.member.lease and not self._stopping:
            self._rebalance(roster, mine)

    def _look_for_twin(self, address_is_shared: bool) -> None:
        """The row of a node that died at this address lapses within a lease. One that stays belongs to a live node."""
        now, member = self.dispatcher.now, self._site.member
        if not address_is_shared or not self._site.holds_lease():  # After a gap, nothing is known of the meantime.
            self._alone_at = now
        elif self._asked_at > self._alone_at + TWIN_LEASES * member.lease:  # The answer may have waited out a freeze.
            self._alone_at = now
            log.error("another live node is also known as %s: give each its own --advertise", member.address)

    def _check(self, tenure: Tenure, place: Placement, fence_when_asked: Fence | None) -> None:
        fence = tenure.fence
        shown = fence is not None and (place.node, place.epoch) == (self._site.member.id, fence.epoch)
        # A claim made after the heartbeat was asked for may not show yet.
        if fence is not None and not shown and (fence is fence_when_asked or place.epoch > fence.epoch):
            if place.node != self._site.member.id or place.epoch < fence.epoch:
                tenure.fence = None
                self._give_up(tenure)
        elif fence is None and (tenure.address or place.halted):
            self._give_up(tenure)

    def _should_claim(self, tenure: Tenure, below_share: bool) -> bool:
        site, now = self._site, self.dispatcher.now
        heir, until = self._given.get(tenure.id, ("", 0))
        if now < until and heir in site.nodes and tenure.id not in self._stopping:
            tenure.address = site.nodes[heir]  # The first request that reaches the heir makes it claim.
            return False
        if self._leaving or tenure.id in self._stopping:
            return False
        neglected = now - self._orphaned_since.setdefault(tenure.id, now) > site.member.lease // 3
        return below_share or tenure.wanted or neglected

    def _rebalance(self, roster: Roster, mine: int) -> None:
        site = self._site
        loads = Counter(place.node for place in roster.namespaces)
        heir = min(site.nodes, key=loads.__getitem__)
        if loads[heir] + 1 < mine and not loads[None] - sum(bool(place.halted) for place in roster.namespaces):
            serving = [tenure for tenure in site.tenures.values() if tenure.realm is not None]
            if serving:  # The smallest backlog is the quickest to move.
                tenure = min(serving, key=lambda t: sum(t.realm.backlog.sizes.values()) if t.realm else 0)
                self._given[tenure.id] = (heir, self.dispatcher.now + site.member.lease)
                self._give_up(tenure)

    def _give_up(self, tenure: Tenure) -> None:
        def stopped() -> None:
            self._stopping.discard(tenure.id)
            self._site.poke()

        tenure.mine = False
        self._stopping.add(tenure.id)
        ask(self.namespaces.actor_ref, StopChild(tenure.name)).when_done(stopped)
