"""What a worker and its isolated processes tell each other, over a pipe in each direction."""

import os
import struct
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import msgspec
from msgspec import Raw, Struct

from orbit_sdk.wire.worker import Grant, Report, Wait
from orbit_sdk.worker.running.limits import Limits
from orbit_sdk.worker.supervision.logs import LogSettings

POLL_SECONDS = 0.05  # How often each side looks for what no message announces, while an attempt runs.

_MOMENT = struct.Struct("d")


class Message(Struct, frozen=True, tag=True):
    pass


class Setup(Message, frozen=True):
    """The first message. `handlers` has the name, version and module of each isolated handler."""

    target: str
    handlers: list[tuple[str, int, str]]
    path: list[str]
    directory: str
    limits: Limits
    logs: LogSettings


class Run(Message, frozen=True):
    """`granted_at` is on the clock of `time.monotonic`, which the processes of a machine share."""

    grant: Grant
    granted_at: float


class Cancel(Message, frozen=True):
    pass


class NoteAnswer(Message, frozen=True):
    token: str
    sequence: int
    kept: bool


class Close(Message, frozen=True):
    """Close the resources, and exit."""


class Ready(Message, frozen=True):
    pass


class CannotStart(Message, frozen=True):
    reason: str


class Calling(Message, frozen=True):
    """Sent before the handler is called, so a process that dies without it has not called the handler."""


class Progress(Message, frozen=True):
    value: Raw


class Waits(Message, frozen=True):
    waits: tuple[Wait, ...]


class NewNote(Message, frozen=True):
    sequence: int
    value: Raw


class NewChunk(Message, frozen=True):
    value: Raw


class Finished(Message, frozen=True):
    """`recycle` is the reason to replace the process, if it has reached a limit."""

    report: Report
    recycle: str | None


class LeaseEnded(Message, frozen=True):
    """The process is ending itself, since the worker has not done so in time."""


ToChild = Setup | Run | Cancel | NoteAnswer | Close
ToWorker = Ready | CannotStart | Calling | Progress | Waits | NewNote | NewChunk | Finished | LeaseEnded


class Channel:
    """Any thread may send, and one receives. It owns the two descriptors."""

    def __init__(self, read_end: int, write_end: int, receives: Any) -> None:
        self.send_lock = threading.RLock()
        self._reader, self._writer = Connection(read_end, writable=False), Connection(write_end, readable=False)
        self._decode = msgspec.json.Decoder(receives).decode

    def send(self, message: Message) -> None:
        """If the other side is gone, `receive` says so, after all that it had sent."""
        with self.send_lock, suppress(OSError):
            self._writer.send_bytes(msgspec.json.encode(message))

    def receive(self, timeout: float | None) -> Message | None:
        """Gives None after `timeout`. Raises `EOFError` if nothing more can come."""
        try:
            return self._decode(self._reader.recv_bytes()) if self._reader.poll(timeout) else None
        except (OSError, msgspec.DecodeError) as error:
            raise EOFError from error

    def close(self) -> None:
        with self.send_lock:
            self._reader.close()
            self._writer.close()

    def close_in_fork(self) -> None:
        self.send_lock = threading.RLock()  # A thread that the fork lacks may have held it.
        self.close()


def write_lease_end(descriptor: int, moment: float) -> None:
    """It goes in a file, since renewals would fill the pipe of a process that holds the GIL for long."""
    os.pwrite(descriptor, _MOMENT.pack(moment), 0)


def read_lease_end(descriptor: int) -> float:
    moment: float = _MOMENT.unpack(os.pread(descriptor, _MOMENT.size, 0))[0]
    return moment
