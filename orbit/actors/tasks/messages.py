"""Messages to the actors of this folder, in the order in which a task meets them."""

from collections import Counter
from collections.abc import Mapping

from orbit.actors.runtime.messages import Ask, Message
from orbit.domain.access import Guard, Operator
from orbit.domain.base import Origin, Refused
from orbit.domain.settings import NamespaceSettings, QueueSettings
from orbit.domain.tallies.rollups import Figures
from orbit.domain.tasks.admission import Admitted
from orbit.domain.tasks.controls import Verdict
from orbit.domain.tasks.deadlocks import Waiter
from orbit.domain.tasks.records import Hold, Holder, Task, Ticket
from orbit.domain.workflows.records import Force
from orbit_sdk.wire.common import Explanation
from orbit_sdk.wire.queues import LevelView, QueueView, UpdateNamespace, UpdateQueue
from orbit_sdk.wire.tasks import Level, SubmitTask
from orbit_sdk.wire.worker import Note, Progress, Report

# A task, its input, and whether it is new.
Admission = tuple[Task, bytes, bool] | Refused
# A task as it is afterwards, and why it was left as it was, if it was.
Controlled = tuple[Task, str | None]

# To `admission`


class Submit(Ask[list[Admission]], frozen=True):
    """From a route, to make tasks, or to find those that their idempotency keys have made."""

    requests: tuple[SubmitTask, ...]
    origin: Origin

    def weight(self) -> int:
        return len(self.requests)


class Retry(Ask[list[tuple[Task, Admission]]], frozen=True):
    """From a route, to copy finished tasks, each given by its id and the copy's key. A repeat gives the same copy.

    The reply has each original that still exists, as it is now. With `bulk`, the stricter rules of a filter apply.
    """

    originals: tuple[tuple[str, str | None], ...]
    by: Operator
    bulk: bool = False
    as_of: str | None = None

    def weight(self) -> int:
        return len(self.originals)


class ForgetDebounceKeys(Message, frozen=True):
    """From `queues`, which has purged these tasks. Each is given by the id of its debounce key, and its own."""

    tasks: tuple[tuple[str, str], ...]


# To a queue


class ReplaceInputs(Message, frozen=True):
    """From `admission`, in the turn in which it read these waiting tasks: store their new inputs and times."""

    tasks: tuple[Admitted, ...]


class Enqueue(Message, frozen=True):
    """From whichever actor made these tasks, and took places in the backlog for them: store them."""

    tasks: tuple[Admitted, ...]


class Launch(Message, frozen=True):
    """From `permits`: these tickets have their permits and slots on this worker, so start their tasks."""

    tickets: tuple[Ticket, ...]
    holder: Holder


class Progressed(Message, frozen=True):
    """From a session: its worker's newest progress. With `store`, the worker has gone, so none may stay unstored."""

    values: tuple[Progress, ...]
    store: bool = False


class KeepNote(Ask[bool], frozen=True):
    """From a session, whose worker waits to hear whether its note is stored."""

    note: Note
    task: Task | None = None  # As just read, if the session no longer holds the attempt


class Reported(Message, frozen=True):
    """From a session: its worker says how these attempts ended."""

    reports: tuple[Report, ...]
    uncertain: tuple[Task, ...] = ()  # Those that are RECONCILING, as just read, since the queue may not have them
    reach: Guard = None  # The queues of the worker's token


class ReportedLate(Message, frozen=True):
    """From a session, or the queue itself: an attempt succeeded after its task had been resolved."""

    report: Report


class Lost(Message, frozen=True):
    """From a session whose lease has run out: these grants will not be reported."""

    tokens: tuple[str, ...]


class Expire(Message, frozen=True):
    """From `permits`: these tasks were still waiting at their deadlines."""

    task_ids: tuple[str, ...]


class Withdraw(Ask[None], frozen=True):
    """From `workflow`, to cancel tasks that an instance no longer wants."""

    task_ids: tuple[str, ...]
    force: Force


class Adopt(Message, frozen=True):
    """From `queues` or `quarantine`: take over these stored tasks, and the permits of timed-out attempts."""

    tasks: tuple[Task, ...]
    holds: tuple[Hold, ...]
    from_quarantine: bool = False


class LinkRetry(Message, frozen=True):
    """From `admission`, which has just copied this finished task: store it with its link to the copy."""

    task: Task
    copy_id: str
    by: Operator


