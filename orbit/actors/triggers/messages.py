"""Messages to `schedule` and `subscription`."""

from typing import Generic, TypeVar

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.access import Operator, Token
from orbit.domain.tasks.records import Task
from orbit.domain.triggers.schedules import Firing, Schedule
from orbit.domain.triggers.subscriptions import Subscription
from orbit.domain.workflows.records import Instance
from orbit_sdk.wire.schedules import MAX_TICKS, ScheduleSettings
from orbit_sdk.wire.subscriptions import SubscriptionSettings

R = TypeVar("R", Schedule, Subscription)

# To either


class FindNamed(Ask[R], Generic[R], frozen=True):
    """From a route, for one schedule or subscription."""

    kind: type[R]
    name: str
    token: Token


class ListNamed(Ask[list[R]], Generic[R], frozen=True):
    """From a route or `forecasts`, for a page in order of name, from `first` on. A token limits it to its own."""

    kind: type[R]
    first: str
    limit: int
    token: Token | None = None


class DeleteNamed(Ask[R], Generic[R], frozen=True):
    """From a route, to delete one schedule or subscription."""

    kind: type[R]
    name: str
    token: Token
    by: Operator


# To `schedule`


class SaveSchedule(Ask[tuple[Schedule, bool]], frozen=True):
    """From a route, to create or replace a schedule. The reply also tells whether it is new."""

    name: str
    settings: ScheduleSettings
    overwrite: bool
    token: Token
    by: Operator

    def weight(self) -> int:
        return 3


class SetPaused(Ask[Schedule], frozen=True):
    """From a route, to pause or resume a schedule."""

    name: str
    paused: bool
    token: Token
    by: Operator


class Trigger(Ask[tuple[Firing, bool]], frozen=True):
    """From a route, to start a schedule's work now. The reply also tells whether the start is new."""

    name: str
    key: str | None
    token: Token
    by: Operator

    def weight(self) -> int:
        return 3


class BackfillSchedule(Ask[list[int]], frozen=True):
    """From a route, to start past ticks. The reply has those that now wait to start."""

    name: str
    start: int
    end: int
    force: bool
    token: Token
    by: Operator

    def weight(self) -> int:
        return MAX_TICKS


# To `subscription`


class SaveSubscription(Ask[tuple[Subscription, bool]], frozen=True):
    """From a route, to create or replace a subscription. The reply also tells whether it is new."""

    name: str
    settings: SubscriptionSettings
    overwrite: bool
    token: Token
    by: Operator


class TasksChanged(Message, frozen=True):
    """From a queue, while there are subscriptions: each of these has just entered its state."""

    tasks: tuple[Task, ...]


class InstancesChanged(Message, frozen=True):
    """From an instance, while there are subscriptions: it has just entered each of these states."""

    instances: tuple[Instance, ...]
