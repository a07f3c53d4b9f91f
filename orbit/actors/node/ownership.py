"""The actor that keeps this node's lease, and decides which namespaces the node serves."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial

from orbit.actors.namespace.messages import AlarmFired
from orbit.actors.namespace.supervisor import NamespaceActor
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.runtime.actor import Alarm, Child, Link, LoopActor, ask, tell
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask
from orbit.actors.runtime.promise import Promise
from orbit.actors.runtime.scheduler import MILLISECOND, SECOND
from orbit.actors.runtime.supervisor import Budget, ChildSpec, StartChild, StopChild, Strategy, Supervisor
from orbit.actors.storage.persistence import Urgent
from orbit.actors.tasks.messages import SetMemoryFull
from orbit.domain import memory
from orbit.store import cluster
from orbit.store.cluster import ClusterView, Fence, Placement
from orbit.store.sql import StoreError, Transient

log = logging.getLogger(__name__)

HAND_OVER_WITHIN = 5 * SECOND
SHORTEST_GAP = 100 * MILLISECOND
SHARED_ADDRESS_LEASES = 3
CLOCK_TOLERANCE = 50 * MILLISECOND
CLOCK_JUMP = 10 * SECOND
ANCHOR_WITHIN = 150 * MILLISECOND
WARN_OF_COMMIT = SECOND // 2
WARN_EVERY = 30 * SECOND


class Leave(Ask[None], frozen=True):
    """From its supervisor, as the node stops: hand over every namespace, and remove the node's row."""


