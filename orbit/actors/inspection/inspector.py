"""The actor that takes snapshots of the others between their turns, and restarts a namespace on an operator's word."""

from collections import Counter
from functools import partial

from orbit.actors.inspection.tracing import Heard, listen
from orbit.actors.inspection.tree import Tree, namespaces_of, sizes
from orbit.actors.runtime.actor import Link, LoopActor, ask
from orbit.actors.runtime.dispatcher import Dispatcher
from orbit.actors.runtime.messages import Ask, Blameless
from orbit.actors.runtime.scheduler import SECOND
from orbit.actors.runtime.supervisor import Crash, RestartChild, Supervisor
from orbit.actors.site import Site, Tenure
from orbit.domain.access import AuditEntry, Operator
from orbit.domain.base import Mint, Refused
from orbit.store import audit
from orbit_sdk.wire.node import NAMESPACE_ACTOR, ActorDetail, ActorView, NamespaceState

WHOLE_DEPTH = 10
BACK_WITHIN = 7 * SECOND


class Survey(Ask[ActorView], frozen=True):
    tenure: Tenure


class Inspect(Ask[ActorDetail], frozen=True):
    tenure: Tenure
    path: str


class Listen(Ask[list[Heard]], frozen=True):
    tenure: Tenure
    path: str
    count: int
    duration: int


class ListCrashes(Ask[list[tuple[str, Crash]]], frozen=True):
    """Gives each crash with its actor's path, newest first."""

    tenure: Tenure


class Standing(Ask[tuple[dict[Tenure, NamespaceState], Counter[str]]], frozen=True):
    """Gives every namespace's state, and restarts by the path of each supervised actor."""

    tenure: Tenure


class Restart(Ask[ActorView], frozen=True):
    tenure: Tenure
    path: str
    kill: bool
    by: Operator


class Killed(Blameless):
    """By an operator."""


class InspectorActor(LoopActor):
    """It stands outside the tree, so that it answers when the rest cannot. A failure reaches only its caller."""

    def __init__(self, site: Site, root: Supervisor, link: Link) -> None:
        super().__init__(Dispatcher(site.scheduler, site.scheduler.now, refusals=(Exception,)), link)
        self._site, self._root = site, root

    def on_survey(self, message: Survey) -> ActorView:
        tree = self._tree(message.tenure)
        return tree.view(tree.root, WHOLE_DEPTH)

    def on_inspect(self, message: Inspect) -> ActorDetail:
        tree = self._tree(message.tenure)
        branch = tree.find(message.path)
        return ActorDetail(tree.view(branch, WHOLE_DEPTH), dict(sizes(branch.actor)) if branch.in_namespace else {})

    async def on_listen(self, message: Listen) -> list[Heard]:
        branch, realm = self._tree(message.tenure).find(message.path), message.tenure.realm
        if not branch.in_namespace:
            raise Refused("PERMISSION_DENIED", f"`{branch.path}` serves every namespace: trace an actor of your own")
        if realm is None or not isinstance(branch.actor, LoopActor):
            raise Refused("CONFLICT", "the namespace is not serving, so it has no messages: see its crashes")
        actor = None if branch.path == NAMESPACE_ACTOR else branch.actor
        return await listen(realm.dispatcher, actor, message.count, message.duration)

    def on_list_crashes(self, message: ListCrashes) -> list[tuple[str, Crash]]:
        crashes = [(crash.child, crash) for crash in self._root.crashes]
        if namespaces := namespaces_of(self._root):
            crashes += [(NAMESPACE_ACTOR, crash) for crash in namespaces.crashes if crash.child == message.tenure.name]
        return sorted(crashes, key=lambda entry: entry[1].at)[::-1]

    def on_standing(self, message: Standing) -> tuple[dict[Tenure, NamespaceState], Counter[str]]:
        namespaces = namespaces_of(self._root)
        slots = namespaces.slots if namespaces else {}
        parked = {name for name, slot in slots.items() if slot.parked}
        restarts = Counter({name: slot.restarts for name, slot in self._root.slots.items()})
        restarts[NAMESPACE_ACTOR] = own.restarts if (own := slots.get(message.tenure.name)) else 0
        return {each: _state(each, each.name in parked) for each in self._site.tenures.values()}, restarts

    async def on_restart(self, message: Restart) -> ActorView:
        """The audit entry bypasses the journal, since a parked or wedged namespace commits no batch."""
        site, tenure = self._site, message.tenure
        if tenure.halted:
            raise Refused("CONFLICT", f"the namespace is halted until `orbit-admin resume`: {tenure.halted}")
        branch = self._tree(tenure).find(message.path)
        if not branch.in_namespace:
            raise Refused(
                "PERMISSION_DENIED",
                f"`{branch.path}` serves every namespace, so no token may restart it: restart the node's process",
            )
        now, action = site.clock.now(), "actor.kill" if message.kill else "actor.restart"
        entry = AuditEntry(Mint(site.entropy).id(now), now, message.by, action, branch.path)
        await site.storage.write(partial(audit.append, namespace=tenure.id, entry=entry))

        tree, deadline = self._tree(tenure), site.scheduler.now() + BACK_WITHIN
        running = tree.find(NAMESPACE_ACTOR).actor
        if message.kill and isinstance(running, LoopActor):
            running.crash(Killed("an operator killed it"))
        elif tree.namespaces is not None:
            await ask(tree.namespaces.actor_ref, RestartChild(tenure.name))
        while tenure.mine and tenure.realm is None and site.scheduler.now() < deadline:
            await site.changed(deadline - site.scheduler.now())
        if not tenure.mine:
            return ActorView(tenure.name, NAMESPACE_ACTOR, "", "elsewhere", 0, 0, 0, 0)
        tree = self._tree(tenure)
        return tree.view(tree.find(NAMESPACE_ACTOR), 0)

    def _tree(self, tenure: Tenure) -> Tree:
        return Tree(self._root, tenure.name)


def _state(tenure: Tenure, parked: bool) -> NamespaceState:
    if tenure.halted:
        return "halted"
    if tenure.realm is not None:
        return "serving"
    return "parked" if parked else "loading" if tenure.mine else "elsewhere"
