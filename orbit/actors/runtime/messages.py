"""What actors send each other, and the ways in which asking can fail."""

from typing import Generic, TypeVar

from msgspec import Struct

R = TypeVar("R")


class Message(Struct, frozen=True):
    def weight(self) -> int:
        """Above zero, the message waits its turn in the bounded intake. At zero it is a control, and overtakes."""
        return 0


class Ask(Message, Generic[R], frozen=True):
    """A message whose handler returns an `R`."""


class Overloaded(Exception):
    """The intake is full. The message was not delivered."""


class Stopped(Exception):
    """The actor stopped before its reply could leave. It may have acted on the message."""


class Blameless(Exception):
    """A failure that is not the child's fault, such as an outage. It spends no restart budget."""


class ActorInfo(Struct, frozen=True):
    """A snapshot of one actor."""

    name: str
    kind: str
    state: str = "running"
    mailbox: int = 0
    handled: int = 0
    uptime_ms: int = 0