class CancelTasks(Ask[list[Controlled]], frozen=True):
    """From a route, for an operator. Tasks that are gone or in quarantine are left out of the reply."""

    task_ids: tuple[str, ...]
    by: Operator
    as_of: str | None = None


class DismissTasks(CancelTasks, frozen=True):
    """From a route, for an operator who closes failures. It has the fields and the reply of a cancel."""


class ResolveTasks(Ask[list[Controlled]], frozen=True):
    """From a route, with an operator's verdict. Tasks that are gone or in quarantine are left out of the reply."""

    task_ids: tuple[str, ...]
    verdict: Verdict


class GetProgress(Ask[dict[str, bytes]], frozen=True):
    """From a route that shows started tasks, since their newest progress may not be stored yet."""

    task_ids: tuple[str, ...]


class Describe(Ask[QueueView], frozen=True):
    """From a route or the metrics, for the queue's settings and counts."""


class Explain(Ask[Explanation], frozen=True):
    """From a route, to learn what holds back the queue or one of its tasks."""

    task: Task | None = None
    recent: Mapping[str, Figures] = {}  # The queue's tallies of the last few minutes, by handler


class ConfigureQueue(Message, frozen=True):
    """From `queues` to the queue and to `permits`, which apply its settings."""

    settings: QueueSettings


# To `queues`


class SetQueue(Ask[None], frozen=True):
    """From a route, to create a queue or change its settings."""

    queue: str
    update: UpdateQueue
    by: Operator


class EnsureQueues(Ask[None], frozen=True):
    """From `workers`: a worker's handlers name these queues, and its token may create them."""

    queues: tuple[str, ...]
    by: Operator


class SetNamespace(Ask[NamespaceSettings], frozen=True):
    """From a route, to change the namespace's settings."""

    update: UpdateNamespace
    by: Operator


class GetNamespace(Ask[NamespaceSettings], frozen=True):
    """From a route, for the namespace's settings."""


class SetMemoryFull(Message, frozen=True):
    """From `ownership`, which watches the node's memory budget: refuse new work, or take it again."""

    is_full: bool


# To `permits`


class Changed(Message, frozen=True):
    """From a queue, `queues` or `quarantine`: tasks have begun or ceased to wait, or to hold permits.

    It is applied in the order of its fields. Locks are (mutex key, task id), and releases are (ticket, worker id).
    """

    withdrawn: tuple[str, ...] = ()
    locked: tuple[tuple[str, str], ...] = ()
    unlocked: tuple[tuple[str, str], ...] = ()
    released: tuple[tuple[Ticket, str], ...] = ()
    waiting: tuple[Ticket, ...] = ()


class Decided(Message, frozen=True):
    """From a queue that has started or given back this many launched tickets, so that its rate counts from now."""

    queue: str
    count: int


class ListNext(Ask[list[str]], frozen=True):
    """From a queue that reads ahead, for the ids of the tasks that are next in line behind this ticket.

    It gets an equal part of `room` with every other line of the namespace.
    """

    ticket: Ticket
    room: int


class Retake(Message, frozen=True):
    """From a queue that has adopted attempts: count their permits as taken."""

    holds: tuple[Hold, ...]


class WantWork(Message, frozen=True):
    """From a session whose worker is ready for tasks."""

    holder: Holder
    capacity: int
    queues: frozenset[str]
    handler_keys: frozenset[str]


class StopWork(Message, frozen=True):
    """From a session whose worker is draining, silent or gone."""

    worker_id: str


class SetWaiters(Message, frozen=True):
    """From a session: these are now the handlers of its worker that wait for other work."""

    worker_id: str
    waiters: tuple[Waiter, ...]


class CountWaiting(Ask[tuple[dict[Level, LevelView], int]], frozen=True):
    """From a queue that describes itself, for its ready tasks by level, and the number delayed."""

    queue: str


class CountUnserved(Ask[Counter[str]], frozen=True):
    """From the metrics, to learn for each queue how many handler versions have ready tasks and no worker."""


class ListQueuesInUse(Ask[dict[str, int]], frozen=True):
    """From a route, for the queues that have unfinished tasks, or are paused or full, with how many are ready."""


class Diagnose(Ask[Explanation], frozen=True):
    """From a queue that has been asked to explain, with what only it knows."""

    queue: str
    task: Task | None
    holding: tuple[str, ...]
    uncertain: frozenset[str]
    stranded: tuple[Hold, ...]  # Those of workers that are not connected
    recent: Mapping[str, Figures]
