"""The actor that publishes definitions, and starts instances of them for callers."""

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.namespace.messages import Open, Restore
from orbit.actors.runtime.messages import Ask
from orbit.actors.storage.idempotency import Originals
from orbit.domain.access import Operator, Token
from orbit.domain.base import Origin, Refused
from orbit.domain.definitions import library
from orbit.domain.workflows.records import Instance, Published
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


class DefinitionsActor(NamespaceMember):
    async def on_restore(self, message: Restore) -> None:
        await self.context.records.learn_ceiling(INSTANCE_KEYS)
        for published in await self.context.records.all_sound(DEFINITIONS):
            self.context.library.add(published)

    def on_publish(self, message: Publish) -> tuple[Published, bool]:
        context = self.context
        published, is_new = context.library.draft(
            message.definition, message.token, context.backlog, self.dispatcher.now
        )
        changed = published if is_new else message.current and context.library.made_current(published, message.token)
        if changed:
            context.library.add(changed)
            context.records.shelf(DEFINITIONS).put(changed)
            context.audit(message.by, "definition.publish", published.name, f"version {published.version}")
        return published, is_new

    async def on_start_instances(self, message: StartInstances) -> list[Start]:
        results, context, token = list[Start](), self.context, message.token
        with context.records.reading() as reading:
            originals = Originals(context.records, reading, INSTANCE_KEYS, INSTANCES, lambda instance: instance.input)
            repeats = await originals.fetch([each.idempotency_key for each in message.requests if each.idempotency_key])
            origin, unfinished = Origin("caller", token.id), context.unfinished.total()
            for request in message.requests:
                try:
                    original = originals.get(request.idempotency_key) if repeats else None
                    started = original or context.library.start(request, origin, context.new_id(), self.dispatcher.now)
                    if token.queues is not None:
                        token.require_reach(context.library.find(started[0].definition, started[0].version).guard)
                    if original:
                        library.check_repeat(request, *original)
                    else:
                        library.check_room(unfinished + len(originals.new))
                    results.append((*original, False) if original else originals.add(request.idempotency_key, started))
                except Refused as refusal:
                    results.append(refusal.bare())
        context.refs["workflow"].tell(Open(tuple(originals.new.values())))
        return results
