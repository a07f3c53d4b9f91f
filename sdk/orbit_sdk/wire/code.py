"""How a node and a worker run a workflow that is written as code.

The code asks for things, its *calls*, which are numbered from 1. What becomes of them is *news*. When an instance has
news, the node makes a task whose input is a `Drive`. The worker gives the news to the code, and reports a `Turn`: what
it delivered, and what the code asked for next. The entries of all accepted turns are the instance's *history*, against
which the code is replayed. A turn counts only if it follows the last accepted one, so no two workers can both go on.

A worker that has just run a step may report a turn with the step's result, and so save the drive. Times are Unix
microseconds.
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from orbit_sdk.wire.common import ABSENT, NULL, Count, Failure, Name, Request, View
from orbit_sdk.wire.definitions import TaskCall

MAX_CALLS = 100_000  # Between restarts, as are the next three
MAX_HISTORY_BYTES = 256 << 20
RESTART_DUE_CALLS = 10_000
RESTART_DUE_BYTES = 16 << 20
MAX_OPEN_CALLS = 20_000
MAX_DEPTH = 1024
MAX_TURN_BYTES = 10 << 20
MAX_WORKFLOW_NAME_BYTES = 200
MAX_SCHEMA_BYTES = 8 << 10  # Each open call keeps its own

CANCEL = 0  # The number of the news that the instance is to be cancelled
PARTLY_DONE = "PARTLY_DONE"  # The error of a recalled child in which a step had its effect all the same
LATEST = 64_000_000_000_000_000  # In the year 3998
DRIVE_PREFIX = "workflow/"

CallKind = Literal["TASK", "CALL", "START", "SEND", "TIMER", "SIGNAL"]
Outcome = Literal["SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED"]
Moment = Annotated[int, Meta(ge=0, le=LATEST)]
Text = Annotated[str, Meta(max_length=4096)]


def drive_handler(workflow: str, build: str = "") -> str:
    """The handler of a workflow's drives. With `build`, only workers that have that very code have it."""
    return f"{DRIVE_PREFIX}{build}/{workflow}"


class Tagged(Struct, frozen=True, tag_field="is", tag=str.lower, omit_defaults=True, gc=False):
    pass


class Began(Tagged, frozen=True):
    """The call of the function. `run` counts the restarts before it."""

    at: Moment = 0
    input: Raw = ABSENT
    arguments: Raw = ABSENT
    run: Count = 0


class Issued(Tagged, frozen=True):
    """A call. Replay compares its `kind`, `name` and `fingerprint`, and the history keeps no `request`.

    The request is a `SubmitTask` for TASK, a `StartWorkflow` for CALL and START, and a `SendSignal` for SEND, whose
    `key` is the receiver. TIMER ends at `due_at`. So does SIGNAL, unless a signal with its name and `key` has come.
    `schema` is the JSON Schema of the result or payload that the code expects. The history does not keep it.
    """

    number: Count
    kind: CallKind
    name: Name
    fingerprint: str = ""
    line: Text = ""
    request: Raw = ABSENT
    undo: TaskCall | None = None
    due_at: Moment | None = None
    key: Name | None = None
    answers: bool = False  # The code will reply to the signal
    schema: Raw = ABSENT


class Dropped(Tagged, frozen=True):
    """The code no longer waits for this call."""

    number: Count


class Delivered(Tagged, frozen=True):
    """News. `id` names the task, child or signal. With `recalled`, the call was stopped because a turn asked for it."""

    number: Count
    at: Moment
    state: Outcome = "SUCCEEDED"
    id: str | None = None
    value: Raw = NULL
    error: Failure | None = None
    uncertain: bool = False
    recalled: bool = False


class Changed(Tagged, frozen=True):
    """`run.changed(name)` was true here."""

    name: Name


class Mark(Tagged, frozen=True):
    """The end of a turn."""

    id: Name


Entry = Began | Issued | Dropped | Delivered | Changed | Mark


class Drive(View, frozen=True, omit_defaults=True):
    """`mark` is that of the last accepted turn. `news` is in order of time. `history` is given if it is short.

    With `is_new`, the code has not run since the instance began or restarted. With `partial`, the last turn had room
    for only some of the code's calls. With `has_signals`, some signal is pending. `accepted` are calls whose records a
    person has allowed to differ from the code.
    """

    id: str
    mark: str = ""
    run: int = 0
    news: tuple[Delivered, ...] = ()
    history: tuple[Raw, ...] = ()
    is_new: bool = False
    partial: bool = False
    accepted: tuple[int, ...] = ()
    has_signals: bool = False


class Answer(Request, frozen=True):
    """The reply to a request, or with `refusal` why there is none."""

    signal_id: str
    value: Raw = NULL
    refusal: Text | None = None


class Returned(Tagged, frozen=True):
    value: Raw = NULL


class Raised(Tagged, frozen=True):
    """With no `error`, the function let its cancellation through."""

    error: Failure | None = None


class Problem(Request, frozen=True):
    """Why the code cannot go on. `number` is the call that differs, if a person may accept that."""

    error: Failure
    number: Count | None = None


class Turn(Request, frozen=True):
    """It follows the turn whose mark is `after`. The node fills in the value and error of each `Delivered`.

    `skipped` is news that must wait for other news, and `recalled` are calls to stop unless they have started.
    `rejected` are signals that the code cannot read. An `ending` of `Began` is a restart. `build` is a digest of
    the worker's code.
    """

    after: str
    mark: Name
    build: Name
    entries: tuple[Issued | Dropped | Delivered | Changed, ...] = ()
    partial: bool = False
    skipped: tuple[Count, ...] = ()
    recalled: tuple[Count, ...] = ()
    rejected: tuple[Answer, ...] = ()
    answers: tuple[Answer, ...] = ()
    chunks: tuple[Raw, ...] = ()
    state: Raw = ABSENT
    ending: Returned | Raised | Began | None = None
    problem: Problem | None = None


class HistoryQuery(Request, frozen=True):
    """From this page, or the first that there is since the last restart."""

    page: Count = 0


class History(View, frozen=True):
    """Entries from the page that was asked for. `page` is the last one read, and may yet grow.

    The other fields are the instance's as it is now.
    """

    entries: list[Raw]
    page: int
    has_more: bool
    drive: Drive


class PublishedState(View, frozen=True):
    """What the workflow last gave to `set_state`, or null."""

    value: Raw
