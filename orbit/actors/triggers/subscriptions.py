"""The actor that keeps a namespace's subscriptions, and turns changes of state into deliveries in their own turn."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext
from orbit.actors.namespace.messages import ListNeeds, Restore, WorkEnded
from orbit.actors.triggers.messages import DeleteNamed, InstancesChanged, SaveSubscription, TasksChanged
from orbit.actors.triggers.named_records import NamedRecordsActor
from orbit.domain.settings import no_such_queue
from orbit.domain.tasks.records import FINISHED, Task
from orbit.domain.triggers import subscriptions
from orbit.domain.triggers.subscriptions import Listener, Subscription
from orbit.domain.workflows.records import Instance
from orbit.store.tables import GAPS, SUBSCRIPTIONS
from orbit_sdk.wire.queues import NeededHandler


class SubscriptionsActor(NamedRecordsActor[Subscription]):
    writes = (SUBSCRIPTIONS, GAPS)

    def __init__(self, context: NamespaceContext, listeners: dict[str, Listener]) -> None:
        super().__init__(context, "subscription", SUBSCRIPTIONS, limit=100)
        self._listeners = listeners

    async def on_restore(self, message: Restore) -> None:
        await super().on_restore(message)
        self._listen()

    def on_tasks_changed(self, message: TasksChanged) -> None:
        for name, listener in self._listeners.items():
            if matches := listener.tasks_among(message.tasks):
                self._deliver(name, matches)

    def on_instances_changed(self, message: InstancesChanged) -> None:
        for name, listener in self._listeners.items():
            if matches := listener.instances_among(message.instances, self.context.library):
                self._deliver(name, matches)

    def on_work_ended(self, message: WorkEnded) -> None:
        finished = (ended for ended in message.endings if ended.state in FINISHED)
        endings = Counter((ended.origin, ended.state != "SUCCEEDED") for ended in finished)
        for (origin, failed), count in endings.items():
            current = self.by_name.get(origin.id)
            if current is not None and current.uid == origin.step:
                self.put(replace(current, backlog=current.backlog - count, failed=current.failed + failed * count))
                self.context.backlog.exempt[current.queue] -= count

    def on_save_subscription(self, message: SaveSubscription) -> tuple[Subscription, bool]:
        context, now = self.context, self.dispatcher.now
        saved = subscriptions.draft(message.name, message.settings, message.token, context.new_id(), now)
        for queue in (saved.queue, message.settings.filter.queue_id):
            if queue is not None and queue not in context.queues:
                raise no_such_queue(queue)
        current = self.replaced_by(saved, message.token, message.overwrite)
        if current is not None:
            if not message.overwrite or (current.text, current.reach) == (saved.text, saved.reach):
                return current, False
            saved = replace(current, text=saved.text, queue=saved.queue, reach=saved.reach, updated_at=now)
        self.put(saved)
        self._listen()
        context.audit(message.by, "subscription.update" if current else "subscription.create", message.name)
        return saved, current is None

    def on_delete_named(self, message: DeleteNamed[Subscription]) -> Subscription:
        subscription = super().on_delete_named(message)
        self._listen()
        return subscription

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        every = {name: subscription.settings for name, subscription in self.by_name.items()}
        return [
            NeededHandler(
                settings.handler, settings.handler_version, settings.queue_id, f"subscription {name!r}", False
            )
            for name, settings in every.items()
        ]

    def _deliver(self, name: str, matches: Sequence[Task | Instance]) -> None:
        context, before = self.context, self.by_name[name]
        after, deliveries = self._listeners[name].deliver(before, matches, context.new_id, self.dispatcher.now)
        self.put(after)
        if after.gap is not None and after.gap is not before.gap:
            self.writer(GAPS).put(after.gap)
        if deliveries:
            context.backlog.adjust(after.queue, len(deliveries))
            context.backlog.exempt[after.queue] += len(deliveries)
            context.enqueue(deliveries)

    def _listen(self) -> None:
        context = self.context
        self._listeners.clear()
        self._listeners.update((name, Listener(each)) for name, each in sorted(self.by_name.items()))
        context.backlog.exempt.clear()
        for subscription in self.by_name.values():
            context.backlog.exempt[subscription.queue] += subscription.backlog
