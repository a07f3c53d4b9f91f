"""Limits, errors and pages that every route shares."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

T = TypeVar("T")

MAX_VALUE_BYTES = 1 << 20
PACKING_BYTES = 23  # What a node adds to `input` and `arguments`, to store them as one value
MAX_REQUEST_BYTES = 16 << 20
MAX_BATCH = 1000
MAX_NESTING = 64
MAX_KEY_BYTES = 255
MAX_STEPS = 10_000
MAX_ERROR_BYTES = 16 << 10
MAX_PAGE = 100
MAX_WAIT_MS = 60_000
MAX_DURATION_MS = 100 * 365 * 86_400_000

# On a request, it comes from another node. On a reply, the node that was asked passed the request to the owner.
FORWARDED_HEADER = "Orbit-Forwarded"
# On a reply, whether a new connection may reach the owner by the same address or only by another. On a worker's
# handshake, which of the two it is willing to try.
REDIAL_HEADER = "Orbit-Redial"
Redial = Literal["here", "elsewhere"]

# A generated key is this, then 14 hex digits of Unix microseconds, then random hex digits. Such keys
# rise with time, which lets a node prove that one is new without asking the database.
GENERATED_KEY_PREFIX = "auto-"

NULL = Raw(b"null")
ABSENT = Raw()
NO_ARGUMENTS = Raw(b"{}")

Id = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$", max_length=32)]
Name = Annotated[str, Meta(min_length=1, description="At most 255 bytes of UTF-8, compared byte for byte")]
Time = Annotated[datetime, Meta(tz=True)]
Milliseconds = Annotated[int, Meta(ge=0, le=MAX_DURATION_MS)]
PositiveMilliseconds = Annotated[int, Meta(ge=1, le=MAX_DURATION_MS)]
Version = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Reason = Annotated[str, Meta(max_length=1024)]
Text = Annotated[str, Meta(min_length=1, max_length=1024, description="Found in inputs and errors, in any case")]
GroupId = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$", max_length=16, description="The id of a group of failures")]

ErrorCode = Literal[
    "INVALID_ARGUMENT",
    "UNAUTHENTICATED",
    "PERMISSION_DENIED",
    "NOT_FOUND",
    "CONFLICT",
    "TOO_LARGE",
    "RESOURCE_EXHAUSTED",
    "UNAVAILABLE",
]
HTTP_STATUS: dict[ErrorCode, int] = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "CONFLICT": 409,
    "TOO_LARGE": 413,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


class Request(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Sent to a node, which refuses fields that it does not know."""


class View(Struct, frozen=True, gc=False):
    """Sent by a node. Readers ignore fields that they do not know."""


class ApiError(View, frozen=True):
    code: ErrorCode
    message: str
    request_id: str


class ErrorReply(View, frozen=True):
    error: ApiError


class Failure(View, frozen=True):
    """Why an attempt, task, step or workflow did not succeed."""

    code: str
    message: str
    type: str | None = None
    traceback: str | None = None


class Page(Struct, Generic[T], frozen=True):
    """A list that scans, and has more to scan, has looked at all that was made after `scanned_to`."""

    items: list[T]
    next_cursor: str | None = None
    scanned_to: Time | UnsetType = UNSET


class PageQuery(Request, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 20
    cursor: str | None = None


class WaitQuery(Request, frozen=True):
    wait_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] = 0


class Receipt(View, frozen=True, omit_defaults=True):
    """One item of a batch reply: `id` or `error`."""

    id: str | None = None
    duplicate: bool = False
    error: ApiError | None = None


class Receipts(View, frozen=True):
    items: list[Receipt]


class WaitMany(Request, frozen=True):
    """Answered once any of `ids` has come to rest, or after `wait_ms`."""

    ids: Annotated[list[Id], Meta(min_length=1)]
    wait_ms: Annotated[int, Meta(ge=0, le=MAX_WAIT_MS)] = 0


class Outcome(View, frozen=True, omit_defaults=True):
    """A task or workflow at rest. `refused` stands in for the rest when the id cannot be read.

    `seen` is what a control sends to act on this outcome: a RECONCILING task's generation, or a failed workflow's
    revision.
    """

    id: str
    state: str | None = None
    result: Raw = NULL
    error: Failure | None = None
    effect_uncertain: bool = False
    refused: ApiError | None = None
    seen: int | None = None


class Outcomes(View, frozen=True):
    """Those of the ids that are at rest, up to about 8 MiB. Ask again for the others."""

    items: list[Outcome]


class Control(Request, frozen=True):
    reason: Reason | None = None


Intervention = Literal["PAUSE", "RESUME", "CANCEL", "RETRY", "SKIP", "RESTART", "RESOLVE", "DISMISS"]


class InterventionView(View, frozen=True):
    """What someone asked for, and why. `by` is their token's name, and `outcome` is what they resolved a task as."""

    action: Intervention
    by: str
    reason: str | None
    at: Time
    step: str | None = None
    compensation: bool = False
    outcome: str | None = None


class Source(View, frozen=True):
    """What made a task or workflow. `id` names the token, instance, schedule, subscription or retried task."""

    kind: Literal["caller", "workflow", "schedule", "subscription", "retry"]
    id: str


class Cause(View, frozen=True):
    """One reason why work is not moving, and what to do about it."""

    code: str
    message: str
    fix: str | None = None
    task_ids: tuple[str, ...] = ()


class Explanation(View, frozen=True):
    summary: str
    causes: list[Cause]
