"""The actor that owns a namespace's waiting tickets and permits, and so decides what starts next."""

import logging
from collections import Counter
from itertools import chain

from orbit.actors.namespace.context import NamespaceContext, NamespaceMember
from orbit.actors.namespace.messages import AlarmFired, Begin, ConfigureNamespace, ListNeeds
from orbit.actors.runtime.actor import Alarm
from orbit.actors.runtime.messages import Message
from orbit.actors.tasks.messages import (
    Changed,
    ConfigureQueue,
    CountUnserved,
    CountWaiting,
    Decided,
    Diagnose,
    Expire,
    Launch,
    ListNext,
    ListQueuesInUse,
    Retake,
    SetWaiters,
    StopWork,
    WantWork,
)
from orbit.actors.workers.messages import WarnWorker
from orbit.domain.base import MILLISECOND, SECOND, earliest, grouped
from orbit.domain.permits.matching import Permits
from orbit.domain.tasks.deadlocks import Deadlock, Waiter
from orbit.domain.tasks.explain import Explainer, summed_up
from orbit.domain.tasks.records import RECONCILE, handler_of
from orbit_sdk.wire.common import Explanation
from orbit_sdk.wire.queues import LevelView, NeededHandler
from orbit_sdk.wire.tasks import LEVELS, Level

log = logging.getLogger(__name__)


class Match(Message, frozen=True):
    """From the actor itself, after the turns that are waiting, so that one round serves all their changes."""


class FindDeadlock(Message, frozen=True):
    """From the actor's own alarm, so that one look serves the renewals of many workers."""


