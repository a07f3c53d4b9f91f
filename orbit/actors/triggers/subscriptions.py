"""The actor that keeps a namespace's subscriptions, and turns changes of state into deliveries in their own turn."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import InstancesChanged, ListNeeds, Restore, TasksChanged, WorkEnded
from orbit.actors.runtime.messages import Ask
from orbit.actors.tasks.admission import enqueue
from orbit.domain.access import Operator, Token
from orbit.domain.settings import no_such_queue
from orbit.domain.tasks.records import FINISHED, Task
from orbit.domain.triggers import subscriptions
from orbit.domain.triggers.subscriptions import Listener, Subscription
from orbit.domain.workflows.records import Instance
from orbit.store.tables import GAPS
from orbit_sdk.wire.queues import NeededHandler
from orbit_sdk.wire.subscriptions import SubscriptionSettings


class SaveSubscription(Ask[tuple[Subscription, bool]], frozen=True):
    """Gives the subscription, and whether it is new."""

    name: str
    settings: SubscriptionSettings
    overwrite: bool
    token: Token
    by: Operator


class DeleteSubscription(Ask[Subscription], frozen=True):
    name: str
    token: Token
    by: Operator


class SubscriptionsActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._named = context.subscriptions
        self._listeners: dict[str, Listener] = {}

    async def on_restore(self, message: Restore) -> None:
        await self._named.load()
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
            current = self._named.by_name.get(origin.id)
            if current is not None and current.uid == origin.step:
                self._named.put(
                    replace(current, backlog=current.backlog - count, failed=current.failed + failed * count)
                )
                self.context.backlog.exempt[current.queue] -= count

    def on_save_subscription(self, message: SaveSubscription) -> tuple[Subscription, bool]:
        context, now = self.context, self.dispatcher.now
        saved = subscriptions.draft(message.name, message.settings, message.token, context.new_id(), now)
        for queue in (saved.queue, message.settings.filter.queue_id):
            if queue is not None and queue not in context.queues:
                raise no_such_queue(queue)
        current = self._named.replaced_by(saved, message.token, message.overwrite)
        if current is not None:
            if not message.overwrite or (current.text, current.reach) == (saved.text, saved.reach):
                return current, False
            saved = replace(current, text=saved.text, queue=saved.queue, reach=saved.reach, updated_at=now)
        self._named.put(saved)
        self._listen()
        context.audit(message.by, "subscription.update" if current else "subscription.create", message.name)
        return saved, current is None

    def on_delete_subscription(self, message: DeleteSubscription) -> Subscription:
        subscription = self._named.delete(message.name, message.token)
        self._listen()
        self.context.audit(message.by, "subscription.delete", message.name)
        return subscription

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        every = {name: subscription.settings for name, subscription in self._named.by_name.items()}
        return [
            NeededHandler(
                settings.handler, settings.handler_version, settings.queue_id, f"subscription {name!r}", False
            )
            for name, settings in every.items()
        ]

    def _deliver(self, name: str, matches: Sequence[Task | Instance]) -> None:
        context, before = self.context, self._named.by_name[name]
        after, deliveries = self._listeners[name].deliver(before, matches, context.new_id, self.dispatcher.now)
        self._named.put(after)
        if after.gap is not None and after.gap is not before.gap:
            context.records.shelf(GAPS).put(after.gap)
        if deliveries:
            context.backlog.adjust(after.queue, len(deliveries))
            context.backlog.exempt[after.queue] += len(deliveries)
            enqueue(context, deliveries)

    def _listen(self) -> None:
        context = self.context
        self._listeners = {name: Listener(each) for name, each in sorted(self._named.by_name.items())}
        context.subscriber = self.actor_ref if self._listeners else None
        context.backlog.exempt.clear()
        for subscription in self._named.by_name.values():
            context.backlog.exempt[subscription.queue] += subscription.backlog
