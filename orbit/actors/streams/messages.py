"""Messages to `streams`."""

from orbit.actors.runtime.messages import Ask, Message
from orbit_sdk.wire.worker import Emitted


class AppendFromAttempts(Ask[None], frozen=True):
    """From a session, with what its worker's handlers have emitted. What is repeated or too late is left out."""

    attempts: tuple[Emitted, ...]


class AppendFromCode(Message, frozen=True):
    """From an instance, in the turn that records the rest of what its code did."""

    instance_id: str
    values: tuple[bytes, ...]


class AppendPending(Ask[None], frozen=True):
    """From `reads`, before it tells a reader that this stream has ended."""

    stream_id: str
