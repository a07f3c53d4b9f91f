"""What one node knows about itself and about who serves each namespace."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.node.refusals import Misdirected
from orbit.actors.runtime.clock import Clock
from orbit.actors.runtime.promise import Promise, within
from orbit.actors.runtime.scheduler import SECOND, Scheduler
from orbit.actors.storage.group_commit import Commit
from orbit.actors.storage.persistence import Storage
from orbit.domain.base import Refused
from orbit.domain.memory import DEFAULT_BUDGET
from orbit.store.cluster import Fence, Member, is_current

LOCATE_WITHIN = 2 * SECOND
HEARTBEAT_IS_LATE = SECOND // 4
NOT_SERVING = (
    "the namespace is moving, loading or cut off from its database: try again. "
    "If this lasts, it may be parked: see `status` in `orbit repl`"
)


@dataclass(eq=False)
class Ownership:
    """A namespace, as this node sees it. It outlives restarts of the namespace's actors."""

    id: int
    name: str
    seen: int = 0  # The highest batch number known to have been committed
    mine: bool = False
    wanted: bool = False  # A request is waiting for it
    fence: Fence | None = None
    overlap_until: int = 0
    context: NamespaceContext | None = None
    address: str | None = None  # Of the node to forward to
    halted: str | None = None
    commits: deque[Commit] = field(default_factory=lambda: deque(maxlen=1000))


def ownership_lease(worker_lease: int) -> int:
    """Short enough that a takeover fits well inside a worker's lease, and long enough to outlast a hiccup."""
    return max(SECOND, min(worker_lease // 5, 3 * SECOND))


class NodeState:
    def __init__(
        self,
        scheduler: Scheduler,
        entropy: Callable[[int], bytes],
        address: str,
        worker_lease: int,
        memory: int = DEFAULT_BUDGET,
    ) -> None:
        self.scheduler, self.entropy, self.worker_lease = scheduler, entropy, worker_lease
        self.member = Member(entropy(16).hex(), address, ownership_lease(worker_lease))
        self.storage, self.memory = Storage(), memory
        self.clock = Clock(scheduler.now, 0)  # Anchored by the first heartbeat
        self.clock_alarm = False
        self.lease_until: int | None = None
        self.renewed_at = 0  # When the last good heartbeat was asked for
        self.commit_time = self.round_trip = 0  # The database's, as heartbeats have lately found them
        self.collect_garbage: Callable[[], object] = lambda: None  # A discarded namespace is full of cycles.
        self.cut_off = False  # The last heartbeat failed
        self.ownerships: dict[int, Ownership] = {}
        self.vanished: dict[tuple[int, str], int] = {}  # `seen` of namespaces whose row went, as in a restore
        self.nodes: dict[str, str] = {}
        self.forwarded = {"request": 0, "worker": 0}
        self.request_heartbeat: Callable[[], None] = lambda: None  # Asks for a heartbeat now
        self.is_parked: Callable[[str], bool] = lambda name: False
        self.commit_observers: list[Callable[[Ownership, Commit], None]] = []
        self._watchers: dict[Promise[None], None] = {}

    def holds_lease(self) -> bool:
        return self.lease_until is not None and self.scheduler.now() < self.lease_until

    def is_ready(self) -> bool:
        """Every namespace that is this node's is served. A parked one is excused, so long as another is served."""
        every = self.ownerships.values()
        unserved = [each for each in every if each.context is None and (each.mine or not (each.address or each.halted))]
        serves_any = any(each.context is not None for each in every)
        return self.holds_lease() and all(serves_any and self.is_parked(each.name) for each in unserved)

    def set_context(self, ownership: Ownership, context: NamespaceContext | None) -> None:
        ownership.context = context
        self.storage.namespaces = max(1, sum(each.mine for each in self.ownerships.values()))
        self.notify()

    def committed(self, ownership: Ownership, commit: Commit) -> None:
        ownership.seen = max(ownership.seen, commit.number)
        ownership.commits.append(commit)
        for observe in self.commit_observers:
            observe(ownership, commit)

    def notify(self) -> None:
        watchers, self._watchers = self._watchers, {}
        for watcher in watchers:
            watcher.set()

    async def changed(self, timeout: int) -> None:
        """Waits for the next heartbeat, or for a namespace to open or close."""
        watcher: Promise[None] = Promise()
        self._watchers[watcher] = None
        await within(self.scheduler, timeout, watcher)
        self._watchers.pop(watcher, None)

    async def locate(self, namespace: int, may_forward: bool, avoid: str | None = None) -> NamespaceContext | str:
        """The namespace itself, or its owner's address. One that nobody serves is claimed on the spot."""
        arrived = self.scheduler.now()
        deadline = arrived + LOCATE_WITHIN
        while True:
            ownership = self.ownerships.get(namespace)
            if ownership is not None:
                if ownership.context is not None and ownership.context.owned():
                    return ownership.context
                if ownership.halted:
                    raise Refused(
                        "UNAVAILABLE", f"the namespace is halted until `orbit-admin resume`: {ownership.halted}"
                    )
                is_slow = not self.cut_off and self.scheduler.now() >= arrived + HEARTBEAT_IS_LATE
                if may_forward and ownership.address not in (None, avoid) and (self.holds_lease() or is_slow):
                    return str(ownership.address)
                beat_since = self.renewed_at >= arrived
                if not may_forward and ownership.address and beat_since and not ownership.mine:
                    raise Misdirected("the namespace has moved to another node: try again")
                ownership.wanted = True
            if self.scheduler.now() >= deadline or (self.cut_off and not self.holds_lease()):
                if avoid and ownership is not None and ownership.address == avoid and self.holds_lease():
                    raise Refused("UNAVAILABLE", "this node cannot reach the namespace's owner: see this node's log")
                raise Refused("UNAVAILABLE", NOT_SERVING)
            self.request_heartbeat()
            await self.changed(min(HEARTBEAT_IS_LATE, deadline - self.scheduler.now()))
            if ownership is not None and (context := await self._while_heartbeat_is_late(ownership, deadline)):
                return context

    async def _while_heartbeat_is_late(self, ownership: Ownership, deadline: int) -> NamespaceContext | None:
        """If reads work and show no other owner, commits are only slow. Without a lease, each reply waits for one."""
        context, fence = ownership.context, ownership.fence
        if context is None or fence is None or self.cut_off or self.holds_lease():
            return None
        answer = self.storage.look_up(partial(is_current, fence=fence))
        in_time = await within(self.scheduler, deadline - self.scheduler.now(), answer)
        return context if in_time and not answer.error and answer.get() and ownership.context is context else None
