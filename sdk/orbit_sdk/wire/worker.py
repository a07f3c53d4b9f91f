"""The worker protocol: JSON text frames on a WebSocket, each tagged with `type`.

The lease belongs to the worker process and covers every attempt that it holds. The worker counts it from the moment
that it sent the `hello` or `renew` which the node then confirmed.
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from orbit_sdk.wire.common import (
    ABSENT,
    NULL,
    Count,
    ErrorCode,
    Failure,
    Id,
    Milliseconds,
    Name,
    Request,
    Version,
    View,
)
from orbit_sdk.wire.definitions import Definition
from orbit_sdk.wire.tasks import Policy

WORKER_PATH = "/v1/workers/connect"
SUBPROTOCOL = "orbit.worker.v1"
MAX_FRAME_BYTES = 16 << 20
MAX_CAPACITY = 10_000
MAX_PROGRESS_BYTES = 4096
MAX_NOTE_BYTES = 4096
MAX_NOTES = 64

# A task that has `arguments` goes only to a worker with the first, and `warn` only to one with the second.
FEATURES = ("arguments", "warn")

# The error code of a PERMANENT report whose handler was never called, because the input did not decode.
INVALID_INPUT = "INVALID_INPUT"

Ending = Literal[
    "SUCCEEDED",  # with `result`
    "PERMANENT",  # `Permanent`, a type in `fails_on`, or an input that does not decode
    "RETRY",  # `Retry`: nothing happened
    "UNCERTAIN",  # `Uncertain`
    "RAISED",  # any other exception
    "INTERRUPTED",  # the handler was cancelled and has stopped
    "UNSTORABLE",  # final, and its effect is unknown, as when its result is not JSON within the limits
    "NOT_STARTED",  # the handler was never called
]


class Frame(Struct, frozen=True, tag_field="type", tag=str.lower, omit_defaults=True):
    pass


class HandlerOffer(Request, frozen=True):
    """`policy` is what the handler declares, even if that is nothing. Without it, each caller's policy holds."""

    name: Name
    version: Version = 1
    reconciles: bool = False
    policy: Policy | None = None


class Hello(Frame, frozen=True):
    """The first frame. `worker_id` is random for each process, and `connection` counts its connections from 1.

    `held` has the token of every grant that is running or whose report is not acknowledged. It must be taken after the
    last connection was closed for good: an earlier grant that is missing from it goes to another worker.

    `receipt` is the last one that a node gave this process. It lets a node notice a database that has lost commits.

    `features` are those of `FEATURES` that the worker has. `named_queues` are created, if the token may do that.
    `workflows` are the worker's code workflows, which are published.
    """

    worker_id: Id
    connection: Version
    name: Name
    capacity: Annotated[int, Meta(ge=1, le=MAX_CAPACITY)]
    queues: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=10_000)]
    handlers: Annotated[tuple[HandlerOffer, ...], Meta(max_length=10_000)]
    held: tuple[str, ...] = ()
    draining: bool = False
    receipt: str | None = None
    features: tuple[str, ...] = ()
    named_queues: Annotated[tuple[Name, ...], Meta(max_length=10_000)] = ()
    workflows: Annotated[tuple[Definition, ...], Meta(max_length=10_000)] = ()


class Accept(Frame, frozen=True):
    offer: int


class Progress(Request, frozen=True):
    token: str
    value: Raw


class Wait(Request, frozen=True):
    """The handler of this grant is waiting for the result of a task or workflow."""

    token: str
    id: Id
    is_workflow: bool = False


class Renew(Frame, frozen=True):
    """Sent every `renew_every_ms`, busy or idle, and sooner to carry progress. `waits` are all that there are now."""

    sequence: int
    progress: tuple[Progress, ...] = ()
    waits: Annotated[tuple[Wait, ...], Meta(max_length=MAX_CAPACITY)] = ()


class Report(Request, frozen=True):
    """How a grant ended. A reconcile grant says SUCCEEDED for applied, RETRY for not applied, else still unknown."""

    task_id: str
    token: str
    ending: Ending
    result: Raw = NULL
    error: Failure | None = None
    retry_after_ms: Milliseconds | None = None
    progress: Raw = NULL
    turn: Raw = ABSENT  # Of the code workflow that the task belongs to


class Reports(Frame, frozen=True):
    """With `accepts`, it also stands for the answer to an offer that the node would make at once."""

    reports: list[Report]
    accepts: bool = False


class Note(Frame, frozen=True):
    """Asks for a value to be committed. `sequence` counts an attempt's notes from 1. Send it again until `noted`."""

    task_id: str
    token: str
    sequence: Annotated[int, Meta(ge=1, le=MAX_NOTES)]
    value: Raw


class Emitted(Request, frozen=True):
    """Values for the stream of this attempt's task. The attempt had emitted `after` others before them."""

    task_id: Id
    token: str
    after: Count
    values: list[Raw]


class Emit(Frame, frozen=True):
    """Send no other, and no report of these attempts, until `appended`. On a new connection, send its values again."""

    attempts: Annotated[list[Emitted], Meta(max_length=MAX_CAPACITY)]


class Drain(Frame, frozen=True):
    """Asks for no more work. The node answers `drained` after the last grant that it will send."""


class Welcome(Frame, frozen=True):
    """Confirms the lease that `hello` asked for."""

    lease_ms: int
    renew_every_ms: int


class Offer(Frame, frozen=True):
    """Work that needs a live worker. It carries no authority: answer `accept` and wait for the grants."""

    offer: int
    count: int


class Grant(View, frozen=True, omit_defaults=True):
    """Committed authority to call a handler once. `timeout_ms` is what was left of the attempt when it was made.

    `notes` and `progress` are those of earlier attempts. `has_input` is false if only `arguments` were given.
    """

    task_id: str
    token: str
    handler: str
    input: Raw
    fencing_number: int
    timeout_ms: int
    generation: int = 1
    handler_version: int = 1
    queue_id: str = "default"
    reconcile: bool = False
    idempotency_key: str | None = None
    business_key: str | None = None
    workflow_id: str | None = None
    traceparent: str | None = None
    notes: tuple[Raw, ...] = ()
    progress: Raw = NULL
    arguments: Raw = ABSENT
    has_input: bool = True
    last_attempt: bool = False
    call: tuple[int, int] | None = None  # For a step of a code workflow, its number and the time of the grant


class Grants(Frame, frozen=True):
    grants: list[Grant]
    receipt: str | None = None


class Renewed(Frame, frozen=True):
    sequence: int


class Ack(Frame, frozen=True):
    """These reports are committed or superseded: forget them."""

    tokens: list[str]


class Noted(Frame, frozen=True):
    """That note is committed, or else it never will be, since the task has gone on without its attempt."""

    token: str
    sequence: int
    kept: bool


class Appended(Frame, frozen=True):
    """The values of the last `emit` are committed, or else never will be, since their tasks have gone on."""


class Cancel(Frame, frozen=True):
    """Stop these handlers, and report each once it has stopped."""

    tokens: list[str]


class Drained(Frame, frozen=True):
    pass


class Warn(Frame, frozen=True):
    """For the worker's log."""

    message: str


class Refusal(Frame, frozen=True):
    """The last frame of a connection. Reconnecting helps only after UNAVAILABLE and RESOURCE_EXHAUSTED."""

    code: ErrorCode
    message: str


WorkerFrame = Hello | Accept | Renew | Reports | Note | Emit | Drain
NodeFrame = Welcome | Offer | Grants | Renewed | Ack | Noted | Appended | Cancel | Drained | Warn | Refusal
