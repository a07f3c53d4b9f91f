"""Which changes of state a subscription wants, and the deliveries or the gap that they become."""

from collections.abc import Callable, Sequence
from typing import get_args

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from orbit.domain import values
from orbit.domain.access import Token, reaches
from orbit.domain.base import Origin, Record, Refused, cut, to_text
from orbit.domain.definitions.library import Library
from orbit.domain.tasks import admission
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.records import Task, is_delivery
from orbit.domain.workflows.records import Instance
from orbit_sdk.wire.common import NULL, Failure, Source
from orbit_sdk.wire.subscriptions import EventFilter, StateEvent, SubscriptionSettings
from orbit_sdk.wire.tasks import SubmitTask, TaskState
from orbit_sdk.wire.workflows import WorkflowState

MESSAGE_BYTES = 1024

_decode = msgspec.json.Decoder(SubscriptionSettings).decode


class Gap(Record, frozen=True):
    """Consecutive matches that were dropped. `subscription` is a subscription's `uid`."""

    subscription: str
    first: int
    last: int
    first_at: int
    last_at: int


class Subscription(Record, frozen=True):
    """`id` is its name. `uid` tells it from an earlier subscription of that name, and `text` holds its settings.

    Its deliveries go to `queue`. It hears only of the queues in `reach`, or of all if that is None.
    """

    uid: str
    text: bytes
    queue: str
    reach: tuple[str, ...] | None
    created_at: int
    updated_at: int
    matched: int = 0
    backlog: int = 0
    failed: int = 0
    dropped: int = 0
    gap: Gap | None = None

    @property
    def settings(self) -> SubscriptionSettings:
        return _decode(self.text)

    def is_open_to(self, token: Token) -> bool:
        return token.queues is None or (self.reach is not None and token.allows(self.queue, *self.reach))


def draft(name: str, settings: SubscriptionSettings, token: Token, uid: str, now: int) -> Subscription:
    chosen = settings.filter
    for field in ("handler", "queue_id", "definition", "business_key"):
        values.check_key(getattr(chosen, field), f"filter.{field}")
    if not any(states_of(chosen)):
        raise Refused(
            "INVALID_ARGUMENT",
            "`filter` can match nothing: `handler`, `queue_id`, QUEUED and RECONCILING are for tasks only, "
            "and `definition`, PAUSED and SETTLING for workflows",
        )
    reach = token.queues if chosen.queue_id is None else (chosen.queue_id,)
    token.require_queues(settings.queue_id, *reach or ())
    admission.admit(_delivery(settings), Origin("subscription", name), uid, now)
    return Subscription(
        name, uid, msgspec.json.encode(replace(settings, name=None)), settings.queue_id, reach, now, now
    )


class Listener:
    """A subscription's settings, in the form that is quickest for matching."""

    def __init__(self, subscription: Subscription) -> None:
        settings = subscription.settings
        self._filter, self._limit, self._delivery = settings.filter, settings.max_backlog, _delivery(settings)
        self._task_states, self._workflow_states = states_of(settings.filter)
        self._reach = None if subscription.reach is None else frozenset(subscription.reach)

    def tasks_among(self, tasks: Sequence[Task]) -> list[Task]:
        states, reach, handler, key = self._task_states, self._reach, self._filter.handler, self._filter.business_key
        return [
            task
            for task in tasks
            if task.state in states
            and (handler is None or task.spec.handler == handler)
            and (reach is None or task.spec.queue in reach)
            and (key is None or task.spec.business_key == key)
            and not is_delivery(task.spec.origin)
        ]

    def instances_among(self, instances: Sequence[Instance], library: Library) -> list[Instance]:
        return [
            each
            for each in instances
            if each.state in self._workflow_states
            and self._filter.definition in (None, each.definition)
            and self._filter.business_key in (None, each.business_key)
            and (self._reach is None or reaches(self._reach, library.find(each.definition, each.version).guard))
        ]

    def deliver(
        self, subscription: Subscription, matches: Sequence[Task | Instance], new_id: Callable[[], str], now: int
    ) -> tuple[Subscription, list[Admitted]]:
        """Matches that the backlog has no room for are only counted, which costs the same however many they are."""
        deliveries = list[Admitted]()
        for match in matches[: max(0, self._limit - subscription.backlog)]:
            event = _event(subscription.id, subscription.matched + len(deliveries) + 1, match, now)
            request = replace(self._delivery, input=Raw(msgspec.json.encode(event)))
            origin = Origin("subscription", subscription.id, subscription.uid)
            deliveries.append(admission.admit(request, origin, new_id(), now, presumed_safe=True))
        matched, dropped, gap = subscription.matched + len(matches), len(matches) - len(deliveries), subscription.gap
        if dropped and gap is not None and gap.last == matched - dropped:
            gap = replace(gap, last=matched, last_at=now)
        elif dropped:
            gap = Gap(new_id(), subscription.uid, matched - dropped + 1, matched, now, now)
        backlog, dropped = subscription.backlog + len(deliveries), subscription.dropped + dropped
        return replace(subscription, matched=matched, backlog=backlog, dropped=dropped, gap=gap), deliveries


def states_of(chosen: EventFilter) -> tuple[frozenset[str], frozenset[str]]:
    """The states in which tasks, and workflows, can match."""
    tasks = get_args(TaskState) if chosen.kind != "workflow" and not chosen.definition else ()
    workflows = get_args(WorkflowState) if chosen.kind != "task" and not (chosen.handler or chosen.queue_id) else ()
    wanted = frozenset(chosen.states or (*tasks, *workflows))
    return wanted.intersection(tasks), wanted.intersection(workflows)


def _delivery(settings: SubscriptionSettings) -> SubmitTask:
    return SubmitTask(
        settings.handler, NULL, None, settings.queue_id, settings.handler_version, settings.policy, settings.priority
    )


def _event(name: str, sequence: int, match: Task | Instance, now: int) -> StateEvent:
    error = match.error and Failure(match.error.code, cut(match.error.message, MESSAGE_BYTES), match.error.type)
    made = match.spec if isinstance(match, Task) else match
    event = StateEvent(
        name,
        sequence,
        to_text(now),  # type: ignore[arg-type]  # As text, a whole second keeps its microseconds.
        "workflow",
        match.id,
        match.state,
        Source(made.origin.kind, made.origin.id),
        made.business_key,
        error,
        match.uncertain,
    )
    if isinstance(match, Task):
        return replace(event, kind="task", handler=match.spec.handler, queue_id=match.spec.queue)
    return replace(event, definition=match.definition)
