"""The actor that takes snapshots of the others between their turns, and restarts a namespace on an operator's word."""

from collections import Counter
from functools import partial

from orbit.actors.node.messages import GetStates, GetTree, Inspect, ListCrashes, Restart, TraceActor
from orbit.actors.node.state import NodeState, Ownership
from orbit.actors.node.tracing import Traced, listen
from orbit.actors.node.tree import Tree, namespaces_of, sizes
from orbit.actors.runtime.actor import Link, LoopActor, ask
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Blameless
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.runtime.supervisor import Crash, RestartChild, Supervisor
from orbit.domain.access import AuditEntry
from orbit.domain.base import IdSource, Refused
from orbit.store import audit
from orbit_sdk.wire.node import NAMESPACE_ACTOR, ActorDetail, ActorView, NamespaceState

WHOLE_DEPTH = 10
BACK_WITHIN = 7 * SECOND


class Killed(Blameless):
    """By an operator."""


class InspectorActor(LoopActor):
    """It stands outside the tree, so that it answers when the rest cannot. A failure reaches only its caller."""

    def __init__(self, node_state: NodeState, root: Supervisor, link: Link) -> None:
        super().__init__(Dispatcher(node_state.scheduler, node_state.scheduler.now, refusals=(Exception,)), link)
        self._node_state, self._root = node_state, root

    def on_get_tree(self, message: GetTree) -> ActorView:
        tree = self._tree(self._ownership(message.namespace))
        return tree.view(tree.root, WHOLE_DEPTH)

    def on_inspect(self, message: Inspect) -> ActorDetail:
        tree = self._tree(self._ownership(message.namespace))
        branch = tree.find(message.path)
        return ActorDetail(tree.view(branch, WHOLE_DEPTH), dict(sizes(branch.actor)) if branch.in_namespace else {})

    async def on_trace_actor(self, message: TraceActor) -> list[Traced]:
        branch, context = (
            self._tree(self._ownership(message.namespace)).find(message.path),
            self._ownership(message.namespace).context,
        )
        if not branch.in_namespace:
            raise Refused("PERMISSION_DENIED", f"`{branch.path}` serves every namespace: trace an actor of your own")
        if context is None or not isinstance(branch.actor, LoopActor):
            raise Refused("CONFLICT", "the namespace is not serving, so it has no messages: see its crashes")
        actor = None if branch.path == NAMESPACE_ACTOR else branch.actor
        return await listen(context.dispatcher, actor, message.count, message.duration)

    def on_list_crashes(self, message: ListCrashes) -> list[tuple[str, Crash]]:
        crashes = [(crash.child, crash) for crash in self._root.crashes]
        if namespaces := namespaces_of(self._root):
            crashes += [
                (NAMESPACE_ACTOR, crash)
                for crash in namespaces.crashes
                if crash.child == self._ownership(message.namespace).name
            ]
        return sorted(crashes, key=lambda entry: entry[1].at)[::-1]

    def on_get_states(self, message: GetStates) -> tuple[dict[int, NamespaceState], Counter[str]]:
        namespaces = namespaces_of(self._root)
        slots = namespaces.slots if namespaces else {}
        parked = {name for name, slot in slots.items() if slot.parked}
        restarts = Counter({name: slot.restarts for name, slot in self._root.slots.items()})
        restarts[NAMESPACE_ACTOR] = own.restarts if (own := slots.get(self._ownership(message.namespace).name)) else 0
        return {each.id: _state(each, each.name in parked) for each in self._node_state.ownerships.values()}, restarts

    async def on_restart(self, message: Restart) -> ActorView:
        """The audit entry bypasses the journal, since a parked or wedged namespace commits no batch."""
        node_state, ownership = self._node_state, self._ownership(message.namespace)
        if ownership.halted:
            raise Refused("CONFLICT", f"the namespace is halted until `orbit-admin resume`: {ownership.halted}")
        branch = self._tree(ownership).find(message.path)
        if not branch.in_namespace:
            raise Refused(
                "PERMISSION_DENIED",
                f"`{branch.path}` serves every namespace, so no token may restart it: restart the node's process",
            )
        now, action = node_state.clock.now(), "actor.kill" if message.kill else "actor.restart"
        entry = AuditEntry(IdSource(node_state.entropy).id(now), now, message.by, action, branch.path)
        await node_state.storage.write(partial(audit.append, namespace=ownership.id, entry=entry))

        tree, deadline = self._tree(ownership), node_state.scheduler.now() + BACK_WITHIN
        running = tree.find(NAMESPACE_ACTOR).actor
        if message.kill and isinstance(running, LoopActor):
            running.crash(Killed("an operator killed it"))
        elif tree.namespaces is not None:
            await ask(tree.namespaces.actor_ref, RestartChild(ownership.name))
        while ownership.mine and ownership.context is None and node_state.scheduler.now() < deadline:
            await node_state.changed(deadline - node_state.scheduler.now())
        if not ownership.mine:
            return ActorView(ownership.name, NAMESPACE_ACTOR, "", "elsewhere", 0, 0, 0, 0)
        tree = self._tree(ownership)
        return tree.view(tree.find(NAMESPACE_ACTOR), 0)

    def _ownership(self, namespace: int) -> Ownership:
        if namespace not in self._node_state.ownerships:
            raise Refused("UNAVAILABLE", "the database no longer has the namespace")
        return self._node_state.ownerships[namespace]

    def _tree(self, ownership: Ownership) -> Tree:
        return Tree(self._root, ownership.name)


def _state(ownership: Ownership, parked: bool) -> NamespaceState:
    if ownership.halted:
        return "halted"
    if ownership.context is not None:
        return "serving"
    return "parked" if parked else "loading" if ownership.mine else "elsewhere"
