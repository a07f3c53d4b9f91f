"""Messages between the actors of a namespace. Those that only routes send stand beside their actor."""

from orbit.actors.runtime.messages import Ask, Message
from orbit.actors.runtime.promise import Promise
from orbit.domain.base import Ended
from orbit.domain.definitions.library import Started
from orbit.domain.settings import QueueSettings
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.records import Hold, Holder, Task, Ticket
from orbit.domain.triggers.schedules import Firing
from orbit.domain.workflows.records import Instance, Order, Withdrawal
from orbit_sdk.wire.common import Explanation
from orbit_sdk.wire.queues import LevelView, NeededHandler
from orbit_sdk.wire.tasks import Level
from orbit_sdk.wire.worker import Grant, Hello, Note, Progress, Report

# To every fixed actor


class Restore(Ask[None], frozen=True):
    pass


class Begin(Message, frozen=True):
    pass


class AlarmFired(Message, frozen=True):
    """From the actor's own alarm."""


# To whatever makes tasks


class WorkEnded(Message, frozen=True):
    endings: tuple[Ended, ...]


class TasksChanged(Message, frozen=True):
    """To the subscriber: each of these has just entered its state."""

    tasks: tuple[Task, ...]


class InstancesChanged(Message, frozen=True):
    """To the subscriber: each of these has just entered its state."""

    instances: tuple[Instance, ...]


class ListNeeds(Ask[list[NeededHandler]], frozen=True):
    """Which handlers will your work call? Asked of every fixed actor that has `on_list_needs`."""


class Reinstate(Ask[None], frozen=True):
    """Takes a task or instance back from quarantine, or refuses."""

    id: str


# To the instances' parent


class Open(Message, frozen=True):
    """New instances, from `Library.start`."""

    instances: tuple[Started, ...]


class Orders(Message, frozen=True):
    orders: tuple[tuple[str, Order], ...]


class Rested(Message, frozen=True):
    """What an instance now waits for: a time, and room in these queues."""

    id: str
    wake_at: int | None
    full_queues: tuple[str, ...]
    done: bool


class PurgedTicks(Message, frozen=True):
    """From retention to the schedules: these records of ticks have been deleted."""

    firings: tuple[Firing, ...]


class PurgeInstances(Ask[None], frozen=True):
    ids: tuple[str, ...]
    cutoff: int


# To a queue


class Enqueue(Message, frozen=True):
    """New tasks, for which the sender has taken places in the backlog."""

    tasks: tuple[Admitted, ...]


class Adopt(Message, frozen=True):
    """Started tasks, and the permits of timed-out attempts, as an earlier owner left them."""

    tasks: tuple[Task, ...]
    holds: tuple[Hold, ...]
    from_quarantine: bool = False


class Launch(Message, frozen=True):
    """These tickets have their permits, and a seat on this worker."""

    tickets: tuple[Ticket, ...]
    holder: Holder


class Expire(Message, frozen=True):
    task_ids: tuple[str, ...]


class Reported(Message, frozen=True):
    reports: tuple[Report, ...]


class ReportedLate(Message, frozen=True):
    """From a session, or the queue itself: an attempt succeeded after its task had been resolved."""

    report: Report


class Progressed(Message, frozen=True):
    """From a session: its worker's newest progress. With `store`, the worker has gone, so none may stay unstored."""

    values: tuple[Progress, ...]
    store: bool = False


class KeepNote(Ask[bool], frozen=True):
    """From a session. Tells whether the note is kept."""

    note: Note


class Lost(Message, frozen=True):
    tokens: tuple[str, ...]


class Withdraw(Message, frozen=True):
    """Cancels for a workflow, and then deletes the letter that would have it asked again after a restart."""

    withdrawal: Withdrawal
    letter_id: str


# To the permits


class Changed(Message, frozen=True):
    """Applied in the order of the fields. Locks are (mutex key, task id); releases are (ticket, worker id)."""

    withdrawn: tuple[str, ...] = ()
    locked: tuple[tuple[str, str], ...] = ()
    unlocked: tuple[tuple[str, str], ...] = ()
    released: tuple[tuple[Ticket, str], ...] = ()
    waiting: tuple[Ticket, ...] = ()


class Decided(Message, frozen=True):
    queue: str
    count: int


class Retake(Message, frozen=True):
    holds: tuple[Hold, ...]


class Configure(Message, frozen=True):
    """A queue's settings, or with None the namespace's, have changed."""

    settings: QueueSettings | None


class WantWork(Message, frozen=True):
    holder: Holder
    capacity: int
    queues: frozenset[str]
    handler_keys: frozenset[str]


class StopWork(Message, frozen=True):
    worker_id: str


class CountWaiting(Ask[tuple[dict[Level, LevelView], int]], frozen=True):
    """Gives the ready tasks by level, and the number delayed."""

    queue: str


class Diagnose(Ask[Explanation], frozen=True):
    queue: str
    task: Task | None
    holding: tuple[str, ...]
    uncertain: frozenset[str]


# To a worker session


class MakeOffer(Message, frozen=True):
    holder: Holder
    count: int
    accepted: Promise[bool]


class Deliver(Message, frozen=True):
    holds: tuple[Hold, ...]
    grants: tuple[Grant, ...]


class Interrupt(Message, frozen=True):
    token: str


class Inherit(Message, frozen=True):
    """To the sessions' parent: grants made by an earlier owner, and the tokens of those that must stop."""

    holds: tuple[Hold, ...]
    stopping: frozenset[str]


class Declare(Message, frozen=True):
    """From a session to its parent, before it asks for work: its worker has connected with these handlers."""

    hello: Hello


class Revoked(Message, frozen=True):
    token_id: str
