"""What the state machine tells its driver to do, and the two ways in which a connection ends."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias

from orbit_sdk.wire.worker import Noted, Warn
from orbit_sdk.worker.protocol.outstanding import A

# The node or the driver asked for it; the lease is about to end; the grace period is over.
StopReason = Literal["asked", "lease", "grace"]

_FIXES = {
    "UNAUTHENTICATED": "check ORBIT_TOKEN or the credentials file",
    "PERMISSION_DENIED": "a worker's token needs workers:connect, workers:consume and each of its queues",
    "NOT_FOUND": "check the URL and --queue, or create the queue",
}


@dataclass
class Start(Generic[A]):
    """Call the handlers of these attempts."""

    attempts: list[A]


@dataclass
class Stop(Generic[A]):
    """Interrupt the handlers of these attempts, which are now marked `cancelled`. Each still needs a report."""

    attempts: list[A]
    reason: StopReason


@dataclass
class Stuck(Generic[A]):
    """This attempt's handler ignores cancellation, so the worker has begun to drain."""

    attempt: A


class HangUp:
    """The node does not answer: close the connection, or stop opening it, and call `disconnected`."""


# `Noted` is the answer for the handler that waits for that note, and `Warn` is for the log.
Event: TypeAlias = Start[A] | Stop[A] | Stuck[A] | HangUp | Noted | Warn


class ConnectionLost(Exception):
    """The connection failed or ended. Another may work."""


class Refused(Exception):
    """The node will not have this worker, however often it asks."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


def refusal(code: str, message: str) -> ConnectionLost | Refused:
    """What a node's error means for the worker, whether it came in a frame or in answer to the handshake."""
    text = printable(message)
    if code in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"):
        return ConnectionLost(f"{code}: {text}")
    fix = f" ({_FIXES[code]})" if code in _FIXES else ""
    return Refused(f"The node refused this worker with {code}: {text}{fix}", code)


def printable(message: str) -> str:
    return "".join(character if character.isprintable() else " " for character in message)
