"""What every rule shares: records, refusals, times and ids."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random
from typing import Literal, TypeVar

from msgspec import Struct

from orbit_sdk.wire.common import MAX_ERROR_BYTES, ErrorCode, Failure, Intervention

K = TypeVar("K")
V = TypeVar("V")

MILLISECOND = 1000
SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_LATEST = (datetime(4000, 1, 1, tzinfo=UTC) - _EPOCH) // _TICK
_CUT = "\n[cut]"


class Refused(Exception):
    """A request that the rules do not allow. It is raised before anything has changed."""

    retry_after = 1  # Seconds, for the codes that invite a retry

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message

    def bare(self) -> "Refused":
        """For keeping as a result. Its traceback would tie the whole request into a cycle that is freed late."""
        return self.with_traceback(None)


class Stored(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Stored by position: add a field only at the end, with a default, and never change a default."""


class Record(Stored, frozen=True):
    """One row. `id` is its key within the namespace."""

    id: str


class Origin(Stored, frozen=True):
    """What made a task or instance. `step` and `index` tell a workflow which part of it waits for this."""

    kind: Literal["caller", "workflow", "schedule", "subscription", "retry"]
    id: str
    step: str = ""
    index: int = 0
    call: int = 0  # Its number, if the workflow is code


class Act(Stored, frozen=True):
    """What a person or a parent asked of a task, instance, step or item, and why."""

    action: Intervention
    by: str
    reason: str | None
    at: int
    step: str | None = None
    undo: bool = False
    outcome: str | None = None


# What a child workflow that did not succeed has left. "can_go_on": it can continue from where it stopped. "spent": it
# was compensated or is past its deadline, though some of its steps had a lasting effect. "nothing": none of them had.
ChildLeft = Literal["can_go_on", "spent", "nothing"]


class Ended(Struct, frozen=True, array_like=True, gc=False):
    """Tells whatever made a task or instance what has become of it.

    `state` is how it finished. A task may also be RECONCILING, UNFIT while its handler cannot read its input, or QUEUED
    again after either. A failed child is RECOVERED when a person recovers it by itself. A child says TROUBLE,
    with an `error`, when it begins to wait for a person, and with none when that is over.
    """

    id: str
    origin: Origin
    state: str
    output: bytes
    error: Failure | None
    uncertain: bool
    at: int
    left: ChildLeft | None = None
    turn: bytes | None = None  # What the worker reported of a code workflow, and the queues of its token
    reach: tuple[str, ...] | None = None
    resolved: tuple[str, str | None] | None = None  # Who decided the outcome of a task's latest attempt, and why


def to_micros(time: datetime, field: str) -> int:
    micros = (time - _EPOCH) // _TICK
    if not 0 <= micros < _LATEST:
        raise Refused("INVALID_ARGUMENT", f"`{field}` must lie between the years 1970 and 3999")
    return micros


def to_datetime(micros: int) -> datetime:
    return _EPOCH + _TICK * micros


def to_text(micros: int) -> str:
    """RFC 3339 in UTC, always with microseconds."""
    return to_datetime(micros).isoformat(timespec="microseconds")[:-6] + "Z"


def earliest(*times: int | None) -> int | None:
    return min((time for time in times if time is not None), default=None)


def cut(text: str, limit: int = MAX_ERROR_BYTES) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) <= limit:
        return encoded.decode()
    return encoded[: limit - len(_CUT)].decode(errors="ignore") + _CUT


def bounded(error: Failure) -> Failure:
    return Failure(
        cut(error.code, 255),
        cut(error.message),
        error.type and cut(error.type, 255),
        error.traceback and cut(error.traceback),
    )


def with_key(earlier: tuple[str, ...], key: str | None) -> tuple[str, ...]:
    """The idempotency keys of the latest controls of one task or instance."""
    return earlier if key is None else (*earlier, key)[-32:]


def time_of(made_id: str) -> int:
    return int(made_id[:14], 16)


def first_id_at(time: int) -> str:
    """No id made at `time` or later is below this one."""
    return f"{max(time, 0):014x}".ljust(32, "0")


class IdSource:
    """Makes ids that rise with time, fencing numbers that rise across owners, secret tokens and jitter."""

    def __init__(self, entropy: Callable[[int], bytes]) -> None:
        self.random = Random(entropy(16)).random
        self.fencing_number = 0
        self._entropy = entropy
        # An id is the time in 14 hex digits, a count in 10, and 8 that are random for each owner.
        self._counts = count(1 << 72 | int.from_bytes(entropy(4)), 1 << 32)
        self._now, self._prefix = -1, ""

    def id(self, now: int) -> str:
        if now != self._now:
            self._now, self._prefix = now, f"{now:014x}"
        return self._prefix + hex(next(self._counts))[3:]

    def next_fencing_number(self, now: int) -> int:
        number = self.fencing_number = now if now > self.fencing_number else self.fencing_number + 1
        return number

    def tokens(self, number: int) -> list[str]:
        return self._entropy(16 * number).hex(" ", 16).split()


def under(prefix: str) -> tuple[str, str]:
    """`above` and `below` for the hex ids that extend `prefix`."""
    return prefix, f"{int(prefix, 16) + 1:0{len(prefix)}x}"[-len(prefix) :]


def grouped(pairs: Iterable[tuple[K, V]]) -> list[tuple[K, tuple[V, ...]]]:
    """Each key with its values, both in the order in which they came."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return [(key, tuple(values)) for key, values in groups.items()]
