"""Messages to `workers` and to its sessions."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from orbit.actors.runtime.actor import Ref
from orbit.actors.runtime.messages import Ask, Message
from orbit.actors.runtime.promise import Promise
from orbit.domain.access import Token
from orbit.domain.tasks.records import Hold, Holder
from orbit_sdk.wire.worker import Grant, Hello, NodeFrame, Refusal, WorkerFrame


class Socket(Protocol):
    """The address of one connection."""

    def attach_to(self, session: Ref) -> None:
        """Says where frames go. A reply could not, since it waits for a commit, and renewals must not."""

    def send(self, frame: NodeFrame) -> None:
        """Never blocks, and does nothing once the socket is closed."""

    def close(self, refusal: Refusal) -> None: ...


class WorkerStatus(Struct, frozen=True):
    hello: Hello
    running: int
    draining: bool
    connected_at: int


# To a session


class Attach(Ask[None], frozen=True):
    """From `workers`: your worker has connected. A socket that buffers gives `sent`, which settles once it is empty."""

    hello: Hello
    socket: Socket
    token: Token
    sent: Callable[[], Promise[None]] | None = None


class ReceiveFrame(Ask[None], frozen=True):
    """From a connection, with what its worker has sent."""

    socket: Socket
    frame: WorkerFrame


class Detach(Message, frozen=True):
    """From a connection that has closed. The lease goes on, since the worker may come back."""

    socket: Socket


class MakeOffer(Ask[bool], frozen=True):
    """From a queue, to learn whether the worker answers before it is granted tasks that are not safe to repeat."""

    holder: Holder
    count: int
    launched_in: int  # The dispatcher's slice in which the tasks were picked


class Deliver(Message, frozen=True):
    """From a queue: send these grants once they are committed."""

    holds: tuple[Hold, ...]
    grants: tuple[Grant, ...]


class WarnWorker(Message, frozen=True):
    """From `workers` or `permits`: put this in your worker's log."""

    message: str


class AwaitSent(Ask[None], frozen=True):
    """From `workers`, to learn when the grants that were delivered before it take no more memory."""


class Interrupt(Message, frozen=True):
    """From a queue: this attempt is cancelled or overdue, so tell the worker to stop it."""

    token: str


class DescribeWorker(Ask[WorkerStatus | None], frozen=True):
    """From `workers`, for its list. A session with no connection gives None."""


# To `workers`


class Connect(Ask[None], frozen=True):
    """From a new connection, to reach the session of its worker."""

    attach: Attach


class TakeRoom(Ask[bool], frozen=True):
    """From a queue, before it reads large inputs for a worker. Without `wait`, the answer may be no."""

    worker_id: str
    size: int
    wait: bool = False


class ReturnRoom(Message, frozen=True):
    """From a queue, after it has delivered the grants: this room is free once they have been sent."""

    worker_id: str
    size: int


class Declare(Message, frozen=True):
    """From a session, before it asks for work: its worker has connected with these handlers."""

    hello: Hello


class SessionEnded(Message, frozen=True):
    """From a session that has no connection and nothing more to wait for, to be stopped."""

    worker_id: str


class Inherit(Message, frozen=True):
    """From a queue, and passed on to sessions: an earlier owner's grants, and the tokens of those that must stop."""

    holds: tuple[Hold, ...]
    stopping: frozenset[str]
    overlap: int = 0  # Added by `workers`, from `Begin`


class Revoked(Message, frozen=True):
    """From `tokens`, and passed on to every session: close a connection that uses this token."""

    token_id: str


class ListWorkers(Ask[list[WorkerStatus]], frozen=True):
    """From a route or the metrics, for the connected workers."""