class OwnershipActor(LoopActor):
    def __init__(self, dispatcher: Dispatcher, link: Link, node_state: NodeState) -> None:
        super().__init__(dispatcher, link)
        self.namespaces = Supervisor(dispatcher, self.crash, Strategy.ONE_FOR_ONE, Budget(parks=True))
        self._node_state = node_state
        self._alarm = Alarm(self, AlarmFired(), routine=True)
        self._asked_at = dispatcher.now - SHORTEST_GAP
        self._last_beat_at = 0
        # After an outage the owners go first, since only they may know that the database has lost their last commits.
        self._owners_return_by = dispatcher.now
        self._beating = self._leaving = self._left = False
        self._steady_since = self._alone_at = self._next_warning = dispatcher.now
        self._anchor_within = ANCHOR_WITHIN
        self._orphaned_since: dict[int, int] = {}
        self._stopping: set[int] = set()
        self._given: dict[int, tuple[str, int]] = {}  # To which node, and until when it has first refusal
        node_state.request_heartbeat = lambda: self._alarm.fire_by(self._asked_at + SHORTEST_GAP)
        node_state.is_parked = self.namespaces.is_parked
        node_state.request_heartbeat()

    def children(self) -> list[tuple[str, Child]]:
        return [("namespaces", self.namespaces)]

    async def on_alarm_fired(self, message: AlarmFired) -> None:
        node_state = self._node_state
        if self._beating or self._left:
            self._alarm.fire_by(self.dispatcher.now + SHORTEST_GAP)
            return
        self._beating, self._asked_at = True, node_state.scheduler.now()
        self._apply_memory_budget()
        seen = {ownership.id: ownership.seen for ownership in node_state.ownerships.values()}
        fences = {ownership.id: ownership.fence for ownership in node_state.ownerships.values()}
        try:
            view = await self._send_heartbeat(seen)
        except StoreError as error:
            if not node_state.cut_off:
                log.warning("cannot renew this node's lease: %s", error)
            node_state.cut_off = True
            if not node_state.holds_lease():  # Another node may serve by now, so nobody should go on waiting here.
                for context in [
                    ownership.context for ownership in node_state.ownerships.values() if ownership.context is not None
                ]:
                    context.link(Transient("this node's lease has run out"))
                node_state.notify()
            self._alarm.fire_by(self.dispatcher.now + 2 * SHORTEST_GAP)
        else:
            if node_state.cut_off:
                self._owners_return_by = self.dispatcher.now + node_state.member.lease // 3
            node_state.cut_off = False
            self._note_speed(view)
            lag = node_state.scheduler.now() - self._asked_at - max(0, view.elapsed)
            if node_state.lease_until is None and lag > self._anchor_within:
                # The clock could lag by that much. A distant database gets more time at each try.
                self._beating, self._anchor_within = False, 2 * self._anchor_within
                node_state.request_heartbeat()
                return
            self._set_clock(view.time)
            self._follow(view, fences)
            node_state.renewed_at, node_state.lease_until = self._asked_at, self._asked_at + view.lease
            node_state.notify()
            period = max(node_state.member.lease // 4, min(view.lease // 2, 5 * view.commit_time))
            # A takeover need not wait for the routine.
            self._alarm.fire_by(
                min(self._asked_at + period, node_state.scheduler.now() + view.next_lapse + MILLISECOND)
            )
        self._beating = False

    def shut_down(self) -> Promise[None]:
        return ask(self.actor_ref, Leave())

    async def on_leave(self, message: Leave) -> None:
        self._leaving = True
        await self.namespaces.shut_down()
        self._node_state.request_heartbeat = lambda: None
        self._left = True  # No heartbeat may follow, or it would put the node's row back.
        with suppress(StoreError):
            await self._node_state.storage.write(partial(cluster.leave, member=self._node_state.member))

    def on_stop(self) -> None:
        self._alarm.cancel()
        for ownership in self._node_state.ownerships.values():
            ownership.mine, ownership.fence = False, None

    async def _send_heartbeat(self, seen: dict[int, int]) -> ClusterView:
        node_state = self._node_state
        member, commit_time = node_state.member, node_state.commit_time
        if node_state.lease_until is not None:  # This heartbeat may shorten the lease, even if its reply is lost.
            node_state.lease_until = min(
                node_state.lease_until, self._asked_at + cluster.lease_for(member, commit_time)
            )
        view = await node_state.storage.write(
            Urgent(
                cluster.heartbeat, member=member, seen=seen, commit_time=commit_time, last_beat_at=self._last_beat_at
            )
        )
        self._last_beat_at = view.beat_at
        return view

    def _apply_memory_budget(self) -> None:
        contexts = [each.context for each in self._node_state.ownerships.values() if each.context is not None]
        uses = [context.memory_use() for context in contexts]
        most = memory.most_for_each(uses, self._node_state.memory)
        for context, use in zip(contexts, uses, strict=True):
            if (is_full := most is not None and use >= most) != context.backlog.is_memory_full:
                tell(context.refs["queues"], SetMemoryFull(is_full))

    def _note_speed(self, view: ClusterView) -> None:
        node_state, now = self._node_state, self.dispatcher.now
        node_state.commit_time = max(view.commit_time, node_state.commit_time // 2)
        node_state.round_trip = view.round_trip
        if view.commit_time > WARN_OF_COMMIT and now >= self._next_warning:
            self._next_warning = now + WARN_EVERY
            is_distant = view.round_trip > view.commit_time // 4
            log.warning(
                "the database is slow: committing one row took %.1f s and a read %.3f s, so check %s",
                view.commit_time / SECOND,
                view.round_trip / SECOND,
                "the network, and the CPU of the database and this node" if is_distant else "its disk and its replicas",
            )

    def _set_clock(self, database_time: int) -> None:
        node_state = self._node_state
        if node_state.lease_until is None:
            node_state.clock = Clock(node_state.scheduler.now, database_time)
        drift = database_time - node_state.clock.now()
        jumped = abs(drift) > CLOCK_JUMP + node_state.scheduler.now() - self._asked_at
        if jumped and not node_state.clock_alarm:
            log.error("the database's time jumped by %d s: this node keeps to its own until restarted", drift // SECOND)
        node_state.clock_alarm = jumped
        if not jumped and abs(drift) > CLOCK_TOLERANCE:
            node_state.clock.adjust(MILLISECOND if drift > 0 else -MILLISECOND)

    def _follow(self, view: ClusterView, fences: dict[int, Fence | None]) -> None:
        node_state, now = self._node_state, self.dispatcher.now
        others = {node: address for node, address in view.nodes.items() if address != node_state.member.address}
        self._check_address_is_unique(len(view.nodes) - len(others) > 1)
        if others != node_state.nodes:
            node_state.nodes, self._steady_since = others, now
        share = -(-sum(not place.halted for place in view.namespaces) // (len(others) + 1))
        mine = sum(ownership.mine for ownership in node_state.ownerships.values())
        for place in view.namespaces:
            if place.id not in node_state.ownerships:
                node_state.ownerships[place.id] = Ownership(
                    place.id, place.name, node_state.vanished.pop((place.id, place.name), 0)
                )
            ownership = node_state.ownerships[place.id]
            if place.halted and not ownership.halted:
                log.error("namespace %r is halted until `orbit-admin resume`: %s", place.name, place.halted)
            ownership.seen, ownership.halted = max(ownership.seen, place.batch), place.halted
            ownership.address = others.get(place.node or "")
            if ownership.mine:
                self._check(ownership, place, fences.get(place.id))
            elif place.node not in (None, node_state.member.id) and now < self._owners_return_by:
                node_state.request_heartbeat()
            elif ownership.address is None and not place.halted and self._should_claim(ownership, mine < share):
                mine += 1
                ownership.mine = True
                start = partial(NamespaceActor, self.dispatcher, node_state=node_state, ownership=ownership)
                self.namespaces.actor_ref.tell(StartChild(ChildSpec(ownership.name, start, HAND_OVER_WITHIN)))
            if ownership.mine or ownership.address:
                self._orphaned_since.pop(place.id, None)
            ownership.wanted = False
        for missing in node_state.ownerships.keys() - {place.id for place in view.namespaces}:
            ownership = node_state.ownerships.pop(missing)
            node_state.vanished[ownership.id, ownership.name] = ownership.seen
            if ownership.mine:
                log.error("the database lost commits: it no longer has namespace %r", ownership.name)
                ownership.fence = None
                self._give_up(ownership)
        if others and now > self._steady_since + node_state.member.lease and not self._stopping:
            self._rebalance(view, mine)

    def _check_address_is_unique(self, address_is_shared: bool) -> None:
        """The row of a node that died at this address lapses within a lease. One that stays belongs to a live node."""
        now, member = self.dispatcher.now, self._node_state.member
        if (
            not address_is_shared or not self._node_state.holds_lease()
        ):  # After a gap, nothing is known of the meantime.
            self._alone_at = now
        elif (
            self._asked_at > self._alone_at + SHARED_ADDRESS_LEASES * member.lease
        ):  # The answer may have waited out a freeze.
            self._alone_at = now
            log.error("another live node is also known as %s: give each its own --advertise", member.address)

    def _check(self, ownership: Ownership, place: Placement, fence_when_asked: Fence | None) -> None:
        fence = ownership.fence
        shown = fence is not None and (place.node, place.epoch) == (self._node_state.member.id, fence.epoch)
        # A claim made after the heartbeat was asked for may not show yet.
        if fence is not None and not shown and (fence is fence_when_asked or place.epoch > fence.epoch):
            if place.node != self._node_state.member.id or place.epoch < fence.epoch:
                ownership.fence = None
                self._give_up(ownership)
        elif fence is None and (ownership.address or place.halted):
            self._give_up(ownership)

    def _should_claim(self, ownership: Ownership, below_share: bool) -> bool:
        node_state, now = self._node_state, self.dispatcher.now
        next_owner, until = self._given.get(ownership.id, ("", 0))
        if now < until and next_owner in node_state.nodes and ownership.id not in self._stopping:
            ownership.address = node_state.nodes[next_owner]  # The first request that reaches it makes it claim.
            return False
        if self._leaving or ownership.id in self._stopping:
            return False
        neglected = now - self._orphaned_since.setdefault(ownership.id, now) > node_state.member.lease // 3
        return below_share or ownership.wanted or neglected

    def _rebalance(self, view: ClusterView, mine: int) -> None:
        node_state = self._node_state
        loads = Counter(place.node for place in view.namespaces)
        next_owner = min(node_state.nodes, key=loads.__getitem__)
        if loads[next_owner] + 1 < mine and not loads[None] - sum(bool(place.halted) for place in view.namespaces):
            serving = [ownership for ownership in node_state.ownerships.values() if ownership.context is not None]
            if serving:  # The smallest backlog is the quickest to move.
                ownership = min(serving, key=lambda t: sum(t.context.backlog.sizes.values()) if t.context else 0)
                self._given[ownership.id] = (next_owner, self.dispatcher.now + node_state.member.lease)
                self._give_up(ownership)

    def _give_up(self, ownership: Ownership) -> None:
        def stopped() -> None:
            self._stopping.discard(ownership.id)
            self._node_state.scheduler.call_later(SECOND, self._node_state.collect_garbage).routine = True
            self._node_state.request_heartbeat()

        ownership.mine = False
        self._stopping.add(ownership.id)
        ask(self.namespaces.actor_ref, StopChild(ownership.name)).when_done(stopped)
