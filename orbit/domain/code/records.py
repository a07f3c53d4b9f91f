"""What is stored about a code workflow, beside what any instance has."""

from hashlib import sha256

from orbit.domain.base import Record, Stored
from orbit.domain.workflows.records import Activation


class PastCall(Stored, frozen=True):
    """A call that has left the instance, for lists. Its output is in the page's entry `entry`, if the code saw it."""

    activation: Activation
    line: str
    entry: int | None = None


class HistoryPage(Record, frozen=True):
    """`entries` are JSON. Only the newest page grows."""

    entries: tuple[bytes, ...] = ()
    calls: tuple[PastCall, ...] = ()


def page_id(instance_id: str, number: int) -> str:
    return f"{instance_id}{number:032x}"


class StoredState(Record, frozen=True):
    """The published state, under the instance's id."""

    value: bytes


class SignalKey(Record, frozen=True):
    """Finds a signal by its idempotency key, since an instance keeps in memory only those that are open."""

    signal_id: str


def signal_key_id(instance_id: str, key: str) -> str:
    return instance_id + sha256(key.encode()).hexdigest()[:32]
