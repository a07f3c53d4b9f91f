"""The actor that publishes definitions, and starts instances of them for callers."""

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import Restore
from orbit.actors.storage.idempotency import Originals
from orbit.actors.workflows.messages import FindDefinition, ListDefinitions, Open, Publish, Start, StartInstances
from orbit.domain.access import reaches
from orbit.domain.base import Origin, Refused
from orbit.domain.definitions import library
from orbit.domain.definitions.library import EditableLibrary
from orbit.domain.workflows.records import Published, without_output
from orbit.store.tables import DEFINITIONS, INSTANCE_KEYS, INSTANCES


class DefinitionsActor(NamespaceMember):
    writes = (DEFINITIONS, INSTANCE_KEYS)

    def __init__(self, context: NamespaceContext, editable: EditableLibrary) -> None:
        super().__init__(context)
        self._library = editable

    async def on_restore(self, message: Restore) -> None:
        await self.context.records.learn_ceiling(INSTANCE_KEYS)
        for published in await self.context.records.everything_or_raise(DEFINITIONS):
            self._library.add(published)

    def on_publish(self, message: Publish) -> tuple[Published, bool]:
        context = self.context
        published, is_new = self._library.draft(message.definition, message.token, context.backlog, self.dispatcher.now)
        changed = published if is_new else message.current and self._library.made_current(published, message.token)
        if not changed and published is not self._library.find(published.name, published.version):
            changed = published  # Its output schemas are new.
        if changed:
            self._library.add(changed)
            self.writer(DEFINITIONS).put(changed)
            context.audit(message.by, "definition.publish", published.name, f"version {published.version}")
        return published, is_new

    def on_list_definitions(self, message: ListDefinitions) -> list[Published]:
        every = (published for versions in self._library.versions.values() for published in versions.values())
        return [published for published in every if reaches(message.token.queues, published.guard)]

    def on_find_definition(self, message: FindDefinition) -> Published:
        return self._library.find(message.name, message.version)

    async def on_start_instances(self, message: StartInstances) -> list[Start]:
        results, context, token = list[Start](), self.context, message.token
        with context.records.reading() as reading:
            originals = Originals(reading, self.writer(INSTANCE_KEYS), INSTANCES, lambda instance: instance.input)
            keys = [each.idempotency_key for each in message.requests if each.idempotency_key]
            repeats = await originals.fetch(keys, without_output)
            origin, unfinished = Origin("caller", token.id), sum(context.unfinished.values())
            for request in message.requests:
                try:
                    original = originals.get(request.idempotency_key) if repeats else None
                    started = original or self._library.start(request, origin, context.new_id(), self.dispatcher.now)
                    if token.queues is not None:
                        token.require_reach(self._library.find(started[0].definition, started[0].version).guard)
                    if original:
                        library.check_repeat(request, *original)
                    else:
                        context.backlog.check_memory()
                        library.check_room(unfinished + len(originals.new))
                    results.append((*original, False) if original else originals.add(request.idempotency_key, started))
                except Refused as refusal:
                    results.append(refusal.bare())
        context.refs["workflow"].tell(Open(tuple(originals.new.values())))
        return results
