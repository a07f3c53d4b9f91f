"""The supervision tree as one namespace sees it: the node's own actors, and its own."""

from collections import Counter
from collections.abc import Iterator, Sized
from heapq import nlargest
from typing import NamedTuple

from orbit.actors.node.ownership import OwnershipActor
from orbit.actors.runtime.actor import Child, LoopActor
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.supervisor import Slot, Supervisor
from orbit.domain.base import Refused
from orbit_sdk.wire.node import NAMESPACE_ACTOR, ActorView

ROOT = "node"
MOST_CHILDREN = 50
# Every actor refers to these, which are not its own state.
SHARED = frozenset({"context", "dispatcher", "node_state", "ownership", "records", "stored", "table"})


class Branch(NamedTuple):
    """`actor` is None while it is restarting or parked. Only a supervisor's child has a `slot`."""

    name: str
    path: str
    actor: Child | None
    slot: Slot | None = None
    in_namespace: bool = False


def namespaces_of(root: Supervisor) -> Supervisor | None:
    owners = (child for _, child in root.children() if isinstance(child, OwnershipActor))
    return next((owner.namespaces for owner in owners), None)


class Tree:
    """It must be used within one turn."""

    def __init__(self, root: Supervisor, namespace: str) -> None:
        self.root = Branch(ROOT, ROOT, root)
        self.namespaces = namespaces_of(root)
        self._namespace = namespace
        self._mailboxes: dict[Dispatcher, Counter[LoopActor]] = {}

    def find(self, path: str) -> Branch:
        """A path is names joined by slashes, from the node or from the namespace. A name may have slashes too."""
        for top in (self.root, *self._own()):
            if found := top if path == top.path else self._descend(top, path):
                return found
        examples = f"`{NAMESPACE_ACTOR}`, `queues/default` or `persistence`"
        raise Refused("NOT_FOUND", f"there is no actor {path[:300]!r} now: give a path, such as {examples}")

    def view(self, branch: Branch, depth: int) -> ActorView:
        name, path, actor, slot, _ = branch
        restarts = slot.restarts if slot else 0
        if actor is None:
            return ActorView(name, path, "", slot.state if slot else "", 0, 0, restarts, 0)
        info, every = actor.describe(name), self._children(actor)
        mailbox = self._mailbox(actor) if isinstance(actor, LoopActor) else info.mailbox
        shown = every if len(every) <= MOST_CHILDREN else nlargest(MOST_CHILDREN, every, key=self._load)
        children = tuple(self.view(self._branch(branch, *child), depth - 1) for child in shown) if depth else ()
        omitted = len(every) - len(children)
        return ActorView(
            name, path, info.kind, info.state, mailbox, info.handled, restarts, info.uptime_ms, children, omitted
        )

    def _own(self) -> list[Branch]:
        slot = self.namespaces.slots.get(self._namespace) if self.namespaces else None
        return [Branch(self._namespace, NAMESPACE_ACTOR, slot.child, slot, True)] if slot else []

    def _children(self, actor: Child | None) -> list[tuple[str, Child | None]]:
        if actor is self.namespaces:
            return [(own.name, own.actor) for own in self._own()]
        if isinstance(actor, Supervisor):
            return [(name, slot.child) for name, slot in actor.slots.items()]
        return list(actor.children()) if isinstance(actor, LoopActor) else []

    def _branch(self, parent: Branch, name: str, actor: Child | None) -> Branch:
        if parent.actor is self.namespaces:
            return self._own()[0]
        path = name if parent.path in (ROOT, NAMESPACE_ACTOR) else f"{parent.path}/{name}"
        slot = parent.actor.slots[name] if isinstance(parent.actor, Supervisor) else None
        return Branch(name, path, actor, slot, parent.in_namespace)

    def _descend(self, parent: Branch, rest: str) -> Branch | None:
        for name, actor in self._children(parent.actor):
            if rest == name:
                return self._branch(parent, name, actor)
            if rest.startswith(f"{name}/"):
                found = self._descend(self._branch(parent, name, actor), rest[len(name) + 1 :])
                if found is not None:
                    return found
        return None

    def _mailbox(self, actor: LoopActor) -> int:
        if actor.dispatcher not in self._mailboxes:
            self._mailboxes[actor.dispatcher] = Counter(actor.dispatcher.waiting())
        return self._mailboxes[actor.dispatcher][actor]

    def _load(self, child: tuple[str, Child | None]) -> tuple[int, int]:
        actor = child[1]
        return (self._mailbox(actor), actor.handled) if isinstance(actor, LoopActor) else (0, 0)


def sizes(holder: object, depth: int = 2) -> Iterator[tuple[str, int]]:
    """The length of each collection that `holder` has, itself or through the objects that it is made of."""
    for attribute, value in getattr(holder, "__dict__", {}).items():
        name = attribute.lstrip("_")
        if isinstance(value, Sized) and not isinstance(value, str | bytes):
            yield name, len(value)
        elif depth and name not in SHARED and type(value).__module__.startswith("orbit."):
            yield from ((f"{name}.{inner}", size) for inner, size in sizes(value, depth - 1))
