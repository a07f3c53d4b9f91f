"""The worker's handle on one isolated process."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

from orbit_sdk.wire.common import MAX_ERROR_BYTES, Failure
from orbit_sdk.wire.worker import Grant, Report
from orbit_sdk.worker.children.hooks import starting_with_mark
from orbit_sdk.worker.children.marks import MARKER
from orbit_sdk.worker.children.process_table import kill_marked
from orbit_sdk.worker.isolation import messages
from orbit_sdk.worker.protocol.machine import not_started
from orbit_sdk.worker.running.attempt import Attempt
from orbit_sdk.worker.running.invoke import interrupted
from orbit_sdk.worker.supervision.processes import python_command
from orbit_sdk.worker.supervision.restarts import describe_exit

log = logging.getLogger("orbit.worker")

START_TIMEOUT = 600.0
_CLOSE_TIMEOUT = 2.5  # Less than the worker waits for its own resources.
_EXIT_TIMEOUT = 0.5  # For a process that has closed its pipe to show its own status.
_SIGNAL_NAMES = {number.value: f" ({number.name})" for number in signal.Signals}


class StartFailed(Exception):
    """The process ended, or could not be made, before it had called a handler."""


class IsolatedChild:
    """Belongs to one thread, except for `kill` and `kill_with_descendants`.

    `recycle` is set once the process has reached a limit, and `ended` once it and all that it started are gone.
    """

    def __init__(self, lease_file: int) -> None:
        self.recycle: str | None = None
        self.ended = self.killed = False
        # With the lock held, no fork of this process gets a copy of the child's ends of the pipes.
        with MARKER.lock, ExitStack() as theirs, ExitStack() as ours:
            self._marks = ours.enter_context(MARKER.reserved_range())
            self._crash_file = ours.enter_context(tempfile.TemporaryFile())
            with ExitStack() as unowned:
                their_read, our_write = _pipe(theirs, unowned)
                our_read, their_write = _pipe(unowned, theirs)
                unowned.pop_all()
            self._channel = messages.Channel(our_read, our_write, messages.ToWorker)
            ours.callback(self._channel.close)
            descriptors = (their_read, their_write, lease_file, self._crash_file.fileno())
            command = python_command("orbit_sdk.worker.isolation.child_process", not sys.dont_write_bytecode)
            command += map(str, (self._marks.start, self._marks.stop, *descriptors))
            with starting_with_mark(self._marks.start):
                self._process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=descriptors, start_new_session=True
                )
            self._held = ours.pop_all()
        self.pid = self._process.pid

    def set_up(self, setup: messages.Setup) -> None:
        """Returns once the process has imported the app and opened its resources. Raises `StartFailed`."""
        self._channel.send(setup)
        give_up_at = time.monotonic() + START_TIMEOUT
        try:
            while (message := self._receive()) is None:
                if time.monotonic() > give_up_at:
                    raise StartFailed(f"its import and resources took over {START_TIMEOUT:g} s")
        except EOFError:
            raise StartFailed(f"it {self._end_after_exit()}") from None
        if isinstance(message, messages.CannotStart):
            raise StartFailed(message.reason)

    def run(self, attempt: Attempt) -> Report:
        """Raises `StartFailed` if the process died without calling the handler."""
        grant = attempt.grant
        called = cancel_sent = False
        self._channel.send(messages.Run(grant, attempt.granted_at))
        with suppress(EOFError):
            while True:
                if attempt.cancelled and not cancel_sent:
                    cancel_sent = True
                    self._channel.send(messages.Cancel())
                match self._receive():
                    case messages.Calling():
                        called = True
                    case messages.Progress(value):
                        attempt.progress_json, attempt.progress_is_unsent = bytes(value), True
                    case messages.Waits(waits):
                        attempt.waits = waits
                    case messages.NewNote(sequence, value):
                        attempt.send_note(bytes(value)).add_done_callback(partial(self._answer, grant.token, sequence))
                    case messages.NewChunk(value):
                        attempt.send_chunk(bytes(value))
                    case messages.CannotStart(reason) if not called:
                        raise StartFailed(reason)
                    case messages.LeaseEnded():
                        self.killed = True
                    case messages.Finished(report, recycle):
                        self.recycle = recycle
                        if cancel_sent:  # Threads that the handler started would run on.
                            self._ask_to_exit()
                        return report
        ending = self._end_after_exit()
        if self.killed:
            reason = "The handler had to stop and did not, so its process was killed"
            return interrupted(grant, reason) if called else not_started(grant)
        if not called:
            raise StartFailed(f"it {ending}")
        return self._crashed(grant, ending)

    def kill(self) -> None:
        """Does not block. The owning thread then finds the process dead, and kills its descendants."""
        if self._process.poll() is None:
            self.killed = True
            self._process.kill()

    def kill_with_descendants(self) -> None:
        self.kill()
        if not self.ended:
            kill_marked(self._marks, self.pid)

    def end(self) -> None:
        """Blocks until the process and all that it started are gone."""
        while not self.ended:
            try:
                self._process.kill()
                kill_marked(self._marks, self.pid)
                self._process.wait()
                self.ended = True
            except OSError as error:  # Out of descriptors, most likely.
                log.warning("Cannot look for what process %d started: %s. Still trying", self.pid, error)
                time.sleep(1)

    def close(self) -> None:
        self._ask_to_exit()
        self._held.close()

    def _ask_to_exit(self) -> None:
        """Gives a process that still runs a moment to close its resources, and then ends it."""
        self._channel.send(messages.Close())
        self._end_after_exit(_CLOSE_TIMEOUT)

    def _receive(self) -> messages.Message | None:
        # A fork that C code made may hold the pipe open, so its end alone does not show a death.
        exited = self._process.poll() is not None
        message = self._channel.receive(0 if exited else messages.POLL_SECONDS)
        if message is None and exited:
            raise EOFError
        return message

    def _answer(self, token: str, sequence: int, kept: "Future[bool]") -> None:
        self._channel.send(messages.NoteAnswer(token, sequence, kept.result()))

    def _end_after_exit(self, timeout: float = _EXIT_TIMEOUT) -> str:
        """Says how the process ended."""
        try:
            status = self._process.wait(timeout)
            return describe_exit(status) + _SIGNAL_NAMES.get(-status, "")
        except subprocess.TimeoutExpired:
            return "broke its pipe to the worker, and was killed"
        finally:
            self.end()

    def _crashed(self, grant: Grant, ending: str) -> Report:
        stack = os.pread(self._crash_file.fileno(), MAX_ERROR_BYTES, 0).decode(errors="ignore").strip() or None
        message = f"The {'reconciler' if grant.reconcile else 'handler'}'s process {ending}, so its outcome is unknown"
        about = {"task_id": grant.task_id, "handler": grant.handler}
        text, arguments = "Task %s (%r): %s", (grant.task_id, grant.handler, message)
        if log.isEnabledFor(logging.ERROR):  # `log.error` cannot be given another process's stack.
            log.handle(log.makeRecord(log.name, logging.ERROR, __file__, 0, text, arguments, None, None, about, stack))
        return Report(grant.task_id, grant.token, "UNCERTAIN", error=Failure("PROCESS_DIED", message, None, stack))


def _pipe(closes_read_end: ExitStack, closes_write_end: ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    closes_read_end.callback(os.close, read_end)
    closes_write_end.callback(os.close, write_end)
    return read_end, write_end
