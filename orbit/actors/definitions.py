"""The actor that publishes definitions, and starts instances of them for callers."""

from orbit.actors.idempotency import Originals
from orbit.actors.messages import Open, Restore
from orbit.actors.realm import RealmActor
from orbit.actors.runtime.messages import Ask
from orbit.domain.access import Operator, Token
from orbit.domain.base import Origin, Refused
from orbit.domain.weave import library
from orbit.domain.weave.records import Instance, Published
from orbit.store.tables import DEFINITIONS, INSTANCE_KEYS, INSTANCES
from orbit_sdk.wire.definitions import Definition
from orbit_sdk.wire.workflows import StartWorkflow

# An instance, its input, and whether it is new.
Start = tuple[Instance, bytes, bool] | Refused


class Publish(Ask[tuple[Published, bool]], frozen=True):
    definition: Definition
    token: Token
    by: Operator
    current: bool = True

    def weight(self) -> int:
        return len(self.definition.steps) + 1


class StartInstances(Ask[list[Start]], frozen=True):
    requests: tuple[StartWorkflow, ...]
    token: Token

    def weight(self) -> int:
        return 3 * len(self.requests)


class DefinitionsActor(RealmActor):
    async def on_restore(self, message: Restore) -> None:
        await self.realm.records.learn_ceiling(INSTANCE_KEYS)
        for published in await self.realm.records.all_sound(DEFINITIONS):
            self.realm.library.add(published)

    def on_publish(self, message: Publish) -> tuple[Published, bool]:
        realm = self.realm
        published, is_new = realm.library.draft(message.definition, message.token, realm.backlog, self.dispatcher.now)
        changed = published if is_new else message.current and realm.library.made_current(published, message.token)
        if changed:
            realm.library.add(changed)
            realm.records.shelf(DEFINITIONS).put(changed)
            realm.audit(message.by, "definition.publish", published.name, f"version {published.version}")
        return published, is_new

    async def on_start_instances(self, message: StartInstances) -> list[Start]:
        results, realm, token = list[Start](), self.realm, message.token
        with realm.records.reading() as reading:
            originals = Originals(realm.records, reading, INSTANCE_KEYS, INSTANCES, lambda instance: instance.input)
            repeats = await originals.fetch([each.idempotency_key for each in message.requests if each.idempotency_key])
            origin, unfinished = Origin("caller", token.id), realm.unfinished.total()
            for request in message.requests:
                try:
                    original = originals.get(request.idempotency_key) if repeats else None
                    started = original or realm.library.start(request, origin, realm.new_id(), self.dispatcher.now)
                    if token.queues is not None:
                        token.require_reach(realm.library.find(started[0].definition, started[0].version).guard)
                    if original:
                        library.check_repeat(request, *original)
                    else:
                        library.check_room(unfinished + len(originals.new))
                    results.append((*original, False) if original else originals.add(request.idempotency_key, started))
                except Refused as refusal:
                    results.append(refusal.bare())
        realm.refs["workflow"].tell(Open(tuple(originals.new.values())))
        return results
