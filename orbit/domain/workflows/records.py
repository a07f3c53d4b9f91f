"""What is stored about workflows. The id of a record that belongs to an instance begins with the instance's."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from orbit.domain.access import Guard
from orbit.domain.base import Act, ChildLeft, Ended, Origin, Record, Stored
from orbit.domain.values import NULL
from orbit_sdk.wire.code import Problem
from orbit_sdk.wire.common import Failure
from orbit_sdk.wire.workflows import Aggregate, SignalState, StepState, WorkflowState

ID_LENGTH = 32
UNFINISHED: tuple[WorkflowState, ...] = ("RUNNING", "PAUSED", "SETTLING")

# Which running handlers a stop interrupts: none, the IDEMPOTENT ones, or all. "superseded" is "safe", for the tasks of
# an activation that a recovery has replaced.
Force = Literal["none", "safe", "all", "superseded"]
# Which children a recovery starts over, instead of going on with them.
Restart = Literal["none", "spent", "all"]


def own_id(record: Record) -> str:
    return record.id[ID_LENGTH:]


class Published(Record, frozen=True):
    """One immutable version. `queues`, `handlers` (name, version, queue) and `depth` take in its children's.

    `publisher` has the queues of the token that published it, if that was limited. Of a name's versions, the one
    with the highest `rank` was published last.
    """

    name: str
    version: int
    text: bytes
    digest: str
    queues: tuple[str, ...]
    handlers: tuple[tuple[str, int, str], ...]
    depth: int
    created_at: int
    publisher: Guard = None
    rank: int = 0

    @property
    def guard(self) -> Guard:
        """A workflow with no queue is open to those who may do all that its publisher could."""
        return self.queues or self.publisher


class Recovery(Stored, frozen=True):
    """The last recovery of an instance: the revision that it made, who asked, and the keys of requests."""

    revision: int
    at: int
    by: str
    keys: tuple[str, ...]


class CodeState(Stored, frozen=True):
    """Where the code of an instance has got to. `orbit_sdk.wire.code` explains the words.

    `run` counts restarts. Since the last, there are `calls` calls and `size` bytes in the pages from `first_page` to
    before `pages`. `outcome` is what the function returned, or its restart, while steps that it left are still ending.
    `signals` are those that are open. `tried` are the builds that cannot get past `problem`.
    """

    mark: str = ""
    drive: str | None = None
    drive_queue: str = ""
    calls: int = 0
    size: int = 0
    pages: int = 0
    first_page: int = 0
    run: int = 0
    reach: Guard = None  # The queues of the token of the last turn's worker
    signals: tuple[str, ...] = ()
    has_read_signal: bool = False
    has_state: bool = False
    outcome: bytes | None = None
    has_run: bool = False  # Since it began or restarted
    must_drive: bool = False
    partial: bool = False
    skipped: tuple[int, ...] = ()
    losses: int = 0  # Drives in a row that did not finish
    idle_drives: int = 0  # Those, and the ones whose turn did not count
    not_before: int = 0
    cancel: Literal["asked", "delivered"] | None = None
    cancel_at: int = 0
    cancel_error: Failure | None = None
    problem: Problem | None = None
    tried: tuple[str, ...] = ()
    drive_build: str = ""
    accepted: tuple[int, ...] = ()


class Instance(Record, frozen=True):
    """It is rewritten with every change to the instance's other records. An integer `input` is the size of a `Blob`.

    `wake_at` is 0 while it has work that it could do now. `ending` is how it will end once it has settled.
    `size` is about how many bytes it takes to load. Format 1 did not store that.
    """

    definition: str
    version: int
    input: bytes | int
    origin: Origin
    created_at: int
    state: WorkflowState = "RUNNING"
    revision: int = 0
    activations: int = 0
    wake_at: int | None = None
    idempotency_key: str | None = None
    completed_at: int | None = None
    output: bytes = NULL
    business_key: str | None = None
    traceparent: str | None = None
    deadline: int | None = None
    signals: int = 0
    paused: bool = False
    ending: Literal["FAILED", "CANCELLED"] | None = None
    error: Failure | None = None
    undo_deadline: int | None = None
    attention: bool = False
    uncertain: bool = False
    recovery: Recovery | None = None
    has_arguments: bool = False  # If so, `input` is packed with them
    size: int | None = None
    code: CodeState | None = None
    dismissal: Act | None = None
    depth: int = 0  # How many parents are above it
    acts: tuple[Act, ...] = ()  # The last of each kind
    trouble: Failure | None = None  # Why it waits for a person
    no_failed_step: bool = False  # It failed in its output or its code, so a recovery has nothing to run again
    recalled: bool = False  # See `Order`
    lasting_step: str | None = None  # One that had its effect after the recall, and has no undo

    @property
    def is_blocked(self) -> bool:
        return self.code is not None and self.code.problem is not None and self.ending is None

    def can_go_on(self, now: int) -> bool:
        """Whether it has failed, and a recovery can run its failed steps again."""
        is_overdue = self.deadline is not None and self.deadline <= now
        return self.state == "FAILED" and not (self.no_failed_step or self.undo_deadline or is_overdue)


def purgeable_from(instance: Instance) -> int | None:
    return None if instance.uncertain else instance.completed_at


class InstanceHeader(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """All that a node loads at start of an unfinished instance."""

    id: str
    definition: str
    version: int
    wake_at: int | None
    is_blocked: bool = False


def header_of(instance: Instance) -> InstanceHeader:
    return InstanceHeader(instance.id, instance.definition, instance.version, instance.wake_at, instance.is_blocked)


class MapProgress(Stored, frozen=True):
    """A map's progress. Its items keep the `id` of its first activation, so that recovery finds them.

    `next` is the next item's index, or when compensating one more than that, counting down. `page_start` is the index
    of the first item of the source's current page. Failed items from `retry_from` on are still to be retried.
    `total` is the number of items, once that is known.
    """

    id: str
    next: int = 0
    succeeded: int = 0
    failed: int = 0
    page_start: int = 0
    retry_from: int | None = None
    total: int | None = None
    result_bytes: int = 0
    in_flight: int = 0
    held: int = 0  # Items in flight whose tasks are RECONCILING
    stuck: int = 0  # Those, and the others that wait for a person
    ended_uncertain: int = 0


class Activation(Record, frozen=True):
    """One run of a step, or with `undo` of its compensation.

    Inputs are not stored: expressions see only values that never change, so they always give the same.
    `job` is its latest task or child, which is in flight while it is `busy`, and RECONCILING while it is `held`.
    `closing` is the state in which it will end, unless a real outcome says otherwise, once nothing is in flight.

    It is `unfit` while its handler cannot read its input. With `child_left`, `job` is a child that did not succeed.
    A recovery goes on with that child, unless its `restart` covers it.
    """

    name: str
    kind: str
    started_at: int
    number: int = 1
    revision: int = 0
    state: StepState = "ACTIVE"
    job: str | None = None
    busy: bool = False
    rounds: int = 0
    output: bytes | None = None
    ended_at: int | None = None
    error: Failure | None = None
    uncertain: bool = False
    held: bool = False
    closing: StepState | None = None
    wake_at: int | None = None
    deadline: int | None = None
    correlation_key: str | None = None
    undo: bool = False
    map_progress: MapProgress | None = None
    unfit: bool = False
    child_left: ChildLeft | None = None
    restart: Restart = "none"
    skipped: bool = False  # By a person
    child_recovered: bool = False  # By a person, after this activation had ended
    call: bytes = b""  # If the workflow is code, the JSON of its call
    dropped: Literal["safe", "unsafe"] | None = None  # The code no longer waits for it
    seen: bool = False  # The code has had its outcome, and it is kept only to be undone
    act: Act | None = None
    trouble: Failure | None = None  # Why its child waits for a person


class Item(Record, frozen=True):
    """One item of a map. The one at PAGE holds the source's current page, and is in the state SKIPPED."""

    index: int
    value: bytes
    state: StepState = "ACTIVE"
    job: str | None = None
    output: bytes = NULL
    error: Failure | None = None
    uncertain: bool = False
    held: bool = False
    unfit: bool = False
    child_left: ChildLeft | None = None
    act: Act | None = None
    trouble: Failure | None = None

    @property
    def is_stuck(self) -> bool:
        return self.held or self.unfit or self.trouble is not None

    @property
    def size(self) -> int:
        return len(self.value) + len(self.output)