class PermitsActor(NamespaceMember):
    def __init__(self, context: NamespaceContext) -> None:
        super().__init__(context)
        self._permits = Permits()
        self._alarm = Alarm(self, AlarmFired())
        self._begun = False
        self._matching = False
        self._waiters: dict[str, tuple[Waiter, ...]] = {}  # By worker
        self._warned: set[str] = set()  # Workers that have been told of the present deadlock
        self._deadlock_alarm = Alarm(self, FindDeadlock())

    def on_begin(self, message: Begin) -> None:
        self._begun = True
        self._match_soon()

    def on_stop(self) -> None:
        self._alarm.cancel()
        self._deadlock_alarm.cancel()

    def on_changed(self, message: Changed) -> None:
        permits, waiting, now = self._permits, self._permits.waiting, self.dispatcher.now
        for task_id in message.withdrawn:
            waiting.withdraw(task_id)
        for key, task_id in message.locked:
            waiting.mutexes.stall(key, task_id)
        for key, task_id in message.unlocked:
            waiting.unpark(waiting.mutexes.unstall(key, task_id))
        for ticket, worker_id in message.released:
            permits.release(ticket, worker_id)
        for ticket in message.waiting:
            waiting.add(ticket, now)
        self._match_soon()

    def on_decided(self, message: Decided) -> None:
        self._permits.decided(message.queue, message.count, self.dispatcher.now)
        if self._permits.waiting.queues[message.queue].rate is not None:
            self._match_soon()

    def on_list_next(self, message: ListNext) -> list[str]:
        waiting, ticket = self._permits.waiting, message.ticket
        lane = waiting.queues[ticket.queue].lanes.get(ticket.handler_key)
        return [] if lane is None else lane.next_in_line(ticket, message.room // len(waiting.lanes))

    def on_retake(self, message: Retake) -> None:
        for hold in message.holds:
            self._permits.restore(hold.ticket, hold.holder.id)

    def on_configure_namespace(self, message: ConfigureNamespace) -> None:
        self._permits.max_concurrency = message.settings.max_concurrency
        self._match_soon()

    def on_configure_queue(self, message: ConfigureQueue) -> None:
        self._permits.configure(message.settings, None if self._begun else self.dispatcher.now)
        self._match_soon()

    def on_want_work(self, message: WantWork) -> None:
        self._permits.add_worker(message.holder, message.capacity, message.queues, message.handler_keys)
        self._match_soon()

    def on_stop_work(self, message: StopWork) -> None:
        self._permits.remove_worker(message.worker_id)

    def on_set_waiters(self, message: SetWaiters) -> None:
        self._waiters[message.worker_id] = message.waiters
        if not message.waiters:
            del self._waiters[message.worker_id]
        self._deadlock_alarm.fire_by(self.dispatcher.now + SECOND)

    def on_find_deadlock(self, message: FindDeadlock) -> None:
        deadlock = self._deadlock()
        cause = deadlock.any_cause()
        workers = {each.worker_id for each in deadlock.stuck if cause}
        if cause and workers - self._warned:
            text = f"{summed_up([cause]).summary} Waiting: {', '.join(cause.task_ids)}. To mend it, {cause.fix}"
            log.warning("%s", text, extra={"namespace": self.context.name})
            for worker_id in sorted(workers - self._warned):
                if session := self.context.sessions.get(worker_id):
                    session.tell(WarnWorker(text))
        self._warned = workers

    def on_alarm_fired(self, message: AlarmFired) -> None:
        self._match_soon()

    def on_match(self, message: Match) -> None:
        self._matching = False
        queues, now = self.context.queues, self.dispatcher.now
        for queue, task_ids in grouped((ticket.queue, ticket.id) for ticket in self._permits.waiting.advance(now)):
            queues[queue].tell(Expire(task_ids))
        for (queue, worker), tickets in self._permits.match(now).items():
            assert worker.holder is not None
            queues[queue].tell(Launch(tuple(tickets), worker.holder))
        self._alarm.fire_by(self._permits.wake_at)

    def on_count_waiting(self, message: CountWaiting) -> tuple[dict[Level, LevelView], int]:
        queue_permits, now = self._permits.waiting.queues[message.queue], self.dispatcher.now
        parked = self._permits.waiting.mutexes.oldest(message.queue)
        levels = {
            name: LevelView(
                queue_permits.ready[level],
                (now - (earliest(queue_permits.oldest(level), parked.get(level)) or now)) // MILLISECOND,
                queue_permits.started[level],
                queue_permits.waited[level] // MILLISECOND,
            )
            for level, name in enumerate(LEVELS)
        }
        return levels, queue_permits.delayed

    def on_count_unserved(self, message: CountUnserved) -> Counter[str]:
        needs = [(lane.queue.settings.id, lane.handler_key) for lane in self._permits.waiting.lanes]
        return Counter(
            queue
            for queue, key in needs
            if key[0] != RECONCILE and not any(key in pool.handler_keys for pool in self._permits.pools_of(queue))
        )

    def on_diagnose(self, message: Diagnose) -> Explanation:
        quarantined, now = self.context.quarantined, self.dispatcher.now
        explainer = Explainer(self._permits, message.queue, message.holding, message.uncertain, quarantined, now)
        deadlock = self._deadlock()
        if message.task is not None:
            return explainer.of_task(message.task, deadlock)
        return explainer.of_queue(deadlock, self.context.backlog, message.stranded, message.recent)

    def on_list_queues_in_use(self, message: ListQueuesInUse) -> dict[str, int]:
        backlog, queues = self.context.backlog, self._permits.waiting.queues
        return {
            name: sum(queue.ready)
            for name, queue in queues.items()
            if backlog.sizes[name] or queue.settings.paused or not backlog.limits[name] or backlog.is_memory_full
        }

    def on_list_needs(self, message: ListNeeds) -> list[NeededHandler]:
        return [
            NeededHandler(*handler_of(handler_key), queue, "waiting tasks", False)
            for queue, handler_key in self._permits.waiting.needs()
            if handler_key[0] != RECONCILE
        ]

    def _deadlock(self) -> Deadlock:
        return Deadlock(self._permits, chain.from_iterable(self._waiters.values()))

    def _match_soon(self) -> None:
        if self._begun and not self._matching:
            self._matching = True
            self.dispatcher.post_last(self, Match())