PAGE = -1


def item_id(prefix: str, index: int) -> str:
    return f"{prefix}{index + 2:08x}"


class Signal(Record, frozen=True):
    """`start` is the JSON that starts a successor, which gets the signal if this instance ends without reading it."""

    name: str
    payload: bytes
    correlation_key: str | None
    idempotency_key: str | None
    created_at: int
    expires_at: int | None
    state: SignalState = "PENDING"
    settled_at: int | None = None
    consumed_by: str | None = None
    reason: str | None = None
    wants_reply: bool = False
    reply: bytes | None = None
    start: bytes | None = None
    sender: str | None = None

    @property
    def awaits_reply(self) -> bool:
        return self.wants_reply and self.state == "CONSUMED" and self.reply is None and self.reason is None

    @property
    def is_open(self) -> bool:
        return self.state == "PENDING" or self.awaits_reply


class Correlation(Record, frozen=True):
    """A correlation key that an instance has waited for or been sent, for searches."""

    key: str


def correlations_in(records: Iterable[object]) -> list[Correlation]:
    return [
        Correlation(record.id[:ID_LENGTH] + blake2b(key.encode(), digest_size=16).hexdigest(), key)
        for record in records
        if isinstance(record, (Activation, Signal)) and (key := record.correlation_key)
    ]


class Event(Stored, frozen=True):
    """Its id begins with its time. `aggregate_id` is empty for the instance itself."""

    id: str
    aggregate: Aggregate
    aggregate_id: str
    revision: int
    type: str
    name: str | None = None
    detail: dict[str, str] | None = None


class EventPage(Record, frozen=True):
    """Consecutive events, under the id of the first. Events are added to the newest page, and never changed."""

    events: tuple[Event, ...]


class Order(Stored, frozen=True):
    """From a parent to its child. With `rejoin` the parent was recovered, and waits for the child as `origin`.

    An instance that has ended passes a `signal` on to its successor. A cancel that `is_recall` comes from a parent that
    acts on the child's real outcome, so the child still succeeds or fails if its steps in flight decide that.
    """

    action: Literal["pause", "resume", "cancel", "rejoin", "signal"]
    force: Force = "none"
    origin: Origin | None = None
    signal: Signal | None = None
    is_recall: bool = False


class Withdrawal(Stored, frozen=True):
    queue: str
    task_ids: tuple[str, ...]
    force: Force


class InboxEntry(Record, frozen=True):
    """An ending or order for an instance that was not in memory, or a withdrawal that its queue has not yet made."""

    ended: Ended | None = None
    order: Order | None = None
    withdrawal: Withdrawal | None = None


class PurgedInstance(Record, frozen=True):
    """A purged instance, whose other records are still to be deleted."""


def without_output(instance: Instance) -> Instance:
    """Leaves out what can be large, for a reader that needs none of it."""
    return replace(instance, output=NULL, error=None)
